"""Turn a video into a scene graph. Without --model, the starter model is used.

Several INPUTs, a directory of videos, or a scene graph file of several videos are a batch: --output
is then a .jsonl file, and --video, --html and --csv are directories.

INPUT may also be live: an rtsp:// address, a camera (/dev/video0 or, with --live, 0), a named pipe,
or - for the standard input. Ctrl-C ends it.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, format_names
from ..plugins import active_modules, import_plugins
from .main import add_import_option
from .track_options import add_track_options, build_track_format

if TYPE_CHECKING:
    from ..inference.job import VideoJob
    from ..inference.outputs import OutputPaths
    from ..inference.predictor import VideoPredictor
    from ..inference.resume.run import PredictionRun
    from ..structures import VideoSceneGraph

# The options that a live run rejects, each with the hint of its error message.
_LIVE_UNSUPPORTED_OPTIONS = {
    "--boxes": "name a --detector instead",
    "--all-scores": "record the video, and predict that",
    "--resume": "start a new one",
    "--video": "record the video, and predict that",
    "--html": "keep the graph with --output, and give that to td2 view",
    "--csv": "keep the graph with --output, and give that to td2 view",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``td2 predict`` to ``parser``."""
    add = parser.add_argument
    add(
        "input",
        metavar="INPUT",
        help="a video, frames, an image, a scene graph, or a live input",
    )
    add("--model", metavar="DIR", help="a model directory")
    add(
        "--boxes",
        metavar="FILE",
        help="the objects: a scene graph file, a table, or another tool's tracks",
    )
    add("--relations", metavar="WORDS", help='the predicates to find: "hug, shake hands with"')
    add("--objects", metavar="WORDS", help='classes to find besides the model\'s: "box, helmet"')
    add(
        "--detector",
        metavar="NAME",
        help="a Hugging Face model, a model-zoo config, a model directory, or FILE.py:FUNCTION",
    )
    add(
        "--class-map", metavar="FILE", help='JSON such as {"mug": "cup", "wall": null, "41": "cup"}'
    )
    add_track_options(parser)
    add_import_option(parser)
    add(
        "--task",
        choices=("predcls", "sgcls", "sgdet"),
        help="by default, it follows from --boxes and the model",
    )
    add("--all-scores", action="store_true", help="every predicate of every pair, for evaluation")
    add("--rate", type=float, metavar="FPS", help="the frames per second to sample")
    add("--start", type=float, metavar="SECONDS", help="skip the video before this time")
    add("--end", type=float, metavar="SECONDS", help="stop at this time in the video")
    add("--output", metavar="GRAPH.json", help="the scene graph; needed unless --live is given")
    add("--live", action="store_true", help="print relations as JSON lines, as they start and end")
    add("--video", metavar="OUT.mp4", help="the video with the graph drawn on it")
    add("--html", metavar="OUT.html", help="a self-contained page with a timeline")
    add("--csv", metavar="OUT.csv", help="each relation with its start and end")
    add("--resume", action="store_true", help="resume the interrupted run of this --output")
    add(
        "opts",
        nargs="*",
        default=[],
        metavar="KEY VALUE",
        help="more INPUTs, then config overrides",
    )


def _find_videos(path: Path) -> "list[Path] | list[VideoSceneGraph]":
    from ..io.graphs import is_graph_file, read_graphs
    from ..io.video.discovery import list_videos

    if is_graph_file(path):
        return read_graphs(path)
    videos, skipped = list_videos(path) if path.is_dir() else ([], [])
    if videos and skipped:
        print(
            f"{path}: left out, as they are not videos: {format_names([p.name for p in skipped])}"
        )
    return videos or [path]


def _resolve_detector(args: argparse.Namespace) -> Any:
    """Return the detector's name, or the function for ``FILE.py:NAME`` and ``MODULE:NAME``."""
    match = re.fullmatch(r"(.+):(\w+)", args.detector or "")
    if not match or Path(args.detector).exists():
        return args.detector
    module, name = match.groups()
    args.imports = [*args.imports, module]
    import_plugins(args.imports)
    if not callable(function := getattr(active_modules[module], name, None)):
        raise InputError(f"--detector {args.detector}: {module} has no function {name}")
    return function


def _list_model_files(args: argparse.Namespace) -> list[Path]:
    from ..checkpoint.model_directory import list_model_files, resolve_starter

    directories = filter(None, (resolve_starter(args.model or "starter"), args.detector))
    return [file for directory in directories for file in list_model_files(directory)]


