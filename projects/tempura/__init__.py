"""TEMPURA (Nag et al., CVPR 2023). Importing this registers its head, loss and converter."""

from detectron2.config import CfgNode

from . import convert, head, losses


def add_config(cfg: CfgNode) -> None:
    """Add the ``MODEL.TEMPURA`` keys to ``cfg``."""
    cfg.MODEL.TEMPURA = node = CfgNode()
    node.COMPONENTS = 4  # per Gaussian mixture
    node.OWN_SHARE = 0.5  # λ: the weight of a pair's features against the memory's, in training
    node.CONTRASTIVE_WEIGHT = 1.0
