"""Reading the ``pred`` dicts of STTran and its forks as scene graphs, without running code."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from ..errors import InputError, prefix_input_errors
from ..structures import ACTION_GENOME, VideoSceneGraph
from ..utils.file_io import StrPath
from .graphs import check_scores
from .serialization.pickles import ARRAY_GLOBALS, read_pickle
from .video.names import VideoNameIndex

_PICKLE_SUFFIXES, _TORCH_SUFFIXES = (".pkl", ".pickle"), (".pt", ".pth", ".tar")
_GROUP_SIZES = {f"{g.name}_distribution": len(g.predicates) for g in ACTION_GENOME.predicate_groups}


def list_prediction_files(path: StrPath) -> list[Path]:
    """Return the pickle and torch files among the file ``path`` or in that directory."""
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    return [file for file in files if file.suffix.lower() in _PICKLE_SUFFIXES + _TORCH_SUFFIXES]


def _read_file(path: Path) -> Any:
    import torch

    from ..utils.private_apis import PICKLED_TENSOR_GLOBALS, rebuild_tensor
    from .serialization.weights import read_torch

    def load_storage(data: bytes) -> Any:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)

    if path.suffix.lower() in _PICKLE_SUFFIXES:
        return read_pickle(path, dict(zip(PICKLED_TENSOR_GLOBALS, (rebuild_tensor, load_storage))))
    return read_torch(path, ARRAY_GLOBALS)


def _get_array(pred: Mapping[str, Any], key: str, *shape: int) -> np.ndarray:
    """Return ``pred[key]`` as a validated array. In ``shape``, -1 matches any length."""
    if key not in pred:
        raise InputError(f"`pred` has no {key!r}; save all of its keys")
    value = pred[key]
    try:
        array = np.asarray(value.detach().double() if hasattr(value, "detach") else value, float)
    except (TypeError, ValueError):
        raise InputError(f"{key!r} is not a numeric array; save `pred` unchanged") from None
    if not array.size:
        array = array.reshape(0, *shape[1:])
    if array.ndim != len(shape) or any(n not in (-1, m) for n, m in zip(shape, array.shape)):
        raise InputError(
            f"{key!r} has shape {array.shape}, expected {shape} (-1: any); save `pred` unchanged"
        )
    if not np.isfinite(array).all():
        raise InputError(f"{key!r} is not finite; check the model")
    return array


def _to_indices(values: np.ndarray, key: str, first: int, count: int) -> np.ndarray:
    if not np.isin(values, np.arange(first, first + count)).all():
        raise InputError(f"{key!r} must have integers from {first} to {first + count - 1}")
    return values.astype(np.int64) - first


def _to_graph(pred: Any, truth: VideoSceneGraph) -> VideoSceneGraph:
    if not isinstance(pred, Mapping):
        raise InputError(f"expected a dict, got {type(pred).__name__}; save `pred` itself")
    boxes, pairs = _get_array(pred, "boxes", -1, 5), _get_array(pred, "pair_idx", -1, 2)
    if len(boxes) and (frame_count := int(boxes[:, 0].max()) + 1) != len(truth.frames):
        raise InputError(
            f"`pred` has {frame_count} frames, expected {len(truth.frames)}; as ground truth, "
            "SGCLS and SGDET need action_genome_test_no_small, and PredCLS action_genome_test"
        )
    prefix = "pred_" if "pred_scores" in pred else ""  # only a model that classifies has these
    labels = _get_array(pred, f"{prefix}labels", len(boxes))
    attention, *others = (
        _get_array(pred, key, len(pairs), size) for key, size in _GROUP_SIZES.items()
    )
    # STTran's model outputs logits here, and its evaluator replaces them with probabilities.
    if (attention < 0).any() or not np.allclose(attention.sum(1), 1, atol=0.01):
        attention = softmax(attention, 1)
    first, second = _to_indices(pairs, "pair_idx", 0, len(boxes)).T[..., None]
    frame = _to_indices(boxes[:, 0], "boxes[:, 0]", 0, len(truth.frames))
    if (frame[first] != frame[second]).any():
        raise InputError("'pair_idx' pairs boxes of different frames; save `pred` unchanged")
    is_reversed = ACTION_GENOME.is_reversed
    graph = replace(
        truth,
        object_frame=frame,
        object_id=np.arange(len(boxes)),
        object_label=_to_indices(labels, f"{prefix}labels", 1, len(ACTION_GENOME.objects)),
        boxes=boxes[:, 1:],
        object_score=_get_array(pred, f"{prefix}scores", len(boxes)),
        features={},
        relation_subject=np.where(is_reversed, second, first).ravel(),
        relation_predicate=np.tile(np.arange(len(is_reversed)), len(pairs)),
        relation_object=np.where(is_reversed, first, second).ravel(),
        relation_score=np.hstack([attention, *others]).ravel(),
    )
    check_scores(graph)
    return graph.in_frame_order()


def _iter_named_predictions(path: Path) -> Iterator[tuple[str, Any]]:
    content = _read_file(path)
    if not isinstance(content, Mapping):
        raise InputError(
            f"{path}: cannot determine which video each `pred` belongs to; save a dict keyed by "
            "video name, or a directory with one file per video, such as 001YG.mp4.pt"
        )
    is_single_video = any(key in content for key in ("boxes", "pair_idx", *_GROUP_SIZES))
    preds = {path.stem: content} if is_single_video else content
    yield from ((str(name), pred) for name, pred in preds.items())


def read_sttran_predictions(
    files: Sequence[Path], truth: Sequence[VideoSceneGraph]
) -> list[VideoSceneGraph]:
    """Read prediction files. A video that is not in ``truth`` gets a graph with no frames.

    Args:
        files: files with one ``pred`` dict, or with a dict of them by video name.
        truth: the ground truth, in Action Genome's vocabulary. It provides the frame numbers, since
            ``pred`` has only frame indices.
    """
    videos = {graph.video_id: graph for graph in truth}
    names, graphs = VideoNameIndex(videos), {}
    for path in files:
        for name, pred in _iter_named_predictions(path):
            with prefix_input_errors(f"{path}: video {name!r}"):
                matches = names.find_best_matches(name)
                if len(matches) > 1 or (matches and matches[0] in graphs):
                    raise InputError("the name is ambiguous or duplicated; use the full video id")
                graph = (
                    _to_graph(pred, videos[matches[0]]) if matches else VideoSceneGraph(name, 1, 1)
                )
                graphs[graph.video_id] = graph
    return list(graphs.values())
