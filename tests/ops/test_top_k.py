import jax
import numpy as np
import pytest

from jaxspeech.ops.top_k import blockwise_top_k, plain_top_k


@pytest.mark.parametrize("levels", [3, 100, 10**6])
def test_blockwise_equals_plain_ties_included(levels):
    x = np.random.default_rng(0).integers(levels, size=(50, 333)).astype(np.float32)
    x[0], x[1, -1] = -np.inf, 1e9
    np.testing.assert_array_equal(jax.jit(blockwise_top_k, static_argnums=1)(x, 5), plain_top_k(x, 5))
