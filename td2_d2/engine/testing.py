"""Evaluators of a relation model's config, for testing and for selecting the best epoch."""

import logging
import re
from collections.abc import Callable, Sequence
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..checkpoint import model_directory
from ..config import get_inference_task, get_span_settings, get_thresholds
from ..data.biases.counts import build_conflict_mask_functions
from ..data.splits import get_datasets
from ..errors import InputError
from ..evaluation import fit_thresholds, format_results
from ..evaluation.evaluators import (
    EventEvaluator,
    FrameRecallEvaluator,
    TagEvaluator,
    VideoRelationEvaluator,
)
from ..evaluation.frame_recall import KS, build_lookup_graph
from ..evaluation.tagging import fit_tag_thresholds
from ..io.graphs import read_vocabulary
from ..layers.crowds import CROWD_PAIRS
from ..layers.linking import Linker
from ..structures import VideoRecord, VideoSceneGraph, Vocabulary, get_labeled_graph
from ..structures.blocks import count_blocks, select_frame_numbers
from ..structures.statistics import LabelStatistics, find_candidate_pairs
from ..utils.file_io import write_json
from ..visualize.plots import plot_results

logger = logging.getLogger(__name__)

Prediction = tuple[VideoRecord, VideoSceneGraph]

_MAIN_METRICS = re.compile(
    r"(with|no)_constraint/m?R@\d+|(relation_\w+|events|tags)/(m?A?P|R|F1)(@\d+)?"
)
_LOOKUP_VIDEO_COUNT = 100  # approximate sample size for fitting the lookup table's thresholds


def _select_protocols(cfg: CfgNode, is_test: bool) -> list[str]:
    """Return the protocols to run. Validation omits "events" unless it selects the best epoch."""
    if get_datasets(cfg).has_tags:
        return ["tags"]
    names = cfg.TEST.PROTOCOLS
    needs_events = is_test or cfg.TEST.BEST_BY.startswith("events") or names == ["events"]
    return [name for name in names if needs_events or name != "events"]


