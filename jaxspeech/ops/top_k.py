"""The k largest of each row. On a CPU, XLA's `top_k` looks at one element at a time."""

import functools

import jax
import jax.numpy as jnp

from jaxspeech.batches import round_up
from jaxspeech.ops import twins

_BLOCK = 32


def top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k` of a matrix: values and indices, with ties to the lower index."""
    plain, tuned = (functools.partial(form, k=k) for form in (plain_top_k, blockwise_top_k))
    return plain(x) if 4 * k * _BLOCK > x.shape[1] else twins.choose(x, tuned=tuned, plain=plain)


def plain_top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    values, indices = jax.lax.top_k(x, k)
    return values, indices


def blockwise_top_k(x: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The k largest lie in the k blocks with the largest maxima, and maxima vectorise."""
    rows, size = x.shape
    blocks = jnp.pad(x, ((0, 0), (0, round_up(size, _BLOCK) - size)), constant_values=-jnp.inf).reshape(
        rows, -1, _BLOCK
    )
    chosen = jnp.sort(jax.lax.top_k(blocks.max(-1), k)[1], axis=-1)
    values, places = jax.lax.top_k(blocks[jnp.arange(rows)[:, None], chosen].reshape(rows, -1), k)
    return values, jnp.take_along_axis(chosen, places // _BLOCK, axis=-1) * _BLOCK + places % _BLOCK
