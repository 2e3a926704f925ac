"""Reading ``MODEL.WEIGHTS``.

It is a model directory, a checkpoint, model zoo weights or ``faster_rcnn_ag.pth``.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fvcore.common.config import CfgNode

from ..config import apply_settings, find_config, flatten_config, get_vocabulary, read_settings
from ..config.construction import get_registered_architecture
from ..config.migrations import is_head_only_checkpoint
from ..errors import InputError, prefix_input_errors
from ..io import sttran
from ..io.serialization.weights import Weights, read_weights
from ..io.tracks.class_lists import COCO_CLASSES
from ..structures import ACTION_GENOME, Vocabulary
from . import model_directory
from .model_directory import DETECTOR_FILE, HEAD_FILE, MODEL_FILE, StateDicts, split_weights

COCO_VOCABULARY = Vocabulary(
    COCO_CLASSES,
    ACTION_GENOME.predicate_groups,  # a placeholder: a detector uses no predicates
)
# Model zoo files may also contain config constants, and heads that relation models do not use.
_UNUSED_NAMES: tuple[str, ...] = ("pixel_mean", "pixel_std", "anchor_generator.")
_UNUSED_NAMES += ("mask_head.", "keypoint_head.", "sem_seg_head.")
# The config keys that a detector's weights depend on, which are loaded together with them.
_NETWORK_KEYS = (
    "INPUT.FORMAT",
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.BACKBONE.NAME",
    "MODEL.DETECTOR.LEGACY",
    "MODEL.FPN.",
    "MODEL.PIXEL_",
    "MODEL.PROPOSAL_GENERATOR.",
    "MODEL.RESNETS.",
    "MODEL.ROI_BOX_HEAD.",
    "MODEL.ROI_HEADS.IN_FEATURES",
    "MODEL.ROI_HEADS.NAME",
    "MODEL.RPN.",
)


@dataclass
class Pretrained:
    """The weights that ``MODEL.WEIGHTS`` names, with their metadata.

    Attributes:
        source: the path or URL that they were read from.
        parts: the weights by file name. Weights of other projects are treated as a detector's.
        vocabulary: the names of the weights' per-class and per-predicate rows, if known.
        settings: the config keys that the detector's weights require.
        directory: the model directory that contains the weights, if any.
    """

    source: str = ""
    state_dicts: StateDicts = field(default_factory=dict)
    vocabulary: Vocabulary | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    directory: Path | None = None

    def apply_to_config(self, cfg: CfgNode) -> None:
        """Apply ``settings`` if ``MODEL.DETECTOR.FROM_WEIGHTS`` is set, and then clear that key."""
        if cfg.MODEL.DETECTOR.FROM_WEIGHTS:
            apply_settings(cfg, self.settings)
            cfg.MODEL.DETECTOR.FROM_WEIGHTS = False

    @property
    def is_relation_model(self) -> bool:
        return self.directory is not None and (
            HEAD_FILE in self.state_dicts or MODEL_FILE in self.state_dicts
        )


def _resolve_local_path(source: str) -> Path:
    if "://" not in source:
        return Path(source).expanduser()
    from detectron2.utils.file_io import PathManager

    try:
        return Path(PathManager.get_local_path(source))
    except OSError as error:
        raise InputError(
            f"{source}: download failed ({error}); download it manually and pass its path"
        ) from None


def split_checkpoint(weights: Weights, model_class: type, directory: Path) -> StateDicts:
    """Split a checkpoint's state_dict by file.

    Args:
        weights: the checkpoint's state_dict.
        model_class: the model's class, which determines the files.
        directory: the checkpoint's directory, which supplies the detector of a head-only
            checkpoint.
    """
    prefixes = model_directory.get_weights_layout(model_class)
    if HEAD_FILE in prefixes and is_head_only_checkpoint(weights):
        return model_directory.read_state_dicts(directory) | {HEAD_FILE: weights}
    return split_weights(weights, prefixes)


def _read_model_directory(directory: Path, checkpoint: Path | None = None) -> Pretrained:
    cfg = model_directory.read_config(directory)
    if checkpoint is None:
        state_dicts = model_directory.read_state_dicts(directory)
    else:
        with prefix_input_errors(directory):
            model_class = get_registered_architecture(cfg)
        state_dicts = split_checkpoint(read_weights(checkpoint), model_class, directory)
    settings = {key: value for key, value in flatten_config(cfg) if key.startswith(_NETWORK_KEYS)}
    source, vocabulary = str(checkpoint or directory), get_vocabulary(cfg)
    return Pretrained(
        source, state_dicts, vocabulary, settings if DETECTOR_FILE in state_dicts else {}, directory
    )


def read_pretrained(source: str) -> Pretrained:
    """Read the weights at a path or URL. An empty ``source`` gives no weights."""
    if not source:
        return Pretrained()
    path = _resolve_local_path(str(model_directory.resolve_starter(source)))
    if path.is_dir():
        model_directory.read_info(path)
        return _read_model_directory(path)
    if path.is_file() and (path.parent / model_directory.VOCABULARY_FILE).exists():
        if path.match("model_*.pth"):
            return _read_model_directory(path.parent, path)
        if path.name == DETECTOR_FILE:
            pretrained = _read_model_directory(path.parent)
            pretrained.state_dicts = {DETECTOR_FILE: read_weights(path)}
            return pretrained
        if path.name in (HEAD_FILE, MODEL_FILE):
            return _read_model_directory(path.parent)
    weights = read_weights(path)
    if sttran.is_sttran_detector(weights):
        settings = read_settings(find_config("base/legacy_R_101_C4.yaml"))
        state_dicts = {DETECTOR_FILE: sttran.convert_detector(weights)}
        return Pretrained(source, state_dicts, ACTION_GENOME, settings)
    if "head.predicate_counts" in weights:
        return Pretrained(source, split_weights(weights, model_directory.RELATION_NET_LAYOUT))
    weights = {
        n: value for n, value in weights.items() if not any(unused in n for unused in _UNUSED_NAMES)
    }
    classes = weights.get("roi_heads.box_predictor.cls_score.bias", ())
    is_zoo = path.suffix == ".pkl" and len(classes) == len(COCO_VOCABULARY.objects) + 1
    return Pretrained(source, {DETECTOR_FILE: weights}, COCO_VOCABULARY if is_zoo else None)
