"""An output layer and its cross-entropy as one op, which never holds every token's logits.

Tokens go through in chunks, and each chunk's gradient is taken while its logits exist. With
`sparse`, tokens of weight 0 are sorted to the end, and the loop stops when it reaches them. Shapes
stay static and only the number of turns varies, so no token is dropped however many there are.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxspeech.ops.per_device import over_rows

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

MAX_LOGITS = 2**24
"""Logits in one chunk, on one device."""

_MIN_CHUNK = 32


def softmax_loss(
    table: Float[Array, "V E"],
    bias: Float[Array, "V"],
    x: Float[Array, "B T E"],
    target: Int[Array, "B T"],
    weight: Float[Array, "B T"],
    *,
    smoothing: float = 0.0,
    sparse: bool = False,
) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
    """The weighted sum of smoothed cross-entropies, and each token's weighted plain one.

    Only the sum has a gradient. The target of a token of weight 0 may be any number.
    """
    local = functools.partial(_chunked, smoothing, sparse)
    total, nll = over_rows(local, shared=2, total=(True, False))(table, bias, x, target, weight)
    return total, jax.lax.stop_gradient(nll)


def plain_softmax_loss(
    table: Array, bias: Array, x: Array, target: Array, weight: Array, *, smoothing: float = 0.0
) -> tuple[Array, Array]:
    log_probs = jax.nn.log_softmax(x @ table.T + bias[None, None])
    nll = -weight * jnp.take_along_axis(log_probs, target[..., None], axis=-1, mode="clip")[..., 0]
    return ((1 - smoothing) * nll - smoothing * weight * log_probs.mean(-1)).sum(), nll


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _chunked(smoothing: float, sparse: bool, *arrays: Array) -> tuple[Array, Array]:
    return _sweep(smoothing, sparse, *arrays, with_gradients=False)[0]


def _sweep(
    smoothing: float,
    sparse: bool,
    table: Array,
    bias: Array,
    x: Array,
    target: Array,
    weight: Array,
    *,
    with_gradients: bool = True,
) -> tuple[tuple[Array, Array], Any]:
    count = weight.size
    most = max(min(MAX_LOGITS // len(table), count // 16 if sparse else count), _MIN_CHUNK)
    chunks = math.ceil(count / most)
    size = math.ceil(count / chunks)
    tokens = x.reshape(count, -1), target.reshape(count), weight.reshape(count)
    chunk = functools.partial(_chunk, table, bias, smoothing=smoothing, with_gradients=with_gradients)
    if chunks == 1:
        sums, rows = chunk(*tokens)
    else:
        order = jnp.argsort(tokens[2] == 0, stable=True) if sparse else jnp.arange(count)
        order = jnp.pad(order, (0, chunks * size - count), constant_values=count).reshape(chunks, size)

        def take(index: Any) -> list[Array]:
            return [part.at[order[index]].get(mode="fill", fill_value=0) for part in tokens]

        def add_chunk(index: Array, before: Any) -> Any:
            sums, rows = chunk(*take(index))
            put = jax.tree.map(
                lambda whole, part: whole.at[order[index]].set(part, mode="drop"), before[1], rows
            )
            return jax.tree.map(jnp.add, before[0], sums), put

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, *tokens))
        turns = -(-jnp.count_nonzero(weight) // size) if sparse else chunks
        sums, rows = jax.lax.fori_loop(0, turns, add_chunk, zeros)
    gradients = (sums[1], sums[2], rows[1].reshape(x.shape)) if with_gradients else None
    return (sums[0], rows[0].reshape(weight.shape)), gradients


def _chunk(
    table: Array,
    bias: Array,
    x: Array,
    target: Array,
    weight: Array,
    *,
    smoothing: float,
    with_gradients: bool,
) -> tuple[list[Array], list[Array]]:
    """Sums over tokens (the loss; table and bias gradients), and each token's own loss and gradient."""
    logits = x @ table.T + bias[None]
    top = logits.max(-1)
    exponentials = jnp.exp(logits - top[:, None])
    mass = exponentials.sum(-1)
    normaliser = top + jnp.log(mass)
    nll = weight * (normaliser - jnp.take_along_axis(logits, target[:, None], axis=-1, mode="clip")[:, 0])
    total = (1 - smoothing) * nll.sum()
    if smoothing:
        total += smoothing * (weight * (normaliser - x @ table.mean(0) - bias.mean())).sum()
    if not with_gradients:
        return [total], [nll]
    is_target = jnp.arange(len(table))[None] == target[:, None]
    wanted = jnp.where(is_target, 1 - smoothing, 0) + smoothing / len(table)
    error = exponentials * (weight / mass)[:, None] - wanted * weight[:, None]
    return [total, (x.T @ error).T, error.sum(0)], [nll, error @ table]


def _backward(
    smoothing: float, sparse: bool, gradients: Any, cotangents: tuple[Array, Array]
) -> tuple[Any, ...]:
    return *(cotangents[0] * gradient for gradient in gradients), None, None


_chunked.defvjp(_sweep, _backward)
