"""The evaluation protocols as Detectron2 ``DatasetEvaluator`` classes.

Inputs are ``VideoRecord`` dicts, and outputs are ``{"graph": VideoSceneGraph}`` for whole videos.
"""

import gzip
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..errors import InputError, prefix_input_errors
from ..io.challenge import read_annotation, write_predictions
from ..io.graphs import GraphWriter
from ..structures import (
    SpanSettings,
    VideoRecord,
    VideoSceneGraph,
    Vocabulary,
    attach_track_steps,
    find_spans,
    get_labeled_graph,
    list_spans,
    normalize_name,
    select_span_relations,
    unify_classes_by_id,
    unify_classes_by_track,
)
from ..structures.blocks import iter_graph_blocks, select_frame_numbers
from ..structures.statistics import LabelStatistics
from ..structures.trajectories import TrackedRelations, Triplet
from ..utils.file_io import StrPath, write_atomically, write_json
from .frame_recall import FrameRecall, Subsets, build_lookup_graph
from .tagging import TaggedVideo, evaluate_tags, get_best_triplet_scores, get_true_triplets
from .video_relations import evaluate_events, evaluate_videos

Outputs = Sequence[Mapping[str, VideoSceneGraph]]


def _gather_by_video[T](by_video: dict[str, T], distributed: bool) -> dict[str, T] | None:
    """Return all processes' entries, unique and sorted by video id; None on other ranks than 0."""
    shards = comm.gather(by_video, dst=0) if distributed else [by_video]
    if distributed and not comm.is_main_process():
        return None
    merged = {video_id: value for shard in shards for video_id, value in shard.items()}
    return {video_id: merged[video_id] for video_id in sorted(merged)}


def _compress_graph(graph: VideoSceneGraph) -> bytes:
    """Return ``graph`` as one gzip member of a ``.jsonl.gz`` file; members can be concatenated."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as line:
        writer = GraphWriter(cast(IO[bytes], line), "")
        for block in iter_graph_blocks(graph):
            writer.write(block)
        writer.end_video()
    return buffer.getvalue()


def _write_predictions(directory: StrPath, lines: Mapping[str, bytes]) -> None:
    with write_atomically(Path(directory, "predictions.jsonl.gz")) as path, path.open("wb") as file:
        file.writelines(lines.values())


class FrameRecallEvaluator(DatasetEvaluator):
    """The frame-level protocol; see ``evaluate_frames``.

    Without ``output_dir`` and ``statistics`` it is fast enough to run after every epoch.

    Args:
        vocabulary: the classes and predicate groups to score.
        output_dir: receives ``results.json`` and ``predictions.jsonl.gz``.
        statistics, subsets: as in ``evaluate_frames``.
        distributed: gather the videos of all processes.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        output_dir: StrPath | None = None,
        statistics: LabelStatistics | None = None,
        subsets: Subsets | None = None,
        distributed: bool = True,
    ) -> None:
        self._vocabulary, self._statistics, self._subsets = vocabulary, statistics, subsets
        self._output_dir, self._distributed = output_dir, distributed
        self.reset()

    def reset(self) -> None:
        self._recall = FrameRecall(self._vocabulary, self._statistics, self._subsets)
        self._lines: dict[str, bytes] = {}

    def process(self, inputs: Sequence[VideoRecord], outputs: Outputs) -> None:
        """Match each video's predictions with its labeled frames.

        Args:
            inputs, outputs: one record and one prediction per video.
        """
        for record, output in zip(inputs, outputs, strict=True):
            truth = get_labeled_graph(record).in_vocabulary(self._vocabulary)
            self._recall.add_video(truth, output["graph"].in_vocabulary(self._vocabulary))
            if self._output_dir is not None:
                self._lines[truth.video_id] = _compress_graph(output["graph"])

    def evaluate(self) -> dict[str, Any]:
        outcomes = _gather_by_video(self._recall.get_outcomes(), self._distributed)
        lines = _gather_by_video(self._lines, self._distributed)
        if outcomes is None or lines is None:
            return {}
        results = self._recall.compute_results(outcomes)
        if self._output_dir is not None:
            directory = Path(self._output_dir)
            _write_predictions(directory, lines)
            write_json(directory / "results.json", results)
        if self._statistics is None:  # Detectron2's trainer logs only two levels of numbers
            del results["confusion"], results["worst_videos"]
        return results


