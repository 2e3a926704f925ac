"""Rejection of Detectron2 config keys that a run would ignore."""

from itertools import product

from detectron2.config import CfgNode

from ..config import flatten_config, get_detectron2_defaults
from ..data.mapper import has_encoder
from ..errors import InputError
from ..modeling.meta_arch import is_detector


def get_ineffective_keys(cfg: CfgNode) -> dict[str, str]:
    """Map each Detectron2 key or key prefix that has no effect on this run to a fix hint."""
    sampler_hint = "remove it, since an epoch samples each example once"
    keys = {
        "SOLVER.AMP.ENABLED": "remove it; MODEL.PRECISION selects bfloat16 for VideoRelationNet",
        "FLOAT32_PRECISION": "remove it, and call torch.set_float32_matmul_precision",
        "TEST.PRECISE_BN.ENABLED": "remove it, and add Detectron2's PreciseBN in build_hooks",
        "DATALOADER.SAMPLER_TRAIN": sampler_hint,
        "DATALOADER.REPEAT_": sampler_hint,
    }
    unused = ["TEST.AUG.ENABLED", "MODEL.LOAD_PROPOSALS", "DATASETS.PROPOSAL_FILES_"]
    if cfg.SOLVER.OPTIMIZER != "sgd":
        keys |= dict.fromkeys(("SOLVER.MOMENTUM", "SOLVER.NESTEROV"), "set SOLVER.OPTIMIZER sgd")
    if is_detector(cfg):
        return keys | dict.fromkeys([*unused, "MODEL.MASK_ON", "MODEL.KEYPOINT_ON"], "remove it")
    unused.append("INPUT.CROP.ENABLED")
    if cfg.INPUT.RANDOM_FLIP != "none":
        keys["INPUT.RANDOM_FLIP"] = "flips can change relations; to allow them, set INPUT.MIRROR"
    if has_encoder(cfg):  # the encoder is frozen and runs at the test resolution
        unused.append("VIS_PERIOD")
        if (cfg.INPUT.MIN_SIZE_TEST,) != cfg.INPUT.MIN_SIZE_TRAIN:
            unused.append("INPUT.MIN_SIZE_TRAIN")
        if cfg.INPUT.MAX_SIZE_TEST != cfg.INPUT.MAX_SIZE_TRAIN:
            unused.append("INPUT.MAX_SIZE_TRAIN")
    return keys | dict.fromkeys(unused, "remove it")


def reject_ineffective_keys(cfg: CfgNode, *prefixes: str) -> None:
    """Raise an InputError if a key of ``get_ineffective_keys`` has a non-default value.

    Each ``build_*`` method checks only the keys that it reads, so an override can support them.

    Args:
        cfg: the config to check.
        prefixes: only keys that start with one of these are checked.
    """
    defaults, hints = get_detectron2_defaults(), get_ineffective_keys(cfg)
    for (key, value), prefix in product(flatten_config(cfg), hints):
        if key.startswith(prefix) and key.startswith(prefixes) and value != defaults[key]:
            raise InputError(f"{key} is {value!r}, which would have no effect; {hints[prefix]}")
