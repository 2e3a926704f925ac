from dataclasses import replace

import numpy as np
import pytest
from model_samples import (
    C4,
    HEADS,
    build_tiny_model,
    make_clip_features,
    make_small_graph,
    render_graph_images,
)
from samples import GROUPED_VOCABULARY

from td2_d2.evaluation.frame_recall import evaluate_frames
from td2_d2.layers.linking import Linker
from td2_d2.modeling.scoring import WindowScorer, build_scoring_stages
from td2_d2.structures import VideoSceneGraph
from td2_d2.structures.clip import ClipFeatures
from td2_d2.structures.statistics import LabelStatistics, find_candidate_pairs
from td2_d2.utils.stages import Pipeline


def predict_graph(model, graph, chunks):
    scorer = WindowScorer(model.eval(), graph, model.cfg.MODEL.TASK)
    stages = build_scoring_stages(model.cfg, graph, scorer, Linker(0.9, 2))
    return VideoSceneGraph.cat(list(Pipeline(stages).process_all(chunks)))


@pytest.mark.parametrize(("step", "steady"), [(1, 0), (3, 1)])
def test_long_video_scores_are_independent_of_chunking(step, steady):
    graph = make_small_graph(0, frames=61)
    model = build_tiny_model({"INPUT.FRAME_STEP": step, "TEST.STEADY": steady})
    clip = make_clip_features(graph, training=False)
    unchunked = predict_graph(model, graph, [clip])
    assert np.array_equal(unchunked.frames, graph.frames) and np.array_equal(
        unchunked.boxes, graph.boxes
    )
    pairs = find_candidate_pairs(graph.object_frame, graph.object_label, 0)
    actual = zip(*unchunked.relation_pairs(GROUPED_VOCABULARY), unchunked.relation_predicate)
    assert sorted(actual) == [(*pair, p) for pair in pairs.tolist() for p in range(8)]
    for length in (1, 7, 8, 25):
        chunk_index = graph.frames // length
        chunked = predict_graph(
            model, graph, (clip.select_frames(chunk_index == i) for i in np.unique(chunk_index))
        )
        np.testing.assert_equal(vars(chunked), vars(unchunked))


@pytest.mark.parametrize("steady", [0, 2])
@pytest.mark.parametrize("tau", [-0.5, 0.3, 1.0])
def test_recall_at_tau_matches_curve_point(tau, steady):
    graphs = [make_small_graph(seed, frames=8, objects=7) for seed in range(8)]
    base_statistics = LabelStatistics.count(graphs, GROUPED_VOCABULARY)
    triplets = base_statistics.triplet_counts
    skewed = triplets.counts * np.array([3, 2, 4, 5, 6, 6, 4, 5])[triplets.indices[2]]
    statistics = replace(base_statistics, triplet_counts=replace(triplets, counts=skewed))

    def evaluate_tau(value):
        model = build_tiny_model({"TEST.TAU": value, "TEST.STEADY": steady})
        model.head.set_statistics(statistics)
        model.head.pairs.classifier.weight.data *= 4
        predictions = [
            predict_graph(model, g, [make_clip_features(g, training=False)]) for g in graphs
        ]
        return evaluate_frames(graphs, predictions, GROUPED_VOCABULARY, statistics)

    baseline, shifted = evaluate_tau(0), evaluate_tau(tau)["with_constraint"]
    (point,) = (point for point in baseline["curve"] if point["tau"] == pytest.approx(tau))
    assert shifted["R@10"] != baseline["with_constraint"]["R@10"]
    assert [shifted["R@10"], shifted["mR@10"]] == pytest.approx([point["R@10"], point["mR@10"]])


@pytest.mark.parametrize("single_subject", [True, False])
@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
@pytest.mark.parametrize("head", ["td2", "sttran", "frequency"])
def test_ground_truth_does_not_leak_into_predictions(head, task, single_subject):
    model = build_tiny_model(
        C4 | HEADS[head] | {"MODEL.TASK": task, "MODEL.SINGLE_SUBJECT": single_subject}
    )
    model.detector.roi_heads.box_predictor.cls_score.bias[0] = 0.1
    graph = make_small_graph(0, frames=3)
    altered = replace(
        graph, object_label=(graph.object_label + 1) % 4, object_id=9 - graph.object_id
    )
    if task == "sgdet":
        altered = altered.select_objects(altered.object_frame == 1)
    first, second = (
        predict_graph(
            model, g, [model.encoder(render_graph_images(graph), ClipFeatures.from_graph(g), task)]
        )
        for g in (graph, altered)
    )
    assert len(first.boxes) and (len(first.relation_score) or not single_subject)
    np.testing.assert_equal(vars(first), vars(second))
