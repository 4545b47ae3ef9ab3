"""Transformer-XL's attention, with scores from content and from relative position."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxspeech.ops.dropout import dropout

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float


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
    scores = (jnp.einsum("bhtd,bhsd->bhts", query, keys) + position_scores) * query.shape[
        -1
    ] ** -0.5
    probabilities = _softmax(jnp.where(visible[:, None], scores, -1e30))
    return jnp.einsum("bhts,bhsd->bhtd", dropout(probabilities, rate, key=key), values)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    """Its derivative uses the result alone, where that of `jax.nn.softmax` keeps a second array of this size."""
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    p = _softmax(*primals)
    return p, p * (tangents[0] - (p * tangents[0]).sum(-1, keepdims=True))
