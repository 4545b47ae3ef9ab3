"""Keeping XLA's CPU backend from fusing ops that are faster apart.

It repeats cheap work, such as a pad, a hash or the index arithmetic of a reshape, for each element
of a large loop that reads the result, and that loop then does not use the vector units.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxspeech.ops import twins


def apart(arrays: Any) -> Any:
    """The identity. On a CPU nothing is fused across it, in either pass."""
    return arrays if twins.is_plain() else _apart(arrays)


@jax.custom_vjp
def _apart(arrays: Any) -> Any:
    return twins.choose(arrays, tuned=_through_a_branch, plain=lambda same: same)


_apart.defvjp(lambda arrays: (_apart(arrays), None), lambda _, gradients: (_apart(gradients),))


def _through_a_branch(arrays: Any) -> Any:
    """A barrier alone is dropped before fusion, but it lasts long enough to keep this branch."""
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), arrays)
