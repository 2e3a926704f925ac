"""Draw a scene graph file as a page, a video or a strip of frames, or list its spans in a CSV."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, prefix_input_errors

if TYPE_CHECKING:
    from ..structures import VideoSceneGraph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH", help="a scene graph file")
    parser.add_argument("--input", metavar="VIDEO", help="its video, frame directory or image")
    parser.add_argument("--truth", metavar="FILE", help="labels, to mark hits and misses")
    parser.add_argument("--video-id", metavar="ID", help="the video to use, if GRAPH has several")
    parser.add_argument(
        "--min-score",
        type=float,
        default=0.0,
        metavar="SCORE",
        help="drop relations below this score; needed for files written with --all-scores",
    )
    parser.add_argument("--html", metavar="OUT", help="write a self-contained page")
    parser.add_argument("--video", metavar="OUT", help="write an annotated MP4; needs --input")
    parser.add_argument(
        "--whole", action="store_true", help="draw all of --input, not only what GRAPH covers"
    )
    parser.add_argument("--csv", metavar="OUT", help="write the relations as spans")
    parser.add_argument("--tracks", metavar="OUT", help="write the boxes: .csv, or .txt for MOT")
    parser.add_argument("--strip", metavar="OUT", help="write frames and graphs: SVG, PDF or PNG")
    parser.add_argument(
        "--frames", type=int, nargs="+", default=[], metavar="N", help="frame numbers for --strip"
    )
    for flag, default, help_text in (
        ("--smooth", 0, "first average scores over this many frames each way"),
        ("--max-gap", 0, "bridge gaps of up to this many frames"),
        ("--min-length", 1, "drop spans of fewer frames"),
    ):
        parser.add_argument(flag, type=int, default=default, metavar="FRAMES", help=help_text)


def _select_relations(graph: "VideoSceneGraph", args: argparse.Namespace) -> "VideoSceneGraph":
    """Return the relations for all outputs. Without --max-gap, the graph's own gap applies."""
    from ..structures import SpanSettings, select_span_relations, smooth_scores

    graph, merging = smooth_scores(graph, args.smooth), graph.joining
    graph = graph.select_relations(graph.relation_score >= args.min_score)
    fps = 0.0 if args.max_gap else merging.fps
    ticks_per_frame = fps / graph.fps if fps and graph.fps else 1
    settings = SpanSettings(
        -math.inf,
        max_gap=args.max_gap or merging.max_gap,
        min_length=args.min_length * ticks_per_frame if args.min_length > 1 else 1,
        reach=merging.reach,
        fps=fps,
        exclusive=[
            index if name in merging.unbridged else -1
            for index, name in enumerate(graph.predicates)
        ],
    )
    return select_span_relations(graph, settings)


def run(args: argparse.Namespace) -> None:
    from ..io.tabular.span_table import write_spans
    from ..io.tracks.reader import check_graph_size, match_video, read_video_graph
    from ..io.tracks.writer import check_tracks_suffix, write_tracks
    from ..io.video.images import list_frame_files
    from ..io.video.sources import open_video
    from ..structures import Timeline, list_spans, unify_classes_by_track
    from ..utils.file_io import check_outputs
    from ..visualize.excerpt import ALL_FRAMES, get_covered_frames
    from ..visualize.page import write_page

    outputs = [path for path in (args.html, args.video, args.csv, args.strip, args.tracks) if path]
    if not outputs:
        raise InputError("no output option is set; add --html, --video, --strip, --csv or --tracks")
    if args.video and not args.input:
        raise InputError("--video requires the input frames; add --input")
    if args.truth and not (args.html or args.strip):
        raise InputError("--truth applies only to --html and --strip; add one of them")
    if args.frames and not args.strip:
        raise InputError("--frames applies only to --strip; add --strip with a file name")
    if args.whole and not (args.input and (args.html or args.video)):
        raise InputError(
            "--whole applies only to a drawn video; add --input, and --html or --video"
        )
    if args.tracks:
        check_tracks_suffix(args.tracks)
    if args.strip:
        # Imported here because matplotlib is slow to import.
        from ..visualize.strip import check_strip_options, write_strip

        check_strip_options(args.strip, args.frames)
    for name in ("smooth", "max_gap", "min_length"):
        if (count := getattr(args, name)) < 0:
            raise InputError(f"--{name.replace('_', '-')} is {count}; expected 0 or more frames")
    if not 0 <= args.min_score <= 1:
        raise InputError(f"--min-score is {args.min_score}; expected a number from 0 to 1")
    frames = list_frame_files(args.input) if args.input else []
    check_outputs(outputs, [args.graph, args.truth, *frames])

    graph = read_video_graph(args.graph, args.video_id or (args.input and Path(args.input).name))
    if args.video_id and not match_video(args.video_id, [graph.video_id]):
        raise InputError(
            f"{args.graph}: --video-id is {args.video_id!r}, but its only video is "
            f"{graph.video_id!r}; omit --video-id"
        )
    graph = _select_relations(unify_classes_by_track(graph), args)
    source = open_video(args.input) if args.input else None
    if source:
        with prefix_input_errors(args.graph):
            check_graph_size(graph, source.width, source.height)
    truth = read_video_graph(args.truth, graph.video_id) if args.truth else None
    truth = truth and unify_classes_by_track(truth)
    if truth:
        with prefix_input_errors(args.truth):
            if not match_video(graph.video_id, [truth.video_id]):
                raise InputError(
                    f"--truth has video {truth.video_id!r}, expected {graph.video_id!r}; "
                    "use labels of the same video"
                )
            check_graph_size(truth, graph.width, graph.height)

    numbers = ALL_FRAMES
    if source and (args.html or args.video) and not args.whole:
        numbers = get_covered_frames(source, [graph, truth] if truth else [graph])
    if args.strip:
        with prefix_input_errors(args.graph):
            write_strip(args.strip, source, graph, truth, args.frames)
    if args.html:
        is_labels = not truth and (graph.triplet_score == 1).all()
        predictions, labels = (None, graph) if is_labels else (graph, truth)
        write_page(args.html, source, predictions, labels, numbers=numbers)
    if args.video and source:
        from ..visualize.overlay import write_overlay  # the only output that needs OpenCV

        write_overlay(source, [graph], Timeline(graph), args.video, numbers=numbers)
    if args.csv:
        write_spans(args.csv, list_spans(graph), graph.video_id)
    if args.tracks:
        write_tracks(args.tracks, graph)
    if numbers != ALL_FRAMES:
        last = "the end" if numbers.stop == ALL_FRAMES.stop else numbers.stop - 1
        print(f"Drew frames {numbers.start} to {last}, which the graph covers; --whole draws all.")
    print("Wrote", ", ".join(outputs))
