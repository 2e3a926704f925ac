"""Encoder features and their cache during training."""

import os
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, build_model, build_resnet_backbone
from model_samples import C4, build_tiny_model, make_small_graph, make_tiny_config, write_data

from td2_d2 import ENCODER_REGISTRY, RelationTrainer
from td2_d2.data import feature_cache, frames
from td2_d2.data import features as features_module
from td2_d2.data.datasets.data_directory import load_directory_split
from td2_d2.engine.features import check_cache_space, training_clips
from td2_d2.errors import InputError
from td2_d2.modeling.encoders.rcnn import RCNNEncoder


@pytest.fixture
def records(tmp_path, monkeypatch):
    """Return one video that spans three cache entries, the second without objects."""
    monkeypatch.setattr(features_module, "CHUNK_SIZE", 3)
    graph = make_small_graph(0, frames=8)
    graph = graph.select_objects(graph.object_frame // 3 != 1)
    return load_directory_split(write_data(tmp_path, pixels=True, train=[graph]), "train")


@pytest.fixture
def decoded_rows(monkeypatch):
    """Record the frame rows whose pixels are read."""
    rows, read = [], frames.read_frames
    monkeypatch.setattr(
        frames, "read_frames", lambda r, requested: rows.extend(requested) or read(r, requested)
    )
    return rows


def encode_video(model, records, training=False):
    check_cache_space(model, records, model.cfg.MODEL.TASK, training)
    return list(model.features.get_video_features(records[0], model.cfg.MODEL.TASK, training))


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_losses_match_with_cached_compact_and_uncached_features(records, task):
    def compute_losses(settings):
        model = build_tiny_model(C4 | {"MODEL.TASK": task, "INPUT.FRAME_STEP": 2} | settings)
        clips = training_clips(model, records)
        return model(clips.build_batch(np.arange(len(clips)), np.random.default_rng(0)))

    uncached = compute_losses({"CACHE.ENABLED": False})
    for _ in ("cold", "warm"):
        torch.testing.assert_close(compute_losses({}), uncached)
        torch.testing.assert_close(
            compute_losses({"CACHE.COMPACT": True}), uncached, rtol=1e-2, atol=0
        )


def test_head_ablation_decodes_no_frames(records, decoded_rows, label_cache):
    encode_video(build_tiny_model(C4), records, training=True)
    assert decoded_rows == list(range(8))
    ablation = {"MODEL.DTRANS.TOP_K": 0, "MODEL.LOSS.NAME": "bce", "INPUT.WINDOW": 5, "SEED": 3}
    encode_video(build_tiny_model(C4 | ablation), records)
    assert len(decoded_rows) == 8 and len(list(label_cache.rglob("*.safetensors"))) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"INPUT.MIN_SIZE_TEST": 50},
        {"INPUT.MAX_SIZE_TEST": 70},
        {"INPUT.FORMAT": "RGB"},
        {"MODEL.PIXEL_MEAN": [0.0, 0.0, 0.0]},
        {"MODEL.TASK": "sgcls"},
        {"MODEL.PRECISION": "bfloat16"},
        {"MODEL.DETECTOR.UNION_SIDE": 3},
        {"MODEL.DETECTOR.SECOND_CHOICE": ["book"]},
        {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.2},
        {"TEST.DETECTIONS_PER_IMAGE": 4},
        "weights",
        "boxes",
        "pixels",
    ],
    ids=str,
)
def test_cache_misses_when_feature_inputs_change(records, decoded_rows, tmp_path, change):
    encode_video(build_tiny_model(C4), records)
    model = build_tiny_model(C4 | (change if isinstance(change, dict) else {}))
    if change == "weights":
        model.detector.backbone.stem.conv1.norm.running_mean[0] += 1e-3
    elif change == "boxes":
        records[0]["graph"] = replace(records[0]["graph"], boxes=records[0]["graph"].boxes + 0.5)
    elif change == "pixels":
        cv2.imwrite(str(tmp_path / "videos/video0/7.png"), np.zeros((60, 80, 3), np.uint8))
    encode_video(model, records)
    assert decoded_rows == 2 * list(range(8))


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data.replace(b'"union"', b'"onion"'),
        lambda data: data.replace(b'"boxes"', b'"foxes"'),
        lambda data: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
        lambda data: data[:-512] + bytes(512),
        lambda data: data.replace(b'"F32"', b'"I32"'),
    ],
    ids=["empty", "truncated", "missing column", "unknown column", "one bit", "zeroed", "type"],
)
def test_cache_rebuilds_corrupt_entry(records, decoded_rows, label_cache, corrupt_bytes):
    expected = encode_video(build_tiny_model(C4), records)[2].union.clone()
    (path,) = label_cache.rglob("*-2.safetensors")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    assert torch.equal(encode_video(build_tiny_model(C4), records)[2].union, expected)
    assert decoded_rows[8:] == [6, 7]


