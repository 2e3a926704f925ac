from dataclasses import replace

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.data.datasets.hold_out import hold_out_videos
from td2_d2.errors import InputError
from td2_d2.structures import Vocabulary

VOCABULARY = Vocabulary.ungrouped(["object"], [f"p{i:02d}" for i in range(20)])
GRAPH = make_random_graph(0)


def make_records(predicates):
    return [
        {"graph": replace(GRAPH, video_id=f"v{i}", relation_predicate=np.array(row, int))}
        for i, row in enumerate(predicates)
    ]


def get_video_ids(records):
    return {record["graph"].video_id for record in records}


def get_predicates(records):
    return {int(p) for record in records for p in record["graph"].relation_predicate}


@pytest.mark.parametrize("seed", range(20))
def test_hold_out_is_stratified_and_order_independent(seed):
    rng = np.random.default_rng(seed)
    has_predicate = rng.random((60, 20)) < 0.7 / np.arange(1, 21) ** 1.2
    records = make_records([np.flatnonzero(row) for row in has_predicate])
    train, val = hold_out_videos(records, 0.1, VOCABULARY)
    assert (
        not get_video_ids(train) & get_video_ids(val)
        and len(train) + len(val) == 60
        and len(val) >= 6
    )
    assert set(np.flatnonzero(has_predicate.sum(0) >= 3)) <= get_predicates(train) & get_predicates(
        val
    )
    shuffled = [records[i] for i in rng.permutation(60)]
    assert get_video_ids(hold_out_videos(shuffled, 0.1, VOCABULARY)[1]) == get_video_ids(val)


@pytest.mark.parametrize(
    "count, fraction, val_count",
    [(1, 0.5, 0), (2, 0.01, 1), (2, 0.99, 1), (200, 0.05, 10), (9, 0, 0)],
)
def test_hold_out_size_follows_fraction(count, fraction, val_count):
    assert len(hold_out_videos(make_records([[0]] * count), fraction, VOCABULARY)[1]) == val_count


def test_hold_out_keeps_rare_predicate_in_training():
    train, val = hold_out_videos(
        make_records([[0, i] for i in range(1, 9)] + [[0]]), 0.5, VOCABULARY
    )
    assert get_predicates(train) == set(range(9)) and get_video_ids(val) == {"v8"}


def test_hold_out_rejects_invalid_fraction():
    with pytest.raises(InputError, match="fraction"):
        hold_out_videos(make_records([[0]] * 3), 5, VOCABULARY)
