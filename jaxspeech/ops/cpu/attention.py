"""Attention to audio, a block of one head's queries at a time, so that the scores stay in the CPU's cache."""

import jax
import jax.numpy as jnp

from jaxspeech.ops.attention.dot_product import plain_attention

_BLOCK = 250


def attention(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    visible: jax.Array | None,
    rate: float,
    key: jax.Array | None,
) -> jax.Array:
    """Replaces `attention`. Only one long example, as in transcription, is worth a loop."""
    rows, _, length, depth = query.shape
    if rows > 1 or length % _BLOCK or visible is not None or key is not None:
        return plain_attention(query, keys, values, visible, rate, key)

    def head(own: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        def block(queries: jax.Array) -> jax.Array:
            scores = queries @ own[1]
            weights = jnp.exp(scores - scores.max(-1, keepdims=True))
            return weights @ own[2] / weights.sum(-1, keepdims=True)

        return jax.lax.map(block, own[0].reshape(-1, _BLOCK, depth))

    return jax.lax.map(head, (query[0] * depth**-0.5, keys[0].mT, values[0])).reshape(query.shape)
