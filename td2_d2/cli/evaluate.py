"""Score predictions against the truth, frame by frame or as relations over time."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, prefix_input_errors

if TYPE_CHECKING:
    from ..structures import VideoSceneGraph, Vocabulary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    levels = parser.add_subparsers(dest="level", required=True)
    frames = levels.add_parser("frames", help="recall in each frame, as on Action Genome")
    frames.add_argument("--truth", required=True, metavar="FILE", help="a scene graph file")
    frames.add_argument(
        "--predictions",
        required=True,
        metavar="FILE",
        help="a scene graph file with all scores, or a file or directory of STTran's pred dicts",
    )
    frames.add_argument("--vocabulary", metavar="FILE", help="default: Action Genome's")
    frames.add_argument(
        "--train", metavar="FILE", help="training labels: adds the curve and the lookup table"
    )
    frames.add_argument(
        "--worst", type=int, default=0, metavar="N", help="write pages for the N worst videos"
    )
    frames.add_argument(
        "--videos", type=Path, metavar="DIR", help="the videos to embed in the --worst pages"
    )
    videos = levels.add_parser("videos", help="detection and tagging, as on VidVRD and VidOR")
    videos.add_argument("--truth", required=True, metavar="DIR", help="official annotations")
    videos.add_argument(
        "--predictions", required=True, metavar="FILE", help="in the challenge's format"
    )
    videos.add_argument("--train", metavar="DIR", help="training annotations: adds zero-shot")
    for level in (frames, videos):
        level.add_argument(
            "--output",
            required=True,
            metavar="RESULTS.json",
            type=Path,
            help="the results file to write",
        )
        level.add_argument(
            "--table", action="append", default=[], metavar="FILE", help="also write .tex or .csv"
        )


def _read_predictions(
    args: argparse.Namespace, truth: list["VideoSceneGraph"], vocabulary: "Vocabulary"
) -> list["VideoSceneGraph"]:
    from ..io.graphs import read_graphs
    from ..io.sttran_predictions import list_prediction_files, read_sttran_predictions
    from ..structures import ACTION_GENOME
    from ..utils.file_io import check_outputs

    if not (files := list_prediction_files(args.predictions)):
        return read_graphs(args.predictions, vocabulary)
    if vocabulary != ACTION_GENOME:
        raise InputError(
            f"{args.predictions}: STTran predictions use Action Genome's vocabulary; "
            "omit --vocabulary"
        )
    check_outputs([args.output, *args.table], files)
    return read_sttran_predictions(files, truth)


def _write_worst_pages(
    args: argparse.Namespace,
    entries: list[dict[str, Any]],
    pairs: Iterable[tuple["VideoSceneGraph", "VideoSceneGraph"]],
    vocabulary: "Vocabulary",
) -> Path:
    import numpy as np

    from ..data.datasets.finder import VideoFinder
    from ..evaluation.matching import select_top_k_with_constraint
    from ..io.tracks.reader import check_graph_size
    from ..io.video.sources import open_video
    from ..visualize.worst import write_worst_videos

    by_id = {truth.video_id: (truth, predictions) for truth, predictions in pairs}
    finder, videos = args.videos and VideoFinder(args.videos), []
    for entry in entries:
        (truth, predictions), source = by_id[entry["video_id"]], None
        if finder:
            if not (path := finder.find_path(truth.video_id)):
                raise InputError(f"--videos {args.videos} has no video {truth.video_id!r}; add it")
            source = open_video(path)
            check_graph_size(truth, source.width, source.height)
        predictions = predictions.select_frames(np.isin(predictions.frames, truth.frames))
        videos.append(
            (entry, source, select_top_k_with_constraint(predictions, vocabulary, 20), truth)
        )
    return write_worst_videos(args.output.with_name(f"{args.output.stem}_worst"), videos)


def _evaluate_frames(args: argparse.Namespace) -> list[Path]:
    from ..evaluation import evaluate_frames
    from ..evaluation.frame_recall import MAX_WORST_VIDEOS
    from ..evaluation.matching import pair_videos
    from ..io.graphs import read_graphs, read_vocabulary
    from ..structures import ACTION_GENOME, LabelStatistics
    from ..utils.file_io import check_outputs
    from ..visualize.plots import plot_results

    if not 0 <= args.worst <= MAX_WORST_VIDEOS:
        raise InputError(f"--worst is {args.worst}; expected a count from 0 to {MAX_WORST_VIDEOS}")
    if args.videos and not (args.worst and args.videos.is_dir()):
        raise InputError(f"--videos {args.videos}: expected a directory of videos, and --worst N")
    inputs = [args.truth, args.predictions, args.vocabulary, args.train]
    check_outputs([args.output, *args.table], inputs)
    vocabulary = read_vocabulary(args.vocabulary) if args.vocabulary else ACTION_GENOME
    truth = read_graphs(args.truth, vocabulary)
    statistics = None
    if args.train:
        training = read_graphs(args.train, vocabulary)
        _check_no_overlap(args, {g.video_id for g in training} & {g.video_id for g in truth})
        statistics = LabelStatistics.count(training, vocabulary)
    predictions = _read_predictions(args, truth, vocabulary)
    if not any(len(graph.relation_score) for graph in predictions):
        print(f'td2: warning: {args.predictions}: no frame has any "relations"', file=sys.stderr)
    with prefix_input_errors(f"{args.predictions}, against {args.truth}"):
        results = evaluate_frames(truth, predictions, vocabulary, statistics)
    output_paths = _write_results(args, results)
    output_paths += plot_results(results, args.output.parent, f"{args.output.stem}_")
    if args.worst:
        pairs = pair_videos(truth, predictions, vocabulary)
        output_paths.append(
            _write_worst_pages(args, results["worst_videos"][: args.worst], pairs, vocabulary)
        )
    return output_paths


def _evaluate_videos(args: argparse.Namespace) -> list[Path]:
    from ..evaluation import evaluate_videos
    from ..io.challenge import list_annotation_files, read_annotation, read_predictions
    from ..structures import Triplet
    from ..utils.file_io import check_outputs
    from ..utils.progress import create_progress_bar

    true_files = list_annotation_files(args.truth)
    training_files = list_annotation_files(args.train) if args.train else []
    check_outputs([args.output, *args.table], [args.predictions, *true_files, *training_files])
    truth = {}
    for path in create_progress_bar(true_files, "Reading the truth", "video"):
        annotation = read_annotation(path)
        with prefix_input_errors(path):
            if annotation.video_id in truth:
                raise InputError(
                    f"video {annotation.video_id!r} has two annotation files; keep one"
                )
            truth[annotation.video_id] = annotation.to_tracked_relations()
    training_triplets: set[Triplet] = set()
    for path in create_progress_bar(training_files, "Reading the training set", "video"):
        annotation = read_annotation(path)
        _check_no_overlap(args, truth.keys() & {annotation.video_id})
        training_triplets.update(span.triplet for span in annotation.to_spans())
    predictions = read_predictions(args.predictions)
    with prefix_input_errors(f"{args.predictions}, against {args.truth}"):
        results = evaluate_videos(truth, predictions, training_triplets if args.train else None)
    return _write_results(args, results)


def _check_no_overlap(args: argparse.Namespace, video_ids: set[str]) -> None:
    if video_ids:
        raise InputError(
            f"{args.train}: video {min(video_ids)!r} is also in {args.truth}; "
            "--train must contain only training videos"
        )


def _write_results(args: argparse.Namespace, results: dict[str, Any]) -> list[Path]:
    from ..evaluation.report import build_result_tables, format_results
    from ..io.tabular.result_tables import write_tables
    from ..utils.file_io import write_json

    write_json(args.output, results)
    print(format_results(results))
    for path in args.table:
        write_tables(path, build_result_tables(results))
    return [args.output, *args.table]


def run(args: argparse.Namespace) -> None:
    from ..io.tabular.result_tables import check_table_suffix

    for path in args.table:
        check_table_suffix(path)
    output_paths = _evaluate_frames(args) if args.level == "frames" else _evaluate_videos(args)
    print("Wrote", ", ".join(map(str, output_paths)))
