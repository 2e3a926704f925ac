"""The pipeline of stages, against plain list operations."""

from itertools import batched

import numpy as np
import pytest

from td2_d2.utils.stages import BatchStage, FlatMapStage, MapStage, Pipeline


@pytest.mark.parametrize("seed", range(10))
def test_flush_passes_each_stages_remainder_through_the_later_stages(seed):
    count, first_size, second_size = np.random.default_rng(seed).integers(1, [40, 7, 7]).tolist()
    inner = Pipeline([BatchStage(first_size), MapStage(sum)])
    pipeline = Pipeline([inner, FlatMapStage(lambda x: (x, 0)), BatchStage(second_size)])
    values = [each for batch in batched(range(count), first_size) for each in (sum(batch), 0)]
    expected = list(map(list, batched(values, second_size)))
    assert list(pipeline.process_all(range(count))) == expected


def test_outputs_are_computed_only_as_they_are_consumed():
    processed = []
    record = MapStage(lambda item: processed.append(item) or item)
    outputs = Pipeline([FlatMapStage(range), record]).update(1000)
    assert (next(outputs), next(outputs), processed) == (0, 1, [0, 1])
