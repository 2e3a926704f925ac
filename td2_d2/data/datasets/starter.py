"""The starter model's training data, from V-COCO's training images and some of HICO-DET's.

V-COCO lists only objects that are in a relation, so a model trained on it alone predicts a
relation for every pair. Negatives come from HICO-DET's ``no_interaction`` pairs, and from clutter:
objects of other images, placed randomly around the people.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import msgspec
import numpy as np

from ...errors import MAX_FRAME_SIDE
from ...io.graphs import read_graphs, write_graphs
from ...structures import VideoSceneGraph, Vocabulary
from ...utils.file_io import StrPath, check_outputs, read_json, write_json
from .starter_scenes import augment_scenes

VERB_RULES_PATH = Path(__file__).resolve().parents[2] / "assets" / "hico_verbs.json"
NO_INTERACTION = "no_interaction"

_VAL_FRACTION = 0.15
_HELD_OUT_FRACTION = 0.2  # of HICO-DET's images only
_MAX_PEOPLE = 6  # in a HICO-DET image; the pairs of crowds would outnumber all others
_COPY_COUNT = 6  # of each training image, each with different clutter
_PACK_SIZE = 32  # images per pseudo-video, so that the loss weights pairs equally, not images


class _VerbRule(msgspec.Struct):
    """Maps HICO-DET's ``verbs`` to ``predicate`` for the classes in ``objects``."""

    predicate: str
    verbs: list[str]
    objects: list[str]


def _hash_to_unit_interval(image: VideoSceneGraph) -> float:
    return int.from_bytes(hashlib.sha256(image.video_id.encode()).digest()[:4], "big") / 2**32


def is_held_out(image: VideoSceneGraph) -> bool:
    """Return whether HICO-DET ``image`` is excluded from training and validation."""
    return _hash_to_unit_interval(image) >= 1 - _HELD_OUT_FRACTION


def _convert_hico_image(
    image: VideoSceneGraph, rules: Sequence[_VerbRule], vocabulary: Vocabulary
) -> VideoSceneGraph:
    """Apply ``rules``, keeping people, the rules' classes, and objects without interactions.

    HICO-DET does not label whether a person looks at a ball or works on a laptop, so such pairs
    would be false negatives. The rules name only classes whose V-COCO predicates are all known.
    """
    labels = np.array(image.labels, str)[image.object_label]
    verbs = np.array(image.predicates, str)[image.relation_predicate]
    relations = sorted(
        {
            (subject, vocabulary.predicates.index(rule.predicate), target)
            for subject, verb, target in zip(image.relation_subject, verbs, image.relation_object)
            for rule in rules
            if verb in rule.verbs and labels[target] in rule.objects
        }
    )
    keep = np.isin(labels, ["person", *(name for rule in rules for name in rule.objects)])
    keep |= ~np.isin(np.arange(len(labels)), image.relation_object[verbs != NO_INTERACTION])
    subject, predicate, target = np.array(relations, np.int64).reshape(-1, 3).T
    image = replace(
        image,
        predicates=vocabulary.predicates,
        relation_subject=subject,
        relation_predicate=predicate,
        relation_object=target,
        relation_score=np.ones(len(relations)),
    )
    return image.select_objects(keep).in_vocabulary(vocabulary)


def _pack_images(images: Sequence[VideoSceneGraph], name: str) -> Iterator[VideoSceneGraph]:
    """Yield pseudo-videos of shuffled images. Object ids are unique, so no track links images."""
    order = np.random.default_rng(0).permutation(len(images))
    for number, rows in enumerate(batched(order, _PACK_SIZE)):
        pack = VideoSceneGraph.cat([images[row] for row in rows])
        yield replace(
            pack,
            video_id=f"{name}{number:05}",
            width=MAX_FRAME_SIDE,
            height=MAX_FRAME_SIDE,
            frames=np.arange(len(rows)),
            object_id=np.arange(len(pack.boxes)),
        )


def prepare_starter(directory: StrPath, output: StrPath) -> str:
    """Write the starter model's training data, and return a summary.

    Args:
        directory: contains ``vcoco/train.jsonl.gz`` and ``hico_det/test.jsonl.gz``.
        output: the ``--data`` directory to write.
    """
    inputs = (
        Path(directory, "vcoco", "train.jsonl.gz"),
        Path(directory, "hico_det", "test.jsonl.gz"),
    )
    files = {split: Path(output, f"{split}.jsonl.gz") for split in ("train", "val")}
    check_outputs(files.values(), inputs)
    vcoco, hico = map(read_graphs, inputs)
    rules = read_json(VERB_RULES_PATH, list[_VerbRule])
    vocabulary = Vocabulary.ungrouped(
        (name for image in vcoco + hico for name in image.labels),
        [*(name for image in vcoco for name in image.predicates), *(r.predicate for r in rules)],
    )
    vocabulary = msgspec.structs.replace(vocabulary, subject="person")

    images = [image.in_vocabulary(vocabulary) for image in vcoco]
    for image in (
        _convert_hico_image(source, rules, vocabulary) for source in hico if not is_held_out(source)
    ):
        is_person = image.object_label == vocabulary.subject_index
        if is_person.sum() <= _MAX_PEOPLE and not is_person.all():
            images.append(image)
    train = [image for image in images if _hash_to_unit_interval(image) >= _VAL_FRACTION]
    val = [image for image in images if _hash_to_unit_interval(image) < _VAL_FRACTION]

    for split, originals, copy_count in (("train", train, _COPY_COUNT), ("val", val, 1)):
        write_graphs(
            files[split],
            _pack_images([*originals, *augment_scenes(originals, copy_count, vocabulary)], split),
        )
    write_json(Path(output, "vocabulary.json"), vocabulary)
    return f"Wrote {output}: {len(train):,} training and {len(val):,} validation images."
