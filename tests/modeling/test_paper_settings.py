"""The settings that reproduce the TD²-Net paper's results."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from model_samples import C4, build_tiny_model, make_clip_features, make_small_graph
from samples import GROUPED_VOCABULARY

from td2_d2 import ClipFeatures, load_config
from td2_d2.layers.groups import Neighborhoods
from td2_d2.layers.selector import TopKSelector

COUNTS = torch.tensor([9000.0, 300, 5000, 40, 700, 20, 3000, 900])


@pytest.mark.parametrize("is_p", [False, True])
def test_paper_loss_and_gradient_match_reference(is_p):
    node = load_config(f"action_genome/td2_{'p_' * is_p}R_101_C4_predcls.yaml").MODEL.LOSS
    loss = build_tiny_model({f"MODEL.LOSS.{key}": value for key, value in node.items()}).head.loss
    videos = [
        make_clip_features(make_small_graph(seed, frames=3 + seed, presence=1)) for seed in range(3)
    ]
    logits = [torch.randn(len(video.pairs), 8, requires_grad=True) for video in videos]
    weights, expected = (1e-5 / (1 - 0.99999 ** COUNTS.double())).float(), 0
    for video, video_logits in zip(videos, logits):
        targets, p = torch.tensor(video.targets), video_logits[:, 2:].sigmoid()
        expected += F.cross_entropy(
            video_logits[:, :2], targets[:, :2].long().argmax(1), weights[:2]
        )
        shifted = (p - 0.05).clamp_min(0)
        positive = -p.log() * (1 if is_p else 10_000 * weights[2:])
        negative = -(shifted.detach() ** 4) * (1 - shifted).log()
        expected += torch.where(targets[:, 2:], positive, negative).sum() / len(p)
    actual = loss(ClipFeatures.cat(videos), torch.cat(logits), None, COUNTS)["loss_relations"]
    torch.testing.assert_close(actual, expected / 3)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (actual, expected / 3)))


@pytest.mark.parametrize("name", ["td2", "td2_p", "td2_released", "sttran"])
@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_paper_configs_use_paper_protocol(name, task):
    cfg = load_config(f"action_genome/{name}_R_101_C4_{task}.yaml")
    assert task == cfg.MODEL.TASK and cfg.MODEL.DEMOTE_REPEATS and not cfg.MODEL.LINKING.MIN_SCORE
    assert cfg.MODEL.DETECTOR.SECOND_CHOICE == ["book", "chair", "food"]
    assert cfg.SOLVER.PLATEAU == "with_constraint/R@20"
    assert (cfg.MODEL.RTRANS.KIND == "sttran") == (name in ("td2_released", "sttran"))


def classify_objects(settings, task, probs, logits):
    model = build_tiny_model(C4 | settings | {"MODEL.TASK": task, "MODEL.SINGLE_SUBJECT": True})
    clip = ClipFeatures.from_graph(make_small_graph(0, frames=1, objects=3, presence=1)).paired(0)
    return model.head.classify(replace(clip, probs=np.array(probs)), torch.tensor(logits), task)


def test_classify_demotes_repeated_and_second_choice_classes():
    logits = [[9.0, 0, 0, 0, 0], [0, 0, 1, 5, 0], [0, 2, 0, 4, 0]]
    probs = [[1, 0, 0, 0], [0, 0.1, 0.1, 0.8], [0, 0.1, 0.1, 0]]  # the last is a second choice
    for task, rule in (
        ("sgcls", {"MODEL.DEMOTE_REPEATS": True}),
        ("sgdet", {"MODEL.DETECTOR.SECOND_CHOICE": ["book"]}),
    ):
        assert classify_objects({}, task, probs, logits).label.tolist() == [0, 3, 3]
        assert classify_objects(rule, task, probs, logits).label.tolist() == [0, 3, 1]


def test_head_tracks_continue_where_reported_ids_split():
    graph = make_small_graph(0, frames=4, objects=2, presence=1)
    is_other = (graph.object_id == 1) & (graph.object_frame > 1)
    label = np.where(graph.object_id == 0, 0, 1 + is_other)
    graph = replace(graph, object_label=label, boxes=graph.boxes + 30 * is_other[:, None])
    model = build_tiny_model({"MODEL.LINKING.TRUST_IDS": False}, GROUPED_VOCABULARY).eval()
    head_tracks = []
    model.head.register_forward_pre_hook(lambda _, inputs: head_tracks.append(inputs[0].track))
    reported_ids = model([{"graph": graph}])[0]["graph"].object_id
    assert head_tracks[0].tolist() == [0, 1] * 4 and reported_ids.tolist() == [
        0,
        1,
        0,
        1,
        0,
        2,
        0,
        2,
    ]


def test_uniform_selector_samples_evenly_within_track():
    torch.manual_seed(0)
    tokens, selector = torch.randn(6, 4), TopKSelector(4, 0, k=4000)
    tracks = Neighborhoods(np.array([0, 0, 0, 0, 1, 1]), np.array([0, 1, 2, 3, 0, 1]), tokens)
    expected = tracks.mask / tracks.mask.sum(2, keepdim=True)
    for mode in (selector.train, selector.eval):
        frequencies = mode()(tokens, tracks.compute_time_encodings(tokens), tracks).mean(2)
        torch.testing.assert_close(frequencies, expected, atol=0.03, rtol=0)
    assert not list(selector.parameters())
