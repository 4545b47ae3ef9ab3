"""Holding a tiled attention against the plain twin."""

import functools

import jax
import numpy as np
import pytest

from jaxspeech.ops.attention import Operands, fused, relative_attention
from jaxspeech.ops.attention.tiled import tiled_attention
from jaxspeech.ops.attention.trial import random_inputs
from jaxspeech.ops.attention.whole import plain_attention, visible_keys
from jaxspeech.ops.precision import computed_in


def shapes(case):
    """The operands, the valid lengths and the result's gradient."""
    queries = jax.ShapeDtypeStruct((case.rows, case.heads, case.queries, case.depth), np.float32)
    keys = queries.update(shape=(case.rows, case.heads, case.memory + case.queries, case.depth))
    x = Operands(queries, queries, keys, keys, keys.update(shape=keys.shape[1:]))
    return x, jax.ShapeDtypeStruct((case.rows,), np.int32), queries


def both_passes(case, attention, precision="float32"):
    def call(x, lengths, gradient):
        options = {"key": jax.random.key(1), "same_length": case.same_length, "rate": case.rate}
        result, pull = jax.vjp(lambda x: attention(x, lengths, **options), x)
        return result, *pull(gradient)[0]

    return computed_in(precision, call)


def with_kernel(case, kernel, precision="float32"):
    return both_passes(case, functools.partial(relative_attention, kernel=kernel), precision)


def _plain(x, lengths, *, key, same_length, rate):
    visible = visible_keys(lengths, x.content_query.shape[2], x.keys.shape[2], same_length)
    return plain_attention(rate, x, visible, key)


def assert_equals_plain(sweep, case, precision="float32", jit=jax.jit):
    inputs = random_inputs(case)
    found = jit(both_passes(case, functools.partial(tiled_attention, sweep), precision))(*inputs)
    expected = jax.jit(both_passes(case, _plain))(*inputs)
    tolerance = {"float32": 3e-6, "bfloat16": 2e-2}[precision]
    for name, own, right in zip(
        ("result", *Operands._fields), *jax.device_get((found, expected)), strict=True
    ):
        np.testing.assert_allclose(own, right, rtol=0, atol=tolerance * abs(right).max(), err_msg=name)


def lowered_for_cuda(case, precision):
    """The program's text. Newer JAX needs to be told which GPU."""
    if not fused.HAS_GPU_KERNEL:
        pytest.skip("this JAX has no Triton back end")
    gpu = jax.sharding.AbstractDevice("NVIDIA H100", None, "gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=gpu)):
        traced = jax.jit(with_kernel(case, "fused", precision)).trace(*shapes(case))
        return traced.lower(lowering_platforms=("cuda",)).as_text()
