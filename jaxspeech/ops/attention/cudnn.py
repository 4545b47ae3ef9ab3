"""Attention through cuDNN's flash kernel, on an NVIDIA GPU from Ampere on, in bfloat16.

The position scores and the mask go in as its bias. Under `keeping_products` the backward pass makes
that bias again, so no layer keeps an array as large as its scores.
"""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxspeech.ops import dropout
from jaxspeech.ops.attention.plain import Operands, position_scores
from jaxspeech.ops.per_device import DATA_AXIS, MODEL_AXIS, dividing
from jaxspeech.ops.shapes import Array, Bool, Float

_HIDDEN = -(2.0**41)
"""JAX's own value for a masked score. cuDNN mishandles ones nearer the limit of bfloat16."""


def cudnn_attention(
    x: Operands, visible: Bool[Array, "B T S"], rate: float, key: Array | None
) -> Float[Array, "B H T d"]:
    """`plain_attention`, dropout's draws included."""
    bias = _scaled(position_scores(x.position_query, x.positions), x.keys.shape[-1] ** -0.5)
    bias = _masked(bias, visible[:, None])
    if key is not None and rate:
        # cuDNN's own dropout has its seed compiled in, so it would drop the same scores at every step.
        # Instead each key has a copy whose value is zero, and a dropped score moves to the copy.
        # It then still counts in the softmax, and adds nothing to the result.
        kept = dropout.is_kept(rate, dropout.random_bits(key, bias.shape))
        bias = jnp.concatenate([_masked(bias, kept), _masked(bias, ~kept)], axis=-1)
        keys = jnp.concatenate([x.keys, x.keys], axis=2)
        values = jnp.concatenate([x.values, jnp.zeros_like(x.values)], axis=2)
        return _scaled(flash_attention(x.content_query, keys, values, bias), 1 / (1 - rate))
    return flash_attention(x.content_query, x.keys, x.values, bias)


def _masked(bias: Array, visible: Array) -> Array:
    return bias + (~visible).astype(bias.dtype) * _HIDDEN


def _scaled(x: Array, factor: float) -> Array:
    """bfloat16 would round the factor itself, and so bias every element the same way."""
    return (x.astype(jnp.float32) * factor).astype(x.dtype)


def flash_attention(*arrays: Float[Array, "B H _ _"]) -> Float[Array, "B H T d"]:
    """Attention from queries, keys, values and perhaps a bias, on each device's own examples and heads."""
    rows, heads, _, _ = arrays[0].shape
    own = PartitionSpec(dividing(DATA_AXIS, rows), dividing(MODEL_AXIS, heads))
    if not any(own):
        return _flash(*arrays)
    return jax.shard_map(_flash, in_specs=own, out_specs=own, check_vma=False)(*arrays)


def _flash(query: Array, keys: Array, values: Array, bias: Array | None = None) -> Array:
    """cuDNN takes only head sizes in multiples of 8 and even lengths, so others are padded."""
    queries, depth = query.shape[2:]

    def padded(part: Float[Array, "B H n d"]) -> Float[Array, "B n H d"]:
        return jnp.pad(part, ((0, 0), (0, 0), (0, part.shape[2] % 2), (0, -depth % 8))).swapaxes(1, 2)

    if bias is None and keys.shape[2] % 2:
        bias = jnp.zeros((1, 1, queries, keys.shape[2]), query.dtype)
    if bias is not None:  # A query of padding sees every key: a softmax over none has no finite gradient.
        bias = jnp.pad(bias, ((0, 0), (0, 0), (0, 0), (0, keys.shape[2] % 2)), constant_values=_HIDDEN)
        bias = jnp.pad(bias, ((0, 0), (0, 0), (0, queries % 2), (0, 0)))
    result = jax.nn.dot_product_attention(
        padded(query), padded(keys), padded(values), bias, scale=depth**-0.5, implementation="cudnn"
    )
    return result.swapaxes(1, 2)[:, :, :queries, :depth]
