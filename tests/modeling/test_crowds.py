"""Crowded frames, with the crowd threshold lowered to 12 pairs."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch
from model_samples import (
    HEADS,
    NOISELESS,
    assert_refused,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    run_train_command,
    write_data,
)
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY

from td2_d2 import VideoPredictor
from td2_d2.engine.meta import MetaBatch, MetaObjective
from td2_d2.errors import InputError
from td2_d2.evaluation import fit_thresholds
from td2_d2.evaluation.evaluators import FrameRecallEvaluator
from td2_d2.layers import crowds
from td2_d2.modeling.scoring import WindowScorer, build_scoring_stages
from td2_d2.structures import LabelStatistics, VideoSceneGraph, blocks
from td2_d2.structures.clip import ClipFeatures
from td2_d2.utils.stages import Pipeline


@pytest.fixture(autouse=True)
def lower_crowd_limits(monkeypatch):
    monkeypatch.setattr(crowds, "CROWD_PAIRS", 12)
    monkeypatch.setattr(crowds, "TRAINING_PAIRS", 8)


def make_clip(seed, model, objects=7):
    return make_clip_features(
        make_small_graph(seed, FLAT_VOCABULARY, frames=4, objects=objects, presence=0.9), model
    )


def compute_joint_logits(head, clip):
    return head.score_pairs(clip, head.encode_objects(clip)[0])


def compute_logits_by_subject(head, clip):
    subject = clip.track[clip.pairs[:, 0]]
    logits = [
        compute_joint_logits(head, clip.select_pairs(subject == track))
        for track in np.unique(subject)
    ]
    return torch.cat(logits)[np.argsort(np.argsort(subject, kind="stable"))]


@pytest.mark.parametrize("name", HEADS)
@torch.no_grad()
def test_only_crowded_clips_of_a_batch_are_scored_by_subject(name):
    model = build_tiny_model(HEADS[name], FLAT_VOCABULARY).eval()
    clips = make_clip(0, model), make_clip(1, model, objects=4), make_clip(2, model, objects=9)
    scorers = compute_logits_by_subject, compute_joint_logits, compute_logits_by_subject
    expected = torch.cat([scorer(model.head, clip) for scorer, clip in zip(scorers, clips)])
    torch.testing.assert_close(model(list(clips))[1].float(), expected.sigmoid())


def test_training_loss_matches_loss_of_sampled_subjects():
    model = build_tiny_model(NOISELESS, FLAT_VOCABULARY).train()
    head, clip = model.head, make_clip(0, model)
    logits, subject, seen = (
        compute_logits_by_subject(head, clip),
        clip.track[clip.pairs[:, 0]],
        set(),
    )
    for seed in range(20):
        torch.manual_seed(seed)
        sampled = crowds.sample_crowd_subjects(clip, np.array([True]))
        assert 8 * 4 <= len(sampled.pairs) < (8 + 6) * 4
        seen.update(subjects := sampled.track[sampled.pairs[:, 0]])
        keep = np.isin(subject, subjects)
        expected = head.loss(clip.select_pairs(keep), logits[keep], None, head.predicate_counts)
        torch.manual_seed(seed)
        torch.testing.assert_close(model(clip), expected)
    assert seen == set(subject)


def test_only_labeled_subjects_are_sampled():
    model = build_tiny_model(NOISELESS, FLAT_VOCABULARY).train()
    clip = make_clip(0, model)
    clip = replace(clip, pair_labelled=clip.track[clip.pairs[:, 0]] == 5)
    sampled = crowds.sample_crowd_subjects(clip, np.array([True]))
    assert np.array_equal(sampled.pairs, clip.pairs[clip.pair_labelled])
    unlabeled = replace(clip, pair_labelled=np.zeros(len(clip.pairs), bool))
    assert model(unlabeled)["loss_relations"] == 0


def test_crowd_meta_gradient_matches_finite_differences():
    model = build_tiny_model(NOISELESS, FLAT_VOCABULARY).double().train()
    batch = MetaBatch([make_clip(0, model)], [[make_clip(1, model)]])
    weights = list(model.parameters())
    direction = [torch.randn_like(weight) for weight in weights]

    def step_and_compute_loss(step_size):
        for weight, delta in zip(weights, direction):
            weight.data += step_size * delta
        torch.manual_seed(0)
        return sum(MetaObjective(model, 0.3)(batch).values())

    gradient = torch.autograd.grad(step_and_compute_loss(0), weights, materialize_grads=True)
    slope = sum(
        (weight_gradient * delta).sum() for weight_gradient, delta in zip(gradient, direction)
    )
    difference = (step_and_compute_loss(1e-7) - step_and_compute_loss(-2e-7)) / 2e-7
    torch.testing.assert_close(slope, difference, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "vocabulary", [FLAT_VOCABULARY, GROUPED_VOCABULARY], ids=["flat", "grouped"]
)
def test_chunked_window_scores_match_unchunked(vocabulary, monkeypatch):
    settings = {"TEST.STEADY": 2, "TEST.TAU": 0.3, "INPUT.FRAME_STEP": 2}
    model = build_tiny_model(settings, vocabulary).eval()
    graph = make_small_graph(0, vocabulary, frames=40, objects=6)
    chunks = [ClipFeatures.from_graph(graph).paired(vocabulary.subject_index)]

    def predict_scores():
        stages = build_scoring_stages(model.cfg, graph, WindowScorer(model, graph, "predcls"), None)
        outputs = list(Pipeline(stages).process_all(chunks))
        result = VideoSceneGraph.cat(outputs)
        triplets = result.relation_subject, result.relation_predicate, result.relation_object
        return len(outputs), np.column_stack([*triplets, result.relation_score])[
            np.lexsort(triplets)
        ]

    window_count, expected = predict_scores()
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100)
    chunk_count, actual = predict_scores()
    assert chunk_count > window_count
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-9)


def test_too_many_pairs_are_rejected_before_processing(tmp_path, capsys):
    count = 143
    graph = replace(
        make_small_graph(0, FLAT_VOCABULARY, frames=2).without_relations(),
        video_id="crowd",
        labels=("person",),
        object_frame=np.ones(count, int),
        object_id=np.arange(count),
        object_label=np.zeros(count, int),
        boxes=np.tile([0.0, 0, 70, 50], (count, 1)),
        object_score=np.ones(count),
    )
    with pytest.raises(InputError, match=r"frame 1: its 143 objects .* limit of 20000 pairs"):
        VideoPredictor().create_job(graph)
    test_graphs = [
        replace(graph, labels=FLAT_VOCABULARY.objects),
        make_small_graph(9, FLAT_VOCABULARY),
    ]
    data = write_data(tmp_path / "data", FLAT_VOCABULARY, train=3, test=test_graphs)
    assert_refused(
        capsys, run_train_command(data, tmp_path / "out"), "'crowd': frame 1", "20000 pairs"
    )
    assert not list(tmp_path.glob("out/*.pth"))


@pytest.mark.parametrize(
    "vocabulary", [FLAT_VOCABULARY, GROUPED_VOCABULARY], ids=["flat", "grouped"]
)
def test_blockwise_evaluation_gives_identical_metrics_and_files(vocabulary, tmp_path, monkeypatch):
    truth = [make_small_graph(seed, vocabulary, frames=12, objects=5) for seed in range(3)]
    rng = np.random.default_rng(0)
    truth = [
        true_graph.select_relations(rng.permutation(len(true_graph.relation_score)))
        for true_graph in truth
    ]
    outputs = build_tiny_model({}, vocabulary).eval()(
        [{"graph": true_graph} for true_graph in truth]
    )
    predicted = [output["graph"].select_frames(np.arange(12) % 5 > 0) for output in outputs]
    statistics = LabelStatistics.count(truth[:1], vocabulary)

    def run_evaluation():
        evaluator = FrameRecallEvaluator(vocabulary, tmp_path, statistics)
        evaluator.process(
            *([{"graph": graph} for graph in graphs] for graphs in (truth, predicted))
        )
        results = evaluator.evaluate()
        written = gzip.decompress((tmp_path / "predictions.jsonl.gz").read_bytes())
        return results, written, fit_thresholds(truth, predicted, vocabulary)

    expected = run_evaluation()
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 40)
    assert run_evaluation() == expected
