"""A reader for Action Genome's official annotation files, with the standard filters."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, prefix_input_errors
from ...io.serialization.pickles import read_pickle
from ...structures import ACTION_GENOME, VideoRecord, VideoSceneGraph
from ...utils.file_io import StrPath, join_safe_path
from .hold_out import hold_out_videos
from .label_cache import Splits, load_cached_splits

VAL_FRACTION = 0.05
MIN_FRAMES = 3
SMALL_OBJECT_SIDE = 16
# The counts after filtering.
PUBLISHED_COUNTS = {"train": (7_584, 177_135), "test": (1_750, 56_880)}  # (videos, frames)

_OBJECTS_FILE, _PERSONS_FILE = "object_bbox_and_relationship.pkl", "person_bbox.pkl"
_PERSON = 0  # the person's class index and object id
_CLASS_INDEX = {name: index for index, name in enumerate(ACTION_GENOME.objects)}
_PREDICATE_INDEX = {name: index for index, name in enumerate(ACTION_GENOME.predicates)}
_GROUPS = [
    (f"{group.name}_relationship", group.reversed) for group in ACTION_GENOME.predicate_groups
]


def load_action_genome(root: StrPath, split: str, small_objects: bool = True) -> list[VideoRecord]:
    """Return the records of one split of Action Genome.

    Args:
        root: the directory that contains annotations/ and frames/.
        split: "test" is the official test set; "train" and "val" partition the official training
            set.
        small_objects: keep objects whose short side is at most ``SMALL_OBJECT_SIDE`` pixels.
    """
    official = load_official_splits(root)
    if split == "test":
        records = official["test"]
    else:
        records = hold_out_videos(official["train"], VAL_FRACTION, ACTION_GENOME)[split == "val"]
    graphs = [record["graph"] for record in records]
    if not small_objects:
        graphs = [_remove_small_objects(graph) for graph in graphs]
    frames_directory = Path(root) / "frames"
    return [
        VideoRecord(
            graph=graph,
            file_name=str(frames_directory / graph.video_id),
            frame_files=[get_frame_file_name(number) for number in graph.frames.tolist()],
        )
        for graph in graphs
        if len(graph.frames) >= MIN_FRAMES
    ]


def get_frame_file_name(number: int) -> str:
    """Return the file name of zero-based frame ``number``. The official tool counts from 1."""
    return f"{number + 1:06d}.png"


def load_official_splits(root: StrPath) -> Splits:
    """Return the records of ``train`` and ``test``, each sorted by video id."""
    root = Path(root).resolve()
    sources = [root / "annotations" / name for name in (_OBJECTS_FILE, _PERSONS_FILE)]
    for path in sources:
        if not path.is_file():
            raise InputError(
                f"{path} is missing; put Action Genome's annotations there, or set "
                "DETECTRON2_DATASETS to the directory that contains action_genome/"
            )
    return load_cached_splits(root, sources, partial(_parse_annotations, *sources))


def _remove_small_objects(graph: VideoSceneGraph) -> VideoSceneGraph:
    """Keep objects whose short side is over 16 pixels, then frames that still have an object."""
    sides = (graph.boxes[:, 2:] - graph.boxes[:, :2]).round(6)  # x + w - x need not be w
    keep = (sides.min(1) > SMALL_OBJECT_SIDE) | (graph.object_id == _PERSON)
    if keep.all():
        return graph
    graph = graph.select_objects(keep)
    return graph.select_frames(np.bincount(graph.object_frame) > 1)


def _parse_annotations(objects_file: Path, persons_file: Path) -> Splits:
    objects, persons = read_pickle(objects_file), read_pickle(persons_file)
    videos: dict[tuple[str, str], _GraphBuilder] = defaultdict(_GraphBuilder)
    key = None
    with prefix_input_errors(objects_file.parent):
        try:
            for key in sorted(persons):
                visible = [item for item in objects[key] if item["visible"]]
                if visible and len(persons[key]["bbox"]):
                    video_id, file = key.split("/")
                    video = videos[objects[key][0]["metadata"]["set"], video_id]
                    video.add_frame(int(file.removesuffix(".png")) - 1, persons[key], visible)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"the entry {key!r} of {_OBJECTS_FILE} or {_PERSONS_FILE} is missing or not in "
                f"the official format ({error!r}); download both files again"
            ) from None
        splits: Splits = {"train": [], "test": []}
        for (split, video_id), video in videos.items():
            join_safe_path("frames", video_id)
            if split in splits and len(video.frames) >= MIN_FRAMES:
                splits[split].append(VideoRecord(graph=video.build_graph(video_id)))
    return splits


class _GraphBuilder:
    """Accumulates a video's rows. Object ids are class indices: the labels track one per class."""

    def __init__(self) -> None:
        self.size = 0, 0
        self.frames: list[int] = []
        self.objects: list[tuple[int, int, int]] = []  # frame row, id, class
        self.boxes: list[tuple[float, float, float, float]] = []
        self.relations: list[tuple[int, int, int]] = []

    def add_frame(self, number: int, person: dict[str, Any], items: list[dict[str, Any]]) -> None:
        """Append one annotated frame.

        Args:
            number: the zero-based frame number.
            person: the frame's entry in the persons file.
            items: the frame's visible objects, from the objects file.
        """
        width, height = person["bbox_size"]
        self.size = int(width), int(height)
        frame_row, person_row = len(self.frames), len(self.objects)
        self.frames.append(number)
        self.objects.append((frame_row, _PERSON, _PERSON))
        x1, y1, x2, y2 = map(float, person["bbox"][0])
        self.boxes.append((x1, y1, x2, y2))
        used_ids = {_PERSON}
        for row, item in enumerate(items, person_row + 1):
            label = object_id = _CLASS_INDEX[item["class"]]
            while object_id in used_ids:
                object_id += len(_CLASS_INDEX)
            used_ids.add(object_id)
            self.objects.append((frame_row, object_id, label))
            x, y, w, h = map(float, item["bbox"])
            self.boxes.append((x, y, x + w, y + h))
            for field, is_reversed in _GROUPS:
                first, second = (row, person_row) if is_reversed else (person_row, row)
                self.relations += [(first, _PREDICATE_INDEX[name], second) for name in item[field]]

    def build_graph(self, video_id: str) -> VideoSceneGraph:
        object_frame, object_id, object_label = np.array(self.objects, np.int64).T.copy()
        subject, predicate, target = np.array(self.relations, np.int64).reshape(-1, 3).T.copy()
        return VideoSceneGraph(
            video_id,
            *self.size,
            labels=ACTION_GENOME.objects,
            predicates=ACTION_GENOME.predicates,
            frames=np.array(self.frames, np.int64),
            object_frame=object_frame,
            object_id=object_id,
            object_label=object_label,
            boxes=np.array(self.boxes),
            object_score=np.ones(len(object_id)),
            relation_subject=subject,
            relation_predicate=predicate,
            relation_object=target,
            relation_score=np.ones(len(subject)),
        )
