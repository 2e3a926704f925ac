"""Find relations in a directory of results, with their counts and durations."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, format_names

if TYPE_CHECKING:
    from ..structures import RelationSpan, VideoSceneGraph

    Matches = list[tuple[str, RelationSpan]]  # (video id, span)

_MAX_ROWS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS", help="a scene graph file, or a directory of them")
    add(
        "words",
        nargs="*",
        metavar="WORD",
        help='such as "hold bottle"; default: match every relation',
    )
    add("--subject", default="", metavar="NAME", help="match only this subject class or track")
    add("--object", default="", metavar="NAME", help="match only this object class or track")
    add(
        "--min-score",
        type=float,
        metavar="SCORE",
        help="drop relations below this score; needed for files written with --all-scores",
    )
    add("--csv", metavar="OUT", help="write all matching spans")


def _iter_graphs(files: list[Path], errors: list[InputError]) -> Iterator["VideoSceneGraph"]:
    """Yield the graphs in ``files``, and append the error of each invalid file to ``errors``.

    If there are several files, those that are not scene graph files are skipped.
    """
    from ..io.graphs import read_graphs
    from ..utils.file_io import open_input
    from ..utils.progress import create_progress_bar

    for path in create_progress_bar(files, "Reading", "file"):
        try:
            with open_input(path) as file:
                header = file.read(2**16)
            if (
                len(files) == 1
                or b"td2-scene-graph" in header
                or b'"frames": [' in header
                or not header
            ):
                yield from read_graphs(path)
        except InputError as error:
            errors.append(error)


def _list_spans(graph: "VideoSceneGraph", min_score: float | None) -> list["RelationSpan"]:
    import numpy as np

    from ..structures import list_spans, unify_classes_by_track

    counts = np.bincount(graph.relation_predicate)
    has_all_scores = len(counts) > 1 and np.ptp(counts) == 0 and graph.relation_score.min() < 0.05
    if has_all_scores and min_score is None:
        raise InputError(
            f"video {graph.video_id!r} lists every predicate of every pair, as --all-scores "
            "writes them; add --min-score"
        )
    graph = graph.select_relations(graph.relation_score >= (min_score or 0))
    return list_spans(unify_classes_by_track(graph))


def _format_duration(spans: list["RelationSpan"]) -> str:
    """Format the total duration in seconds, and in frames for videos without timestamps."""
    seconds = [(s.end_seconds or 0) - s.start_seconds for s in spans if s.start_seconds is not None]
    frames = sum(span.end - span.begin for span in spans if span.start_seconds is None)
    parts = [f"{sum(seconds):.1f} s" if seconds else "", f"{frames:,} frames" if frames else ""]
    return " and ".join(filter(None, parts))


def _format_matches(matches: "Matches") -> str:
    from ..data.datasets.summary import format_text_table

    def to_printable(text: str) -> str:
        return "".join(character if character.isprintable() else " " for character in text)

    rows = [["video", "subject", "predicate", "object", "start", "end", "length", "score"]]
    for video, span in matches[:_MAX_ROWS]:
        times = [f"frame {span.begin}", f"frame {span.end - 1}"]
        if span.start_seconds is not None:
            times = [f"{span.start_seconds:.1f}", f"{span.end_seconds:.1f}"]
        objects = f"{span.subject_label} {span.subject}", f"{span.object_label} {span.object}"
        names = map(to_printable, (video, objects[0], span.predicate, objects[1]))
        rows.append([*names, *times, _format_duration([span]), f"{span.score:.2f}"])
    lines = [format_text_table(rows)]
    if len(matches) > _MAX_ROWS:
        lines.append(f"and {len(matches) - _MAX_ROWS:,} more, which --csv lists")

    groups: dict[str, Matches] = defaultdict(list)
    for video, span in matches:
        groups[to_printable(" ".join(span.triplet))].append((video, span))
    ranked = sorted(groups.items(), key=lambda item: -len(item[1]))[:_MAX_ROWS]
    totals = [["relation", "spans", "videos", "length"]]
    for name, group in [*ranked, ("all", matches)]:
        videos, spans = zip(*group)
        totals.append(
            [name, f"{len(spans):,}", f"{len(set(videos)):,}", _format_duration(list(spans))]
        )
    return "\n".join([*lines, "", format_text_table(totals)])


def run(args: argparse.Namespace) -> int:
    from ..io.graphs import is_graph_file
    from ..io.tabular.span_table import write_video_spans
    from ..text.query import Query
    from ..utils.file_io import check_outputs

    files = [args.results]
    if args.results.is_dir():
        relative_paths = (
            path.relative_to(args.results) for path in sorted(args.results.rglob("*"))
        )
        visible = (
            path for path in relative_paths if not any(p.startswith(".") for p in path.parts)
        )
        files = [args.results / path for path in visible if is_graph_file(path)]
    check_outputs([args.csv], files)
    errors: list[InputError] = []
    videos: dict[str, list[RelationSpan]] = {}
    names: set[str] = set()
    for graph in _iter_graphs(files, errors):
        if graph.video_id in videos:
            raise InputError(
                f"{args.results}: two results have video_id {graph.video_id!r}, which would count "
                "twice; search a directory or file with one result per video"
            )
        videos[graph.video_id] = _list_spans(graph, args.min_score)
        names.update(graph.labels, graph.predicates)
    if not videos:
        raise next(iter(errors), InputError(f"{args.results} contains no scene graph file"))

    query, subject, target = (
        Query(text, names) for text in (" ".join(args.words), args.subject, args.object)
    )
    matches = [
        (video, span)
        for video, spans in videos.items()
        for span in spans
        if query.matches_span(span)
        and subject.matches_object(span.subject_label, span.subject)
        and target.matches_object(span.object_label, span.object)
    ]
    print(_format_matches(matches) if matches else "No span fits.")
    if unknown := query.unknown_words + subject.unknown_words + target.unknown_words:
        print(f"No name has the word {unknown[0]!r}. They are: {format_names(sorted(names), 40)}")
    print(f"Searched {len(videos):,} video{'s' * (len(videos) != 1)}.")
    if args.csv:
        write_video_spans(args.csv, matches)
        print(f"Wrote {args.csv}")
    for error in errors:
        print(f"td2: error: left out {error}", file=sys.stderr)
    return 2 if errors else 0
