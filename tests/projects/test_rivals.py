"""DSG-DETR and TEMPURA.

reference.json.gz has the tensor names and shapes of their checkpoints, and the output of the
authors' code for rival_samples: predicate scores in predcls, and otherwise class scores.
"""

import ast
import gzip
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from doc_samples import ROOT
from model_samples import (
    C4,
    META,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    run_train_command,
)
from rival_samples import build_seeded_checkpoint, build_seeded_clip

import td2_d2
from td2_d2 import RELATION_HEAD_REGISTRY, FeatureShape, load_config, plugins
from td2_d2.checkpoint.convert import CONVERTER_REGISTRY
from td2_d2.checkpoint.matching import match_weights
from td2_d2.cli.main import main
from td2_d2.config import set_vocabulary
from td2_d2.engine.meta import MetaBatch, MetaObjective
from td2_d2.experiments.grid import read_grid
from td2_d2.io.serialization.weights import read_weights
from td2_d2.layers.sequences import SequenceEncoder, places_in
from td2_d2.structures import ACTION_GENOME

REFERENCE = json.loads(gzip.decompress((ROOT / "tests/projects/reference.json.gz").read_bytes()))
HEADS = {"dsg_detr": "DSGDETRHead", "tempura": "TempuraHead"}
IMPORTS = [argument for name in HEADS for argument in ("--import", str(ROOT / "projects" / name))]
TASKS = ("predcls", "sgcls", "sgdet")


@pytest.fixture(autouse=True)
def import_projects():
    plugins.import_plugins(IMPORTS[1::2])
    yield
    plugins.import_plugins([])


def get_project_settings(project, task):
    head = {"MODEL.RELATION_HEAD.NAME": HEADS[project], "MODEL.RTRANS.KIND": "sttran"}
    return C4 | head | {"MODEL.TASK": task, "MODEL.SINGLE_SUBJECT": True}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("project", HEADS)
