from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from model_samples import (
    C4,
    HEADS,
    NOISELESS,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
)
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY

from td2_d2.layers.labels import demote_repeated_class
from td2_d2.modeling.heads.sttran import _BatchNorm
from td2_d2.structures.clip import ClipFeatures

TASKS = {"boxes": {}} | {task: C4 | {"MODEL.TASK": task} for task in ("predcls", "sgcls", "sgdet")}
SINGLE_SUBJECT = {"MODEL.SINGLE_SUBJECT": True}


def build_edge_case_graphs(vocabulary):
    """Return edge cases: one frame; frames without objects or pairs; one pair; one object; none."""
    graph = make_small_graph(0, vocabulary, frames=4, presence=1)
    frame, track = graph.object_frame, graph.object_id
    return [
        graph.select_frames(graph.frames == 0),
        graph.select_objects((frame != 0) & ((frame != 2) | (track == 1))),
        graph.select_objects((frame == 0) & (track < 2)),
        graph.select_objects((frame == 1) & (track == 0)),
        graph.select_objects(frame < 0),
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("head", HEADS)
def test_head_outputs_are_finite_for_edge_case_clips(head, task):
    no_detections = {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.99}
    for vocabulary, settings in (
        (GROUPED_VOCABULARY, SINGLE_SUBJECT),
        (FLAT_VOCABULARY, no_detections),
    ):
        model = build_tiny_model(HEADS[head] | TASKS[task] | settings, vocabulary)
        model.head.predicate_counts[1] = 0
        graphs = build_edge_case_graphs(vocabulary)
        clips = [make_clip_features(graph, model) for graph in graphs]
        for batch in [*clips, clips] if head != "frequency" else ():
            model.zero_grad()
            loss = sum(model(batch).values())
            loss.backward()
            assert loss.isfinite()
            # Every weight needs a gradient, or distributed training would deadlock.
            assert all(weight.grad.isfinite().all() for weight in model.head.parameters())
        with torch.no_grad():
            for graph in graphs:
                classified, scores = model.eval()(make_clip_features(graph, model, training=False))
                assert scores.shape == (len(classified.pairs), len(vocabulary.predicates))
                assert ((scores >= 0) & (scores <= 1)).all() and np.isfinite(classified.score).all()


@pytest.mark.parametrize("task", ["boxes", "sgcls"])
@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_head_scores_are_deterministic_and_independent_of_batching(head, task):
    model = build_tiny_model(HEADS[head] | TASKS[task] | SINGLE_SUBJECT).eval()
    graphs = [make_small_graph(seed, frames=frames) for seed, frames in enumerate([5, 1, 9, 2])]
    clips = [make_clip_features(graph, model, training=False) for graph in graphs]
    batched = model(clips)[1]
    assert torch.equal(model(clips)[1], batched)
    unbatched = torch.cat([model(clip)[1] for clip in clips])
    torch.testing.assert_close(unbatched, batched, atol=1e-5, rtol=0)


def test_batch_loss_is_mean_of_clip_losses():
    model = build_tiny_model(TASKS["sgcls"] | NOISELESS)
    clips = [
        make_clip_features(graph, model)
        for graph in [make_small_graph(1), *build_edge_case_graphs(GROUPED_VOCABULARY)]
    ]
    unbatched = [model(clip) for clip in clips]
    for name, loss in model(clips).items():
        torch.testing.assert_close(loss, sum(losses[name] for losses in unbatched) / len(clips))


@pytest.mark.parametrize("unrelated", [True, False])
def test_relation_loss_matches_equation_9_over_labeled_pairs(unrelated):
    settings = {"MODEL.LOSS.NAME": "bce", "MODEL.LOSS.UNRELATED_PAIRS": unrelated}
    head, clip = (
        build_tiny_model(settings).head,
        make_clip_features(make_small_graph(0, presence=1)),
    )
    clip.targets[3], clip.pair_labelled[:2] = False, False
    clip = replace(clip, label=np.r_[-1, clip.label[1:]])
    logits, classes = torch.randn(len(clip.pairs), 8), torch.randn(len(clip.label), 5)
    losses = head.loss(clip, logits, classes, head.predicate_counts)
    rows = [row for row in range(2, len(logits)) if unrelated or row != 3]
    logits, targets = logits[rows], torch.tensor(clip.targets[rows]).float()
    expected = F.cross_entropy(logits[:, :2], targets[:, :2])
    expected += 6 * F.binary_cross_entropy_with_logits(logits[:, 2:], targets[:, 2:])
    torch.testing.assert_close(losses["loss_relations"], expected)
    labels = torch.tensor([4, *clip.label[1:]])
    torch.testing.assert_close(losses["loss_objects"], F.cross_entropy(classes, labels))


def test_pair_tokens_match_equation_5():
    no_geometry = {"MODEL.RELATION_HEAD.GEOMETRY": False, "MODEL.RELATION_HEAD.MOTION": False}
    model = build_tiny_model(C4 | no_geometry | {"MODEL.RTRANS.WIDTH": 0}, FLAT_VOCABULARY).eval()
    clip, scorer = (
        make_clip_features(make_small_graph(0, FLAT_VOCABULARY, frames=3), model),
        model.head.pairs,
    )
    objects, tokens = torch.randn(len(clip.boxes), 8), []
    for row, (i, j) in enumerate(clip.pairs):
        union = scorer.union(clip.select_pairs(np.arange(len(clip.pairs)) == row))[0]
        classes = (
            scorer.subject_class.weight[clip.label[i]],
            scorer.object_class.weight[clip.label[j]],
        )
        tokens.append(
            torch.cat([scorer.subject(objects[i]), scorer.object(objects[j]), union, *classes])
        )
    track, frame = clip.track[clip.pairs] @ [10, 1], clip.object_frame[clip.pairs[:, 0]]
    expected = scorer.classifier(scorer.transformer(torch.stack(tokens), track, frame, frame))
    torch.testing.assert_close(scorer(clip, objects), expected)


def test_selector_gets_gradients_and_neighbors_affect_object_features():
    model = build_tiny_model(C4)
    clip = make_clip_features(make_small_graph(0, presence=1), model)
    model(clip)["loss_relations"].backward()
    assert all(weight.grad.abs().max() > 0 for weight in model.head.dtrans.selector.parameters())
    assert all(weight.grad is None for weight in model.detector.parameters())
    assert not model.train().detector.training
    perturbed = clip.appearance.clone()
    perturbed[4:] = torch.randn_like(perturbed[4:])  # all but the first frame
    before, after = (
        model.eval().head.encode_objects(c)[0] for c in (clip, replace(clip, appearance=perturbed))
    )
    assert (before[:4] - after[:4]).abs().amax(1).min() > 1e-4


@pytest.mark.parametrize("task", ["boxes", "sgcls", "sgdet"])
@pytest.mark.parametrize("head", ["td2", "unlinked", "sttran"])
def test_training_step_never_synchronizes_with_device(head, task):
    """Run on the meta device, whose tensors have no values, so that any read raises."""
    model = build_tiny_model(HEADS[head] | TASKS[task])
    clips = [make_clip_features(make_small_graph(seed), model) for seed in range(2)]
    sum(model.to("meta")(clips).values()).backward()
    assert all(weight.grad.is_meta for weight in model.head.parameters())


@pytest.mark.parametrize("head", HEADS)
def test_bfloat16_scores_are_close_to_float32(head):
    settings = HEADS[head] | TASKS["predcls"] | NOISELESS
    models = [
        build_tiny_model(settings | {"MODEL.PRECISION": name}) for name in ("float32", "bfloat16")
    ]
    clips = [make_clip_features(make_small_graph(0), model) for model in models]
    with torch.no_grad():
        scores = [model.eval()(clip)[1] for model, clip in zip(models, clips)]
    torch.testing.assert_close(*scores, atol=0.03, rtol=0)


def test_classify_applies_sttran_sgcls_rule():
    """Check that the most probable person is the subject, and only the top cup keeps its class."""
    head = build_tiny_model(HEADS["sttran"] | TASKS["sgcls"] | SINGLE_SUBJECT).head
    probs = [
        [0.3, 0.4, 0.2, 0.1],
        [0.25, 0.6, 0.1, 0.05],
        [0.1, 0.7, 0.1, 0.1],
        [0.1, 0.5, 0.1, 0.3],
    ]
    clip = ClipFeatures.from_graph(make_small_graph(0, frames=1, presence=1)).paired(None)
    classified = head.classify(clip, F.pad(torch.tensor(probs).log(), (0, 1), value=9), "sgcls")
    assert classified.label.tolist() == [0, 0, 1, 3]
    assert classified.score == pytest.approx([0.3, 0.25, 0.7, 0.3])
    assert classified.pairs.tolist() == [[0, 2], [0, 3]]


def test_demote_repeated_class_matches_per_frame_reference():
    rng = np.random.default_rng(0)
    probs, frame = rng.dirichlet(np.ones(3), 60), np.sort(rng.integers(0, 15, 60))
    best = probs.argmax(1)
    expected = best.copy()
    for in_frame in (frame == value for value in np.unique(frame)):
        rows = np.flatnonzero(in_frame & (best == np.bincount(best[in_frame]).argmax()))
        for row in sorted(rows, key=lambda row: probs[row].max())[:-1]:
            expected[row] = probs[row].argsort()[-2]
    assert np.array_equal(demote_repeated_class(probs, best, frame)[0], expected)


def test_batch_norm_switches_from_cumulative_average_to_momentum():
    torch.manual_seed(0)
    actual, reference = _BatchNorm(3, momentum=0.25), torch.nn.BatchNorm1d(3, momentum=None)
    for step in range(8):
        reference.momentum = None if step < 4 else 0.25
        rows = torch.randn(5, 3) * 2 + step
        torch.testing.assert_close(actual(rows), reference(rows))
        torch.testing.assert_close(actual.state_dict(), reference.state_dict())