def test_cache_rebuilds_entry_stored_under_wrong_key(records, label_cache):
    expected = encode_video(build_tiny_model(C4), records)[2].union.clone()
    (path,) = label_cache.rglob("*-2.safetensors")
    encode_video(build_tiny_model(C4 | {"INPUT.FORMAT": "RGB"}), records)
    for other in set(label_cache.rglob("*.safetensors")) - {path}:
        shutil.copyfile(other, path)
        assert torch.equal(encode_video(build_tiny_model(C4), records)[2].union, expected)


def test_cache_verifies_unchanged_entry_once(records, monkeypatch):
    monkeypatch.setattr(feature_cache, "_CLOCK_TICK", -1)
    encode_video(build_tiny_model(C4), records)
    monkeypatch.setattr(feature_cache, "compute_checksum", None)
    encode_video(build_tiny_model(C4), records)


def test_cache_removes_only_stale_partial_files(records, label_cache):
    encode_video(build_tiny_model(C4), records)
    path = next(label_cache.rglob("*.safetensors"))
    stale, recent = (path.with_name(f".partial-{pid}-{path.name}") for pid in (1, 2))
    path.rename(stale), recent.touch(), os.utime(stale, (0, 0))
    encode_video(build_tiny_model(C4), records)
    assert not stale.exists() and recent.exists()


def test_insufficient_disk_space_is_rejected_before_decoding(records, decoded_rows, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"CACHE\.COMPACT"):
        encode_video(build_tiny_model(C4), records)
    assert not decoded_rows


def test_cache_key_depends_only_on_config_keys_read_by_encoder(records, decoded_rows):
    @BACKBONE_REGISTRY.register()
    def build_third_party_backbone(cfg, shape):
        backbone = build_resnet_backbone(cfg, shape)
        backbone.options, backbone.cfg = dict(**cfg.clone().MODEL.OTHER_BACKBONE), cfg
        return backbone

    for head, backbone, pass_count in ((1, 1, 1), (2, 1, 1), (2, 2, 2)):
        cfg = make_tiny_config(C4 | {"MODEL.BACKBONE.NAME": "build_third_party_backbone"})
        cfg.MODEL.MY_HEAD, cfg.MODEL.OTHER_BACKBONE = CfgNode({"A": head}), CfgNode({"A": backbone})
        torch.manual_seed(0)
        encode_video(model := build_model(cfg), records)
        assert len(decoded_rows) == 8 * pass_count
    with pytest.raises(RuntimeError, match="MY_HEAD"):
        _ = model.detector.backbone.cfg.MODEL.MY_HEAD.A


@pytest.mark.parametrize("cache", [True, False])
def test_weights_loaded_after_first_inference_take_effect(records, cache):
    settings = C4 | {"CACHE.ENABLED": cache}
    used, other = build_tiny_model(settings).eval(), build_model(make_tiny_config(settings)).eval()
    before = used(records)[0]["graph"].relation_score
    used.detector.load_state_dict(other.detector.state_dict())
    other.head.load_state_dict(used.head.state_dict())
    after, expected = (model(records)[0]["graph"].relation_score for model in (used, other))
    assert np.array_equal(after, expected) and not np.array_equal(after, before)


def test_encoder_subclass_adds_extra_features(make_config):
    @ENCODER_REGISTRY.register()
    class WidthEncoder(RCNNEncoder):
        def describe(self, images, clips):
            return replace(clips, extras={"width": clips.boxes[:, 2] - clips.boxes[:, 0]})

    cfg = make_config(C4 | {"MODEL.ENCODER.NAME": "WidthEncoder", "MODEL.TASK": "sgdet"})
    records = RelationTrainer.build_train_loader(cfg)[0]
    clips = build_model(cfg).features.build_training_batch(records, "sgdet")
    assert len(clips.extras["width"]) == len(clips.appearance) > 0


def test_read_ahead_returns_same_features_and_rebuilds_corrupt_entries(records):
    model = build_tiny_model(C4)
    expected = [clips.union.clone() for clips in encode_video(model, records)]
    video = replace(model.features.get_video_features(records[0], "predcls"), reads_ahead=True)
    video.cache.get_entry_path(video.keys[1]).unlink()
    video.cache.get_entry_path(video.keys[2]).write_bytes(b"damaged")
    torch.testing.assert_close([clips.union for clips in video], expected)
