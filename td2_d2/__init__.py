"""Scene graphs from video, as a Detectron2 extension.

The names here are imported at first use, so that importing the package does not import torch.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .utils.optional_dependencies import explain_missing_dependencies

__version__ = "0.3.0"

if TYPE_CHECKING:
    from .config import add_td2_config, get_vocabulary, load_config
    from .data.catalog import register_videos, use_folder
    from .engine import DetectorTrainer, MetaHook, RelationTrainer
    from .inference import VideoPipeline, VideoPredictor, VideoStream
    from .io.dataframe import to_dataframe
    from .io.graphs import read_graphs, write_graphs
    from .io.networkx import to_networkx
    from .modeling import ENCODER_REGISTRY, RELATION_HEAD_REGISTRY, RELATION_LOSS_REGISTRY
    from .modeling.encoders import Encoder, FeatureShape
    from .modeling.heads import RelationHead
    from .structures import VideoSceneGraph, Vocabulary
    from .structures.clip import ClipFeatures
    from .structures.spans.events import RelationEvent, relation_events

# Importing Detectron2 calls it, and from Python 3.14 on torch warns of that.
warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)

_EXPORTS = {
    ".config": ["add_td2_config", "get_vocabulary", "load_config"],
    ".data.catalog": ["register_videos", "use_folder"],
    ".engine": ["DetectorTrainer", "MetaHook", "RelationTrainer"],
    ".inference": ["VideoPipeline", "VideoPredictor", "VideoStream"],
    ".io.dataframe": ["to_dataframe"],
    ".io.graphs": ["read_graphs", "write_graphs"],
    ".io.networkx": ["to_networkx"],
    ".modeling": ["ENCODER_REGISTRY", "RELATION_HEAD_REGISTRY", "RELATION_LOSS_REGISTRY"],
    ".modeling.encoders": ["Encoder", "FeatureShape"],
    ".modeling.heads": ["RelationHead"],
    ".structures.clip": ["ClipFeatures"],
    ".structures.spans.events": ["RelationEvent", "relation_events"],
    ".structures": ["VideoSceneGraph", "Vocabulary"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explain_missing_dependencies(f"td2_d2.{name}"):
        if _MODULES[name] == ".config":  # registers the models and datasets that a config names
            import_module(".modeling", __name__)
        return getattr(import_module(_MODULES[name], __name__), name)
