"""The training, validation and test videos of a config, with consistency checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from detectron2.config import CfgNode

from ..config.vocabulary import get_dataset_vocabulary, get_vocabulary
from ..errors import InputError, prefix_input_errors
from ..structures import (
    VideoRecord,
    Vocabulary,
    find_first_true,
    find_name_indices,
    get_pair_tags,
    has_labels,
)
from ..utils.fingerprint import hash_values
from .catalog import load_dataset
from .datasets.hold_out import hold_out_videos


def _load_datasets(names: Sequence[str], vocabulary: Vocabulary) -> list[VideoRecord]:
    records: list[VideoRecord] = []
    for name in names:
        loaded = load_dataset(name)
        with prefix_input_errors(f"dataset {name!r}"):
            records += [{**r, "graph": r["graph"].in_vocabulary(vocabulary)} for r in loaded]
    return sorted(records, key=lambda record: record["graph"].video_id)


def _check_predicate_semantics(name: str, model_vocabulary: Vocabulary) -> None:
    """Reject predicates whose group flags differ from the model's: they would score as misses."""
    vocabulary = get_dataset_vocabulary(name)
    if vocabulary == Vocabulary.ungrouped(vocabulary.objects, vocabulary.predicates):  # no flags
        return
    for row, model_row in enumerate(
        find_name_indices(vocabulary.predicates, model_vocabulary.predicates)
    ):
        flags = {
            (v.is_exclusive[index], v.is_reversed[index])
            for v, index in ((vocabulary, row), (model_vocabulary, model_row))
        }
        if model_row >= 0 and len(flags) > 1:
            raise InputError(
                f"dataset {name!r}: its vocabulary and the model's differ on whether "
                f"{vocabulary.predicates[row]!r} is exclusive or reversed; use the model's "
                "vocabulary.json, or train a model on this one"
            )


def _check_candidate_pairs(records: Sequence[VideoRecord], vocabulary: Vocabulary) -> None:
    """Reject relations outside the candidate pairs, which training would silently ignore."""
    for graph in (record["graph"] for record in records if record["graph"].tags):
        for subject, predicate, _ in get_pair_tags(graph, vocabulary):
            if vocabulary.is_exclusive[predicate] or vocabulary.subject_index not in (
                None,
                subject,
            ):
                raise InputError(
                    f"video {graph.video_id!r}: {vocabulary.predicates[predicate]!r} is in an "
                    "exclusive group, or lacks the vocabulary's subject, so it cannot be learned "
                    "from a clip label; change the vocabulary, or label its span"
                )
    if vocabulary.subject is None:
        return
    for record in records:
        graph = record["graph"]
        first, _ = graph.relation_pairs(vocabulary)
        if (
            row := find_first_true(graph.object_label[first] != vocabulary.subject_index)
        ) is not None:
            raise InputError(
                f"video {graph.video_id!r}, frame {graph.frames[graph.relation_frame[row]]}: "
                f"{graph.predicates[graph.relation_predicate[row]]!r} does not have the "
                f"vocabulary's subject {vocabulary.subject!r} on its subject side; swap subject "
                "and object, or change `subject` or `reversed` in the vocabulary"
            )


@dataclass
class Datasets:
    """The records of a config's ``DATASETS``, in the model's vocabulary."""

    vocabulary: Vocabulary
    train: list[VideoRecord]
    val: list[VideoRecord]
    tests: dict[str, list[VideoRecord]]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Datasets":
        names, vocabulary = cfg.DATASETS, get_vocabulary(cfg)
        for name in (*names.TRAIN, *names.TEST):
            if name != "val":
                _check_predicate_semantics(name, vocabulary)
        train, val = _load_datasets(names.TRAIN, vocabulary), _load_datasets(names.VAL, vocabulary)
        _check_candidate_pairs(train, vocabulary)
        if train and not names.VAL:
            train, val = hold_out_videos(train, names.HOLD_OUT, vocabulary)
        tests = {
            name: val if name == "val" else _load_datasets([name], vocabulary)
            for name in names.TEST
        }
        train_ids = {record["graph"].video_id for record in train}
        evaluation_sets = {"DATASETS.VAL": val} | {
            n: r for n, r in tests.items() if n not in names.TRAIN
        }
        for name, records in evaluation_sets.items():
            if overlap := train_ids & {record["graph"].video_id for record in records}:
                raise InputError(
                    f"{name}: video {min(overlap)!r} is also in DATASETS.TRAIN; keep it in one "
                    "split"
                )
        if not any(has_labels(record["graph"]) for record in val):
            val = []
            tests.pop("val", None)
        return cls(vocabulary, train, val, {name: r for name, r in tests.items() if r})

    @cached_property
    def has_tags(self) -> bool:
        """Whether any video has tags. If so, frame labels are incomplete; videos are scored."""
        records = chain(self.train, self.val, *self.tests.values())
        return any(record["graph"].tags for record in records)

    def get_records(self, name: str) -> list[VideoRecord]:
        """Return the records of dataset ``name``. "val" is the validation set, held out or not."""
        if name == "val":
            return self.val
        return self.tests[name] if name in self.tests else _load_datasets([name], self.vocabulary)

    def get_test_data(self, name: str) -> tuple[Vocabulary, list[VideoRecord]]:
        """Return the vocabulary extended by dataset ``name``, and its records with all labels."""
        records = self.get_records(name)
        truths = [record["truth"] for record in records if "truth" in record]
        vocabulary = self.vocabulary.extended(
            (label for graph in truths for label in graph.labels),
            (predicate for graph in truths for predicate in graph.predicates),
        )
        return vocabulary, [
            {**r, "graph": r["truth"].in_vocabulary(vocabulary)} if "truth" in r else r
            for r in records
        ]

    def check_relations(self, training: bool) -> None:
        """Reject test sets without relations and, if ``training``, such a training set too."""
        datasets = {"the training set": self.train} if training else {}
        datasets |= {f"dataset {name!r}": records for name, records in self.tests.items()}
        for name, records in datasets.items():
            if not any(has_labels(r.get("truth", r["graph"])) for r in records):
                raise InputError(f'{name}: no frame has any "relations"; label at least one')

    @cached_property
    def label_hash(self) -> str:
        """A hash of the training and validation labels."""
        values: list[object] = []
        for record in self.train + self.val:
            columns = vars(record["graph"]).copy()
            del columns["joining"]
            values += columns.pop("tags")
            features = chain(*sorted(columns.pop("features").items()))
            values += [*columns.values(), record.get("labelled"), *features]
        return hash_values(values)


_cached_datasets: list[tuple[CfgNode, Datasets]] = []


def get_datasets(cfg: CfgNode) -> Datasets:
    """Return the datasets of ``cfg``, cached if it is frozen: trainer methods take only ``cfg``."""
    if not (_cached_datasets and _cached_datasets[0][0] is cfg and cfg.is_frozen()):
        _cached_datasets[:] = [(cfg, Datasets.from_config(cfg))]
    return _cached_datasets[0][1]
