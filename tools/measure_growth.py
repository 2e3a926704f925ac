"""Measure the CPU time and peak memory of each command, at a base size and at ten times that.

    python tools/measure_growth.py
    python tools/measure_growth.py "prepare labels" search --scale 10

One dimension is scaled at a time: the number of videos, their frames (and with them the rows,
tracks and spans), or the vocabulary (both classes and predicates). Startup time masks growth, so
the last column subtracts the time of an input a tenth of the base size; linear growth gives 11.
"""

import argparse
import os
import resource
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from growth_inputs import Inputs, Size

from td2_d2.benchmark.timing import measure_command
from td2_d2.data.datasets.summary import format_text_table
from td2_d2.io.tracks.reader import TrackFormat
from td2_d2.labeling.proposals import Proposer
from td2_d2.labeling.session import Session
from td2_d2.labeling.span_edits import SetSplit
from td2_d2.labeling.store import Store

_TRAIN = "train --config-file custom/td2_boxes.yaml --data {0.data}"
_TRAIN += " OUTPUT_DIR {0.directory}/model SEED 0 SOLVER.EPOCHS 1"
_PREDICT = "predict {0.videos} --model {0.directory}/model --boxes {0.tracks}"
_PREDICT += " --output {0.directory}/graphs.jsonl --csv {0.directory}/csv"
_VIEW = "view {0.data}/test.jsonl --video-id v0"
_VIEW += " --csv {0.directory}/a.csv --html {0.directory}/a.html"
_OUTPUT = " --output {0.directory}/output"

# The dimension to scale, and the base size.
_VIDEOS, _MANY_VIDEOS = ("videos", Size()), ("videos", Size(videos=300))
_FRAMES, _MANY_FRAMES = (("frames", Size(videos=1, frames=n)) for n in (300, 5000))
_MULTI_VIDEO_FRAMES = "frames", Size(frames=300)
_VOCABULARY = "vocabulary", Size(vocabulary=30)
_ALL_AXES = [_MANY_VIDEOS, _MANY_FRAMES, _VOCABULARY]

# Each command's arguments, in which {0} is the Inputs, and the dimensions to scale.
COMMANDS = {
    "predict": (_PREDICT, [_VIDEOS, ("frames", Size(videos=1, frames=1000)), _VOCABULARY]),
    "predict --video --html": (
        _PREDICT + " --video {0.directory}/drawn.mp4 --html {0.directory}/page",
        [("videos", Size(videos=10, frames=10)), ("frames", Size(videos=1, frames=100))],
    ),
    "train": (_TRAIN, [_VIDEOS, _FRAMES, _VOCABULARY]),
    "evaluate frames": (
        "evaluate frames --truth {0.data}/test.jsonl --predictions {0.all_scores}"
        " --train {0.data}/train.jsonl --vocabulary {0.data}/vocabulary.json" + _OUTPUT,
        [("videos", Size(videos=50)), ("frames", Size(videos=1, frames=2000)), _VOCABULARY],
    ),
    "evaluate videos": (
        "evaluate videos --truth {0.vidvrd}/test --train {0.vidvrd}/train"
        " --predictions {0.vidvrd}/predictions.json" + _OUTPUT,
        _ALL_AXES,
    ),
    "view": (_VIEW + " --truth {0.data}/test.jsonl --tracks {0.directory}/b.csv", _ALL_AXES),
    "view --video": (_VIEW + " --input {0.videos}/v0.mp4 --video {0.directory}/a.mp4", [_FRAMES]),
    "search": ("search {0.data}/test.jsonl class_0 --csv {0.directory}/found.csv", _ALL_AXES),
    "bias": (
        "bias --data {0.data}" + _OUTPUT,
        [("videos", Size(videos=500)), _MULTI_VIDEO_FRAMES, _VOCABULARY],
    ),
    "label": ("", [("videos", Size(videos=200)), _MANY_FRAMES, _VOCABULARY]),
    "prepare labels": (
        "prepare labels {0.labeling_directory}" + _OUTPUT,
        [("videos", Size(videos=100)), _MANY_FRAMES, _VOCABULARY],
    ),
    "prepare folder": ("prepare folder {0.data}", _ALL_AXES),
    "prepare vidvrd": ("prepare vidvrd {0.vidvrd}", _ALL_AXES),
    "prepare truth": ("prepare truth vidvrd_test --output {0.vidvrd}/a.jsonl", [_MANY_VIDEOS]),
    "prepare action_genome": ("prepare action_genome {0.action_genome} --workers 1", [_VIDEOS]),
    "prepare starter": ("prepare starter {0.starter_images}" + _OUTPUT, [_MANY_VIDEOS]),
    "testbed tracks": ("testbed tracks {0.data} --drop 0.1 --relabel 0.1" + _OUTPUT, _ALL_AXES),
    "testbed shifted": (
        "testbed shifted {0.data}" + _OUTPUT,
        [_MANY_VIDEOS, _MULTI_VIDEO_FRAMES, _VOCABULARY],
    ),
}


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure_command(command: str, inputs: Inputs) -> tuple[float, int]:
    """Return the CPU seconds and peak megabytes of ``command``."""
    arguments = [argument.format(inputs) for argument in shlex.split(command)]
    before = _get_child_cpu_seconds()
    peak_mb = measure_command(*arguments).peak_mb
    return _get_child_cpu_seconds() - before, peak_mb


