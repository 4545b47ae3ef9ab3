"""Scaled dot-product attention, softmax(q k / sqrt(d)) v, for the Transformer and Whisper."""

import jax
import jax.numpy as jnp

from jaxspeech.ops.attention.cudnn import flash_attention
from jaxspeech.ops.attention.dispatch import has_fused_kernel
from jaxspeech.ops.attention.plain import masked_softmax
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.forms import replaceable
from jaxspeech.ops.per_device import platform
from jaxspeech.ops.shapes import Array, Bool, Float

_WORTH_FUSING = 32
"""With fewer queries than this, the scores are smaller than the keys."""


def attention_weights(
    query: Float[Array, "B H T d"], keys: Float[Array, "B H S d"], visible: Bool[Array, "B T S"] | None
) -> Float[Array, "B H T S"]:
    """Each query's probabilities for the keys. `visible` may have axes of size 1; None hides nothing."""
    return masked_softmax(jnp.einsum("bhtd,bhsd->bhts", query, keys), visible, query.shape[-1])


def plain_attention(
    query: Array, keys: Array, values: Array, visible: Array | None, rate: float, key: Array | None
) -> Array:
    """The reference implementation of `attention`."""
    weights = dropout(attention_weights(query, keys, visible), rate, key=key)
    return jnp.einsum("bhts,bhsd->bhtd", weights, values)


@replaceable("attention")
def attention(
    query: Float[Array, "B H T d"],
    keys: Float[Array, "B H S d"],
    values: Float[Array, "B H S d"],
    visible: Bool[Array, "B T S"] | None,
    rate: float,
    key: Array | None,
) -> Float[Array, "B H T d"]:
    """Attention, with dropout on its probabilities if there is a `key`.

    Only attention to audio is long enough for its scores to matter, and it has no mask. On a GPU in
    bfloat16 that goes through cuDNN, which never holds them.
    """
    with jax.named_scope("attention"):
        is_bare = visible is None and (key is None or not rate) and query.shape[2] >= _WORTH_FUSING
        if is_bare and platform() == "gpu" and has_fused_kernel("gpu", query.dtype):
            return flash_attention(query, keys, values)
        return plain_attention(query, keys, values, visible, rate, key)
