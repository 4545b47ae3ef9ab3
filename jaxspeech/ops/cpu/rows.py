"""Going through a batch one example at a time. A long one keeps a CPU busy on its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def on_used_rows(function: Callable[[jax.Array], Any], rows: jax.Array, used: jax.Array) -> Any:
    """Replaces `on_used_rows`. It holds one example's activations at a time, and skips the padding."""
    if len(rows) == 1:
        return function(rows)
    function, order = jax.jit(function), jnp.argsort(~used)

    def add(turn: jax.Array, results: Any) -> Any:
        own = function(rows[order[turn], None])
        return jax.tree.map(lambda whole, x: whole.at[order[turn]].set(x[0]), results, own)

    zeros = jax.tree.map(
        lambda x: jnp.zeros((len(rows), *x.shape[1:]), x.dtype), function.eval_shape(rows[:1])
    )
    return jax.lax.fori_loop(0, used.sum(), add, zeros)
