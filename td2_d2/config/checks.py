"""Validation of config values."""

import math
import re
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from fvcore.common.config import CfgNode

from ..errors import InputError
from ..utils.device_errors import get_first_line, is_out_of_memory
from .defaults import add_keys, create_base_config
from .nodes import flatten_config

TASKS = ("predcls", "sgcls", "sgdet")

_CHOICES = {
    "MODEL.TASK": TASKS,
    "MODEL.PRECISION": ("auto", "float32", "bfloat16"),
    "MODEL.RTRANS.KIND": ("rtrans", "sttran"),
    "MODEL.LOSS.WEIGHTS": ("paper", "relative", "none"),
    "MODEL.LOSS.EXCLUSIVE_WEIGHTS": ("paper", "relative", "none", "shared"),
    "SOLVER.OPTIMIZER": ("adamw", "sgd"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("value", "norm"),
    "TEST.PROTOCOLS": ("frames", "videos", "events", "tags"),
    "TEST.TASK": (*TASKS, ""),
    "META.SCHEDULE": ("dense", "sparse"),
    "META.SETS": ("pairs", "videos"),
    "META.STRATEGY": ("farthest", "uniform", "random"),
}
# Key patterns, minimum and maximum. The first match applies; td2_d2's other numeric keys have a
# minimum of 0. The size limits prevent a model directory's config from exhausting memory.
_RANGES: list[tuple[str, float, float]] = [
    ("TEST.TAU TEST.SPANS.THRESHOLD", -math.inf, math.inf),
    ("MODEL.DETECTOR.MIN_SCORE MODEL.DETECTOR.SURE_SCORE", -math.inf, math.inf),
    ("MODEL.DETECTOR.VIDEO_SIZE", -math.inf, 4096),
    ("MODEL.DETECTOR.KEY_FRAMES", -math.inf, 8),
    ("MODEL.ENCODER.SIZE", 32, 4096),
    ("INPUT.FPS", -math.inf, 10_000),
    ("SEED", -math.inf, 2**32 - 1),
    ("*_LAYERS *.POOLER_SAMPLING_RATIO *.NUM_FC *.NUM_CONV", 0, 64),
    ("*.UNION_SIDE *.POOLER_RESOLUTION", 1, 64),
    ("MODEL.DTRANS.TOP_K MODEL.DETECTOR.BATCH", 0, 256),
    ("INPUT.WINDOW", 1, 4096),
    ("MODEL.DTRANS.RADIUS INPUT.MIN_SIZE_TEST", 0, 4096),
    ("*.UNION_CHANNELS", 2, 65_536),
    ("MODEL.DTRANS.WIDTH *_WIDTH *.HIDDEN *.HEADS", 1, 65_536),
    ("*.WIDTH *_CHANNELS *_DIM *_GROUP *_GROUPS *.POST_NMS_TOPK_TEST", 0, 65_536),
    ("*FRAME_STEP SOLVER.IMS_PER_BATCH INPUT.MAX_SIZE_TEST", 1, math.inf),
    ("SOLVER.*_LR SOLVER.*_ITER* SOLVER.WEIGHT_DECAY* *_PERIOD *.NUM_WORKERS", 0, math.inf),
    ("SOLVER.MOMENTUM TEST.DETECTIONS_PER_IMAGE", 0, math.inf),
    ("MODEL.LOSS.SATURATION", 1e-9, math.inf),
    ("META.QUERY_PAIRS", 1e-9, 1),
    ("*.DROPOUT *.HOLD_OUT *.BETA *.MARGIN META.SUPPORT META.QUERY", 0, math.nextafter(1, 0)),
]
# Matches torch's messages for a device that does not exist, as opposed to one that fails.
_UNAVAILABLE_DEVICE_PATTERN = re.compile(
    "not compiled|not linked|could not run|no module named|no nvidia driver|no cuda|invalid device",
    re.IGNORECASE,
)


@cache
def get_detectron2_defaults() -> dict[str, Any]:
    """Return the values of ``create_base_config``, by dotted key."""
    return dict(flatten_config(create_base_config()))


@cache
def get_td2_keys() -> set[str]:
    """Return the dotted keys that td2_d2 adds to Detectron2's."""
    cfg = create_base_config()
    add_keys(cfg)
    return dict(flatten_config(cfg)).keys() - get_detectron2_defaults().keys()


@cache
def _get_range(key: str) -> tuple[float, float]:
    if key in get_td2_keys() or key in get_detectron2_defaults():  # custom keys have no limits
        for patterns, minimum, maximum in _RANGES:
            if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
                return minimum, maximum
    return 0 if key in get_td2_keys() else -math.inf, math.inf


def check_value(key: str, value: Any) -> None:
    """Raise an InputError if a value is outside its key's choices or range.

    Args:
        key: a dotted config key.
        value: its value, already converted to the key's type.
    """
    expected = ""
    if key in _CHOICES:
        items = value if isinstance(value, list) else [value]
        if not items or any(item not in _CHOICES[key] for item in items):
            expected = "one of " + ", ".join(filter(None, _CHOICES[key]))
    elif key in ("OUTPUT_DIR", "CACHE.DIR") and not value:
        expected = "a directory path"
    elif type(value) in (int, float):
        minimum, maximum = _get_range(key)
        if value < minimum:
            expected = f"at least {minimum}"
        elif value > maximum:
            expected = "below 1" if maximum < 1 else f"at most {maximum}"
    if expected:
        raise InputError(f"{key} is {value!r:.100}, but must be {expected}")


def is_rgb(cfg: CfgNode) -> bool:
    """Return whether ``INPUT.FORMAT`` is RGB. The only other supported format is BGR."""
    if cfg.INPUT.FORMAT not in ("BGR", "RGB"):
        raise InputError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT!r}, but must be BGR or RGB")
    return cfg.INPUT.FORMAT == "RGB"


def get_inference_task(cfg: CfgNode) -> str:
    """Return ``TEST.TASK``, or ``MODEL.TASK`` if it is empty."""
    return cfg.TEST.TASK or cfg.MODEL.TASK


def parse_device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError:
        raise InputError(
            f"MODEL.DEVICE is {name!r:.100}, which is not a valid device; use cpu, cuda or cuda:N"
        ) from None


def check_device(cfg: CfgNode) -> None:
    """Raise an InputError if ``MODEL.DEVICE`` is unavailable, out of memory or failing."""
    device = parse_device(cfg.MODEL.DEVICE)
    if device.type == "mps":
        raise InputError(
            f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, but Apple's GPUs are not supported; use cpu"
        )
    try:
        torch.zeros(1, device=device).item()
    except Exception as error:  # the exception type depends on the backend
        if is_out_of_memory(error):
            state, hint = "is out of memory", "stop the processes that use it, or use another"
        elif not _UNAVAILABLE_DEVICE_PATTERN.search(str(error)):
            state, hint = "does not work", "check its driver and that it is idle, or use cpu"
        elif device.type == "cuda" and (count := torch.cuda.device_count()):
            state, hint = "is not available", f"the last GPU is cuda:{count - 1}; use that, or cpu"
        else:
            state, hint = "is not available", "use cpu"
        raise InputError(
            f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, which {state} ({get_first_line(error)}); {hint}"
        ) from None
