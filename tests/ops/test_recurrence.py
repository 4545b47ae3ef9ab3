import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.ops import recurrence


def step(multiply, scale, state, x):
    state = jnp.tanh(multiply("b", jnp.tanh(multiply("a", state) * scale)) + x)
    return state, 2 * state


def test_deferred_weight_gradients_equal_those_of_a_plain_scan():
    draw = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    arguments = {"a": draw((3, 5)), "b": draw((5, 3))}, draw((2, 5)), draw((2, 3)), draw((7, 2, 3))

    def gradients(scan):
        return jax.grad(lambda given: sum((y**3).sum() for y in scan(step, *given)))(arguments)

    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
    jax.tree.map(close, gradients(recurrence.scan), gradients(recurrence.plain_scan))
