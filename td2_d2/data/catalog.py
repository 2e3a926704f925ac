"""Video datasets in Detectron2's ``DatasetCatalog`` and ``MetadataCatalog``.

Importing this module registers Action Genome, VidVRD and VidOR.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, Metadata, MetadataCatalog

from ..config.vocabulary import get_dataset_vocabulary
from ..errors import InputError, prefix_input_errors
from ..structures import ACTION_GENOME, VideoRecord, Vocabulary
from ..utils.file_io import StrPath
from .datasets.action_genome import load_action_genome
from .datasets.data_directory import (
    SPLITS,
    find_split_files,
    get_builtin_directory,
    load_directory_split,
    load_directory_vocabulary,
)
from .datasets.video_relations import VIDOR, VIDVRD


class _UnavailableError(InputError, AttributeError):
    """An ``AttributeError``, so that ``metadata.get`` returns its default for a missing dataset."""


class _VideoMetadata(Metadata):
    """Metadata that loads the vocabulary on access, because it may be derived from the labels."""

    def __getattr__(self, key: str) -> Any:
        if key not in ("vocabulary", "thing_classes", "predicate_classes"):
            return super().__getattr__(key)
        try:
            vocabulary = self.load_vocabulary()
        except InputError as error:
            raise _UnavailableError(str(error)) from None
        if key == "vocabulary":
            return vocabulary
        return list(vocabulary.objects if key == "thing_classes" else vocabulary.predicates)


def register_videos(
    name: str,
    load_records: Callable[[], Sequence[VideoRecord]],
    vocabulary: Vocabulary | Callable[[], Vocabulary],
) -> None:
    """Register a dataset, replacing any other of that name. Nothing is read until it is used.

    Its metadata has ``vocabulary``, ``thing_classes``, ``predicate_classes``, and the
    ``evaluator_type`` "scene_graph".

    Args:
        name: the catalog key, as used in ``DATASETS.TRAIN``, ``VAL`` and ``TEST``.
        load_records: returns a ``VideoRecord`` for each video. The graphs may have different name
            tables: they are translated to ``vocabulary``.
        vocabulary: the classes and predicates, or a function that returns them.
    """

    def load_translated_records() -> list[VideoRecord]:
        records, target_vocabulary = load_records(), get_dataset_vocabulary(name)
        with prefix_input_errors(f"dataset {name!r}"):
            return [{**r, "graph": r["graph"].in_vocabulary(target_vocabulary)} for r in records]

    unregister_dataset(name)
    DatasetCatalog.register(name, load_translated_records)
    MetadataCatalog[name] = _VideoMetadata(
        name=name,
        evaluator_type="scene_graph",
        load_vocabulary=vocabulary if callable(vocabulary) else lambda: vocabulary,
    )


def unregister_dataset(name: str) -> None:
    """Remove dataset ``name`` from both catalogs, if it is registered."""
    for catalog in (DatasetCatalog.data, MetadataCatalog.data):
        catalog.pop(name, None)


def register_builtin_datasets(root: StrPath | None = None) -> None:
    """Register Action Genome, VidVRD and VidOR, which are subdirectories of ``root``.

    If ``root`` is None, existing registrations are kept, and the other datasets are resolved
    against ``$DETECTRON2_DATASETS`` or ``./datasets`` when they are used.
    """

    def call_with_directory(directory: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(get_builtin_directory(directory, root), *arguments)

    def register_if_needed(name: str, load_records: Any, vocabulary: Any) -> None:
        if root is not None or name not in DatasetCatalog:
            register_videos(name, load_records, vocabulary)

    for split in SPLITS:
        load_split = partial(call_with_directory, "action_genome", load_action_genome, split)
        register_if_needed(f"action_genome_{split}", load_split, ACTION_GENOME)
        register_if_needed(
            f"action_genome_{split}_no_small", partial(load_split, False), ACTION_GENOME
        )
    for layout in (VIDVRD, VIDOR):
        for split in layout.splits:
            load_split = partial(call_with_directory, layout.name, layout.load_split, split)
            register_if_needed(
                f"{layout.name}_{split}",
                load_split,
                partial(call_with_directory, layout.name, layout.load_vocabulary),
            )


def register_directory(path: StrPath) -> list[str]:
    """Register a ``--data`` directory, replacing any earlier one, and return its split names."""
    directory = Path(path).absolute()
    splits = list(find_split_files(directory))
    for split in SPLITS:
        unregister_dataset(split)
    for split in splits:
        vocabulary = partial(load_directory_vocabulary, directory)
        register_videos(split, partial(load_directory_split, directory, split), vocabulary)
    return splits


def use_folder(cfg: CfgNode, path: StrPath) -> None:
    """Register a data directory and list its splits under ``DATASETS``, as ``--data`` does.

    Args:
        cfg: the config to modify in place.
        path: the data directory. If it has no test split, ``DATASETS.TEST`` is ``val``.
    """
    splits = register_directory(path)
    cfg.DATASETS.TRAIN = ("train",)
    cfg.DATASETS.VAL = ("val",) if "val" in splits else ()
    cfg.DATASETS.TEST = tuple(name for name in splits if name.startswith("test")) or ("val",)


def load_dataset(name: str) -> list[VideoRecord]:
    """Return the records of dataset ``name``, with their graphs in its vocabulary."""
    if name not in DatasetCatalog:
        get_dataset_vocabulary(name)  # raises an InputError with a hint
    return DatasetCatalog.get(name)


register_builtin_datasets()
