from collections import Counter
from math import log2

import numpy as np
import pytest
from dataset_samples import count_bias_cells, iter_bias_conditions
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.data.biases.counts import BIAS_TYPES, build_conflict_mask_functions, count_biases
from td2_d2.errors import InputError


def make_records(vocabulary, count=5, **options):
    return [{"graph": make_random_graph(seed, vocabulary, **options)} for seed in range(count)]


def test_count_biases_drops_inapplicable_types():
    assert len(count_biases(make_records(FLAT_VOCABULARY), FLAT_VOCABULARY)) == 15
    assert len(count_biases(make_records(FLAT_VOCABULARY, frames=1), FLAT_VOCABULARY)) == 9
    assert set(count_biases(make_records(GROUPED_VOCABULARY), GROUPED_VOCABULARY)) == {
        "predicate_given_object",
        "object_given_predicate",
        "predicate_forward",
        "predicate_backward",
        "object_forward",
        "object_backward",
    }
    for name, problem in (("subject_forward", "does not apply"), ("color", "is unknown")):
        with pytest.raises(InputError, match=f"{problem}.*object_forward"):
            count_biases(make_records(GROUPED_VOCABULARY), GROUPED_VOCABULARY, [name])


@pytest.mark.parametrize("vocabulary", [FLAT_VOCABULARY, GROUPED_VOCABULARY])
def test_strength_and_conflict_masks_match_reference(vocabulary):
    train = make_records(vocabulary, objects=3)
    is_labeled = np.array([1, 1, 0, 1, 0, 1], bool)
    graphs = [record["graph"].select_frames(is_labeled) for record in train]
    train = [{**record, "labelled": is_labeled} for record in train]
    test = make_random_graph(99, vocabulary)
    masks = build_conflict_mask_functions(train, vocabulary)
    conflict_count = 0
    for name, counts in count_biases(train, vocabulary).items():
        cells = sum(
            (count_bias_cells(graph, vocabulary, BIAS_TYPES[name]) for graph in graphs), Counter()
        )
        condition_counts, value_counts, total = Counter(), Counter(), cells.total()
        for (c, v), n in cells.items():
            condition_counts[c] += n
            value_counts[v] += n
        bits = sum(
            n / total * log2(n * total / condition_counts[c] / value_counts[v])
            for (c, v), n in cells.items()
        )
        assert counts.compute_strength()[0] == pytest.approx(bits)
        expected = [
            sum(
                cells[c, v] / condition_counts[c] - value_counts[v] / total
                for c in conditions
                if condition_counts[c]
            )
            < -1e-9
            for _, v, conditions in iter_bias_conditions(test, vocabulary, BIAS_TYPES[name])
        ]
        assert masks[name](test).tolist() == expected
        assert masks[name](test.select_relations(np.zeros(0, int))).shape == (0,)
        conflict_count += sum(expected)
    assert conflict_count
