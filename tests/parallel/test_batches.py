"""A host reads only its own rows, and they are the rows of the whole batch."""

import numpy as np
import pytest

from jaxspeech.data.base import batch_source
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import LazyBatch, take_rows
from jaxspeech.training.feed import prefetch
from tests import tiny


@pytest.mark.parametrize(("name", "recipe"), tiny.BUILT_IN.items())
def test_any_rows_of_a_problems_batch_can_be_read_alone(name, recipe, data_dirs):
    problem = recipe.make_problem(data_dirs[name])
    rng, evaluated = np.random.default_rng(0), problem.eval_batches("valid")
    for batch in (problem.train_batches(0)[5], evaluated[len(evaluated) - 1]):
        for count in (1, 2, 3):
            rows = sorted(rng.choice(batch.rows + 2, count, replace=False).tolist())
            np.testing.assert_equal(take_rows(batch, rows), take_rows(dict(batch), rows))


def test_the_feed_loads_no_rows_but_the_hosts(monkeypatch):
    asked, devices = [], Devices()
    batch = LazyBatch(14, lambda rows: asked.append(list(rows)) or {"weight": np.ones(len(rows))})
    own = {0: (slice(4, 6),), 1: (slice(12, 14),), 2: (slice(14, 16),)}
    monkeypatch.setattr(type(devices.rows), "addressable_devices_indices_map", lambda self, shape: own)
    (read,) = prefetch(batch_source(lambda index: batch, 1), devices)
    assert (asked, list(read["weight"])) == ([[4, 5, 12, 13]], [1, 1, 1, 1, 0, 0])
