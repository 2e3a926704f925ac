"""Selecting ``INPUT.FPS``, the frame rate in which a model measures time."""

from contextlib import suppress
from pathlib import Path
from statistics import median, median_low

from fvcore.common.config import CfgNode

from ..errors import InputError
from ..structures import VideoSceneGraph
from ..structures.timeline import compute_median_gap, to_ticks
from . import model_directory


def _read_input_node(path: str) -> CfgNode | None:
    """Return the ``INPUT`` node of the relation model in directory ``path``, or next to a file."""
    resolved_path = Path(model_directory.resolve_starter(path)).expanduser()
    directory = resolved_path if resolved_path.is_dir() else resolved_path.parent
    marker_files = model_directory.HEAD_FILE, model_directory.MODEL_FILE, "last_checkpoint"
    if path and any((directory / name).exists() for name in marker_files):
        with suppress(InputError):  # loading the weights reports the error
            cfg = model_directory.read_config(directory)
            if cfg.MODEL.META_ARCHITECTURE != "GeneralizedRCNN":
                return cfg.INPUT
    return None


def _estimate_frame_rate(video: VideoSceneGraph) -> float | None:
    """Return ``video.fps``, or the rate of the timestamps if ``fps`` is unset or far from it."""
    frames, times = video.frames, video.times
    if times is None or len(times) < 2 or times[-1] <= times[0]:
        return video.fps
    rate = float((frames[-1] - frames[0]) / (times[-1] - times[0]))
    return video.fps if video.fps and 0.8 < rate / video.fps < 1.25 else round(rate, 3)


def set_frame_rate(cfg: CfgNode, training: bool) -> None:
    """Set a negative ``INPUT.FPS`` to the rate of the weights, or else of the training videos.

    ``INPUT.FRAME_STEP`` is then raised to the gap between labeled frames, if that is greater.

    Args:
        cfg: the config to modify.
        training: whether ``MODEL.WEIGHTS`` only initializes a training run.
    """
    node = cfg.INPUT
    if node.FPS >= 0:
        return
    weights_input = _read_input_node(cfg.MODEL.WEIGHTS)
    if weights_input and not training:
        node.FPS = weights_input.FPS
        node.FRAME_STEP = max(node.FRAME_STEP, weights_input.FRAME_STEP if weights_input.FPS else 0)
        return
    node.FPS = 0.0
    if (
        Path(cfg.OUTPUT_DIR).is_dir()
        and (run_input := _read_input_node(cfg.OUTPUT_DIR))
        and not run_input.FPS
    ):
        return  # a run that started with INPUT.FPS 0 keeps it
    from ..data.catalog import load_dataset  # needs Detectron2, as training does

    videos: list[VideoSceneGraph] = []
    with suppress(InputError):  # building a model needs no data; training reports the error
        videos = [record["graph"] for name in cfg.DATASETS.TRAIN for record in load_dataset(name)]
    if rates := list(filter(None, map(_estimate_frame_rate, videos))):
        node.FPS = float((weights_input and weights_input.FPS) or median_low(rates))
        gap = median(compute_median_gap(to_ticks(v.frames, v.seconds, node.FPS)) for v in videos)
        node.FRAME_STEP = max(node.FRAME_STEP, round(gap))
