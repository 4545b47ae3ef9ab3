import itertools

import jax
import numpy as np
import pytest

from jaxspeech.models.phone_recogniser import Phones
from jaxspeech.models.phrase_matcher import chain
from jaxspeech.teaching import matching


def reference(log_probs, wanted, last):
    """Tries every labelling of every stretch that ends at `last`, as CTC reads it."""
    best = -np.inf, 0
    for first in range(last + 1):
        for path in itertools.product({0, *wanted}, repeat=last + 1 - first):
            if path[0] and path[-1] and [x for x, _ in itertools.groupby(path) if x] == wanted:
                best = max(best, (sum(log_probs[first + t, x] - 0.05 for t, x in enumerate(path)), len(path)))
    return best


@pytest.mark.parametrize("seed", range(3))
def test_the_matcher_finds_the_best_path_that_ctc_allows(seed):
    logits, phrases = (
        np.random.default_rng(seed).normal(0, 2, (7, 41)).astype(np.float32),
        [[3, 5], [4, 4, 2]],
    )
    variables = matching.untaught(list(map(chain, phrases)), 1)
    scores, lengths = matching.trace(variables, Phones(logits, np.zeros((7, 1), np.float32)))
    for (column, wanted), last in itertools.product(enumerate(phrases), range(3, 7)):
        expected = reference(np.asarray(jax.nn.log_softmax(logits)), wanted, last)
        assert (scores[last, column], lengths[last, column]) == pytest.approx(expected, abs=1e-3)
