"""Benchmarks of training and prediction against Detectron2's stock trunk in float32.

The reference recipe's time is dominated by running that trunk on every frame in every epoch.
"""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone

from .. import plugins
from ..config import load_config, set_vocabulary
from ..demo.scenes import render_scene
from ..io.graphs import write_graphs
from ..io.serialization.weights import read_weights, write_weights
from ..modeling.detector import build_detector
from ..modeling.detector.freezing import build_frozen_copy
from ..modeling.encoders.rcnn import RCNNEncoder
from ..structures.action_genome import ACTION_GENOME
from . import inputs
from .timing import Baseline, Row, build_marginal_row, measure_command, time_function

_RECIPES = {
    "the paper's": "action_genome/td2_R_101_C4_predcls.yaml",
    "recommended": "action_genome/recommended_R_101_C4_predcls.yaml",
}
_CONFIG = "_BASE_: [{}, base/legacy_R_101_C4.yaml]\n"
_CONFIG += "TEST: {{DETECTIONS_PER_IMAGE: 10}}\n"  # random weights detect more than trained ones


def _write_detector(cfg: CfgNode, path: Path) -> None:
    """Write random weights, scaled so that activations match a trained detector's magnitude."""
    torch.manual_seed(0)
    weights = build_detector(cfg).state_dict()
    for name, value in weights.items():
        value *= 0.2 if name.endswith("conv3.norm.weight") else 1
    weights["backbone.stem.conv1.weight"] /= 10
    weights["roi_heads.box_predictor.cls_score.weight"] /= 100
    weights["roi_heads.box_predictor.cls_score.bias"][:2] = 2
    write_weights(path, weights)


def _render_input_frame(cfg: CfgNode) -> torch.Tensor:
    """Return a rendered frame, preprocessed for the trunk."""
    side = cfg.INPUT.MIN_SIZE_TEST
    size = round(side * inputs.FRAME_SIZE[0] / inputs.FRAME_SIZE[1]), side
    pixels = torch.from_numpy(cv2.resize(next(render_scene(0, 1)).image, size))
    centered = pixels - torch.tensor(cfg.MODEL.PIXEL_MEAN)
    return centered.permute(2, 0, 1)[None].contiguous().to(cfg.MODEL.DEVICE)


@torch.no_grad()
def _time_trunk(trunk: torch.nn.Module, frame: torch.Tensor) -> float:
    return time_function(lambda: [maps.sum().item() for maps in trunk(frame).values()], 5)


def _benchmark_trunk(recipes: Sequence[CfgNode], weights: Path, stock: Baseline) -> Iterator[Row]:
    """Yield one row for each precision that ``recipes`` select on this machine."""
    measured = set()
    for cfg in recipes:
        encoder = RCNNEncoder(cfg).to(cfg.MODEL.DEVICE)
        name = "int8" if encoder.in_int8 else str(encoder.dtype).removeprefix("torch.")
        if name not in measured:
            measured.add(name)
            encoder.rcnn.load_state_dict(read_weights(weights))
            trunk = build_frozen_copy(encoder.rcnn, encoder.dtype, encoder.in_int8).backbone
            frame = _render_input_frame(cfg).to(encoder.dtype, memory_format=torch.channels_last)
            seconds = _time_trunk(trunk, frame)
            yield Row(f"Trunk, {name}", "a frame", seconds, "stock", stock.measure_seconds())


def benchmark_pixels(directory: Path, quick: bool, overrides: Sequence[str]) -> Iterator[Row]:
    """Yield the timings of the trunk, ``td2 train`` and ``td2 predict``.

    Args:
        directory: a temporary directory for the generated inputs, the cache and the models.
        quick: use tiny inputs.
        overrides: alternating config keys and values for the model.
    """
    configs = {name: directory / Path(base).name for name, base in _RECIPES.items()}
    for name, config in configs.items():
        config.write_text(_CONFIG.format(_RECIPES[name]), encoding="utf-8")
    recipes = [load_config(config, overrides) for config in configs.values()]
    for cfg in recipes:
        set_vocabulary(cfg, ACTION_GENOME)
    _write_detector(cfg, weights := directory / "detector.safetensors")
    stock_trunk = build_backbone(cfg).to(cfg.MODEL.DEVICE).eval()
    stock = Baseline(partial(_time_trunk, stock_trunk, _render_input_frame(cfg)))
    yield from _benchmark_trunk(recipes, weights, stock)
    imports = [argument for name in plugins.active_modules for argument in ("--import", name)]
    build_row, model = partial(build_marginal_row, stock=stock), directory / "model"

    # A GPU needs more frames, or the variance of its startup time would dominate.
    scale = 1 if torch.device(cfg.MODEL.DEVICE).type == "cpu" else 6
    video_counts = (1, 2) if quick else (2, 2 + 8 * scale)
    for count in video_counts:
        inputs.write_dataset(directory / f"data{count}", count)
    cache = directory / "cache"
    path_options = "MODEL.WEIGHTS", weights, "OUTPUT_DIR", model, "CACHE.DIR", cache, *imports
    for name, config in reversed(configs.items()):  # predict uses the last model, the paper's
        costs = []
        for count in video_counts:
            for path in (model, cache):
                shutil.rmtree(path, ignore_errors=True)
            input_options = "--config-file", config, "--data", directory / f"data{count}"
            costs.append(measure_command("train", *input_options, *path_options, *overrides))
        frames = [count * inputs.FRAMES_PER_VIDEO for count in video_counts]
        epochs = load_config(config, overrides).SOLVER.EPOCHS
        yield build_row(f"td2 train, {name}, {epochs} epochs, cold cache", costs, frames, epochs)

    frames = [2, 12] if quick else [8, 8 + 80 * scale]
    for count in frames:
        inputs.write_rendered_video(directory / f"{count}.mp4", 0, count)
        write_graphs(directory / f"{count}.json", [inputs.generate_labeled_video(0, count)])
    for title, has_boxes in (("td2 predict --boxes", True), ("td2 predict, detecting", False)):
        costs = []
        for count in frames:
            boxes = ("--boxes", directory / f"{count}.json") if has_boxes else ()
            options = "--model", model, "--output", directory / "graph.json", *boxes
            costs.append(measure_command("predict", directory / f"{count}.mp4", *options, *imports))
        yield build_row(title, costs, frames, 1)
