"""GPU results match CPU results. These tests are skipped without a GPU, and download nothing."""

import copy
import warnings

import numpy as np
import pytest
import torch
from doc_samples import ROOT
from footage_samples import draw_sample_frame, run_predict_command, write_clip
from model_samples import (
    C4,
    DETECTOR,
    FPN,
    HEADS,
    LEGACY,
    META,
    NOISELESS,
    assert_refused,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    render_graph_images,
    run_train_command,
)
from network_samples import save_tiny_detr, save_tiny_encoder, save_tiny_siglip
from samples import FLAT_VOCABULARY

from td2_d2 import plugins, read_graphs
from td2_d2.engine.meta import MetaBatch, MetaObjective
from td2_d2.engine.train_loop import TrainingLoop
from td2_d2.inference.detection.hub import HubDetector, load_hub_detector
from td2_d2.layers import crowds
from td2_d2.modeling.image_text import ImageTextModel
from td2_d2.structures.clip import ClipFeatures

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

GPU = "cuda"
ON_GPU = {"MODEL.DEVICE": GPU}
BFLOAT16 = {"MODEL.PRECISION": "bfloat16"}
PROJECTS = [str(ROOT / "projects" / name) for name in ("dsg_detr", "tempura")]
BASELINE = C4 | {"MODEL.RTRANS.KIND": "sttran", "MODEL.SINGLE_SUBJECT": True}
MODELS = {
    "td2": {},
    "unlinked": HEADS["unlinked"],
    "sgcls": C4 | {"MODEL.TASK": "sgcls"},
    "sttran": C4 | HEADS["sttran"] | {"MODEL.TASK": "sgcls"},
    "dsg_detr": BASELINE | {"MODEL.RELATION_HEAD.NAME": "DSGDETRHead", "MODEL.TASK": "sgcls"},
    "tempura": BASELINE | {"MODEL.RELATION_HEAD.NAME": "TempuraHead", "MODEL.TASK": "sgcls"},
}
RUNS = MODELS | {
    "frequency": HEADS["frequency"],
    "meta": META,
    "c4_sgdet": C4 | {"MODEL.TASK": "sgdet"},
    "fpn_sgdet": FPN | {"MODEL.TASK": "sgdet"},
}


