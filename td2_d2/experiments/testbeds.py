"""Writes testbeds as ``--data`` directories. Each video's random seed is derived from its id."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress
from pathlib import Path

import numpy as np

from ..data.datasets.action_genome import load_action_genome
from ..data.datasets.data_directory import find_split_files, get_builtin_directory
from ..demo.footage import write_labeled_video
from ..errors import InputError
from ..io.graphs import read_graphs, read_vocabulary, write_graphs
from ..structures import (
    ACTION_GENOME,
    VideoSceneGraph,
    find_first_true,
    find_name_indices,
    has_labels,
)
from ..utils.file_io import write_json
from ..utils.progress import create_progress_bar
from .noisy import corrupt_tracks
from .rendered import render_labels, sample_class_shift
from .reversed import VOCABULARY, render_biased_video
from .shifted import select_favored_triplets, subsample_relations


def _derive_seed(graph: VideoSceneGraph) -> int:
    return zlib.crc32(graph.video_id.encode())


def write_noisy_testbed(
    source: str,
    output: Path,
    frame_step: int,
    noise: tuple[float, float, float],
    val_prefix: str | None,
) -> None:
    """Write a subsampled, noisy copy of a dataset.

    Args:
        source, output: the input and output ``--data`` directories.
        frame_step: keep every n-th frame.
        noise: ``drop``, ``jitter`` and ``relabel`` of ``corrupt_tracks``.
        val_prefix: training videos whose ids start with it move to the validation split.
    """
    splits: dict[str, list[VideoSceneGraph]] = defaultdict(list)
    for split, path in find_split_files(source).items():
        for graph in read_graphs(path):
            graph = graph.select_frames(np.arange(len(graph.frames)) % frame_step == 0)
            is_validation = (
                val_prefix and split == "train" and graph.video_id.startswith(val_prefix)
            )
            noisy_graph = corrupt_tracks(graph, *noise, np.random.default_rng(_derive_seed(graph)))
            splits["val" if is_validation else split].append(noisy_graph)
    if val_prefix and not ("train" in splits and "val" in splits):
        raise InputError(
            f"{source}: --val {val_prefix!r} must be a prefix of some training ids, but not all"
        )
    for split, graphs in splits.items():
        write_graphs(output / f"{split}.jsonl.gz", graphs)
    _copy_vocabulary(source, output)


def _copy_vocabulary(source: str, output: Path) -> None:
    for path in Path(source).glob("vocabulary.json"):
        write_json(output / path.name, read_vocabulary(path))


def write_shifted_testbed(
    source: str,
    output: Path,
    keep_fraction: float,
    val_prefix: str | None,
    predicates: Sequence[str],
) -> None:
    """Write a copy in which ``train`` and ``test`` favor some triplets, and ``val`` and
    ``test_shifted`` the others.

    Args:
        source, output: the input and output ``--data`` directories.
        keep_fraction: the fraction of a split's unfavored relations to keep.
        val_prefix: training videos whose ids start with it become ``val``; by default a fifth do.
        predicates: the only predicates to keep; all if empty.
    """
    files = find_split_files(source)
    if "test" not in files:
        raise InputError(f"{source} has no test file; add one")
    splits = {name: read_graphs(files[name]) for name in ("train", "test")}
    known_predicates = {name for graph in splits["train"] for name in graph.predicates}
    if (
        row := find_first_true(find_name_indices(predicates, list(known_predicates)) < 0)
    ) is not None:
        raise InputError(
            f"{files['train']}: unknown predicate {predicates[row]!r}; check --predicates"
        )
    for name, graphs in splits.items() if predicates else ():
        masks = (
            find_name_indices(g.predicates, predicates)[g.relation_predicate] >= 0 for g in graphs
        )
        splits[name] = list(map(VideoSceneGraph.select_relations, graphs, masks))
    favored = select_favored_triplets(chain(*splits.values()))
    is_validation = [
        g.video_id.startswith(val_prefix) if val_prefix else _derive_seed(g) % 5 == 0
        for g in splits["train"]
    ]
    if all(is_validation) or not any(is_validation):
        raise InputError(
            f"{source}: {sum(is_validation)} of {len(is_validation)} training videos are selected "
            "for validation; set --val to a prefix of some ids, but not all"
        )
    for name, sources, is_reversed in (
        ("train", compress(splits["train"], np.logical_not(is_validation)), False),
        ("val", compress(splits["train"], is_validation), True),
        ("test", splits["test"], False),
        ("test_shifted", splits["test"], True),
    ):
        copies = (
            subsample_relations(graph, favored, keep_fraction, is_reversed) for graph in sources
        )
        write_graphs(
            output / f"{name}.jsonl.gz", map(_drop_unrelated_tracks, filter(has_labels, copies))
        )
    _copy_vocabulary(source, output)


def _drop_unrelated_tracks(graph: VideoSceneGraph) -> VideoSceneGraph:
    """Return ``graph`` without the tracks that have no relation."""
    ids = graph.object_id[np.r_[graph.relation_subject, graph.relation_object]]
    return graph.select_objects(np.isin(graph.object_id, ids))


def _count_videos_by_split(video_counts: Sequence[int]) -> dict[str, int]:
    return dict(zip(("train", "val", "test"), video_counts), test_shifted=video_counts[2])


def write_reversed_testbed(output: Path, video_counts: Sequence[int]) -> None:
    """Render videos whose ``train`` and ``test`` biases are reversed in ``val`` and
    ``test_shifted``.

    Args:
        output: the output ``--data`` directory.
        video_counts: the number of training, validation and test videos.
    """
    for name, count in _count_videos_by_split(video_counts).items():
        graphs = []
        for number in create_progress_bar(range(count), name, "video"):
            video = output / "videos" / f"{name}-{number}.mp4"
            rng = np.random.default_rng(zlib.crc32(video.name.encode()))
            frames = render_biased_video(rng, is_reversed=name in ("val", "test_shifted"))
            graphs.append(write_labeled_video(frames, video, VOCABULARY))
        write_graphs(output / f"{name}.jsonl.gz", graphs)
    write_json(output / "vocabulary.json", VOCABULARY)


def write_rendered_testbed(output: Path, video_counts: Sequence[int]) -> None:
    """Render Action Genome's labels. ``test_shifted`` is ``test`` with other object classes.

    Args:
        output: the output ``--data`` directory.
        video_counts: the number of training, validation and test videos.
    """
    for name, count in _count_videos_by_split(video_counts).items():
        split, _, is_shifted = name.partition("_")
        records = load_action_genome(get_builtin_directory("action_genome"), split)
        graphs = []
        for graph in create_progress_bar(
            sorted((r["graph"] for r in records), key=_derive_seed)[:count], name, "video"
        ):
            rng = np.random.default_rng(_derive_seed(graph))
            frames = render_labels(
                graph, rng, sample_class_shift(graph, rng) if is_shifted else None
            )
            video = output / "videos" / f"{name}-{Path(graph.video_id).stem}.mp4"
            graphs.append(write_labeled_video(frames, video, ACTION_GENOME))
        write_graphs(output / f"{name}.jsonl.gz", graphs)
    write_json(output / "vocabulary.json", ACTION_GENOME)
