"""``FrameEncoder``, on tiny networks with random weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from footage_samples import run_predict_command
from model_samples import (
    assert_refused,
    build_tiny_model,
    make_small_graph,
    read_run_results,
    render_graph_images,
    run_train_command,
)
from network_samples import save_tiny_encoder

from td2_d2.modeling.encoders.hub import _Backbone
from td2_d2.structures.clip import ClipFeatures

hub = pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("architecture", ["dinov2", "vit", "resnet", "test_resnet", "test_vit"])
def test_frame_encoder_returns_object_and_union_features(architecture):
    encoder, graph = (
        build_tiny_model(save_tiny_encoder(architecture)).encoder,
        make_small_graph(0, frames=2),
    )
    clips = encoder(render_graph_images(graph), ClipFeatures.from_graph(graph), "predcls")
    assert clips.appearance.shape == (len(graph.boxes), encoder.shape.appearance)
    assert clips.union[clips.pair_union].shape == (len(clips.pairs), encoder.shape.appearance, 2, 2)
    assert len(clips.appearance.unique(dim=0)) == len(graph.boxes)
    assert list(encoder.state_dict()) == ["fingerprint"]


def test_frame_encoder_pools_features_inside_boxes(monkeypatch):
    encoder, graph = (
        build_tiny_model(save_tiny_encoder("resnet")).encoder,
        make_small_graph(0, frames=1, presence=1),
    )
    maps = torch.zeros(1, 12, 6, 8)  # a cell is 10 pixels, and is marked in the channel of its row
    maps[0, range(6), range(6), 4:] = 1
    monkeypatch.setattr(_Backbone, "__call__", lambda *_: maps)
    boxes = np.array(
        [[50, 10 * (row % 6), 70, 10 * (row % 6) + 10] for row in range(len(graph.boxes))]
    )
    clips = encoder(
        render_graph_images(graph), ClipFeatures.from_graph(replace(graph, boxes=boxes)), "predcls"
    )
    assert clips.appearance.argmax(1).tolist() == (boxes[:, 1] // 10).tolist()


def test_frame_encoder_hides_true_classes_in_sgcls():
    graph = make_small_graph(0, frames=2)
    encoder = build_tiny_model(save_tiny_encoder("dinov2") | {"MODEL.TASK": "sgcls"}).encoder
    clips = encoder(
        render_graph_images(graph), ClipFeatures.from_graph(graph), "sgcls", training=True
    )
    assert np.ptp(clips.probs) == 0 and clips.label.tolist() == graph.object_label.tolist()


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_training_uses_feature_cache_and_pins_weights(data, task, monkeypatch, capsys):
    settings = save_tiny_encoder("dinov2") | {"MODEL.TASK": task}
    assert run_train_command(data, "first", settings) == 0
    run_backbone, calls = _Backbone.__call__, []
    monkeypatch.setattr(_Backbone, "__call__", lambda *args: calls.append(1) or run_backbone(*args))
    assert run_train_command(data, "second", settings) == 0
    assert len(calls) == 1  # to find the features' width
    assert read_run_results(Path("first")) == read_run_results(Path("second"))

    video = sorted((data / "videos").iterdir())[0]
    command = video, "--model", "first", "--boxes", data / "train.jsonl", "--output", "g.json"
    assert run_predict_command(*command) == 0
    save_tiny_encoder("dinov2", seed=1)
    assert_refused(capsys, run_predict_command(*command), "weights of dinov2 differ")