def _list_input_files(args: argparse.Namespace, sources: list) -> list:
    """Return the files that the command reads, which no output may overwrite."""
    from ..io.video.images import list_frame_files

    return [
        *(Path(args.boxes).rglob("*.txt") if args.boxes else ()),
        args.boxes,
        args.class_map,
        *args.imports,
        *(
            file
            for source in sources
            if isinstance(source, Path)
            for file in list_frame_files(source)
        ),
        *_list_model_files(args),
    ]


def _build_output_paths(args: argparse.Namespace, names: list[str]) -> "list[OutputPaths]":
    """Return each video's output paths, other than the graph's."""
    from ..inference.outputs import OutputPaths
    from ..utils.file_io import get_content_suffix, join_safe_path

    path_by_suffix = {"mp4": args.video, "html": args.html, "csv": args.csv}
    if len(names) == 1:
        return [OutputPaths(*(path and Path(path) for path in path_by_suffix.values()))]
    if get_content_suffix(args.output) != ".jsonl":
        raise InputError(f"--output {args.output}: {len(names)} videos need a .jsonl file")
    if len(set(names)) < len(names):
        raise InputError(f"two inputs are named {max(names, key=names.count)}; rename one")
    return [
        OutputPaths(
            *(
                directory and join_safe_path(directory, f"{name}.{suffix}")
                for suffix, directory in path_by_suffix.items()
            )
        )
        for name in names
    ]


def _get_resume_settings(
    args: argparse.Namespace, predictor: "VideoPredictor", class_rules: object
) -> dict[str, object]:
    """Return, by name, the settings that must be unchanged for a run to be resumed."""
    from ..checkpoint.model_directory import get_portable_settings
    from ..inference.resume.run import get_portable_fingerprints
    from ..plugins import get_code_key
    from ..utils.fingerprint import hash_values

    return {
        **{name: getattr(args, name) for name in ("detector", "task", "rate", "start", "end")},
        "class_map": class_rules,
        **get_portable_settings(predictor.cfg),
        "thresholds": predictor.thresholds,
        "the model files' hash": hash_values(get_portable_fingerprints(_list_model_files(args))),
        "the --import code's hash": get_code_key(),
    }


def _predict_batch(run: "PredictionRun", queue: "list[tuple[VideoJob, OutputPaths]]") -> None:
    """Predict all videos. An InputError in one is reported, and does not stop the others."""
    from ..utils.progress import create_progress_bar

    for job, outputs in create_progress_bar(queue, "Videos", "video"):
        with _report_failure(job.objects.video_id, run.failed_ids):
            run.predict_video(job)
            if outputs.paths:
                run.write_video_outputs(job, outputs)
    run.finished_ids = [name for name in run.finished_ids if name not in run.failed_ids]
    if not run.finished_ids:
        raise InputError(f"all {len(run.failed_ids)} videos failed, so nothing was written")
    run.write_graphs()


@contextmanager
def _report_failure(name: str, failed_ids: list[str]) -> Iterator[None]:
    """Print an InputError instead of raising it, and append ``name`` to ``failed_ids``."""
    try:
        yield
    except InputError as error:
        print(f"td2: error: {error}", file=sys.stderr)
        failed_ids.append(name)


