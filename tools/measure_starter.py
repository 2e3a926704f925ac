"""Compute the starter model card's metrics from pixels, with default settings.

    python tools/measure_starter.py roles vcoco_pixels/test.jsonl.gz
    python tools/measure_starter.py tags tv_interactions/relations.csv

The videos are in videos/, beside the file. ``roles`` takes a scene graph file of single images.
``tags`` takes clip labels, and passes their predicates to --relations.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from td2_d2 import VideoPredictor, VideoSceneGraph, read_graphs
from td2_d2.data.datasets.clip_labels import extract_tags
from td2_d2.data.datasets.finder import VideoFinder
from td2_d2.evaluation.tagging import (
    TaggedVideo,
    evaluate_tags,
    get_best_triplet_scores,
    get_true_triplets,
)
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.structures import compute_box_iou, select_span_relations
from td2_d2.utils.memory import keep_freed_memory

_MIN_IOU, _MIN_EXAMPLES = 0.5, 3


def _predict_graphs(predictor: VideoPredictor, directory: Path, name: str) -> list[VideoSceneGraph]:
    """Return a video's graph with all scores, and with only the reported relations."""
    job = predictor.create_job(VideoFinder(directory / "videos").find_path(name) or name)
    graph = VideoSceneGraph.cat(list(predictor.run_job(job, all_scores=True)))
    return [graph, select_span_relations(graph, predictor.get_span_settings(job))]


def _match_roles(
    truth: VideoSceneGraph, graph: VideoSceneGraph
) -> Iterator[tuple[str, float, bool]]:
    """Yield each triplet's predicate and score, and whether it matches an unmatched true triplet.

    Object classes are ignored. Triplets whose subject is not a labeled person are skipped.
    """
    is_overlapping = compute_box_iou(graph.boxes[:, None], truth.boxes) >= _MIN_IOU
    is_person = np.any(
        is_overlapping[:, np.array(truth.labels)[truth.object_label] == "person"], axis=1
    )
    true_predicate = np.array(truth.predicates, str)[truth.relation_predicate]
    is_unmatched, scores = np.ones(len(true_predicate), bool), graph.triplet_score
    for row in np.argsort(-scores, kind="stable"):
        subject, target = graph.relation_subject[row], graph.relation_object[row]
        if is_person[subject]:
            predicate = graph.predicates[graph.relation_predicate[row]]
            is_match = is_unmatched & (true_predicate == predicate)
            is_match &= (
                is_overlapping[subject, truth.relation_subject]
                & is_overlapping[target, truth.relation_object]
            )
            is_unmatched[np.flatnonzero(is_match)[:1]] = False
            yield predicate, scores[row], is_match.any()


def measure_roles(path: Path) -> None:
    """Print the role mAP, and the reported relations' precision and recall, for a graph file."""
    predictor, counts = VideoPredictor(), Counter[str]()
    ranked, reported = defaultdict(list), list[tuple[str, float, bool]]()
    for truth in read_graphs(path):
        counts.update(truth.predicates[index] for index in truth.relation_predicate)
        graph, selected = _predict_graphs(predictor, path.parent, truth.video_id)
        for predicate, score, hit in _match_roles(truth, graph):
            ranked[predicate].append((score, hit))
        reported += _match_roles(truth, selected)
    precisions = []
    for predicate in (name for name, count in counts.items() if count >= _MIN_EXAMPLES):
        hits = np.array([hit for _, hit in sorted(ranked[predicate], key=lambda row: -row[0])])
        precision_at_hits = np.cumsum(hits) / np.arange(1, len(hits) + 1) * hits
        precisions.append(precision_at_hits.sum() / counts[predicate])
    is_correct = [hit for predicate, _, hit in reported if predicate in counts]
    print(f"Role mAP {np.mean(precisions):.1%}")
    print(
        f"Shown: precision {np.mean(is_correct):.1%}, recall {sum(is_correct) / counts.total():.1%}"
    )


def measure_tags(path: Path) -> None:
    """Print the tagging metrics for a file of clip labels."""
    rows_by_video = defaultdict(list)
    for row in read_spans(path):
        rows_by_video[row.video or ""].append(row)
    labels = {name: extract_tags(rows) for name, rows in rows_by_video.items()}
    predictor = VideoPredictor(
        relations=sorted({tag[1] for tags in labels.values() for tag in tags})
    )
    videos = []
    for name, tags in labels.items():
        graph, selected = _predict_graphs(predictor, path.parent, name)
        expected = get_true_triplets(VideoSceneGraph(name, 1, 1, tags=tags))
        reported = set(get_best_triplet_scores(selected, selected.relation_score))
        videos.append(
            TaggedVideo(expected, get_best_triplet_scores(graph, graph.triplet_score), reported)
        )
    results = evaluate_tags(videos)
    for name, value in (results["tags"] | results["AP_per_tag"]).items():
        print(f"{name}: {value:.1f}")
    is_correct = [bool(video.true & video.reported) for video in videos if video.true]
    false_alarms = [bool(video.reported) for video in videos if not video.true]
    print(f"{sum(is_correct)} of {len(is_correct)} show their relation")
    print(f"{sum(false_alarms)} of {len(false_alarms)} in which nothing happens show one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("metric", choices=("roles", "tags"), help="the metrics to compute")
    parser.add_argument("file", type=Path, help="the ground truth: scene graphs or clip labels")
    args = parser.parse_args()
    keep_freed_memory()
    {"roles": measure_roles, "tags": measure_tags}[args.metric](args.file)
