"""Seeded checkpoints and features, the inputs of the scores in projects/reference.json.gz."""

import zlib
from dataclasses import replace

import numpy as np
import torch
from samples import make_random_graph

from td2_d2 import ClipFeatures
from td2_d2.structures import ACTION_GENOME


def _generate_noise(name, shape):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return torch.from_numpy(rng.random(shape, np.float32) * 12**0.5 - 3**0.5)


def build_seeded_checkpoint(layout):
    """Return a seeded random state dict. ``layout`` maps each tensor's name to its shape."""
    weights = {}
    for name, shape in layout.items():
        value = _generate_noise(name, shape or [1])
        if name.endswith("num_batches_tracked"):
            value = torch.tensor(0)
        elif name.endswith("running_var"):
            value = (1 + 0.1 * value.abs()) * (1e4 if "pos_embed" in name else 1)
        elif len(shape) == 1:
            value = 0.1 * value + name.endswith("weight")
        elif "obj_embed" not in name:
            value /= value[0].numel() ** 0.5
        weights[name] = value
    return weights


def build_seeded_clip(task):
    """Return a clip with intermittent tracks, two of one class, and some misclassified objects."""
    graph = make_random_graph(3, ACTION_GENOME, frames=7, objects=5, presence=1)
    frame, track = graph.object_frame, graph.object_id
    graph = replace(graph, object_label=np.array([0, 7, 20, 7, 31])[track])
    graph = graph.select_objects((track < 2) | ((frame + track) % 3 > 0))
    clip = ClipFeatures.from_graph(graph).paired(0)
    appearance = _generate_noise("tracks", [5, 2048])[clip.track] + 0.5 * _generate_noise(
        "objects", [len(clip.boxes), 2048]
    )
    probs = torch.tensor(clip.probs)
    if task != "predcls":
        probs = (2.5 * probs + _generate_noise("classes", probs.shape)).mul(2).softmax(1)
    union = _generate_noise("unions", [len(clip.pairs), 1024, 7, 7])
    rows = np.arange(len(union))
    return replace(clip, probs=probs.numpy(), appearance=appearance, union=union, pair_union=rows)
