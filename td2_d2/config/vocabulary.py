"""The classes and predicates of a config's model."""

import numpy as np
from fvcore.common.config import CfgNode

from ..errors import InputError
from ..structures import PredicateGroup, Vocabulary


def get_dataset_vocabulary(name: str) -> Vocabulary:
    """Return the ``vocabulary`` in a video dataset's metadata."""
    from detectron2.data import DatasetCatalog, MetadataCatalog

    if name in DatasetCatalog and MetadataCatalog.get(name).get("evaluator_type") == "scene_graph":
        return MetadataCatalog.get(name).vocabulary
    if name in ("train", "val", "test"):
        raise InputError(f"unknown dataset {name!r}; pass --data a directory with {name}.jsonl")
    video_datasets = [
        n for n, data in MetadataCatalog.items() if data.get("evaluator_type") == "scene_graph"
    ]
    raise InputError(
        f"unknown video dataset {name!r}; choose from {', '.join(sorted(video_datasets))}, pass a "
        "directory with --data, or register it with td2_d2.register_videos"
    )


def set_vocabulary(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    """Set ``MODEL.VOCABULARY`` and ``MODEL.ROI_HEADS.NUM_CLASSES``.

    Args:
        cfg: the config to modify, which must not be frozen.
        vocabulary: the model's classes and predicates.
    """
    cfg.MODEL.VOCABULARY.OBJECTS = list(vocabulary.objects)
    cfg.MODEL.VOCABULARY.SUBJECT = vocabulary.subject or ""
    cfg.MODEL.VOCABULARY.GROUPS = [
        [group.name, list(group.predicates), group.exclusive, group.reversed]
        for group in vocabulary.predicate_groups
    ]
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)


def get_vocabulary(cfg: CfgNode) -> Vocabulary:
    """Return ``MODEL.VOCABULARY`` or, if it is empty, the vocabulary of the first dataset."""
    node = cfg.MODEL.VOCABULARY
    if not node.OBJECTS:
        if not (names := (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)):
            raise InputError("there is no training data; pass --data DIR, or set DATASETS.TRAIN")
        return get_dataset_vocabulary(names[0])
    groups = (PredicateGroup(name, tuple(names), *flags) for name, names, *flags in node.GROUPS)
    return Vocabulary(tuple(node.OBJECTS), tuple(groups), node.SUBJECT or None)


def get_output_classes(cfg: CfgNode) -> tuple[str, ...]:
    """Return the model's classes, followed by those that ``MODEL.WORDS.OBJECTS`` adds."""
    return get_vocabulary(cfg).extended(cfg.MODEL.WORDS.OBJECTS, ()).objects


def get_thresholds(cfg: CfgNode, fitted: list[float] | float) -> list[float]:
    """Return the score threshold of each reported predicate.

    Args:
        cfg: the config, whose ``MODEL.THRESHOLDS`` applies unless it is empty.
        fitted: the fallback: one threshold per predicate, or one for all.
    """
    count = len(cfg.MODEL.WORDS.RELATIONS or get_vocabulary(cfg).predicates)
    values = cfg.MODEL.THRESHOLDS or fitted
    if np.size(values) not in (1, count):
        raise InputError(
            f"MODEL.THRESHOLDS has {np.size(values)} values, but must have 1, or {count}: one "
            "per predicate"
        )
    return np.broadcast_to(values, count).tolist()


def copy_with_vocabulary(cfg: CfgNode) -> CfgNode:
    """Return a frozen copy of ``cfg`` with ``MODEL.VOCABULARY`` set from ``get_vocabulary``."""
    cfg = cfg.clone()
    cfg.defrost()
    set_vocabulary(cfg, get_vocabulary(cfg))
    cfg.freeze()
    return cfg
