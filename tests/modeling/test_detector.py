from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes
from device_samples import FakeDeviceMode
from model_samples import (
    C4,
    FPN,
    LEGACY,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    render_graph_images,
)

from td2_d2.data.targets import attach_targets
from td2_d2.modeling import precision
from td2_d2.modeling.detector import freezing
from td2_d2.modeling.detector.selection import ObjectSelector, match_detections
from td2_d2.modeling.encoders import rcnn
from td2_d2.structures.clip import ClipFeatures


def build_model_and_reference(settings):
    model = build_tiny_model(settings)
    for norm in model.detector.modules():
        if isinstance(norm, FrozenBatchNorm2d):
            for values, low in zip(norm.buffers(), (0.5, -0.1, -0.1, 0.8)):
                values.uniform_(low, low + 0.4)
    model.detector.roi_heads.box_predictor.cls_score.weight.normal_()
    reference = GeneralizedRCNN(model.cfg).eval()
    reference.load_state_dict(model.detector.state_dict())
    return model, reference


@pytest.mark.parametrize("color_format", ["BGR", "RGB"])
@pytest.mark.parametrize("backbone", [C4, FPN], ids=["C4", "FPN"])
@torch.no_grad()
def test_rcnn_encoder_features_match_detectron2(backbone, color_format):
    sizes = {
        "INPUT.MIN_SIZE_TEST": 240,
        "INPUT.FORMAT": color_format,
        "MODEL.DETECTOR.UNION_SIDE": 4,
    }
    model, reference = build_model_and_reference(backbone | sizes | {"MODEL.TASK": "sgcls"})
    graph = make_small_graph(0, frames=2, presence=1)
    graph = replace(graph, width=330, height=240, boxes=graph.boxes * 4)
    graph.boxes[0] = 2, 3, 320, 236  # large enough for another level of the pyramid
    clip = make_clip_features(graph, model)

    images = [torch.tensor(image).permute(2, 0, 1) for image in render_graph_images(graph)]
    inputs = [{"image": image.flip(0) if color_format == "RGB" else image} for image in images]
    maps, heads = reference.backbone(reference.preprocess_image(inputs).tensor), reference.roi_heads

    def pool_boxes(boxes):
        by_frame = [Boxes(chunk) for chunk in torch.tensor(boxes).chunk(2)]
        pooler = heads.pooler if backbone is C4 else heads.box_pooler
        return pooler([maps[name] for name in model.cfg.MODEL.ROI_HEADS.IN_FEATURES], by_frame)

    pooled = pool_boxes(graph.boxes)
    appearance = heads.res5(pooled).mean((2, 3)) if backbone is C4 else heads.box_head(pooled)
    pair_boxes = graph.boxes[clip.pairs]
    unions = pool_boxes(np.c_[pair_boxes.min(1)[:, :2], pair_boxes.max(1)[:, 2:]])
    probs = heads.box_predictor(appearance)[0][:, :-1].softmax(1)
    actual = clip.appearance, clip.union[clip.pair_union], torch.tensor(clip.probs)
    torch.testing.assert_close(actual, (appearance, unions, probs), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("backbone", [C4, FPN], ids=["C4", "FPN"])
@torch.no_grad()
def test_rcnn_encoder_detections_are_subset_of_detectron2(backbone):
    model, reference = build_model_and_reference(backbone | {"MODEL.TASK": "sgdet"})
    reference.roi_heads.box_predictor.test_topk_per_image = 100
    graph = make_small_graph(0, frames=1)
    actual = make_clip_features(graph, model, training=False).boxes
    expected = reference([{"image": torch.tensor(render_graph_images(graph)[0]).permute(2, 0, 1)}])[
        0
    ]["instances"]
    assert len(actual) > 1
    assert abs(actual[:, None] - expected.pred_boxes.tensor.numpy()).max(2).min(1).max() < 0.01


def select_objects(probs, x_offsets, **options):
    """Return the selected rows and their top classes.

    Args:
        probs: each proposal's class probabilities, background last.
        x_offsets: the left edge of each proposal's 100-pixel square box.
    """
    boxes = torch.tensor([[x, 0, x + 100, 100.0] for x in x_offsets])[:, None].expand(-1, 4, 4)
    rows, _, kept = ObjectSelector(0.1, 0.4, 0.6, 100, **options)(boxes, torch.tensor(probs).log())
    return sorted(zip(rows.tolist(), kept.argmax(1).tolist()))


def test_object_selector_applies_sttran_sgdet_rules():
    person, low_score_person = [0.9, 0.02, 0.02, 0.01, 0.05], [0.8, 0.02, 0.02, 0.01, 0.15]
    book, low_score_book = [0.01, 0.02, 0.08, 0.8, 0.09], [0.01, 0.02, 0.08, 0.7, 0.19]
    background = [0.001, 0.09, 0.001, 0.001, 0.907]  # confident only without the background
    probs, x_offsets = (
        [low_score_person, person, book, low_score_book, background],
        [0, 200, 400, 435, 700],
    )
    assert select_objects(probs, x_offsets) == [(0, 0), (1, 0), (2, 3)]
    assert select_objects(probs, x_offsets, single_instance_class=0) == [(1, 0), (2, 3)]
    assert select_objects(probs, x_offsets, single_instance_class=0, second_choice=(3,)) == [
        (1, 0),
        (2, 2),
        (2, 3),
    ]
    assert select_objects([[0.01, 0.5, 0.4, 0.01, 0.08]], [0]) == [
        (0, 1)
    ]  # not once for each class


def test_match_detections_requires_same_frame_and_iou_above_half():
    true_boxes = np.array([[0, 0, 100, 100], [200, 0, 300, 100], [0, 0, 100, 100.0]])
    detections = np.array(
        [[0, 0, 100, 60], [0, 0, 100, 90], [200, 0, 300, 45], [200, 0, 300, 100.0]]
    )
    row, is_best = match_detections(
        detections, np.array([0, 0, 0, 1]), true_boxes, np.array([0, 0, 1])
    )
    assert row.tolist() == [0, 0, -1, -1]
    assert is_best.tolist() == [False, True, False, False]


def test_sgdet_training_labels_detections_and_adds_missed_boxes():
    model = build_tiny_model(C4 | {"MODEL.TASK": "sgdet"})
    graph = make_small_graph(0, frames=2, presence=1)
    detections, images = (
        make_clip_features(graph, model, training=False),
        render_graph_images(graph),
    )
    graph.boxes[0] = detections.boxes[1] + 0.25
    graph.boxes[1:, 2:] = graph.boxes[1:, :2] + 2  # too small for any detection
    clip = model.encoder(images, ClipFeatures.from_graph(graph), "sgdet", training=True)
    clip, truth = (
        attach_targets(clip, {"graph": graph}, model.head.vocabulary),
        make_clip_features(graph),
    )

    assert len(clip.boxes) == len(detections.boxes) + len(graph.boxes) - 1 == len(clip.appearance)
    assert (np.diff(clip.object_frame) >= 0).all() and (clip.label == -1).any()
    expected = np.r_[detections.boxes[1:2], graph.boxes[1:]]
    assert np.array_equal(clip.boxes[clip.pairs], expected[truth.pairs])
    assert np.array_equal(clip.label[clip.pairs], truth.label[truth.pairs])
    assert np.array_equal(clip.targets, truth.targets)


def test_rcnn_encoder_returns_boxes_in_video_pixels():
    graph = make_small_graph(0, frames=1, presence=1)
    inputs, model = ClipFeatures.from_graph(graph), build_tiny_model(C4)
    image = np.full((60, 80, 3), 30, np.uint8)
    image[:, :, 1] = np.linspace(0, 255, 80)
    large, doubled = image.repeat(2, 0).repeat(2, 1), replace(inputs, boxes=2 * inputs.boxes)
    for task in ("predcls", "sgdet"):
        small, big = model.encoder([image], inputs, task), model.encoder([large], doubled, task)
        np.testing.assert_allclose(big.boxes, 2 * small.boxes, atol=0.5)
        torch.testing.assert_close(big.appearance, small.appearance, atol=0.01, rtol=0.05)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "settings",
    [C4, FPN, LEGACY, FPN | {"MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 20}],
    ids=["C4", "FPN", "legacy", "without small proposals"],
)
def test_gpu_path_matches_cpu_path_with_few_synchronizations(settings, training, monkeypatch):
    sgdet_settings = {
        "MODEL.TASK": "sgdet",
        "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
        "INPUT.MIN_SIZE_TEST": 240,
    }
    model = build_model_and_reference(settings | sgdet_settings)[0]
    model.detector.proposal_generator.rpn_head.anchor_deltas.bias.data[2:4] = 3  # all levels' sizes
    graph = make_small_graph(0, frames=16)
    inputs = render_graph_images(graph), ClipFeatures.from_graph(graph), "sgdet", training
    monkeypatch.setattr(freezing, "has_onednn", lambda _: False)  # as in a copy made on a GPU
    expected = model.encoder(*inputs)
    monkeypatch.setattr(rcnn, "_MAX_POOLED_VALUES", 20_000)  # a few frames at a time
    with FakeDeviceMode(model, monkeypatch) as device:
        actual = model.encoder(*inputs)
    assert len(device.synchronizations) <= 16 + 7, device.synchronizations
    assert len(actual.boxes) and np.array_equal(actual.pairs, expected.pairs)
    for name in ("label", "boxes", "probs", "appearance", "union"):
        torch.testing.assert_close(
            getattr(actual, name), getattr(expected, name), atol=2e-3, rtol=1e-4
        )


@pytest.mark.parametrize("counts", [(3, 0, 2), (0, 0, 0)])
@torch.no_grad()
def test_gpu_path_pools_bfloat16_maps_with_float32_boxes(counts, monkeypatch):
    heads = build_tiny_model(FPN).detector.roi_heads
    maps = {f"p{n}": torch.randn(3, 8, 512 >> n, 512 >> n).bfloat16() for n in range(2, 6)}
    corners = [torch.tensor([[301.0, 9, 323, 40], [5, 7, 501, 497], [90, 3, 331, 255]])] * 3
    boxes = [frame_corners[:count] for frame_corners, count in zip(corners, counts)]
    expected = heads.box_pooler([level.float() for level in maps.values()], list(map(Boxes, boxes)))
    monkeypatch.setattr(precision, "is_accelerator", lambda _: True)
    torch.testing.assert_close(heads.pool_union_features(maps, boxes, 4), expected.bfloat16())
