"""Model directories: everything that ``td2 predict`` needs, as data that cannot execute code.

The files are config.yaml, vocabulary.json, model.json and the weights: head.safetensors for a
relation head, detector.safetensors for a Faster R-CNN, and model.safetensors for all others.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from fvcore.common.config import CfgNode
from torch import nn

from .. import plugins
from ..config import (
    flatten_config,
    get_detectron2_defaults,
    get_vocabulary,
    set_key,
    set_vocabulary,
)
from ..config.checks import get_td2_keys
from ..config.construction import is_rcnn_class
from ..config.loading import (
    apply_settings,
    create_default_config,
    read_settings,
    select_applicable_settings,
)
from ..config.migrations import upgrade_settings
from ..errors import InputError, prefix_input_errors
from ..io.graphs import read_vocabulary
from ..io.serialization.weights import Weights, read_weights, write_weights
from ..utils.file_io import StrPath, open_output, read_json, write_json
from .matching import match_weights

CONFIG_FILE, VOCABULARY_FILE, INFO_FILE = "config.yaml", "vocabulary.json", "model.json"
DETECTOR_FILE, HEAD_FILE, MODEL_FILE = (
    "detector.safetensors",
    "head.safetensors",
    "model.safetensors",
)
CONFIG_COPY_FILE = "config_copy.yaml"  # since Detectron2's default_setup overwrites config.yaml
STARTER_DIRECTORY = Path(__file__).resolve().parents[1] / "assets" / "starter"

RELATION_NET_LAYOUT = {HEAD_FILE: "head.", DETECTOR_FILE: "encoder.rcnn.", MODEL_FILE: ""}
"""For each weights file of a ``VideoRelationNet``, the key prefix of its weights."""

StateDicts = dict[str, Weights]
"""A model's state_dicts, by file name."""

# Omitted from config.yaml: other files store them, or they would only leak a run's private paths.
LOCAL_KEYS: tuple[str, ...] = ("OUTPUT_DIR", "MODEL.WEIGHTS", "MODEL.DEVICE", "CACHE.DIR")
LOCAL_KEYS += ("MODEL.VOCABULARY.", "MODEL.THRESHOLDS", "MODEL.DETECTOR.FROM_WEIGHTS")
_MODEL_NAME_KEYS = ("MODEL.DETECTOR.NAME", "MODEL.WORDS.MODEL", "MODEL.ENCODER.SOURCE")
_ADDED_KEYS = "ADDED_KEYS"  # in config.yaml, the list of keys that plugins added


class ModelInfo(msgspec.Struct, kw_only=True):
    """The content of model.json: training results other than the weights."""

    format: Literal["td2-model/1"] = "td2-model/1"
    thresholds: list[float] | float = 0.5  # the minimum reported score of each predicate
    frame_gap: Annotated[int, msgspec.Meta(ge=1)] = 1  # the median in training clips, in ticks
    unknown_classes: list[str] = []  # the classes that the model's detector cannot detect
    iteration: int = 0
    validation: float | None = None  # the TEST.BEST_BY metric that selected this iteration
    data_key: str = ""  # a hash of the training labels, which a resumed run must match
    imports: list[str] = []  # the --import arguments of training; used only in messages


def resolve_starter(name: StrPath) -> StrPath:
    """Resolve ``starter`` to the packaged model. A directory of that name is ``./starter``."""
    return STARTER_DIRECTORY if name == "starter" else name


def _is_external_path(key: str, value: Any) -> bool:
    """Return whether ``key`` refers to another model by an absolute path or one with ``..``."""
    path = Path(str(value))
    return key in _MODEL_NAME_KEYS and (path.is_absolute() or ".." in path.parts)


def _is_local(key: str) -> bool:
    return any(key == name or (name.endswith(".") and key.startswith(name)) for name in LOCAL_KEYS)


def get_portable_settings(cfg: CfgNode) -> dict[str, Any]:
    """Return the dotted keys and values that config.yaml stores.

    All td2_d2 keys are included, so that a later change of defaults has no effect. Detectron2's
    keys are omitted at their default values, so that the directory works across its versions.
    """
    base_defaults = get_detectron2_defaults()
    td2_defaults = dict(flatten_config(create_default_config(with_plugins=False)))
    settings = {
        key: "" if _is_external_path(key, value) else value
        for key, value in flatten_config(cfg)
        if not _is_local(key)
        and not (key in base_defaults and base_defaults[key] == td2_defaults[key] == value)
    }
    return yaml.safe_load(yaml.safe_dump(settings))


def write_config_files(directory: StrPath, cfg: CfgNode) -> None:
    """Write config.yaml, its copy, and vocabulary.json.

    Args:
        directory: the model directory.
        cfg: the model's config.
    """
    tree: dict[str, Any] = {}
    settings = get_portable_settings(cfg)
    for key, value in settings.items():
        set_key(tree, key, value)
    if custom_keys := settings.keys() - get_td2_keys() - get_detectron2_defaults().keys():
        tree[_ADDED_KEYS] = sorted(custom_keys)
    for name in (CONFIG_COPY_FILE, CONFIG_FILE):
        with open_output(Path(directory) / name) as file:
            yaml.safe_dump(tree, file, encoding="utf-8", allow_unicode=True)
    write_json(Path(directory) / VOCABULARY_FILE, get_vocabulary(cfg))


