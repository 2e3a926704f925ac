"""The demo: render videos, train a detector and a relation model, evaluate, predict and draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..checkpoint import model_directory
from ..config import load_config
from ..engine.run import run_training
from ..inference.outputs import OutputPaths, write_outputs
from ..inference.predictor import VideoPredictor
from ..io.graphs import write_graphs
from ..io.video.sources import open_video
from ..utils.file_io import write_json
from ..utils.progress import create_progress_bar
from .footage import write_labeled_video
from .scenes import VOCABULARY, render_scene

VIDEO_COUNTS = {"train": 100, "val": 10, "test": 20}
FRAME_COUNT = 32


def render_dataset(
    directory: Path, video_counts: Mapping[str, int] = VIDEO_COUNTS, frames: int = FRAME_COUNT
) -> None:
    """Write a ``--data`` directory. Each video has a distinct seed.

    Args:
        directory: the output directory.
        video_counts: the number of videos by split name.
        frames: the number of frames in each video.
    """
    for split_index, (split, count) in enumerate(video_counts.items(), 1):
        graphs = [
            write_labeled_video(
                render_scene(split_index * 10**6 + n, frames),
                directory / "videos" / f"{split}{n:03}.mp4",
                VOCABULARY,
            )
            for n in create_progress_bar(range(count), f"Rendering {split}", "video")
        ]
        write_graphs(directory / f"{split}.jsonl.gz", graphs)
    write_json(directory / "vocabulary.json", VOCABULARY)


def run_demo(output: Path, overrides: Sequence[Any] = ()) -> None:
    """Run the demo, or resume an interrupted one.

    Args:
        output: the output directory, which becomes a model directory.
        overrides: alternating config keys and values for both training runs.
    """
    data, detector, unseen = output / "data", output / "detector", output / "unseen.mp4"
    load_config("demo/td2_sgdet.yaml", overrides)  # validates the overrides before any work
    print("1/4 Rendering videos of a figure handling objects")
    if not (data / "vocabulary.json").exists():
        model_directory.check_no_existing_model(output, "choose another --output")
        render_dataset(data)
    common = ["CACHE.DIR", str(output / "cache"), *overrides]

    print("2/4 Training a small Faster R-CNN")
    run_training("demo/detector.yaml", ["OUTPUT_DIR", detector, *common], str(data), resume=True)

    print("3/4 Training TD²-Net on its frozen features")
    paths = ["OUTPUT_DIR", output, "MODEL.WEIGHTS", detector]
    results = run_training("demo/td2_sgdet.yaml", [*paths, *common], str(data), resume=True)

    print("4/4 Predicting an unseen video")
    truth = write_labeled_video(render_scene(0, 96), unseen, VOCABULARY)
    write_graphs(output / "unseen_truth.json", [truth])
    outputs = OutputPaths(*(output / f"unseen_graph.{suffix}" for suffix in ("mp4", "html", "csv")))
    graph = VideoPredictor(output)(source := open_video(unseen))
    write_graphs(output / "unseen_graph.json", [graph])
    print(write_outputs(lambda: [graph], source, outputs))

    metrics = results["test"]["with_constraint"]
    print(
        f"\nSGDET on {VIDEO_COUNTS['test']} rendered test videos, with constraint: "
        f"R@20 {metrics['R@20']:.1f}, mR@20 {metrics['mR@20']:.1f}\n"
        f"Watch {outputs.video}, or open {outputs.html}\n"
        f"{output} is a model directory: "
        f"td2 predict {unseen} --model {output} --output graph.json"
    )
