"""Attention from the whole array of scores. This is the reference implementation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.recomputation import keep
from jaxspeech.ops.shapes import Array, Bool, Float

HIDDEN = -1e30
"""What is added to the score of a key that a query may not see."""


class Operands(NamedTuple):
    """`positions` has the distances from S-1 down to 0, and each query is among the last T keys."""

    content_query: Float[Array, "B H T d"]
    position_query: Float[Array, "B H T d"]
    keys: Float[Array, "B H S d"]
    values: Float[Array, "B H S d"]
    positions: Float[Array, "H S d"]


def visible_keys(lengths: Array, queries: int, size: int, same_length: bool) -> Bool[Array, "B T S"]:
    """A query sees the newest `lengths` of its example's memory, and the segment up to itself."""
    memory, keys = size - queries, jnp.arange(size)[None]
    distance = memory + jnp.arange(queries)[:, None] - keys
    in_reach = (distance >= 0) & (distance <= (memory if same_length else size))
    return in_reach[None] & (keys >= memory - lengths[:, None])[:, None]


def relative_shift(scores: Float[Array, "B H T S"]) -> Float[Array, "B H T S"]:
    """Entry (i, j) becomes entry (i, j + T-1-i). What would fall off the right edge is arbitrary.

    Reading the rows end to end with a stride one shorter moves each by one more than the last.
    """
    *batch, queries, keys = scores.shape
    if queries == 1:
        return scores
    flat = jnp.pad(scores, ((0, 0), (0, 0), (0, 0), (0, 1))).reshape(*batch, -1)
    return flat[..., queries - 1 : queries - 1 + queries * keys].reshape(scores.shape)


def position_scores(
    query: Float[Array, "B H T d"], positions: Float[Array, "H S d"]
) -> Float[Array, "B H T S"]:
    """Each query's score for its distance from each key up to its own."""
    return relative_shift(jnp.einsum("bhtd,hsd->bhts", query, positions))


def masked_softmax(
    scores: Float[Array, "B H T S"], visible: Bool[Array, "B T S"] | None, depth: int
) -> Float[Array, "B H T S"]:
    """The probabilities of unscaled scores, computed in float32."""
    scaled = scores.astype(jnp.float32) * depth**-0.5
    masked = scaled if visible is None else scaled + HIDDEN * ~visible[:, None]
    return jax.nn.softmax(masked).astype(scores.dtype)


def attend(
    query: Float[Array, "B H T d"],
    keys: Float[Array, "B H S d"],
    values: Float[Array, "B H S d"],
    bias: Float[Array, "B H T S"],
    visible: Bool[Array, "B T S"],
    *,
    rate: float = 0.0,
    key: Array | None = None,
) -> Float[Array, "B H T d"]:
    """Softmax attention over the visible keys, with `bias` on its scores and dropout on its probabilities."""
    scores = keep(jnp.einsum("bhtd,bhsd->bhts", query, keys) + bias)
    probabilities = masked_softmax(scores, visible, query.shape[-1])
    return keep(jnp.einsum("bhts,bhsd->bhtd", dropout(probabilities, rate, key=key), values))


def plain_attention(
    x: Operands, visible: Bool[Array, "B T S"], rate: float, key: Array | None
) -> Float[Array, "B H T d"]:
    """Attention with relative positions. `visible` must hide from each query the keys that come after it."""
    bias = position_scores(x.position_query, x.positions)
    return attend(x.content_query, x.keys, x.values, bias, visible, rate=rate, key=key)