@torch.no_grad()
def test_converted_checkpoint_matches_reference_scores(project, task):
    weights = build_seeded_checkpoint(
        REFERENCE[project]["predcls"]["layout"] | REFERENCE[project][task]["layout"]
    )
    if (project, task) in (("tempura", "sgcls"), ("tempura", "sgdet")):  # with four components
        weights = {name: w for name, w in weights.items() if not re.search(r"_[56]\.", name)}
    config, weights = CONVERTER_REGISTRY.get(project)(weights, task)
    cfg = load_config(config)
    set_vocabulary(cfg, ACTION_GENOME)
    with torch.device("meta"):
        head = RELATION_HEAD_REGISTRY.get(HEADS[project])(cfg, FeatureShape(2048, 1024, 7)).eval()
    weights["predicate_counts"] = torch.ones(26)
    head.load_state_dict(match_weights(head.state_dict(), weights), assign=True)
    clip = build_seeded_clip(task)
    scores = head(clip, task)[1] if task == "predcls" else head.encode_objects(clip)[1].softmax(1)
    np.testing.assert_allclose(scores, REFERENCE[project][task]["scores"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("project", HEADS)
def test_project_trains_with_mvsgg_and_predicts(data, tmp_path, project, task):
    settings = get_project_settings(project, task) | META | {"SOLVER.EPOCHS": 2}
    assert run_train_command(data, tmp_path, settings, *IMPORTS) == 0
    last = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert 0 < last["loss_query"] < np.inf
    if project == "tempura":
        assert ("loss_contrastive" in last) == (task != "predcls")
        assert read_weights(tmp_path / "model_final.pth")["head.memory.prototypes"].any()
    video = sorted((data / "videos").iterdir())[0]
    command = ["predict", video, "--model", tmp_path, "--output", tmp_path / "a.json", *IMPORTS]
    assert task != "sgdet" or main(list(map(str, command))) == 0


@pytest.mark.parametrize("project", HEADS)
def test_meta_gradient_matches_finite_differences(project):
    model = build_tiny_model(
        get_project_settings(project, "sgcls") | {"MODEL.LOSS.NAME": "mean_bce"}
    )
    support, query = (
        make_clip_features(make_small_graph(seed, frames=3), model) for seed in range(2)
    )
    model.double().head.predicate_counts.fill_(1e6)  # so that the prototypes are not updated
    if project == "tempura":
        model.head.memory.prototypes.normal_()
    weights, objective = [*model.head.parameters()], MetaObjective(model, 0.01)
    steps = [1e-8 * torch.randn_like(weight) for weight in weights]

    def compute_shifted_loss(shift):
        for weight, step in zip(weights, steps):
            weight.data += shift * step
        torch.manual_seed(1)
        return sum(objective(MetaBatch(support, [query])).values())

    expected = sum(
        (g * s).sum() for g, s in zip(torch.autograd.grad(compute_shifted_loss(0), weights), steps)
    )
    assert ((compute_shifted_loss(1) - compute_shifted_loss(-2)) / 2).item() == pytest.approx(
        expected.item(), rel=1e-3
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("project", HEADS)
def test_edge_case_clips_have_finite_gradients_and_batch_independent_scores(project, task):
    model = build_tiny_model(get_project_settings(project, task))
    graph = make_small_graph(0, frames=4, presence=1)
    graphs = [
        graph,
        graph.select_frames(graph.frames == 0),
        graph.select_objects(graph.object_id == 0),
    ]
    for variant in [*graphs, graph.select_objects(graph.object_id < 0)]:
        model.zero_grad()
        sum(model(make_clip_features(variant, model)).values()).backward()
        assert all(weight.grad.isfinite().all() for weight in model.head.parameters())
    with torch.no_grad():
        clips = [make_clip_features(variant, model.eval(), training=False) for variant in graphs]
        unbatched = torch.cat([model(clip)[1] for clip in clips])
        torch.testing.assert_close(model(clips)[1], unbatched, atol=1e-5, rtol=0)


def test_prototypes_equal_last_epoch_means():
    memory = sys.modules["tempura"].memory.PrototypeMemory(3, 4, input_weight=0.5)
    features, targets = torch.randn(3, 4, 4), torch.eye(3)[torch.tensor([[0, 0, 1, 0]] * 3)]
    memory.accumulate_features(features[0], targets[0], torch.tensor(8))
    assert torch.equal(memory(features[0]), features[0])
    for batch in (1, 2):
        memory.accumulate_features(features[batch], targets[batch], torch.tensor(8))
    means = features[:2, [0, 1, 3]].mean((0, 1)), features[:2, 2].mean(0), torch.zeros(4)
    torch.testing.assert_close(memory.prototypes, torch.stack(means))


def test_tracklet_continues_after_misclassification_but_not_long_gap():
    clip = build_seeded_clip("sgcls")
    assert (clip.probs.argmax(1) != clip.label).any()
    assign_tracklets = sys.modules["dsg_detr"].tracking.assign_tracklets
    assert len(np.unique(np.c_[assign_tracklets(clip), clip.track], axis=0)) == 5
    with_gap = replace(clip, frame_number=clip.frame_number + 100 * (clip.frame_number > 3))
    assert len(np.unique(assign_tracklets(with_gap))) == 10


def test_sequence_encoder_matches_torch():
    encoder, reference = (
        SequenceEncoder(8, 2, 6, 1, 0.0),
        torch.nn.TransformerEncoderLayer(8, 2, 6, 0.0),
    )
    weights = {f"layers.0.{name}": value for name, value in reference.state_dict().items()}
    encoder.load_state_dict(td2_d2.io.sttran.from_sttran_layout(weights))
    tokens, sequence = torch.randn(6, 8), np.array([4, 1, 4, 4, 1, 2])
    for number in set(sequence):
        rows = sequence == number
        torch.testing.assert_close(encoder(tokens, sequence)[rows], reference(tokens[rows]))
    assert places_in(sequence).tolist() == [0, 0, 1, 2, 1, 0]
    assert places_in(sequence, np.array([0, 0, 0, 3, 5, 5])).tolist() == [0, 0, 0, 1, 1, 0]


def test_convert_command_accepts_only_matching_checkpoint(shared, tmp_path, capsys):
    subprocess.run(
        [sys.executable, shared / "tools/make_sttran_checkpoints.py", tmp_path], check=True
    )
    weights = build_seeded_checkpoint(REFERENCE["tempura"]["predcls"]["layout"])
    torch.save(
        {"state_dict": weights, "object_memory": [], "rel_memory": {}}, tmp_path / "tempura.tar"
    )
    command = ["convert", "tempura", "--detector", tmp_path / "faster_rcnn_ag.pth", *IMPORTS]
    command += ["--task", "predcls", "--output", tmp_path / "model", "--relations"]
    assert main(list(map(str, [*command, tmp_path / "sttran.tar"]))) == 2
    assert "give a checkpoint of tempura" in capsys.readouterr().err
    assert main(list(map(str, [*command, tmp_path / "tempura.tar"]))) == 0
    assert "tempura" in json.loads((tmp_path / "model/model.json").read_text())["imports"]


def test_projects_import_only_documented_names():
    manual = (ROOT / "docs/tutorials/extending.md").read_text("utf-8")
    for path in (ROOT / "projects").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("td2_d2"):
                for name in (alias.name for alias in node.names):
                    is_named = f"`{node.module}`" in manual and f"`{name}`" in manual
                    assert is_named or (node.module == "td2_d2" and name in td2_d2.__all__), name


def test_rivals_grid_sets_valid_config_keys():
    for settings in read_grid(str(ROOT / "projects/rivals.yaml")).variants.values():
        tuned = {key: values[0] for key, values in settings.pop("tune", {}).items()}
        overrides = [str(argument) for item in (settings | tuned).items() for argument in item]
        assert load_config("testbeds/rendered.yaml", overrides)
