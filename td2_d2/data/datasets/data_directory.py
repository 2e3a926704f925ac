"""A user's dataset: scene graph files train, val and test, vocabulary.json and videos/."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...errors import InputError, format_names, prefix_input_errors
from ...io.graphs import read_graphs, read_vocabulary
from ...structures import (
    VideoRecord,
    VideoSceneGraph,
    Vocabulary,
    find_first_true,
    find_name_indices,
    get_tag_indices,
)
from ...utils.file_io import StrPath
from ...utils.fingerprint import get_file_fingerprint
from .finder import VideoFinder

SPLITS = ("train", "val", "test")
_GRAPH_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")

_logger = logging.getLogger(__name__)


def get_builtin_directory(name: str, root: StrPath | None = None) -> Path:
    """Return the directory of a built-in dataset.

    Args:
        name: the name of the dataset's directory.
        root: its parent; by default $DETECTRON2_DATASETS, or else ./datasets.
    """
    return Path(root or os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser() / name


def find_split_files(directory: StrPath) -> dict[str, Path]:
    """Return the scene graph file of each split in ``directory``. ``train`` is required.

    Additional test sets are named ``test_*``.
    """
    if not Path(directory).is_dir():
        raise InputError(f"{directory}: not a directory; expected one that contains train.jsonl")
    entries = sorted(Path(directory).iterdir())
    files = {}
    stems = {path.name.lower().split(".")[0] for path in entries}
    for split in (*SPLITS, *sorted(stem for stem in stems if stem.startswith("test_"))):
        names = [split + suffix for suffix in _GRAPH_SUFFIXES]
        matches = [path for path in entries if path.name.lower() in names]
        if len(matches) > 1:
            raise InputError(
                f"{directory}: it has both {matches[0].name} and {matches[1].name}; keep one"
            )
        if matches:
            files[split] = matches[0]
    if "train" not in files:
        raise InputError(
            f"{directory}: there is no train.jsonl (or .json, or either with .gz); add that scene "
            "graph file, or make it from your labels with `td2 prepare labels`"
        )
    return files


def load_directory_vocabulary(directory: StrPath) -> Vocabulary:
    """Return the vocabulary in vocabulary.json or, without that file, the one of ``train``."""
    return _load_contents(directory)[0]


def load_directory_split(directory: StrPath, split: str) -> list[VideoRecord]:
    """Return the records of one split. A record has a "file_name" only if its video is in videos/.

    Args:
        directory: a ``--data`` directory.
        split: a key of ``split_files(directory)``.
    """
    records = [record.copy() for record in _load_contents(directory)[1][split]]
    videos = Path(directory) / "videos"
    if videos.is_dir():
        finder = VideoFinder(videos)
        for record in records:
            if path := finder.find_path(record["graph"].video_id):
                record["file_name"] = str(path)
    return records


def _load_contents(directory: StrPath) -> tuple[Vocabulary, dict[str, list[VideoRecord]]]:
    directory = Path(directory).absolute()
    files = [*find_split_files(directory).values(), *directory.glob("vocabulary.json")]
    return _read_directory(directory, tuple(map(get_file_fingerprint, files)))


@lru_cache(maxsize=2)
def _read_directory(
    directory: Path, _fingerprints: object
) -> tuple[Vocabulary, dict[str, list[VideoRecord]]]:
    """Read all splits at once, so that an error in a test split is reported before training."""
    files = find_split_files(directory)
    if (directory / "vocabulary.json").exists():
        vocabulary = read_vocabulary(directory / "vocabulary.json")
        splits = {split: read_graphs(path, vocabulary) for split, path in files.items()}
    else:
        splits = {split: read_graphs(path) for split, path in files.items()}
        with prefix_input_errors(files["train"]):
            vocabulary = infer_vocabulary(splits["train"])
    train_ids = {graph.video_id for graph in splits["train"]}
    for split in list(files)[1:]:
        if overlap := sorted(train_ids.intersection(graph.video_id for graph in splits[split])):
            raise InputError(
                f"{files[split]}: video {overlap[0]!r} is also in {files['train'].name} "
                f"({len(overlap)} in total), which invalidates its scores; keep each video in one "
                "file"
            )
    for graph in (graph for graph in splits["train"] if graph.tags):
        if (
            row := find_first_true(np.any(get_tag_indices(graph, vocabulary) < 0, axis=1))
        ) is not None:
            raise InputError(
                f"{files['train']}: video {graph.video_id!r}: the vocabulary lacks a name in the "
                f"clip label {' '.join(graph.tags[row])!r}; correct it, or add it there"
            )
    for warning in _iter_warnings(splits):
        _logger.warning(f"{directory}: {warning}.")
    return vocabulary, {
        split: _build_records(splits[split], vocabulary, files[split]) for split in files
    }


def _iter_warnings(splits: dict[str, list[VideoSceneGraph]]) -> Iterator[str]:
    """Yield a warning for each condition that is usually an error but may be intended."""
    ids = {split: {graph.video_id for graph in graphs} for split, graphs in splits.items()}
    if overlap := ids.get("val", set()) & ids.get("test", set()):
        yield f"{min(overlap)!r} is in both val and test, which inflates the test results"
    for split, graphs in splits.items():
        extents = [(g.boxes[:, 2:] / (g.width, g.height)).max() for g in graphs if len(g.boxes)]
        if len(extents) >= 3 and max(extents) < 0.55:
            yield f"all boxes of {split} lie in the frames' top left quarter; check their scale"
        if loop_count := sum((g.relation_subject == g.relation_object).sum() for g in graphs):
            yield f"{loop_count} relations of {split} link an object to itself and are unlearnable"


def infer_vocabulary(graphs: list[VideoSceneGraph]) -> Vocabulary:
    """Return a vocabulary of all names in the tables and tags of ``graphs``, as one group."""
    tags = np.array([tag for graph in graphs for tag in graph.tags], object).reshape(-1, 3)
    return Vocabulary.ungrouped(
        {name for graph in graphs for name in graph.labels} | {*tags[:, [0, 2]].flat},
        {name for graph in graphs for name in graph.predicates} | {*tags[:, 1]},
    )


def _build_records(
    graphs: list[VideoSceneGraph], vocabulary: Vocabulary, path: Path
) -> list[VideoRecord]:
    """Build records whose "graph" omits names missing from ``vocabulary``, and warn about those."""
    unknown_counts: Counter[str] = Counter()
    records = []
    for graph in graphs:
        if (graph.labels, graph.predicates) == (vocabulary.objects, vocabulary.predicates):
            records.append(VideoRecord(graph=graph))  # already in the vocabulary
            continue
        unknown_objects = (find_name_indices(graph.labels, vocabulary.objects) < 0)[
            graph.object_label
        ]
        unknown_predicates = find_name_indices(graph.predicates, vocabulary.predicates) < 0
        unknown_relations = unknown_predicates[graph.relation_predicate]
        if unknown_objects.any() or unknown_relations.any():
            unknown_counts.update(
                f"class {graph.labels[i]!r}" for i in graph.object_label[unknown_objects]
            )
            unknown_counts.update(
                f"predicate {graph.predicates[i]!r}"
                for i in graph.relation_predicate[unknown_relations]
            )
            known_graph = graph.select_relations(~unknown_relations).select_objects(
                ~unknown_objects
            )
            records.append(VideoRecord(graph=known_graph.in_vocabulary(vocabulary), truth=graph))
        else:
            records.append(VideoRecord(graph=graph.in_vocabulary(vocabulary)))
    if unknown_counts:
        total_count = sum(len(graph.relation_score) for graph in graphs)
        kept_count = sum(len(record["graph"].relation_score) for record in records)
        names = format_names(
            [f"{name} ({count}x)" for name, count in unknown_counts.most_common()], 20
        )
        _logger.warning(
            f"{path}: {total_count - kept_count} of {total_count} relations will probably be "
            f"missed, because train has no {names}. Correct the spelling, or add training videos "
            "that have them."
        )
    return records
