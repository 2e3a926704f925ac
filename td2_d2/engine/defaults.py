"""Config completion, the first step of every trainer method."""

from detectron2.config import CfgNode

from ..checkpoint import model_directory
from ..checkpoint.frame_rate import set_frame_rate
from ..checkpoint.pretrained import read_pretrained
from ..config import copy_with_vocabulary, flatten_config, set_vocabulary
from ..config.checks import check_device, check_value
from ..config.migrations import CONFIG_VERSION, restore_run_defaults
from ..config.stage_settings import PipelineSettings
from .resuming import has_checkpoint


def complete_config(cfg: CfgNode, training: bool = False) -> CfgNode:
    """Return a validated, frozen config from which a model can be built.

    It includes the vocabulary, the frame rate and the settings that ``MODEL.WEIGHTS`` provides.

    Args:
        cfg: the input config, which is not modified.
        training: ``MODEL.WEIGHTS`` only initializes a new model, and is not the model to run.
    """
    for key, value in flatten_config(cfg):
        check_value(key, value)
    is_incomplete = cfg.MODEL.DETECTOR.FROM_WEIGHTS or cfg.INPUT.FPS < 0
    if cfg.is_frozen() and cfg.MODEL.VOCABULARY.OBJECTS and not is_incomplete:
        return cfg
    cfg = cfg.clone()
    cfg.defrost()
    check_device(cfg)
    PipelineSettings.from_config(cfg)  # validates the keys before any training
    if training and has_checkpoint(cfg):
        restore_run_defaults(cfg, model_directory.read_config(cfg.OUTPUT_DIR))
    elif training:
        cfg.TD2_VERSION = CONFIG_VERSION
    if cfg.MODEL.DETECTOR.FROM_WEIGHTS:
        pretrained = read_pretrained(cfg.MODEL.WEIGHTS)
        pretrained.apply_to_config(cfg)
        if pretrained.is_relation_model and pretrained.vocabulary and not cfg.DATASETS.TRAIN:
            set_vocabulary(cfg, pretrained.vocabulary)
    set_frame_rate(cfg, training)
    return copy_with_vocabulary(cfg)