class EventEvaluator(DatasetEvaluator):
    """Precision and recall of the spans that ``td2 predict`` reports; see ``evaluate_events``.

    Args:
        vocabulary: the classes and predicates to score.
        settings: convert scores to spans. The true spans bridge the same gaps.
        lookup: the training set's statistics, and the settings for the lookup table's spans.
        distributed: gather the videos of all processes.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        settings: SpanSettings,
        lookup: tuple[LabelStatistics, SpanSettings] | None = None,
        distributed: bool = True,
    ) -> None:
        self._vocabulary, self._settings, self._lookup = vocabulary, settings, lookup
        self._distributed = distributed
        self.reset()

    def reset(self) -> None:
        self._videos: dict[str, list[TrackedRelations]] = {}  # truth, model, lookup table

    def process(self, inputs: Sequence[VideoRecord], outputs: Outputs) -> None:
        """Convert each video's truth and predictions to spans.

        Args:
            inputs, outputs: one record and one prediction per video.
        """
        vocabulary, settings = self._vocabulary, self._settings
        is_enabled = np.broadcast_to(settings.threshold, len(vocabulary.predicates)) < np.inf
        for record, output in zip(inputs, outputs, strict=True):
            truth = attach_track_steps(get_labeled_graph(record).in_vocabulary(vocabulary))
            truth = truth.select_relations(is_enabled[truth.relation_predicate])
            graph = output["graph"].in_vocabulary(vocabulary)
            graph = attach_track_steps(select_frame_numbers(graph, truth.frames))
            graphs = [
                replace(unify_classes_by_track(truth), joining=settings.joining(truth)),
                select_span_relations(unify_classes_by_id(graph), settings),
            ]
            if self._lookup:
                table = build_lookup_graph(truth, vocabulary, self._lookup[0])
                graphs.append(select_span_relations(unify_classes_by_track(table), self._lookup[1]))
            self._videos[truth.video_id] = [
                TrackedRelations.from_spans(list_spans(graph), graph, clip=False)
                for graph in graphs
            ]

    def evaluate(self) -> dict[str, Any]:
        if not (videos := _gather_by_video(self._videos, self._distributed)):
            return {}
        truth, predicted, *table = (dict(zip(videos, column)) for column in zip(*videos.values()))
        results = evaluate_events(truth, predicted) | {"counts": {"videos": len(videos)}}
        if table:
            results["lookup_table_events"] = evaluate_events(truth, table[0])["events"]
        return results


class TagEvaluator(DatasetEvaluator):
    """Scores whole videos against their clip labels; see ``evaluate_tags``.

    Args:
        settings: select the reported relations.
        output_dir: receives ``predictions.jsonl.gz``.
        distributed: gather the videos of all processes.
    """

    def __init__(
        self, settings: SpanSettings, output_dir: StrPath | None = None, distributed: bool = True
    ) -> None:
        self._settings, self._output_dir, self._distributed = settings, output_dir, distributed
        self.reset()

    def reset(self) -> None:
        self._videos: dict[str, TaggedVideo] = {}
        self._lines: dict[str, bytes] = {}

    def process(self, inputs: Sequence[VideoRecord], outputs: Outputs) -> None:
        """Collect each video's true, scored and reported triplets.

        Args:
            inputs, outputs: one record and one prediction per video.
        """
        for record, output in zip(inputs, outputs, strict=True):
            truth, graph = get_labeled_graph(record), output["graph"]
            reported = select_span_relations(unify_classes_by_id(graph), self._settings)
            self._videos[truth.video_id] = TaggedVideo(
                get_true_triplets(truth),
                get_best_triplet_scores(graph, graph.triplet_score),
                set(get_best_triplet_scores(reported, reported.relation_score)),
            )
            if self._output_dir is not None:
                self._lines[truth.video_id] = _compress_graph(graph)

    def evaluate(self) -> dict[str, Any]:
        videos = _gather_by_video(self._videos, self._distributed)
        lines = _gather_by_video(self._lines, self._distributed)
        if videos is None or lines is None:
            return {}
        if self._output_dir is not None:
            _write_predictions(self._output_dir, lines)
        return evaluate_tags(list(videos.values()))


class VideoRelationEvaluator(DatasetEvaluator):
    """The video-level protocol, on spans computed from frame-level scores.

    The truth is a record's ``annotation_file``, or else its graph's relations merged into spans.

    Args:
        vocabulary: the classes and predicates to score.
        output_dir: receives ``results.json`` and, in the challenge's format, ``predictions.json``.
        settings: convert scores to spans.
        statistics: of the training set, for the zero-shot metrics.
        predicates: if set, all other predicates are excluded from both truth and predictions.
        given_tracks: the predicted ids are the true track ids, so the true boxes of every frame are
            used. Otherwise the predicted boxes are interpolated.
        distributed: gather the videos of all processes.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        output_dir: StrPath | None = None,
        settings: SpanSettings | None = None,
        statistics: LabelStatistics | None = None,
        predicates: Collection[str] | None = None,
        given_tracks: bool = False,
        distributed: bool = True,
    ) -> None:
        self._vocabulary, self._settings, self._statistics = vocabulary, settings, statistics
        self._output_dir, self._distributed = output_dir, distributed
        self._given_tracks = given_tracks
        self._predicates = set(map(normalize_name, predicates or ()))
        if unknown := self._predicates - set(map(normalize_name, vocabulary.predicates)):
            raise InputError(
                f"predicates contains {min(unknown)!r}, which is not in the vocabulary; "
                f"expected one of {vocabulary.predicates}"
            )
        self.reset()

    def reset(self) -> None:
        self._videos: dict[str, tuple[TrackedRelations, TrackedRelations]] = {}

    def _is_scored(self, predicate: str) -> bool:
        return not self._predicates or normalize_name(predicate) in self._predicates

    def _load_truth(self, record: VideoRecord) -> tuple[TrackedRelations, VideoSceneGraph, int]:
        """Return the true relations, the true tracks and the video's frame count."""
        if "annotation_file" in record:
            annotation = read_annotation(record["annotation_file"])
            with prefix_input_errors(record["annotation_file"]):
                return (
                    annotation.to_tracked_relations(),
                    annotation.to_tracks(),
                    annotation.frame_count,
                )
        tracks = record["graph"]
        is_labeled = record.get("labelled", np.ones(len(tracks.frames), bool))
        graph = tracks.select_relations(is_labeled[tracks.relation_frame])
        spans = find_spans(graph, SpanSettings(threshold=-np.inf))
        frame_count = int(tracks.frames.max(initial=0)) + 1
        return TrackedRelations.from_spans(spans, tracks, clip=True), tracks, frame_count

    def process(self, inputs: Sequence[VideoRecord], outputs: Outputs) -> None:
        """Convert each video's truth and predictions to spans with trajectories.

        Args:
            inputs, outputs: one record and one prediction per video.
        """
        is_scored = np.array(list(map(self._is_scored, self._vocabulary.predicates)))
        for record, output in zip(inputs, outputs, strict=True):
            truth, tracks, frame_count = self._load_truth(record)
            truth = truth.select_rows(
                [r for r, t in enumerate(truth.triplets) if self._is_scored(t[1])]
            )
            graph = output["graph"].in_vocabulary(self._vocabulary)
            graph = graph.select_relations(is_scored[graph.relation_predicate])
            if self._given_tracks and not np.isin(graph.object_id, tracks.object_id).all():
                raise InputError(
                    f"video {graph.video_id!r}: the predicted ids are not the true tracks; let the "
                    "model keep the given ids, or evaluate without given_tracks"
                )
            spans = [
                replace(span, end=min(span.end, frame_count))
                for span in find_spans(graph, self._settings)
                if span.begin < frame_count
            ]
            source = tracks if self._given_tracks else graph
            predicted = TrackedRelations.from_spans(spans, source, clip=self._given_tracks)
            self._videos[record["graph"].video_id] = truth, predicted

    def _get_training_triplets(self, statistics: LabelStatistics) -> set[Triplet]:
        objects, predicates = self._vocabulary.objects, self._vocabulary.predicates
        first, second, predicate = statistics.triplet_counts.indices
        is_reversed = self._vocabulary.is_reversed[predicate]
        subject, target = np.where(is_reversed, [second, first], [first, second])
        return {
            (objects[s], predicates[p], objects[o]) for s, p, o in zip(subject, predicate, target)
        }

    def evaluate(self) -> dict[str, Any]:
        videos = _gather_by_video(self._videos, self._distributed)
        if videos is None:
            return {}
        truth, predicted = ({key: pair[i] for key, pair in videos.items()} for i in range(2))
        training_triplets = (
            None if self._statistics is None else self._get_training_triplets(self._statistics)
        )
        results = evaluate_videos(truth, predicted, training_triplets)
        if self._output_dir is not None:
            write_predictions(Path(self._output_dir) / "predictions.json", predicted)
            write_json(Path(self._output_dir) / "results.json", results)
        return results