def _sample_lookup_labels(
    train: Sequence[VideoRecord], vocabulary: Vocabulary
) -> list[VideoSceneGraph]:
    """Return the labels for fitting the lookup table's thresholds; crowds are subsampled."""
    records = train[:: len(train) // _LOOKUP_VIDEO_COUNT + 1]
    graphs = [get_labeled_graph(record).in_vocabulary(vocabulary) for record in records]
    crowd_pairs = {}
    for index, graph in enumerate(graphs):
        pairs = find_candidate_pairs(
            graph.object_frame, graph.object_label, vocabulary.subject_index
        )
        if np.bincount(graph.object_frame[pairs[:, 0]]).max(initial=0) > CROWD_PAIRS:
            crowd_pairs[index] = len(pairs)
    step = count_blocks(sum(crowd_pairs.values()) * len(vocabulary.predicates))
    for index in crowd_pairs:
        graphs[index] = select_frame_numbers(graphs[index], graphs[index].frames[::step])
    return graphs


class ProtocolEvaluator(DatasetEvaluators):
    """The evaluators of ``TEST.PROTOCOLS``, with their results merged into one dict.

    Args:
        thresholds: the score threshold of each predicate, or one for all.
        directory: if set, all results are logged, and written there with predictions and plots.
        train: the training videos, which add the lookup table, the curve and the bias metrics.
        statistics: label statistics, which add the lookup table and the curve without ``train``.
    """

    def __init__(
        self,
        cfg: CfgNode,
        vocabulary: Vocabulary,
        thresholds: Sequence[float] | float,
        directory: Path | None = None,
        train: Sequence[VideoRecord] = (),
        statistics: LabelStatistics | None = None,
    ) -> None:
        self._directory, self._task = directory, get_inference_task(cfg)
        subsets = None
        if train:
            statistics = LabelStatistics.count(map(get_labeled_graph, train), vocabulary)
        if train and (cfg.TEST.BIASES or cfg.META.ENABLED):
            subsets = build_conflict_mask_functions(train, vocabulary)
        self._protocol_evaluators: list[DatasetEvaluator] = []
        names = _select_protocols(cfg, is_test=directory is not None)
        settings = get_span_settings(cfg, vocabulary, thresholds, self._task == "sgdet")
        if "frames" in names:
            self._protocol_evaluators.append(
                FrameRecallEvaluator(vocabulary, directory, statistics, subsets)
            )
        if "videos" in names:
            has_input_tracks = Linker.from_config(cfg, has_ids=self._task != "sgdet") is None
            predicates = cfg.TEST.SPANS.PREDICATES
            self._protocol_evaluators.append(
                VideoRelationEvaluator(
                    vocabulary, directory, settings, statistics, predicates, has_input_tracks
                )
            )
        if "events" in names:
            lookup = None
            if statistics and train:
                truth = _sample_lookup_labels(train, vocabulary)
                tables = [build_lookup_graph(graph, vocabulary, statistics) for graph in truth]
                lookup_thresholds = fit_thresholds(
                    truth, tables, vocabulary, cfg.TEST.PRECISION_WEIGHT
                )
                lookup = statistics, get_span_settings(cfg, vocabulary, lookup_thresholds)
            self._protocol_evaluators.append(EventEvaluator(vocabulary, settings, lookup))
        if "tags" in names:
            self._protocol_evaluators.append(
                TagEvaluator(settings, None if "frames" in names else directory)
            )
        super().__init__(self._protocol_evaluators)

    def evaluate(self) -> dict[str, Any]:
        results, *others = (protocol.evaluate() for protocol in self._protocol_evaluators)
        for other in filter(None, others):
            results = other | results
            if "relation_detection" in other:  # "counts" is taken by the frame protocol
                results["video_counts"] = other["counts"]
        if (directory := self._directory) and comm.is_main_process():
            write_json(directory / "results.json", results)
            plot_results(results, directory)
            table = format_results(results)
            logger.info(f"Results on {directory.name} ({self._task}), in {directory}:\n{table}")
        if directory is None:
            return results
        # Detectron2's hooks and tables take two levels of plain numbers.
        return {
            name: group
            for name, group in results.items()
            if isinstance(group, dict)
            and group
            and all(isinstance(v, Real) for v in group.values())
        }


def build_evaluator(cfg: CfgNode, name: str) -> ProtocolEvaluator:
    """Build the evaluator of a test set.

    Args:
        cfg: provides the thresholds, unless they come from the model in ``OUTPUT_DIR`` or in
            ``MODEL.WEIGHTS``.
        name: the dataset name.
    """
    data, output = get_datasets(cfg), Path(cfg.OUTPUT_DIR)
    weights = Path(model_directory.resolve_starter(cfg.MODEL.WEIGHTS or output))
    thresholds = get_thresholds(cfg, 0.5)
    for directory in (weights if weights.is_dir() else weights.parent, output):
        is_model = (directory / model_directory.INFO_FILE).is_file()
        if (
            is_model
            and read_vocabulary(directory / model_directory.VOCABULARY_FILE) == data.vocabulary
        ):
            thresholds = get_thresholds(cfg, model_directory.read_info(directory).thresholds)
    vocabulary = data.get_test_data(name)[0]
    thresholds += [1.0] * (len(vocabulary.predicates) - len(thresholds))  # unknown predicates
    return ProtocolEvaluator(cfg, vocabulary, thresholds, output / "inference" / name, data.train)


def fit_validation_thresholds(
    cfg: CfgNode, vocabulary: Vocabulary, predictions: Sequence[Prediction]
) -> list[float]:
    """Return one threshold per predicate, fitted on the predictions of all processes.

    Args:
        cfg: provides ``TEST.PRECISION_WEIGHT`` and the label type.
        vocabulary: defines the order of the thresholds.
        predictions: this process's (labeled record, predicted graph) pairs.
    """
    local_pairs = [(get_labeled_graph(record), graph) for record, graph in predictions]
    all_pairs = sorted(chain(*comm.all_gather(local_pairs)), key=lambda pair: pair[0].video_id)
    truth, predicted = zip(*all_pairs)
    if get_datasets(cfg).has_tags:
        return fit_tag_thresholds(
            truth, predicted, vocabulary.predicates, cfg.TEST.PRECISION_WEIGHT
        )
    return fit_thresholds(truth, predicted, vocabulary, cfg.TEST.PRECISION_WEIGHT)


def _compute_metrics(evaluator: Any, predictions: Sequence[Prediction]) -> dict[str, Any]:
    evaluator = DatasetEvaluators(evaluator) if isinstance(evaluator, list) else evaluator
    evaluator.reset()
    for record, graph in predictions:
        evaluator.process([record], [{"graph": graph}])
    return comm.all_gather(flatten_results_dict(evaluator.evaluate() or {}))[0]


def compute_validation_metrics(
    cfg: CfgNode,
    vocabulary: Vocabulary,
    predictions: Sequence[Prediction],
    build_custom_evaluator: Callable[[], Any],
) -> tuple[float, dict[str, float]]:
    """Return the ``TEST.BEST_BY`` metric and the main metrics by name, on every process.

    Args:
        cfg: provides the protocols and the requested metrics.
        vocabulary: the validation set's vocabulary.
        predictions: this process's (labeled record, predicted graph) pairs.
        build_custom_evaluator: called if the protocols lack a metric that ``cfg`` requests.
    """
    data, requested = get_datasets(cfg), {"TEST.BEST_BY": cfg.TEST.BEST_BY}
    if cfg.SOLVER.PLATEAU:
        requested["SOLVER.PLATEAU"] = cfg.SOLVER.PLATEAU
    needs_thresholds = (
        _select_protocols(cfg, is_test=False) != ["frames"] and cfg.TEST.SPANS.THRESHOLD < 0
    )
    thresholds = (
        fit_validation_thresholds(cfg, vocabulary, predictions) if needs_thresholds else 0.5
    )
    statistics = None
    if any(name.startswith("peak/") for name in requested.values()):
        statistics = LabelStatistics.count(map(get_labeled_graph, data.train), vocabulary)
    evaluator = ProtocolEvaluator(cfg, vocabulary, thresholds, statistics=statistics)
    metrics = _compute_metrics(evaluator, predictions)
    if data.has_tags and cfg.TEST.BEST_BY not in metrics:
        requested["TEST.BEST_BY"] = "tags/mAP"
    available = [name for name in metrics if name.count("/") == 1 and "@" in name.split("/")[1]]
    available += [f"{name}/F1" for name in ("events", "tags") if name in cfg.TEST.PROTOCOLS]
    if "with_constraint/F@20" in metrics and not statistics:
        available += [f"peak/F@{k}" for k in KS]
    is_missing = not metrics.keys() >= set(requested.values())
    if is_missing and type(custom := build_custom_evaluator()) is not ProtocolEvaluator:
        custom_metrics = _compute_metrics(custom, predictions)
        available += [
            name for name in custom_metrics if name not in metrics and name.count("/") < 2
        ]
        metrics |= custom_metrics
    for key, name in requested.items():
        if name not in metrics:
            raise InputError(f"{key} is {name!r}; expected one of {', '.join(available)}")
    reported = [
        name for name in metrics if name in requested.values() or _MAIN_METRICS.fullmatch(name)
    ]
    return float(metrics[requested["TEST.BEST_BY"]]), {
        name: float(metrics[name]) for name in reported
    }
