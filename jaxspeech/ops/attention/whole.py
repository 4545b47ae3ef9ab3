"""Attention from the whole array of scores: the plain twin, and its form for a CPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxspeech.ops import twins
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.fusion import alone

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int


HIDDEN = -1e30


def relative_shift(scores: Float[Array, "B H T S"]) -> Float[Array, "B H T S"]:
    """Entry (i, j) becomes entry (i, j + T-1-i). What would fall off the right edge is arbitrary.

    Reading the rows end to end with a stride one shorter moves each by one more than the last.
    """
    *batch, queries, keys = scores.shape
    if queries == 1:
        return scores
    flat = jnp.pad(scores, ((0, 0), (0, 0), (0, 0), (0, 1))).reshape(*batch, -1)
    return flat[..., queries - 1 : queries - 1 + queries * keys].reshape(scores.shape)


def attend(
    query: Float[Array, "B H T d"],
    keys: Float[Array, "B H S d"],
    values: Float[Array, "B H S d"],
    position_scores: Float[Array, "B H T S"],
    visible: Bool[Array, "B T S"],
    *,
    rate: float = 0.0,
    key: Array | None = None,
) -> Float[Array, "B H T d"]:
    """Softmax attention over the visible keys, with dropout on its probabilities."""
    scores = (jnp.einsum("bhtd,bhsd->bhts", query, keys) + position_scores) * query.shape[-1] ** -0.5
    probabilities = jax.nn.softmax(jnp.where(visible[:, None], scores, HIDDEN))
    return jnp.einsum("bhts,bhsd->bhtd", dropout(probabilities, rate, key=key), values)


class Operands(NamedTuple):
    """`positions` has the distances from S-1 down to 0, and each query is among the last T keys."""

    content_query: Float[Array, "B H T d"]
    position_query: Float[Array, "B H T d"]
    keys: Float[Array, "B H S d"]
    values: Float[Array, "B H S d"]
    positions: Float[Array, "H S d"]


def visible_keys(
    lengths: Int[Array, "B"], queries: int, size: int, same_length: bool
) -> Bool[Array, "B T S"]:
    """A query sees the newest `lengths` of its row's memory, and the segment up to itself."""
    memory, keys = size - queries, jnp.arange(size)[None]
    distance = memory + jnp.arange(queries)[:, None] - keys
    in_reach = (distance >= 0) & (distance <= (memory if same_length else size))
    return in_reach[None] & (keys >= memory - lengths[:, None])[:, None]


def whole_attention(
    x: Operands, visible: Bool[Array, "B T S"], rate: float, key: Array | None
) -> Float[Array, "B H T d"]:
    """No later key than a query's own may be visible to it."""
    tuned, plain = (functools.partial(f, rate) for f in (head_major_attention, plain_attention))
    return twins.choose(x, visible, key, tuned=tuned, plain=plain)


def plain_attention(rate: float, x: Operands, visible: Array, key: Array | None) -> Array:
    by_distance = jnp.einsum("bhtd,hsd->bhts", x.position_query, x.positions)
    return attend(x.content_query, x.keys, x.values, relative_shift(by_distance), visible, rate=rate, key=key)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def head_major_attention(rate: float, x: Operands, visible: Array, key: Array | None) -> Array:
    """With the heads first, no array of scores is ever transposed, in either direction.

    Shifts and transposes run `alone`. Fused into a neighbour, they are computed an element at a time.
    """
    return _forward(rate, x, visible, key)[0]


def _inner(a: Float[Array, "... M K"], b: Float[Array, "... N K"]) -> Float[Array, "... M N"]:
    return jnp.einsum("...mk,...nk->...mn", a, b)


def _outer(narrow: Float[Array, "... K d"], scores: Float[Array, "... K S"]) -> Float[Array, "... S d"]:
    """`scores.mT @ narrow`."""
    return alone(jnp.matmul, narrow.mT, scores).mT


def _forward(rate: float, x: Operands, visible: Array, key: Array | None) -> tuple[Array, Any]:
    rows, heads, queries, depth = x.content_query.shape
    size, scale = x.keys.shape[2], depth**-0.5
    content, position, keys, values = (part.swapaxes(0, 1) for part in x[:4])
    content, position = content * scale, (position * scale).reshape(heads, -1, depth)
    # One more position makes each row of scores one longer, as `relative_shift` pads it to be.
    positions = jnp.pad(x.positions, ((0, 0), (0, 1), (0, 0)))
    by_distance = _inner(position, positions).reshape(heads, rows, -1)
    shifted = by_distance[..., queries - 1 : queries - 1 + queries * size]
    scores = _inner(content, keys) + shifted.reshape(heads, rows, queries, size)
    probabilities = jax.nn.softmax(jnp.where(visible[None], scores, HIDDEN))
    dropped = probabilities * dropout(jnp.ones((rows, heads, queries, size)), rate, key=key).swapaxes(0, 1)
    result = dropped @ values
    return result.swapaxes(0, 1), (
        Operands(content, position, keys, values, positions),
        probabilities,
        dropped,
        result,
    )


def _backward(rate: float, saved: Any, gradient: Array) -> tuple[Operands, None, None]:
    x, probabilities, dropped, result = saved
    (heads, rows, queries, depth), gradient = result.shape, gradient.swapaxes(0, 1)
    scores = alone(
        lambda upstream, expected: dropped * upstream - probabilities * expected,
        _inner(gradient, x.values),
        (gradient * result).sum(-1, keepdims=True),
    )
    unshifted = alone(
        lambda flat: jnp.pad(flat, ((0, 0), (0, 0), (queries - 1, 1))), scores.reshape(heads, rows, -1)
    ).reshape(heads, rows * queries, -1)
    by_row = (
        scores @ x.keys * depth**-0.5,
        (unshifted @ x.positions).reshape(result.shape) * depth**-0.5,
        _outer(x.content_query, scores),
        _outer(gradient, dropped),
    )
    positions = _outer(x.position_query, unshifted)[:, :-1]
    return Operands._make([*(part.swapaxes(0, 1) for part in by_row), positions]), None, None


head_major_attention.defvjp(_forward, _backward)