def read_config(directory: StrPath) -> CfgNode:
    """Return a model directory's config, with its vocabulary.

    The keys that plugins added are included even if those plugins are not imported.
    """
    cfg, settings = (
        create_default_config(with_plugins=False),
        read_settings(Path(directory) / CONFIG_FILE),
    )
    if (
        "VERSION" in settings and (Path(directory) / CONFIG_COPY_FILE).exists()
    ):  # written by Detectron2
        settings = read_settings(Path(directory) / CONFIG_COPY_FILE)
    known, custom_keys = dict(flatten_config(cfg)), settings.pop(_ADDED_KEYS, [])
    if plugins.active_modules:  # apply their new keys, but not their changes to other defaults
        known |= {
            key: value for key, value in flatten_config(create_default_config()) if key not in known
        }
    with prefix_input_errors(Path(directory) / CONFIG_FILE):
        settings = upgrade_settings(settings)
        for key, value in settings.items():
            if _is_external_path(key, value):
                raise InputError(
                    f"{key} is {value!r:.100}, a path outside the model directory; remove it, and "
                    "pass it as an override"
                )
            if isinstance(custom_keys, list) and key in custom_keys:
                known.setdefault(key, None)
        for key, value in known.items():
            set_key(cfg, key, value)
        portable = {key: value for key, value in settings.items() if not _is_local(key)}
        apply_settings(cfg, select_applicable_settings(cfg, portable))
    cfg.INPUT.FPS = max(cfg.INPUT.FPS, 0.0)  # if it is not stored, use frame numbers
    set_vocabulary(cfg, read_vocabulary(Path(directory) / VOCABULARY_FILE))
    return cfg


def read_info(directory: StrPath) -> ModelInfo:
    """Read and validate a model directory's model.json."""
    if not (Path(directory) / INFO_FILE).is_file():
        raise InputError(
            f"{directory}: not a model directory, because it has no {INFO_FILE}; pass the "
            "OUTPUT_DIR of "
            "`td2 train` once it has finished an epoch, or the output of `td2 convert`"
        )
    info = read_json(Path(directory) / INFO_FILE, ModelInfo)
    count = len(read_vocabulary(Path(directory) / VOCABULARY_FILE).predicates)
    if isinstance(info.thresholds, list) and len(info.thresholds) != count:
        raise InputError(
            f"{Path(directory) / INFO_FILE}: it has {len(info.thresholds)} thresholds for {count} "
            "predicates; expected one per predicate, or a single number"
        )
    return info


def get_weights_layout(model_class: type) -> dict[str, str]:
    """Return the key prefix of each weights file of a model class, by file name."""
    if hasattr(model_class, "HAS_ENCODER"):
        return RELATION_NET_LAYOUT
    return {DETECTOR_FILE if is_rcnn_class(model_class) else MODEL_FILE: ""}


def split_weights(weights: Mapping[str, Any], prefixes: Mapping[str, str]) -> StateDicts:
    """Split a state_dict by file, and remove each file's prefix from its keys.

    Args:
        weights: the whole model's state_dict.
        prefixes: the key prefix of each file. The first match applies.
    """
    state_dicts: StateDicts = {}
    for name, value in weights.items():
        file, prefix = next(item for item in prefixes.items() if name.startswith(item[1]))
        state_dicts.setdefault(file, {})[name.removeprefix(prefix)] = value
    return state_dicts


def get_state_dicts(model: nn.Module) -> StateDicts:
    """Return the model's state_dict, split by file."""
    return split_weights(model.state_dict(), get_weights_layout(type(model)))


def read_state_dicts(directory: StrPath) -> StateDicts:
    """Read the weights files that exist in a model directory."""
    paths = (Path(directory) / name for name in (HEAD_FILE, DETECTOR_FILE, MODEL_FILE))
    return {path.name: read_weights(path) for path in paths if path.exists()}


def load_state_dicts(model: nn.Module, state_dicts: StateDicts, source: StrPath) -> None:
    """Load all weights of a model. Raise an InputError if any do not match it.

    Args:
        model: the model to modify.
        state_dicts: the weights, by file name.
        source: the file or directory that they were read from, for error messages.
    """
    weights: Weights = {}
    prefixes = get_weights_layout(type(model))
    for file, model_weights in get_state_dicts(model).items():
        with prefix_input_errors(Path(source) / file if Path(source).is_dir() else source):
            validated = match_weights(model_weights, state_dicts.get(file, {}))
        weights |= {prefixes[file] + name: value for name, value in validated.items()}
    model.load_state_dict(weights)


def write_model(directory: StrPath, state_dicts: StateDicts, info: ModelInfo) -> None:
    """Write the weights and then model.json, which marks the directory as complete.

    Args:
        directory: the model directory.
        state_dicts: the weights, by file name.
        info: the content of model.json.
    """
    for name, weights in state_dicts.items():
        write_weights(Path(directory) / name, weights)
    write_json(Path(directory) / INFO_FILE, info)


def list_model_files(directory: StrPath) -> list[Path]:
    """Return the paths of a run's model files and checkpoints, whether or not they exist."""
    names = [
        CONFIG_FILE,
        CONFIG_COPY_FILE,
        VOCABULARY_FILE,
        INFO_FILE,
        DETECTOR_FILE,
        HEAD_FILE,
        MODEL_FILE,
    ]
    names += ["last_checkpoint", "model_final.pth"]
    return [*(Path(directory) / name for name in names), *Path(directory).glob("model_[0-9]*.pth")]


def check_no_existing_model(directory: StrPath, hint: str) -> None:
    """Raise an InputError if a directory contains a trained model or a checkpoint.

    Args:
        directory: the output directory.
        hint: the advice that ends the error message.
    """
    setup_files = (
        CONFIG_FILE,
        CONFIG_COPY_FILE,
        VOCABULARY_FILE,
        DETECTOR_FILE,
    )  # written before training
    if any(path.exists() and path.name not in setup_files for path in list_model_files(directory)):
        raise InputError(f"{directory}: it contains an earlier model; {hint}")
