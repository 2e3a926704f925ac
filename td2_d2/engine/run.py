"""``td2 train`` as a function."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import model_directory
from ..checkpoint.pretrained import Pretrained, read_pretrained
from ..config import apply_overrides, flatten_config, get_thresholds, load_config, set_vocabulary
from ..data.catalog import use_folder
from ..data.splits import get_datasets
from ..errors import InputError
from ..modeling.meta_arch import is_detector
from ..utils.file_io import check_outputs, read_json
from .defaults import complete_config
from .logger import log_to_directory
from .output_dir import lock_output_directory
from .resuming import RESUME_HINT, has_checkpoint
from .trainers.detector import DetectorTrainer
from .trainers.relation import RelationTrainer

logger = logging.getLogger(__name__)


def _select_test_model(cfg: CfgNode, is_explicit: bool) -> Pretrained:
    """Return the command line's model, else the one in ``OUTPUT_DIR``, else the config's."""
    if is_explicit or not (Path(cfg.OUTPUT_DIR) / model_directory.INFO_FILE).exists():
        pretrained = read_pretrained(cfg.MODEL.WEIGHTS)
        if (
            model_directory.DETECTOR_FILE in pretrained.state_dicts
            if is_detector(cfg)
            else pretrained.is_relation_model
        ):
            return pretrained
    model_directory.read_info(cfg.OUTPUT_DIR)
    return read_pretrained(str(Path(cfg.OUTPUT_DIR).absolute()))


def _get_model_settings(trained_cfg: CfgNode, cfg: CfgNode) -> dict[str, Any]:
    """Return the keys that define a trained model, which take precedence over the config file."""
    excluded_keys = (
        *model_directory.LOCAL_KEYS,
        "MODEL.TASK",
        "MODEL.PRECISION",
        "MODEL.DETECTOR.NAME",
    )
    known_keys = dict(flatten_config(cfg))
    return {
        key: value
        for key, value in flatten_config(trained_cfg)
        if key in known_keys
        and key.startswith(("MODEL.", "INPUT."))
        and not key.startswith(excluded_keys)
    }


def _check_output(cfg: CfgNode, config_file: str, data: str | None, resume: bool) -> None:
    """Raise an InputError if the run would overwrite a model or one of its inputs."""
    directory = Path(cfg.OUTPUT_DIR)
    if not resume:
        model_directory.check_no_existing_model(directory, RESUME_HINT)
    if not has_checkpoint(cfg):
        inputs: list[Any] = [data and Path(data) / model_directory.VOCABULARY_FILE]
        if not (resume and (directory / model_directory.VOCABULARY_FILE).exists()):
            inputs.append(config_file)
        check_outputs(model_directory.list_model_files(directory), inputs)


def build_run_config(
    config_file: str,
    overrides: Sequence[Any] = (),
    data: str | None = None,
    resume: bool = False,
    eval_only: bool = False,
) -> CfgNode:
    """Return the frozen config of a command.

    The config file is applied first, then the settings implied by ``data`` and the weights, then
    ``overrides``. With ``eval_only``, the result's ``MODEL.WEIGHTS`` is the model to test.

    Args:
        config_file: a path, or the name of a packaged config.
        overrides: alternating config keys and values.
        data: the ``--data`` directory, if any.
        resume: continue the run in ``OUTPUT_DIR``.
        eval_only: test the model without training it.
    """
    cfg = load_config(config_file, overrides)
    with lock_output_directory(cfg.OUTPUT_DIR):
        return _resolve_config(cfg, config_file, overrides, data, resume, eval_only)


def _resolve_config(
    cfg: CfgNode,
    config_file: str,
    overrides: Sequence[Any],
    data: str | None,
    resume: bool,
    eval_only: bool,
) -> CfgNode:
    is_relation_model = not is_detector(cfg)
    if data:
        use_folder(cfg, data)
    if eval_only:
        pretrained = _select_test_model(cfg, "MODEL.WEIGHTS" in overrides[::2])
        if is_relation_model and pretrained.directory:
            pretrained.settings = _get_model_settings(
                model_directory.read_config(pretrained.directory), cfg
            )
    else:
        _check_output(cfg, config_file, data, resume)
        pretrained = read_pretrained(cfg.MODEL.WEIGHTS)
    pretrained.apply_to_config(cfg)
    apply_overrides(cfg, overrides)
    cfg.MODEL.DETECTOR.FROM_WEIGHTS = False  # the overrides take precedence over the weights
    if eval_only:
        cfg.MODEL.WEIGHTS = pretrained.source
        if is_relation_model and pretrained.directory and pretrained.vocabulary:
            set_vocabulary(cfg, pretrained.vocabulary)
            fitted_thresholds = model_directory.read_info(pretrained.directory).thresholds
            cfg.MODEL.THRESHOLDS = get_thresholds(cfg, fitted_thresholds)
    with log_to_directory(cfg.OUTPUT_DIR):
        cfg = complete_config(cfg, training=not eval_only)
        if eval_only:
            if not get_datasets(cfg).tests:
                raise InputError("--eval-only needs a test set; pass --data DIR or DATASETS.TEST")
            logger.info(f"Testing {pretrained.source}.")
    return cfg


def run_training(
    config_file: str,
    overrides: Sequence[Any] = (),
    data: str | None = None,
    resume: bool = False,
    eval_only: bool = False,
) -> dict[str, Any]:
    """Train and test a model, and return the content of ``results.json`` by test set name.

    Args:
        config_file: a path, or the name of a packaged config.
        overrides: alternating config keys and values.
        data: the ``--data`` directory, if any.
        resume: continue the run in ``OUTPUT_DIR``.
        eval_only: test the model without training it.
    """
    cfg = load_config(config_file, overrides)
    with lock_output_directory(cfg.OUTPUT_DIR):
        cfg = _resolve_config(cfg, config_file, overrides, data, resume, eval_only)
        trainer_class = DetectorTrainer if is_detector(cfg) else RelationTrainer
        if eval_only:
            trainer_class.test(cfg, trainer_class.build_trained_model(cfg))
        else:
            trainer = trainer_class(cfg)
            trainer.resume_or_load(resume)
            trainer.train()
            cfg = trainer.cfg
        comm.synchronize()
        directory = Path(cfg.OUTPUT_DIR) / "inference"
        return {
            name: read_json(directory / name / "results.json", dict)
            for name in get_datasets(cfg).tests
        }
