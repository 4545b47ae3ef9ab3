"""Keeping XLA's CPU backend from fusing ops that are faster apart.

It repeats cheap work, such as a pad, a hash or the index arithmetic of a reshape, for each element
of a large loop that reads the result, and that loop then does not use the vector units.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxspeech.ops import twins


def alone(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)` in a branch of its own, which XLA fuses and rewrites with nothing around it.

    It is for the CPU's side of `twins.choose`. A barrier is dropped before fusion, but it lasts long
    enough to keep the branch.
    """
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, function, lambda *x: jax.tree.map(jnp.zeros_like, function(*x)), *arrays)


def apart(arrays: Any) -> Any:
    """The identity. On a CPU nothing is fused across it, in either pass."""
    return arrays if twins.is_plain() else jax.tree.map(_apart_p.bind, arrays)


def _same(x: Any) -> Any:
    return x


# As a primitive it costs nothing to trace. Tracing a branch for each use took a second of start-up.
_apart_p = core.Primitive("apart")
_apart_p.def_impl(_same)
_apart_p.def_abstract_eval(_same)
ad.deflinear2(_apart_p, lambda gradient, _: [_apart_p.bind(gradient)])
batching.defvectorized(_apart_p)
mlir.register_lowering(_apart_p, lambda context, x: [x])
mlir.register_lowering(_apart_p, mlir.lower_fun(lambda x: alone(_same, x), multiple_results=False), "cpu")
