"""The inputs that determine a run's results, which are reused only while these are unchanged."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from .. import plugins
from ..checkpoint import model_directory
from ..config import get_vocabulary
from ..data.frames import list_source_files
from ..data.splits import Datasets, get_datasets
from ..engine.output_dir import get_progress_fingerprint
from ..engine.user_code import CODE_FILE
from ..errors import InputError, format_names
from ..modeling.meta_arch import is_detector
from ..structures import VideoRecord
from ..utils.file_io import read_json, write_json
from ..utils.fingerprint import (
    FileFingerprint,
    get_file_fingerprint,
    hash_package_source,
    hash_values,
)

Inputs = dict[str, str]
"""A value or a hash for each input, by the name that inputs.json and messages use."""

INPUTS_FILE = "inputs.json"
_LABELS, _WEIGHTS, _VIDEOS = "the training labels", "the starting weights", "the video files"
_USER_CODE, _PACKAGE_CODE = "your code", "td2_d2's code"
# Keys that do not change the trained model.
_IGNORED_KEYS: tuple[str, ...] = ("CACHE.ENABLED", "DATALOADER.NUM_WORKERS", "DATASETS.TEST")
_IGNORED_KEYS += ("SOLVER.CHECKPOINT_PERIOD", "TEST.PROTOCOLS", "TD2_VERSION")
# The source that a run's results depend on. A head may be edited in a checkout.
_RESULT_SUBPACKAGES: tuple[str, ...]
_RESULT_SUBPACKAGES = ("checkpoint", "config", "data", "engine", "evaluation", "inference", "io")
_RESULT_SUBPACKAGES += ("layers", "modeling", "structures", "text", "utils")


@cache
def _hash_file(fingerprint: FileFingerprint) -> str:
    with Path(fingerprint.path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_weight_files(cfg: CfgNode) -> list[Path]:
    """Return the local weight files. The content of a URL or a hub name is assumed constant."""
    files = []
    for name in filter(None, (cfg.MODEL.WEIGHTS, cfg.MODEL.DETECTOR.NAME)):
        path = Path(model_directory.resolve_starter(name)).expanduser()
        for pattern in ("*.safetensors", "*.bin", "*config.*", model_directory.VOCABULARY_FILE):
            files += sorted(path.glob(pattern))
        if path.is_file():
            files.append(path)
    return files


def _hash_weights(cfg: CfgNode) -> str:
    url = cfg.MODEL.WEIGHTS if "://" in cfg.MODEL.WEIGHTS else ""
    return hash_values(
        [url, *(_hash_file(get_file_fingerprint(file)) for file in _list_weight_files(cfg))]
    )


def _list_video_files(cfg: CfgNode, records: Iterable[VideoRecord]) -> list[Path]:
    """Return the video files of ``records``; empty unless the model reads pixels."""
    model, files = cfg.MODEL, []
    has_named_detector = model.DETECTOR.NAME and cfg.TEST.TASK == "sgdet"
    if model.APPEARANCE or model.ENCODER.NAME or has_named_detector or is_detector(cfg):
        for record in records:
            if "file_name" in record and Path(record["file_name"]).exists():
                files += list_source_files(record, np.arange(len(record["graph"].frames)))
    return [file for file in files if file.exists()]


def _hash_videos(cfg: CfgNode, records: Sequence[VideoRecord]) -> str:
    """Hash the files' sizes and modification times; reading their content could take an hour."""
    return hash_values(
        get_file_fingerprint(file).size_and_mtime for file in _list_video_files(cfg, records)
    )


def _collect_config_inputs(cfg: CfgNode) -> Inputs:
    settings = model_directory.get_portable_settings(cfg)
    inputs = {key: repr(value) for key, value in settings.items() if key not in _IGNORED_KEYS}
    return inputs | {"the vocabulary": hash_values([get_vocabulary(cfg)])}


def _collect_file_inputs(cfg: CfgNode) -> Inputs:
    data = get_datasets(cfg)
    return {
        _LABELS: data.label_hash,
        _WEIGHTS: _hash_weights(cfg),
        _VIDEOS: _hash_videos(cfg, data.train + data.val),
        _USER_CODE: plugins.get_code_key(),
        _PACKAGE_CODE: hash_package_source(*_RESULT_SUBPACKAGES),
    }


def _read_inputs(directory: Path, cfg: CfgNode, current: Inputs) -> Inputs:
    """Return a run's recorded inputs. Its model directory supplies keys that the record lacks.

    Without a record, an input counts as unchanged unless one of its files is newer than the run.
    """
    inputs = _collect_config_inputs(model_directory.read_config(directory))
    if (directory / INPUTS_FILE).exists():
        return inputs | read_json(directory / INPUTS_FILE, Inputs)
    inputs |= current
    if (directory / model_directory.INFO_FILE).exists():
        inputs[_LABELS] = model_directory.read_info(directory).data_key
    start_time, data = (
        (directory / model_directory.VOCABULARY_FILE).stat().st_mtime,
        get_datasets(cfg),
    )
    for name, files in (
        (_USER_CODE, plugins.code_files),
        (_WEIGHTS, _list_weight_files(cfg)),
        (_VIDEOS, _list_video_files(cfg, data.train + data.val)),
    ):
        if any(file.stat().st_mtime > start_time for file in files):
            inputs[name] = "unknown"
    return inputs


def check_inputs(directory: Path, cfg: CfgNode, has_finished: bool, trust_edits: bool) -> None:
    """Record a run's inputs, or raise an InputError if it has saved results from other inputs.

    Args:
        directory: the run's output directory.
        cfg: the run's completed config.
        has_finished: whether training has finished.
        trust_edits: accept changes to code and to video files.
    """
    path, file_inputs = directory / INPUTS_FILE, _collect_file_inputs(cfg)
    current = _collect_config_inputs(cfg) | file_inputs
    if has_finished or get_progress_fingerprint(
        directory
    ):  # otherwise the run restarts from scratch
        recorded = _read_inputs(directory, cfg, file_inputs)
        changed = [name for name in recorded | current if recorded.get(name) != current.get(name)]
        can_be_trusted = set(changed) <= {_USER_CODE, _PACKAGE_CODE, _VIDEOS}
        if changed and not (can_be_trusted and trust_edits):
            trust_hint = ". If the change cannot affect its results, add --trust-edits"
            raise InputError(
                f"Cannot reuse {directory}: {format_names(changed)} changed; revert the change, "
                "use another --output, or delete the directory to rerun it"
                + (trust_hint if can_be_trusted else "")
            )
        if changed:
            (directory / CODE_FILE).unlink(missing_ok=True)  # lets the trainer resume
    write_json(path, current)


def hash_test_inputs(cfg: CfgNode) -> str:
    """Return a hash of the test sets, and of their protocols and thresholds in ``cfg``."""
    data, components = get_datasets(cfg), [cfg.MODEL.THRESHOLDS, cfg.TEST.PROTOCOLS]
    for name in data.tests:
        vocabulary, records = data.get_test_data(name)
        components += [
            name,
            Datasets(vocabulary, records, [], {}).label_hash,
            _hash_videos(cfg, records),
        ]
    return hash_values(components)
