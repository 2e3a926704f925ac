"""Backbones in int8, compared with the same networks in float32."""

import copy
import pickle

import cv2
import pytest
import torch
from model_samples import (
    C4,
    FPN,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    render_graph_images,
)
from torchvision.ops import box_iou

from td2_d2 import VideoPredictor
from td2_d2.errors import InputError
from td2_d2.io.video.sources import open_video
from td2_d2.modeling import precision
from td2_d2.modeling.detector.freezing import build_frozen_copy
from td2_d2.modeling.precision import describe_device

pytestmark = pytest.mark.skipif(
    not precision.has_onednn(torch.device("cpu")), reason="needs an x86 CPU"
)

INT8 = {
    "MODEL.ENCODER.INT8": True,
    "MODEL.PRECISION": "auto",
    "INPUT.MIN_SIZE_TEST": 300,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
}


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch, no_gpu):
    monkeypatch.setattr(precision, "has_cpu_bfloat16", lambda: False)


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def build_input_batch(detector, size, count=1):
    images = [cv2.resize(image, size) for image in render_graph_images(make_small_graph(0))[:count]]
    inputs = [{"image": torch.from_numpy(image).permute(2, 0, 1)} for image in images]
    return detector.preprocess_image(inputs).tensor.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("in_first_conv", [True, False])
@torch.no_grad()
def test_int8_backbone_approximates_float32_at_any_input_size(in_first_conv):
    reference = build_tiny_model(
        C4 | INT8 | {"MODEL.RESNETS.STRIDE_IN_1X1": in_first_conv}
    ).detector
    quantized = build_frozen_copy(reference, torch.float32, int8=True).backbone
    for size in (400, 300), (97, 161):
        batch = build_input_batch(reference, size, 3)
        actual = quantized(batch)["res4"]
        assert 1e-3 < compute_relative_error(actual, reference.backbone(batch)["res4"]) < 0.1
        torch.testing.assert_close(quantized(batch[1:2])["res4"], actual[1:2], atol=0, rtol=0)
    for clone in copy.deepcopy(quantized), pickle.loads(pickle.dumps(quantized)):
        assert torch.equal(clone(batch)["res4"], actual)


@pytest.mark.parametrize("contrast", [20, 0.02])
@torch.no_grad()
def test_out_of_range_frame_falls_back_to_float32(contrast):
    reference = build_tiny_model(C4 | INT8).detector
    batch = build_input_batch(reference, (80, 60), 2)
    batch[1] *= contrast
    actual = build_frozen_copy(reference, torch.float32, int8=True).backbone(batch)["res4"]
    normal_error, extreme_error = map(
        compute_relative_error, actual, reference.backbone(batch)["res4"]
    )
    assert normal_error > 1e-3 and extreme_error < 1e-5


@pytest.mark.parametrize("reason", ["outlier channels", "groups", "GN"])
@torch.no_grad()
def test_unsupported_backbone_stays_in_float32(reason, caplog):
    wide = {"STEM_OUT_CHANNELS": 32, "RES2_OUT_CHANNELS": 32, "WIDTH_PER_GROUP": 32}
    changes = {"groups": {"NUM_GROUPS": 2}, "GN": wide | {"NORM": "GN"}}.get(reason, {})
    reference = build_tiny_model(
        C4 | INT8 | {f"MODEL.RESNETS.{k}": v for k, v in changes.items()}
    ).detector
    if not changes:  # an equivalent network, since the next layers invert the scaling
        first = reference.backbone.res2[0]
        reference.backbone.stem.conv1.weight[:2] *= 1e4
        for conv in first.conv1, first.shortcut:
            conv.weight[:, :2] /= 1e4
    batch = build_input_batch(reference, (80, 60))
    actual = build_frozen_copy(reference, torch.float32, int8=True).backbone(batch)["res4"]
    assert compute_relative_error(actual, reference.backbone(batch)["res4"]) < 1e-4
    assert "stays in float32" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        {"MODEL.ENCODER.INT8": False},
        {"MODEL.PRECISION": "float32"},
        {"INPUT.MIN_SIZE_TEST": 299},
        FPN | INT8,
    ],
    ids=["disabled", "float32", "small frames", "FPN"],
)
def test_int8_is_disabled_by_incompatible_settings(change):
    model = build_tiny_model(C4 | INT8 | change)
    assert describe_device(model) == "cpu, encoder in float32, head in float32"


def test_int8_encoder_is_reported_and_uses_separate_cache(monkeypatch):
    model, reference = (
        build_tiny_model(C4 | INT8),
        build_tiny_model(C4 | INT8 | {"MODEL.PRECISION": "float32"}),
    )
    assert describe_device(model) == "cpu, backbone in int8, encoder in float32, head in float32"
    actual, expected = (
        make_clip_features(make_small_graph(0), variant) for variant in (model, reference)
    )
    assert 1e-4 < compute_relative_error(actual.appearance, expected.appearance) < 0.1
    assert 1e-4 < compute_relative_error(actual.union, expected.union) < 0.1
    model.features.refresh_cache()
    monkeypatch.setattr(precision, "has_onednn", lambda _: False)  # as on an Arm CPU
    (arm_model := build_tiny_model(C4 | INT8)).features.refresh_cache()
    assert arm_model.features.cache.directory != model.features.cache.directory


@pytest.fixture
def detr_detectors():
    """Return the starter's detector at the default precision and in float32."""
    pytest.importorskip("transformers")
    try:
        return [
            VideoPredictor(overrides=overrides).detector
            for overrides in ([], ["MODEL.PRECISION", "float32"])
        ]
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "gains", [(0.15,) * 3, (2.5,) * 3, (0, 2.5, 0)], ids=["dark", "bright", "green"]
)
def test_detr_int8_error_is_bounded_in_extreme_lighting(detr_detectors, shared, gains):
    image = next(open_video(shared / "data/clips/classroom.mp4").iter_frames()).image
    image, maps = (image * gains).clip(0, 255).astype("uint8"), []
    for detector in detr_detectors:
        backbone = detector._video_net.model.backbone
        backbone.register_forward_hook(lambda _, inputs, outputs: maps.append(outputs[-1][0]))
        detector.detect_in_video([image])
    assert 0.01 < compute_relative_error(*maps) < 0.25


def test_detr_int8_matches_float32_on_video_and_is_unused_for_images(detr_detectors, shared):
    quantized, reference = detr_detectors
    assert describe_device(quantized) == "cpu, backbone for video in int8, the rest in float32"
    for name in "classroom.mp4", "hand_and_bottles.mp4":
        image = next(open_video(shared / "data/clips" / name).iter_frames()).image
        (boxes, _, classes), (true_boxes, scores, true_classes) = (
            detector.detect_in_video([image])[0] for detector in (quantized, reference)
        )
        overlap = box_iou(true_boxes, boxes) * (true_classes[:, None] == classes)
        assert 0.8 < overlap[scores > 0.95].amax(1).min() < 0.999
    assert all(map(torch.equal, quantized([image])[0], reference([image])[0]))
