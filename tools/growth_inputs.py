"""Seeded inputs of any size for measure_growth.py, for timing only."""

import pickle
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from td2_d2.evaluation.frame_recall import build_lookup_graph
from td2_d2.io.challenge import write_predictions
from td2_d2.io.graphs import write_graphs
from td2_d2.io.tabular.span_table import write_video_spans
from td2_d2.io.tabular.tables import write_csv
from td2_d2.io.video.writer import open_video_writer
from td2_d2.structures import (
    LabelStatistics,
    TrackedRelations,
    VideoSceneGraph,
    Vocabulary,
    list_spans,
)
from td2_d2.utils.file_io import write_json

_WIDTH, _HEIGHT, _FPS = 128, 96, 10
_TRACK_LENGTH = 20  # in frames; then both objects are replaced
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Size:
    videos: int = 20
    frames: int = 40  # per video; rows, tracks and spans scale with it
    vocabulary: int = 10  # predicates; there are 10 classes for every 3


def generate_labeled_video(seed: int, frames: int, vocabulary: Vocabulary) -> VideoSceneGraph:
    """Generate a video in which a person (object 0, class 0) has one relation with each of two
    objects.

    Args:
        seed: determines the boxes, the labels and the video id.
        frames: the number of frames.
        vocabulary: provides the classes and predicates.
    """
    rng = np.random.default_rng(seed)
    frame, slot = np.divmod(np.arange(3 * frames), 3)
    track = np.where(slot > 0, slot + frame // _TRACK_LENGTH * 2, 0)
    tracks, object_rows = track.max() + 1, np.flatnonzero(slot)
    corner = rng.uniform(0, 50, (tracks, 2))[track] + rng.uniform(0, 5, (len(track), 2))
    return VideoSceneGraph(
        f"v{seed}.mp4",
        _WIDTH,
        _HEIGHT,
        _FPS,
        vocabulary.objects,
        vocabulary.predicates,
        frames=np.arange(frames),
        object_frame=frame,
        object_id=track,
        object_label=np.r_[0, rng.integers(1, len(vocabulary.objects), tracks)][track],
        boxes=np.hstack([corner, corner + 40]).round(1),
        object_score=np.ones(len(track)),
        relation_subject=3 * frame[object_rows],
        relation_predicate=rng.integers(len(vocabulary.predicates), size=tracks)[
            track[object_rows]
        ],
        relation_object=object_rows,
        relation_score=np.ones(len(object_rows)),
    )


class Inputs:
    """Each property writes its files to ``directory`` on first access, and returns their path."""

    def __init__(self, directory: Path, size: Size) -> None:
        self.directory, self._size = directory, size
        self._vocabulary = Vocabulary.ungrouped(
            (f"class_{n}" for n in range(size.vocabulary * 10 // 3)),
            (f"predicate_{n}" for n in range(size.vocabulary)),
        )
        self._test = self._generate_graphs(0, size.videos)
        self._train = self._generate_graphs(size.videos, max(size.videos, 4))

    def _generate_graphs(self, first_seed: int, count: int) -> list[VideoSceneGraph]:
        seeds = range(first_seed, first_seed + count)
        return [generate_labeled_video(seed, self._size.frames, self._vocabulary) for seed in seeds]

    def _write_videos(self, directory: Path, frames: int) -> Path:
        first, *others = (directory / graph.video_id for graph in self._test)
        with open_video_writer(first, _FPS) as writer:
            for number in range(frames):
                writer.write(np.full((_HEIGHT, _WIDTH, 3), number % 256, np.uint8))
        for path in others:
            shutil.copy(first, path)
        return directory

    def _write_tracks(self, path: Path, graphs: list[VideoSceneGraph]) -> Path:
        rows: list[Any] = [["video", "frame", "id", "label", "x1", "y1", "x2", "y2"]]
        for graph in graphs:
            columns = graph.object_frame, graph.object_id, graph.object_label, graph.boxes
            for frame, track, label, box in zip(*(column.tolist() for column in columns)):
                rows.append([graph.video_id, frame, track, graph.labels[label], *box])
        write_csv(path, rows)
        return path

    @cached_property
    def videos(self) -> Path:
        return self._write_videos(self.directory / "custom" / "videos", self._size.frames)

    @cached_property
    def tracks(self) -> Path:
        """Write one track table for all videos."""
        return self._write_tracks(self.directory / "tracks.csv", self._test)

    @cached_property
    def labeling_directory(self) -> Path:
        """Write the input directory of ``td2 label`` and ``td2 prepare labels``."""
        directory = self.videos.parent
        for graph in self._test:
            self._write_tracks(directory / "tracks" / f"{graph.video_id}.csv", [graph])
        spans = ((graph.video_id, span) for graph in self._test for span in list_spans(graph))
        write_video_spans(directory / "relations.csv", spans)
        write_json(directory / "vocabulary.json", self._vocabulary)
        return directory

    @cached_property
    def data(self) -> Path:
        """Write a ``--data`` directory."""
        directory = self.directory / "data"
        write_graphs(directory / "train.jsonl", self._train)
        write_graphs(directory / "test.jsonl", self._test)
        write_json(directory / "vocabulary.json", self._vocabulary)
        return directory

    @cached_property
    def all_scores(self) -> Path:
        """Write random predictions of the test videos, for every predicate of every pair."""
        rng, path = np.random.default_rng(0), self.directory / "all_scores.jsonl"
        empty_statistics = LabelStatistics.count([], self._vocabulary)
        graphs = (
            build_lookup_graph(graph, self._vocabulary, empty_statistics) for graph in self._test
        )
        write_graphs(
            path, (replace(g, relation_score=rng.random(len(g.relation_score))) for g in graphs)
        )
        return path

    @cached_property
    def vidvrd(self) -> Path:
        """Write a VidVRD directory, including perfect predictions of the test videos."""
        directory = self.directory / "vidvrd"
        for split, graphs in (("train", self._train), ("test", self._test)):
            for graph in graphs:
                write_json(
                    directory / split / f"{graph.video_id}.json", _to_vidvrd_annotation(graph)
                )
        predictions = {
            g.video_id: TrackedRelations.from_spans(list_spans(g), g, True) for g in self._test
        }
        write_predictions(directory / "predictions.json", predictions)
        return directory

    @cached_property
    def action_genome(self) -> Path:
        """Write an Action Genome directory. Every tenth frame has the same labels."""
        directory = self.directory / "action_genome"
        self._write_videos(directory / "videos", self._size.frames)
        numbers = range(1, self._size.frames, 10)
        keys = [f"{graph.video_id}/{n:06}.png" for graph in self._test for n in numbers]
        person = {"bbox": np.array([[5.0, 5, 50, 90]]), "bbox_size": (_WIDTH, _HEIGHT)}
        dish = {
            "class": "dish",
            "bbox": (40, 40, 30, 30),
            "visible": True,
            "attention_relationship": ["looking_at"],
            "spatial_relationship": ["in_front_of"],
            "contacting_relationship": ["holding"],
            "metadata": {"set": "train"},
        }
        (directory / "annotations").mkdir()
        for name, entry in (("person_bbox", person), ("object_bbox_and_relationship", [dish])):
            path = directory / "annotations" / f"{name}.pkl"
            path.write_bytes(pickle.dumps(dict.fromkeys(keys, entry)))
        return directory

    @cached_property
    def starter_images(self) -> Path:
        """Write the input directory of ``td2 prepare starter``, with one image per video."""
        names = Vocabulary.ungrouped(["person", "dining table", "chair"], ["hold", "sit_on"])
        images = [generate_labeled_video(seed, 1, names) for seed in range(self._size.videos)]
        images = [replace(image, labels=names.objects[::-1]) for image in images]  # person first
        for name in ("vcoco/train.jsonl.gz", "hico_det/test.jsonl.gz"):
            write_graphs(self.directory / name, images)
        return self.directory


def _to_vidvrd_annotation(graph: VideoSceneGraph) -> dict[str, Any]:
    """Convert ``graph`` to the VidVRD challenge's format."""
    classes = dict(zip(graph.object_id.tolist(), graph.object_label.tolist()))
    trajectories: list[list[Any]] = [[] for _ in graph.frames]
    for frame, tid, box in zip(graph.object_frame, graph.object_id.tolist(), graph.boxes.tolist()):
        trajectories[frame].append({"tid": tid, "bbox": dict(zip(_CORNERS, box))})
    keys = "subject_tid", "predicate", "object_tid", "begin_fid", "end_fid"
    spans = ((s.subject, s.predicate, s.object, s.begin, s.end) for s in list_spans(graph))
    return {
        "video_id": graph.video_id,
        "frame_count": len(graph.frames),
        "width": graph.width,
        "height": graph.height,
        "subject/objects": [{"tid": t, "category": graph.labels[c]} for t, c in classes.items()],
        "trajectories": trajectories,
        "relation_instances": [dict(zip(keys, span)) for span in spans],
    }
