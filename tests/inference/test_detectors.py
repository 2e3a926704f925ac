import os
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from footage_samples import draw_sample_frame, get_label_triplets, run_predict_command, write_clip
from model_samples import C4, DETECTOR, assert_refused, run_train_command, write_data
from network_samples import save_tiny_detr
from PIL import Image

from td2_d2 import VideoPredictor, read_graphs
from td2_d2.checkpoint.model_directory import STARTER_DIRECTORY
from td2_d2.errors import InputError
from td2_d2.inference.detection import detectron2_models
from td2_d2.inference.detection.hub import HubDetector, load_hub_detector
from td2_d2.structures import list_spans
from td2_d2.utils.private_apis import read_zoo_urls

ZOO_CONFIG = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
NO_SCORE_THRESHOLD = ["MODEL.DETECTOR.MIN_SCORE", 0, "TEST.DETECTIONS_PER_IMAGE", 5]


def test_zoo_detector_matches_detectron2(tmp_path, monkeypatch):
    """Use the zoo's directory layout and config name with a narrow, randomly initialized model."""
    path = tmp_path / "configs" / ZOO_CONFIG
    path.parent.mkdir(parents=True)
    path.write_text(
        f"_BASE_: {detectron2_models.MODEL_ZOO / 'configs' / ZOO_CONFIG}\n"
        "INPUT: {MIN_SIZE_TEST: 120}\n"
        "MODEL: {DEVICE: cpu, PIXEL_STD: [500., 500., 500.], FPN: {OUT_CHANNELS: 8}, "
        "RESNETS: {RES2_OUT_CHANNELS: 4, WIDTH_PER_GROUP: 2}, RPN: {POST_NMS_TOPK_TEST: 10}, "
        "ROI_BOX_HEAD: {FC_DIM: 8}, ROI_MASK_HEAD: {CONV_DIM: 4}, "
        "ROI_HEADS: {SCORE_THRESH_TEST: 0.}}"
    )
    cfg = get_cfg()
    cfg.merge_from_file(str(path))
    torch.manual_seed(0)
    net = build_model(cfg).eval()
    weights = {name: value.numpy() for name, value in net.state_dict().items()}
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"model": weights, "__author__": "zoo"}))
    monkeypatch.setattr(detectron2_models, "MODEL_ZOO", tmp_path)
    monkeypatch.setattr(
        detectron2_models, "read_zoo_urls", lambda _: {ZOO_CONFIG[:-5]: str(tmp_path / "model.pkl")}
    )
    monkeypatch.setitem(sys.modules, "pkg_resources", None)

    graph = VideoPredictor(overrides=NO_SCORE_THRESHOLD, detector=ZOO_CONFIG)([draw_sample_frame()])
    with torch.no_grad():
        expected = net([{"image": torch.tensor(draw_sample_frame()).permute(2, 0, 1)}])[0][
            "instances"
        ]
    best_index = graph.object_score.argmax()
    assert graph.boxes[best_index] == pytest.approx(expected.pred_boxes.tensor[0].numpy(), abs=0.01)
    names = detectron2_models.MetadataCatalog.get("coco_2017_val").thing_classes
    assert graph.labels[graph.object_label[best_index]] == names[expected.pred_classes[0]]


def test_trained_detector_loads_as_detector_but_not_as_model(tmp_path, capsys):
    model, clip = tmp_path / "detector", write_clip(tmp_path / "clip.mp4", frames=4)
    assert (
        run_train_command(write_data(tmp_path / "data", pixels=True, train=2), model, C4 | DETECTOR)
        == 0
    )
    assert (
        run_predict_command(
            clip, "--detector", model, "--output", tmp_path / "o.json", *NO_SCORE_THRESHOLD
        )
        == 0
    )
    (graph,) = read_graphs(tmp_path / "o.json")
    assert len(graph.boxes) and set(graph.labels) <= {"person", "cup", "dining table", "book"}
    status = run_predict_command(clip, "--model", model, "--output", tmp_path / "o.json")
    assert_refused(capsys, status, "give it as --detector")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("COCO-Detection/other.yaml", "no such config"),
        ("COCO-Detection/rpn_R_50_C4_1x.yaml", "only one stage"),
        (STARTER_DIRECTORY, "has no detector"),
        (STARTER_DIRECTORY.parent, "not a detector"),
    ],
)
def test_invalid_detector_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        VideoPredictor(detector=name)([draw_sample_frame()])


def test_local_hub_detector_matches_transformers(tmp_path):
    processor, net = save_tiny_detr(tmp_path)
    with torch.no_grad():
        outputs = net(
            **processor(Image.fromarray(draw_sample_frame()[..., ::-1]), return_tensors="pt")
        )
    (expected,) = processor.post_process_object_detection(
        outputs, 0, [draw_sample_frame().shape[:2]]
    )
    for precision, tolerance in (("float32", 1e-3), ("bfloat16", 2)):
        ((boxes, _, _),) = HubDetector(
            *load_hub_detector(str(tmp_path)), 0, torch.device("cpu"), precision
        )([draw_sample_frame()])
        torch.testing.assert_close(boxes, expected["boxes"], atol=tolerance, rtol=0)
    graph = VideoPredictor(overrides=NO_SCORE_THRESHOLD, detector=str(tmp_path))(
        [draw_sample_frame()]
    )
    assert len(graph.boxes)
    assert {graph.labels[label] for label in graph.object_label} <= {"person", "couch"}


