"""Detection of relations whose subject and object are swapped."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from evaluation_samples import build_noisy_prediction
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.errors import InputError
from td2_d2.evaluation import evaluate_frames
from td2_d2.evaluation.frame_recall import FrameRecall

NO_SUBJECT = msgspec.structs.replace(GROUPED_VOCABULARY, subject=None)
TRUTH = [make_random_graph(seed) for seed in range(6)]


def swap_direction(graph, predicates):
    swap = np.isin(graph.relation_predicate, predicates)
    subject, target = graph.relation_subject, graph.relation_object
    return replace(
        graph,
        relation_subject=np.where(swap, target, subject),
        relation_object=np.where(swap, subject, target),
    )


@pytest.mark.parametrize(
    "vocabulary", [GROUPED_VOCABULARY, NO_SUBJECT], ids=["subject", "no subject"]
)
@pytest.mark.parametrize(("group", "predicates"), [("spatial", [2, 3, 4]), ("contact", [5, 6, 7])])
@pytest.mark.parametrize("source", ["truth", "predictions"])
def test_swapped_group_raises(vocabulary, group, predicates, source):
    files = {"truth": TRUTH, "predictions": TRUTH}
    files[source] = [swap_direction(graph, predicates) for graph in TRUTH]
    with pytest.raises(InputError, match=f"{group}.*in the {source}"):
        evaluate_frames(*files.values(), vocabulary)


def test_single_swapped_relation_raises_with_subject_class():
    truth = TRUTH[0].select_relations(np.flatnonzero(TRUTH[0].relation_predicate == 2)[:1])
    with pytest.raises(InputError, match="every spatial relation"):
        evaluate_frames(
            [truth],
            [swap_direction(build_noisy_prediction(truth, GROUPED_VOCABULARY, 0, 0), [2, 3, 4])],
            GROUPED_VOCABULARY,
        )


@pytest.mark.parametrize("source", ["truth", "predictions"])
def test_swapped_predicate_in_one_video_warns(caplog, source):
    files = {"truth": TRUTH, "predictions": TRUTH}
    files[source] = [*TRUTH[:-1], swap_direction(TRUTH[-1], [5])]
    evaluate_frames(*files.values(), GROUPED_VOCABULARY)
    assert f"(holding) point the wrong way in the {source}, as in video 'video5'" in caplog.text


def test_swapped_group_only_warns_when_not_strict(caplog):
    recall = FrameRecall(GROUPED_VOCABULARY)
    recall.add_video(TRUTH[0], swap_direction(TRUTH[0], [2, 3, 4]))
    assert recall.compute_results(recall.get_outcomes()) and "every spatial relation" in caplog.text


@pytest.mark.parametrize("vocabulary", [GROUPED_VOCABULARY, NO_SUBJECT, FLAT_VOCABULARY])
def test_random_predictions_are_accepted(vocabulary):
    for seed in range(20):
        truth = make_random_graph(seed, vocabulary, frames=1 + seed, presence=1)
        evaluate_frames([truth], [build_noisy_prediction(truth, vocabulary, seed)], vocabulary)


@pytest.mark.parametrize("same_box", [False, True])
def test_swapped_object_labels_are_accepted(caplog, same_box):
    truth = make_random_graph(0, objects=2, presence=1)
    if same_box:
        truth = replace(truth, boxes=truth.boxes[::2].repeat(2, 0))
    swapped = replace(truth, object_label=truth.object_label[::-1])
    assert evaluate_frames([truth], [swapped], GROUPED_VOCABULARY) and not caplog.text