def _split_positionals(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Split the positional arguments at the first config key that is not an existing path."""
    extra_inputs = list(
        takewhile(
            lambda argument: (
                not re.fullmatch(r"[A-Z][A-Z0-9_.]*", argument) or Path(argument).exists()
            ),
            args.opts,
        )
    )
    return [args.input, *extra_inputs], args.opts[len(extra_inputs) :]


def _to_existing_paths(inputs: list[str]) -> list[Path]:
    paths = list(map(Path, inputs))
    for path in paths:
        if not path.exists():
            hint = "check the path"
            if path != paths[0]:
                hint += ", or write a config override as KEY VALUE, in capitals"
            raise InputError(f"{path}: no such file or directory; {hint}")
    return paths


def _create_jobs(
    args: argparse.Namespace, predictor: "VideoPredictor", videos: dict, failed_ids: list[str]
) -> "dict[str, VideoJob]":
    """Validate all videos and boxes before predicting. In a batch, failures are only reported."""
    from ..io.tracks.reader import TrackFile

    boxes, is_only_video = None, len(videos) == 1
    if args.boxes:
        boxes = TrackFile(args.boxes, build_track_format(args))
        boxes.check_batch(videos)
        print(boxes.describe())
    has_pixels = any(isinstance(video, Path) for video in videos.values())
    detects = (args.task == "sgdet" or not boxes) and has_pixels
    predictor.load_networks(detects)  # so that a loading error is reported only once
    options = {name: getattr(args, name) for name in ("task", "all_scores", "rate", "start", "end")}
    jobs = {}
    for name, video in videos.items():
        with nullcontext() if is_only_video else _report_failure(name, failed_ids):
            if args.video and not isinstance(video, Path):
                raise InputError(
                    "--video draws on the frames; give the video as INPUT, with --boxes"
                )
            jobs[name] = predictor.create_job(video, boxes, is_only_video=is_only_video, **options)
    return jobs


def _build_predictor(
    args: argparse.Namespace, overrides: list[str], detector: Any
) -> "tuple[VideoPredictor, dict | None]":
    """Return the predictor and the rules of its class map."""
    from ..inference.predictor import VideoPredictor
    from ..utils.file_io import read_json
    from ..utils.memory import keep_freed_memory

    keep_freed_memory()
    class_rules = read_json(args.class_map, dict[str, str | None]) if args.class_map else None
    predictor = VideoPredictor(
        args.model, overrides, detector, class_rules, args.relations, args.objects
    )
    return predictor, class_rules


def _run_live(args: argparse.Namespace, inputs: list[str], overrides: list[str]) -> None:
    from ..io.streaming.address import parse_live_address
    from ..utils.file_io import check_outputs

    if len(inputs) > 1:
        raise InputError(f"a live run takes one input, got {len(inputs)}; start one run for each")
    for option, hint in _LIVE_UNSUPPORTED_OPTIONS.items():
        if getattr(args, option.removeprefix("--").replace("-", "_")):
            raise InputError(f"{option} is not supported in a live run; {hint}")
    video = parse_live_address(inputs[0]) or _to_existing_paths(inputs)[0]
    detector = _resolve_detector(args)
    check_outputs([args.output], _list_input_files(args, [video]))

    from .predict_live import run_live

    run_live(args, _build_predictor(args, overrides, detector)[0], video)


def run(args: argparse.Namespace) -> int:
    """Run ``td2 predict``, and return 2 if a video of the batch failed, otherwise 0."""
    from ..io.streaming.address import parse_live_address
    from ..utils.file_io import check_outputs, get_printable_name

    inputs, overrides = _split_positionals(args)
    if args.output is None and not args.live:
        raise InputError("give --output GRAPH.json, or --live to print relations as they happen")
    # Without --live, a number is more likely a missing frame directory than a camera index.
    if args.live or any(
        parse_live_address(argument) for argument in inputs if not argument.isdecimal()
    ):
        _run_live(args, inputs, overrides)
        return 0
    paths = _to_existing_paths(inputs)
    videos = [video for path in paths for video in _find_videos(path)]
    names = [get_printable_name(v) if isinstance(v, Path) else v.video_id for v in videos]
    outputs = dict(zip(names, _build_output_paths(args, names)))
    other_outputs = [path for video_outputs in outputs.values() for path in video_outputs.paths]
    detector = _resolve_detector(args)
    check_outputs([args.output, *other_outputs], _list_input_files(args, [*paths, *videos]))

    from ..inference.resume.run import open_prediction_run

    predictor, class_rules = _build_predictor(args, overrides, detector)
    failed_ids: list[str] = []
    jobs = _create_jobs(args, predictor, dict(zip(names, videos)), failed_ids)
    print(predictor.describe_device(any(job.task == "sgdet" for job in jobs.values())))

    queue = [(job, outputs[name]) for name, job in jobs.items()]
    output, settings = Path(args.output), _get_resume_settings(args, predictor, class_rules)
    with open_prediction_run(
        predictor, output, other_outputs, args.all_scores, settings, args.resume
    ) as prediction_run:
        if len(videos) > 1:
            prediction_run.failed_ids = failed_ids
            _predict_batch(prediction_run, queue)
            print(f"Wrote {len(prediction_run.finished_ids)} of {len(videos)} videos to {output}")
        else:
            prediction_run.predict_video(queue[0][0])
            prediction_run.write_graphs()  # before the overlay video, which is the slowest output
            print(prediction_run.write_video_outputs(*queue[0]))
            print("Wrote", ", ".join(map(str, [output, *other_outputs])))
    if failed_ids:
        print(f"td2: error: {len(failed_ids)} failed: {', '.join(failed_ids)}", file=sys.stderr)
    return 2 if failed_ids else 0
