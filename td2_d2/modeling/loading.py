"""Loading the model of a model directory."""

from fvcore.common.config import CfgNode
from torch import nn

from ..checkpoint.model_directory import load_state_dicts, read_info, read_state_dicts
from ..errors import InputError, NotRegisteredError
from ..utils.file_io import StrPath
from .meta_arch import get_architecture, is_detector


def load_model(directory: StrPath, cfg: CfgNode) -> nn.Module:
    """Load the model of a model directory, in eval mode.

    Args:
        directory: the model directory.
        cfg: its config, with any overrides.
    """
    try:
        if is_detector(cfg):
            raise InputError(f"{directory}: the model has no relation head; give it as --detector")
        model = get_architecture(cfg)(cfg).to(cfg.MODEL.DEVICE).eval()
    except NotRegisteredError as error:
        options = "".join(f" --import {name!s:.100}" for name in read_info(directory).imports)
        hint = f". It was trained with{options}" if options else ""
        raise InputError(f"{directory}: {error}{hint}") from None
    load_state_dicts(model, read_state_dicts(directory), directory)
    return model
