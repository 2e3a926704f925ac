"""Checks that the run in ``OUTPUT_DIR`` can be resumed."""

from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import model_directory
from ..errors import InputError
from .ignored_keys import get_ineffective_keys

RESUME_HINT = "add --resume to continue it, or choose another OUTPUT_DIR"

# Keys that may change when a run is resumed.
_MUTABLE_KEYS: tuple[str, ...] = ("SOLVER.EPOCHS", "SOLVER.MAX_ITER", "SOLVER.CHECKPOINT_PERIOD")
_MUTABLE_KEYS += ("CACHE.ENABLED", "DATALOADER.NUM_WORKERS", "DATASETS.TEST", "TD2_VERSION")
_MUTABLE_KEYS += ("TEST.EXPECTED_RESULTS", "TEST.PROTOCOLS")
_MUTABLE_KEYS += ("MODEL.DETECTOR.MIN_SCORE", "MODEL.DETECTOR.SURE_SCORE")


def has_checkpoint(cfg: CfgNode) -> bool:
    return (Path(cfg.OUTPUT_DIR) / "last_checkpoint").exists()


def check_labels(cfg: CfgNode, saved_key: str, data_key: str) -> None:
    """Raise an InputError if the training labels differ from those of the saved run.

    Args:
        cfg: provides ``OUTPUT_DIR`` for the message.
        saved_key, data_key: the hashes of the saved run's labels and of the current ones.
    """
    if saved_key != data_key:
        raise InputError(
            f"Cannot resume {cfg.OUTPUT_DIR}: the training labels have changed; start a new run "
            "in another OUTPUT_DIR, optionally with this directory as MODEL.WEIGHTS"
        )


def _describe_vocabulary_change(saved: CfgNode, current: CfgNode) -> str:
    keys = ", ".join(key for key in current if saved.get(key) != current[key])
    return f"MODEL.VOCABULARY differs from the checkpoint's in {keys}"


def check_resumable(cfg: CfgNode, data_key: str) -> None:
    """Raise an InputError if ``OUTPUT_DIR`` contains a model or checkpoint of a different run.

    Args:
        cfg: compared with the saved config.
        data_key: the hash of the current training labels.
    """
    if not has_checkpoint(cfg):
        if not (Path(cfg.OUTPUT_DIR) / model_directory.INFO_FILE).exists():
            return
        if not (saved_key := model_directory.read_info(cfg.OUTPUT_DIR).data_key):
            raise InputError(
                f"Cannot resume {cfg.OUTPUT_DIR}: it contains a model but no training state; to "
                "fine-tune the model, pass it as MODEL.WEIGHTS with another OUTPUT_DIR"
            )
        check_labels(cfg, saved_key, data_key)
    saved_cfg = model_directory.read_config(cfg.OUTPUT_DIR)
    saved, current = map(model_directory.get_portable_settings, (saved_cfg, cfg))
    mutable_keys = (*_MUTABLE_KEYS, *get_ineffective_keys(cfg))
    changes = [
        f"{key} was {saved.get(key, 'the default')} and is now {current.get(key, 'the default')}"
        for key in saved | current
        if saved.get(key) != current.get(key) and not key.startswith(mutable_keys)
    ]
    if saved_cfg.MODEL.VOCABULARY != cfg.MODEL.VOCABULARY:
        changes.append(
            _describe_vocabulary_change(saved_cfg.MODEL.VOCABULARY, cfg.MODEL.VOCABULARY)
        )
    if changes:
        raise InputError(
            f"Cannot resume {cfg.OUTPUT_DIR}: {'; '.join(changes)}. Revert the change, or "
            "start a new run in another OUTPUT_DIR"
        )