@pytest.fixture(autouse=True)
def configure_environment(tmp_path, monkeypatch):
    """Import the baseline projects, and disable cuDNN's default TF32 convolutions."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    plugins.import_plugins(PROJECTS)
    yield
    plugins.import_plugins([])


def train_with_projects(data, output, settings, *flags):
    return run_train_command(
        data, output, settings, *flags, *(f"--import={path}" for path in PROJECTS)
    )


def read_scores(directory):
    graphs = read_graphs(directory / "inference/test/predictions.jsonl.gz")
    return np.concatenate([np.r_[graph.relation_score, graph.object_score] for graph in graphs])


@pytest.mark.parametrize("name", RUNS)
def test_gpu_trained_model_scores_match_on_cpu(data, tmp_path, name):
    assert train_with_projects(data, "gpu", RUNS[name] | ON_GPU) == 0
    assert "Training on cuda" in (tmp_path / "gpu/log.txt").read_text()
    assert (
        train_with_projects(data, "cpu", RUNS[name] | {"MODEL.WEIGHTS": "gpu"}, "--eval-only") == 0
    )
    actual, expected = read_scores(tmp_path / "gpu"), read_scores(tmp_path / "cpu")
    assert len(actual)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("name", RUNS)
def test_bfloat16_training_produces_varying_scores(data, tmp_path, name):
    assert train_with_projects(data, "gpu", RUNS[name] | ON_GPU | BFLOAT16) == 0
    assert np.ptp(read_scores(tmp_path / "gpu")) > 0


@pytest.mark.parametrize("meta", [False, True], ids=["plain", "meta"])
@pytest.mark.parametrize("name", ["td2", "unlinked", "sgcls", "sttran"])
def test_gradients_match_cpu(name, meta):
    model = build_tiny_model(MODELS[name] | NOISELESS).train()
    clips = [[make_clip_features(make_small_graph(seed, frames=5), model)] for seed in range(3)]
    batch = MetaBatch(clips[0], clips[1:], 1.0) if meta else clips[0]
    gradients = []
    for replica in (model, copy.deepcopy(model).to(GPU)):
        sum(MetaObjective(replica, 0.05)(batch).values()).backward()
        gradients.append(
            {k: w.grad.cpu() for k, w in replica.named_parameters() if w.grad is not None}
        )
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("name", ["td2", "sgcls"])
def test_head_step_never_synchronizes(name):
    model = build_tiny_model(MODELS[name] | ON_GPU).train()
    clip = make_clip_features(make_small_graph(0, frames=5), model)
    sum(model(clip).values()).backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = sum(model(clip).values())
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.is_cuda and loss.isfinite()


def test_crowd_losses_and_scores_match_cpu(monkeypatch):
    monkeypatch.setattr(crowds, "CROWD_PAIRS", 12)
    monkeypatch.setattr(crowds, "TRAINING_PAIRS", 8)
    model = build_tiny_model(NOISELESS, FLAT_VOCABULARY)
    clip = make_clip_features(make_small_graph(0, FLAT_VOCABULARY, objects=7), model)
    results = []
    for replica in (model, copy.deepcopy(model).to(GPU)):
        torch.manual_seed(0)
        results.append((replica.train()(clip)["loss_relations"].cpu(), replica.eval()(clip)[1]))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("trunk", [C4, FPN, LEGACY], ids=["c4", "fpn", "legacy"])
def test_detections_match_cpu_with_few_synchronizations(trunk):
    graph = make_small_graph(0, frames=16)
    inputs = render_graph_images(graph), ClipFeatures.from_graph(graph), "sgdet"
    model = build_tiny_model(trunk | {"MODEL.TASK": "sgdet"})
    expected = model.encoder(*inputs)
    model.to(GPU).encoder(*inputs)  # builds the frozen copy
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            actual = model.encoder(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    synchronizations = [
        warning for warning in caught if "called a synchronizing" in str(warning.message)
    ]
    assert 0 < len(synchronizations) <= 5 * 16
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)
    assert_close(actual.appearance, expected.appearance, "float32")
    assert_close(actual.union, expected.union, "float32")


@pytest.mark.parametrize("resume_device", [GPU, "cpu"])
def test_interrupted_gpu_run_resumes(data, tmp_path, capsys, resume_device):
    settings = NOISELESS | {"SOLVER.EPOCHS": 2, "SOLVER.CHECKPOINT_PERIOD": 3, "SEED": 1}
    assert run_train_command(data, "whole", settings | ON_GPU) == 0
    step = TrainingLoop.run_step

    def interrupt_step(loop):
        if loop.iter == 5:
            raise KeyboardInterrupt
        step(loop)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingLoop, "run_step", interrupt_step)
        assert_refused(capsys, run_train_command(data, "stopped", settings | ON_GPU), expected=130)
    assert (
        run_train_command(data, "stopped", settings | {"MODEL.DEVICE": resume_device}, "--resume")
        == 0
    )
    np.testing.assert_allclose(
        *(read_scores(tmp_path / n) for n in ("whole", "stopped")), atol=5e-3
    )


@pytest.mark.parametrize("backbone", [C4, FPN], ids=["c4", "fpn"])
def test_gpu_trained_detector_works_with_starter(data, tmp_path, backbone):
    assert run_train_command(data, "detector", backbone | DETECTOR | ON_GPU) == 0
    clip = write_clip(tmp_path / "clip.mp4", frames=4)
    settings = "MODEL.DETECTOR.MIN_SCORE", 0, "TEST.DETECTIONS_PER_IMAGE", 5, "MODEL.DEVICE", GPU
    assert (
        run_predict_command(clip, "--detector", "detector", "--output", "graph.json", *settings)
        == 0
    )
    assert len(read_graphs("graph.json")[0].boxes)


def assert_close(actual, expected, precision):
    """Compare by the norm of the error, since bfloat16 has only 8 significant bits."""
    actual, expected = (torch.as_tensor(value).float().cpu() for value in (actual, expected))
    tolerance = {"float32": 1e-4, "bfloat16": 0.05}[precision]
    assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
class TestFrozenNetworks:
    @pytest.mark.parametrize("backbone", ["c4", "fpn", "dinov2", "resnet", "test_vit"])
    def test_encoder_matches_cpu(self, backbone, precision):
        settings = {"c4": C4, "fpn": FPN}.get(backbone) or save_tiny_encoder(backbone)
        graph = make_small_graph(0, frames=3)
        actual, expected = (
            build_tiny_model(settings | overrides).encoder(
                render_graph_images(graph), ClipFeatures.from_graph(graph), "predcls"
            )
            for overrides in (ON_GPU | {"MODEL.PRECISION": precision}, {})
        )
        assert_close(actual.appearance, expected.appearance, precision)
        assert_close(actual.union, expected.union, precision)

    def test_hub_detector_matches_cpu(self, tmp_path, precision):
        save_tiny_detr(tmp_path)
        actual, expected = (
            HubDetector(*load_hub_detector(str(tmp_path)), 0, torch.device(device), dtype_name)(
                [draw_sample_frame()]
            )
            for device, dtype_name in ((GPU, precision), ("cpu", "float32"))
        )
        for actual_tensor, expected_tensor in zip(actual[0][:2], expected[0]):
            assert_close(actual_tensor, expected_tensor, precision)

    def test_image_text_model_matches_cpu(self, tmp_path, precision):
        save_tiny_siglip(tmp_path)
        actual = ImageTextModel(str(tmp_path), GPU, precision)
        expected = ImageTextModel(str(tmp_path), "cpu", "float32")
        assert_close(
            actual.embed_images([draw_sample_frame()]),
            expected.embed_images([draw_sample_frame()]),
            precision,
        )
        assert_close(
            actual.embed_sentences(["a cup"]), expected.embed_sentences(["a cup"]), precision
        )
