import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxspeech.ops.attention.whole import Operands, head_major_attention, plain_attention, relative_shift


@settings(max_examples=25)
@given(st.integers(1, 6), st.integers(0, 6))
def test_the_relative_shift_equals_a_double_loop(queries, memory):
    keys = memory + queries
    scores = np.arange(2.0 * queries * keys).reshape(1, 2, queries, keys)
    shifted = np.asarray(relative_shift(scores))
    for i in range(queries):
        for j in range(memory + i + 1):
            distance = memory + i - j
            assert (shifted[..., i, j] == scores[..., i, keys - 1 - distance]).all()


@pytest.mark.parametrize(("queries", "size", "rate"), [(4, 7, 0.3), (1, 3, 0), (5, 5, 0)])
def test_the_tuned_form_equals_the_plain_one_with_its_gradients(queries, size, rate):
    draw = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    operands = Operands(*draw((2, 2, 3, queries, 6)), *draw((2, 2, 3, size, 6)), draw((3, size, 6)))
    visible = np.tri(queries, size, size - queries, dtype=bool)[None].repeat(2, 0)
    cotangent = draw((2, 3, queries, 6))
    visible[0, :, : size - queries] = False

    def value_and_gradients(function):
        value, pull = jax.vjp(lambda x: function(rate, x, visible, jax.random.key(0)), operands)
        return value, pull(cotangent)

    both = jax.jit(lambda: [value_and_gradients(f) for f in (head_major_attention, plain_attention)])()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), *both)
