import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxspeech.decoding import alignment


@given(st.integers(1, 4), st.integers(1, 7), st.integers(0, 999))
def test_the_boundaries_are_the_best_of_all(tokens, frames, seed):
    scores = np.random.default_rng(seed).normal(size=(tokens, frames))

    def total(edges):
        return sum(row[a:b].sum() for row, (a, b) in zip(scores, itertools.pairwise(edges), strict=True))

    every = [
        (0, *cuts, frames) for cuts in itertools.combinations_with_replacement(range(frames + 1), tokens - 1)
    ]
    allowed = [edges for edges in every if frames < tokens or min(np.diff(edges)) > 0]
    found = tuple(alignment.boundaries(scores))
    assert found in allowed
    assert total(found) == pytest.approx(max(map(total, allowed)))