def test_small_image_gains_classes_detected_only_at_half_scale(tmp_path, monkeypatch):
    save_tiny_detr(tmp_path)
    detector = HubDetector(
        *load_hub_detector(str(tmp_path)), 0.15, torch.device("cpu"), "auto", 0, 40
    )
    detections_by_size = {40: ([0.9], [0]), 20: ([0.99, 0.8, 0.3], [0, 1, 1])}

    def detect_at_size(images, size):
        scores, classes = map(torch.tensor, detections_by_size[size])
        return [(torch.full((len(scores), 4), float(size)), scores, classes)]

    monkeypatch.setattr(detector, "_detect", detect_at_size)
    ((boxes, scores, classes),) = detector([draw_sample_frame()[:30]])
    assert (boxes[:, 0].tolist(), classes.tolist()) == ([40, 20], [0, 1])
    assert scores.tolist() == pytest.approx([0.9, 0.5])
    assert detector([draw_sample_frame()[:40]])[0][2].tolist() == [0]


def test_offline_uncached_detector_fails_with_hint(tmp_path):
    pytest.importorskip("transformers")
    with socket.socket() as reserved_socket:  # reserves a port that refuses connections
        reserved_socket.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"
        env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
        command = ["predict", write_clip(tmp_path / "clip.mp4"), "--output", tmp_path / "o.json"]
        process = subprocess.run(
            [sys.executable, "-m", "td2_d2", *command], env=env, capture_output=True, text=True
        )
    assert process.returncode == 2 and process.stderr.count("\n") == 1
    assert all(
        phrase in process.stderr for phrase in ("not on this machine", "--detector", "--boxes")
    )
    assert not (tmp_path / "o.json").exists()


def test_starter_model_detects_relations_in_real_videos(shared):
    predictor = VideoPredictor()
    try:
        _ = predictor.detector
    except InputError as error:
        pytest.skip(str(error))
    classroom_graph = predictor(shared / "data/clips/classroom.mp4", rate=1)
    assert len(
        set(
            classroom_graph.object_id[
                classroom_graph.object_label == classroom_graph.labels.index("person")
            ]
        )
    ) in (4, 5)
    classroom_graph = predictor(shared / "data/clips/classroom.mp4")
    assert len({s.subject for s in list_spans(classroom_graph) if s.predicate == "sit_at"}) >= 3
    bottle_graph = predictor(shared / "data/clips/hand_and_bottles.mp4", start=5.2, end=5.8)
    assert (bottle_graph.object_label == bottle_graph.labels.index("bottle")).sum() == 3 * len(
        bottle_graph.frames
    )
    assert ("person", "hold", "bottle") in get_label_triplets(bottle_graph)
    assert (
        bottle_graph.boxes[bottle_graph.relation_object, 2] < 150
    ).all()  # the leftmost bottle is held
    for start in (7.6, 7.8, 8.0):  # a 1 s hold relation, at each key frame offset
        graph = predictor(shared / "data/clips/hand_and_bottles.mp4", start=start)
        assert ("person", "hold", "bottle") in get_label_triplets(graph)


@pytest.mark.usefixtures("no_gpu")
def test_zoo_lazy_configs_load_by_name(tmp_path, monkeypatch):
    """Load the real configs with random weights; configs differing only in epochs share them."""
    names = [
        name
        for name in read_zoo_urls(detectron2_models.MODEL_ZOO)
        if name.startswith("new_baselines/")
    ]
    monkeypatch.setattr(
        detectron2_models, "read_zoo_urls", lambda _: dict.fromkeys(names, str(tmp_path / "a.pkl"))
    )
    assert len(names) == 12
    for name in names:
        if "100ep" in name:
            lazy_config = LazyConfig.load(
                str(detectron2_models.MODEL_ZOO / "configs" / f"{name}.py")
            )
            net = instantiate(lazy_config.model).eval()
            weights = {key: value.numpy() for key, value in net.state_dict().items()}
            (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": weights}))
        detector = VideoPredictor(overrides=NO_SCORE_THRESHOLD, detector=f"{name}.py").detector
        assert len(detector.classes) == 80
    image = np.tile(
        draw_sample_frame()[:12], (1, 10, 1)
    )  # a wide aspect ratio keeps the resized image small
    resized = ResizeShortestEdge(800, 1333).get_transform(image).apply_image(image)
    net.roi_heads.box_predictor.test_score_thresh, net.roi_heads.mask_on = 0, False
    with torch.no_grad():
        inputs = {"image": torch.tensor(resized).permute(2, 0, 1), "height": 12, "width": 1600}
        expected = net([inputs])[0]["instances"].pred_boxes.tensor
    assert len(expected)
    torch.testing.assert_close(detector([image])[0][0], expected)
