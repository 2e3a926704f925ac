from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2.errors import InputError
from td2_d2.io.graphs import check_graph
from td2_d2.structures.boxes import compute_box_iou
from td2_d2.visualize.comparison import EXTRA, HIT, MISS, compare_graphs


def list_relations(graph):
    names = np.array(graph.labels)[graph.object_label]
    return [
        ((graph.frames[graph.object_frame[s]], names[s], p, names[o]), graph.boxes[[s, o]])
        for s, p, o in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
    ]


def has_match(relation, others):
    return any(
        relation[0] == names and (compute_box_iou(relation[1], boxes, inclusive=True) >= 0.5).all()
        for names, boxes in others
    )


@pytest.mark.parametrize("seed", range(5))
def test_outcomes_match_exhaustive_comparison(seed):
    rng = np.random.default_rng(seed)
    truth = make_random_graph(seed, FLAT_VOCABULARY)
    predictions = replace(
        truth,
        object_id=9 - truth.object_id,
        boxes=truth.boxes + rng.normal(0, 5, (len(truth.boxes), 1)),
        relation_predicate=rng.integers(0, 3, len(truth.relation_score)),
    ).select_frames(truth.frames != 2)
    true, predicted = (
        list_relations(truth.select_frames(truth.frames != 2)),
        list_relations(predictions),
    )
    expected = Counter((r[0], HIT if has_match(r, predicted) else MISS) for r in true)
    expected.update((r[0], EXTRA) for r in predicted if not has_match(r, true))

    joint, outcome = compare_graphs(predictions, truth)
    check_graph(joint)
    assert set(outcome) == {HIT, MISS, EXTRA}
    assert Counter(zip((names for names, _ in list_relations(joint)), outcome)) == expected


def test_disjoint_frames_raise():
    truth = make_random_graph(0)
    with pytest.raises(InputError, match="share no frame"):
        compare_graphs(replace(truth, frames=truth.frames + 100), truth)
