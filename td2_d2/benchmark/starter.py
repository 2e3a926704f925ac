"""Benchmarks of the starter model on real video against its detector in transformers."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from ..checkpoint.model_directory import STARTER_DIRECTORY, read_config
from ..inference.detection.hub import load_hub_detector
from ..io.video.sources import FrameSource, open_video
from ..io.video.writer import open_video_writer
from ..modeling.hub import build_hub_inputs
from ..modeling.image_text import ImageTextModel
from .timing import Baseline, Row, build_marginal_row, measure_command, time_function

_RELATIONS = "hug, kiss, high five, shake hands with"
_MAX_BUFFERED_PIXELS = 2**28  # ten seconds of 720p


@torch.no_grad()
def _time_stock_detector(name: str, device: str, image: np.ndarray) -> float:
    """Time the bare network on one frame: float32, published size, faster memory format."""
    processor, net = load_hub_detector(name)
    inputs = build_hub_inputs(processor, [image]).to(device)

    def time_layout(layout: torch.memory_format) -> float:
        net.to(device, memory_format=layout)
        return time_function(lambda: net(**inputs).logits.sum().item(), 3)

    return min(map(time_layout, (torch.contiguous_format, torch.channels_last)))


def _write_looped_video(source: FrameSource, path: Path, seconds: int) -> None:
    """Write ``source`` alternately forward and backward, so that looping adds no scene cut."""
    frames = islice(source.iter_frames(), _MAX_BUFFERED_PIXELS // (source.width * source.height))
    images, fps = [frame.image for frame in frames], source.fps or 5
    with open_video_writer(path, fps) as writer:
        for image in islice(cycle(images + images[-2:0:-1]), round(seconds * fps)):
            writer.write(image)


def benchmark_starter(directory: Path, footage: Sequence[str], quick: bool) -> Iterator[Row]:
    """Yield the timings of ``td2 predict`` with the starter model.

    Args:
        directory: a temporary directory for the looped video and the predictions.
        footage: the paths of the videos.
        quick: use short durations.
    """
    sources, cfg = list(map(open_video, footage)), read_config(STARTER_DIRECTORY)
    if not sources:
        return
    model_cfg, rate = cfg.MODEL, round(cfg.TEST.RATE)
    ImageTextModel(model_cfg.WORDS.MODEL, "cpu", model_cfg.PRECISION)  # downloads before timing
    seconds = (1, 3) if quick else (5, 45) if model_cfg.DEVICE == "cpu" else (5, 245)
    for source in sources:
        image = next(source.iter_frames()).image
        stock = Baseline(
            partial(_time_stock_detector, model_cfg.DETECTOR.NAME, model_cfg.DEVICE, image)
        )
        _write_looped_video(source, video := directory / "footage.mp4", seconds[1])
        for title, relation_options in (
            ("Starter", ()),
            ("Starter, 4 relations", ("--relations", _RELATIONS)),
        ):
            options = *relation_options, "--output", directory / "starter.json"
            costs = [measure_command("predict", video, "--end", end, *options) for end in seconds]
            yield build_marginal_row(
                f"{title}, {source.name}", costs, seconds, rate, stock, "second"
            )