def _measure_label_server(directory: Path) -> float:
    """Return the server's CPU seconds to start, open a video and save ten edits."""
    before = time.process_time()
    session = Session(Store(directory, TrackFormat()), Proposer(None, {}))
    state = session.get_page_data(0, session.request_clip(0).result())["state"]
    for edit in [SetSplit("val"), SetSplit("train")] * 5:
        state = session.apply_edit(0, state["revision"], edit)
    session.close()
    return time.process_time() - before


def _measure_cost(name: str, size: Size) -> tuple[float, int]:
    with TemporaryDirectory() as directory:
        os.environ.update(DETECTRON2_DATASETS=directory, XDG_CACHE_HOME=directory)
        inputs = Inputs(Path(directory), size)
        if name == "label":
            return _measure_label_server(inputs.labeling_directory), 0
        if name.startswith("predict"):  # needs a model, trained on a small dataset
            _measure_command(_TRAIN, Inputs(Path(directory), Size(vocabulary=size.vocabulary)))
        return _measure_command(COMMANDS[name][0], inputs)


def iter_rows(name: str, scale: int) -> Iterator[list[str]]:
    """Yield one table row for each dimension of a command.

    Args:
        name: a key of ``COMMANDS``.
        scale: multiplies the base sizes.
    """
    for dimension, size in COMMANDS[name][1]:
        base_count = getattr(size, dimension) * scale
        sizes = (
            replace(size, **{dimension: count})
            for count in (base_count // 10, base_count, base_count * 10)
        )
        (minimal, _), (small, small_mb), (large, large_mb) = (
            _measure_cost(name, each) for each in sizes
        )
        is_significant = small > 1.25 * minimal  # otherwise the difference is mostly noise
        yield [
            f"{name}, {base_count:,} {'predicates' if dimension == 'vocabulary' else dimension}",
            f"{small:.2f} / {large:.2f}",
            f"{small_mb:,} / {large_mb:,}" if large_mb else "",
            f"{large / small:.1f}",
            f"{(large - minimal) / (small - minimal):.1f}" if is_significant else "",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", choices=COMMANDS, metavar="COMMAND", help="default: all"
    )
    parser.add_argument("--scale", type=int, default=1, help="multiplies the base sizes")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # spinning threads would add CPU time
    table = [["Command, usual size", "CPU s, 1x / 10x", "Peak MB", "Ratio", "Less start-up"]]
    for name in args.names or COMMANDS:
        for row in iter_rows(name, args.scale):
            print(*row, sep=" | ", flush=True)
            table.append(row)
    print(f"\n{format_text_table(table)}")


if __name__ == "__main__":
    main()
