import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from detectron2.evaluation import print_csv_format
from detectron2.evaluation.testing import flatten_results_dict
from evaluation_samples import build_annotation_json, build_noisy_prediction
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.errors import InputError
from td2_d2.evaluation import evaluate_frames, evaluators
from td2_d2.evaluation.evaluators import FrameRecallEvaluator, VideoRelationEvaluator
from td2_d2.io.challenge import read_annotation, read_predictions
from td2_d2.io.graphs import read_graphs
from td2_d2.structures.spans.selection import SpanSettings
from td2_d2.structures.statistics import LabelStatistics

TRUTH = [make_random_graph(seed) for seed in range(3)]
PREDICTIONS = [build_noisy_prediction(graph, GROUPED_VOCABULARY) for graph in TRUTH]


def run_evaluator(evaluator, truth, predictions, **fields):
    evaluator.reset()
    for graph, prediction in zip(truth, predictions):
        evaluator.process([{"graph": graph, **fields}], [{"graph": prediction}])
    return evaluator.evaluate()


def test_frame_evaluator_files_reproduce_results(tmp_path):
    statistics = LabelStatistics.count([make_random_graph(9)], GROUPED_VOCABULARY)
    is_labeled = np.arange(6) % 2 == 0
    evaluator = FrameRecallEvaluator(GROUPED_VOCABULARY, tmp_path, statistics)
    results = run_evaluator(evaluator, TRUTH, PREDICTIONS, labelled=is_labeled)
    assert json.loads((tmp_path / "results.json").read_text()) == results
    truth = [graph.select_frames(is_labeled) for graph in TRUTH]
    written = read_graphs(tmp_path / "predictions.jsonl.gz")
    results["counts"]["extra_videos"] = 0
    assert evaluate_frames(truth, written, GROUPED_VOCABULARY, statistics) == results


@pytest.mark.parametrize("evaluator_class", [FrameRecallEvaluator, VideoRelationEvaluator])
def test_distributed_evaluation_counts_each_video_once(evaluator_class, tmp_path, monkeypatch):
    expected = run_evaluator(
        evaluator_class(GROUPED_VOCABULARY, tmp_path / "one"), TRUTH, PREDICTIONS
    )
    sent = []
    monkeypatch.setattr(evaluators.comm, "is_main_process", lambda: False)
    monkeypatch.setattr(evaluators.comm, "gather", lambda x, dst: sent.append(pickle.dumps(x)))
    assert (
        run_evaluator(
            evaluator_class(GROUPED_VOCABULARY, tmp_path / "two"), TRUTH[:2], PREDICTIONS[:2]
        )
        == {}
    )
    assert not (tmp_path / "two").exists()
    monkeypatch.setattr(evaluators.comm, "is_main_process", lambda: True)
    monkeypatch.setattr(evaluators.comm, "gather", lambda x, dst: [x, pickle.loads(sent.pop(0))])
    assert (
        run_evaluator(
            evaluator_class(GROUPED_VOCABULARY, tmp_path / "two"), TRUTH[1:], PREDICTIONS[1:]
        )
        == expected
    )
    for path in (tmp_path / "one").iterdir():
        assert (tmp_path / "two" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("evaluator_class", [FrameRecallEvaluator, VideoRelationEvaluator])
def test_default_results_are_accepted_by_detectron2_trainer(evaluator_class):
    results = run_evaluator(evaluator_class(GROUPED_VOCABULARY), TRUTH, PREDICTIONS)
    print_csv_format(results)
    assert np.isfinite(list(flatten_results_dict(results).values())).all()


def test_video_evaluator_merges_frame_labels_and_filters_predicates():
    holding = [graph.select_relations(graph.relation_predicate == 5) for graph in TRUTH]
    statistics = LabelStatistics.count(TRUTH, GROUPED_VOCABULARY)
    unfiltered = run_evaluator(
        VideoRelationEvaluator(GROUPED_VOCABULARY, statistics=statistics), TRUTH, holding
    )
    assert 0 < unfiltered["relation_detection"]["mAP"] < 50
    assert unfiltered["zero_shot"] == {"counts": {"videos": 0, "relations": 0}}
    filtered = run_evaluator(
        VideoRelationEvaluator(GROUPED_VOCABULARY, predicates=["Holding"]), TRUTH, TRUTH
    )
    assert filtered["relation_detection"]["mAP"] == 100
    assert filtered["counts"]["relations"] < unfiltered["counts"]["relations"]
    with pytest.raises(InputError, match="juggling"):
        VideoRelationEvaluator(GROUPED_VOCABULARY, predicates=["juggling"])


@pytest.mark.parametrize("given_tracks", [True, False])
def test_video_evaluator_reads_annotation_file(tmp_path, given_tracks):
    path = tmp_path / "v.json"
    path.write_text(json.dumps(build_annotation_json()))
    tracks = read_annotation(path).to_tracks().in_vocabulary(FLAT_VOCABULARY)
    graph = replace(
        tracks.select_frames(np.isin(tracks.frames, [15, 30, 45])),
        relation_subject=np.array([0, 2, 4]),
        relation_predicate=np.zeros(3, int),
        relation_object=np.array([1, 3, 5]),
        relation_score=np.array([0.9, 0.7, 0.1]),
    )
    settings = SpanSettings(reach=15)
    evaluator = VideoRelationEvaluator(
        FLAT_VOCABULARY, tmp_path, settings, given_tracks=given_tracks
    )
    results = run_evaluator(evaluator, [graph], [graph], annotation_file=str(path))
    assert results["relation_detection"]["mAP"] == 100
    written_relations = read_predictions(tmp_path / "predictions.json")["v"]
    assert written_relations.durations.tolist() == [
        [0, 45]
    ] and written_relations.scores == pytest.approx([0.8])
    frames = np.arange(45) if given_tracks else np.arange(45).clip(15)
    assert written_relations.boxes[:45, 0].tolist() == (40 + frames).tolist()


def test_given_tracks_rejects_relinked_ids():
    with pytest.raises(InputError, match="not the true tracks"):
        run_evaluator(
            VideoRelationEvaluator(GROUPED_VOCABULARY, given_tracks=True), TRUTH, PREDICTIONS
        )
