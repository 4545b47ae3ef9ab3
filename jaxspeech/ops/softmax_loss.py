"""An output layer and its cross-entropy as one op, which never holds every token's logits.

Tokens go through in chunks, and each chunk's gradient is taken while its logits exist. With
`sparse`, tokens of weight 0 are sorted to the end, and the loop stops when it reaches them. Shapes
stay static and only the loop's length varies, so no token is dropped however many there are.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxspeech.ops.forms import replaceable
from jaxspeech.ops.per_device import DATA_AXIS, MODEL_AXIS, axis_size, over_rows, platform
from jaxspeech.ops.shapes import Array, Float, Int

MAX_LOGITS = {"cpu": 2**24, "accelerator": 2**27}
"""Logits in one chunk, on one device. An accelerator needs large products to be kept busy."""

_MIN_CHUNK = 32


@replaceable("logits")
def logits(
    table: Float[Array, "V E"], bias: Float[Array, "V"], x: Float[Array, "... E"]
) -> Float[Array, "... V"]:
    """The output layer: a product in the dtype of `x`, with a float32 result."""
    product = jnp.matmul(x, table.T.astype(x.dtype), preferred_element_type=jnp.float32)
    return product + jax.lax.broadcast(bias, x.shape[:-1])


def softmax_loss(
    table: Float[Array, "V E"],
    bias: Float[Array, "V"],
    x: Float[Array, "B T E"],
    target: Int[Array, "B T"],
    weight: Float[Array, "B T"],
    *,
    smoothing: float = 0.0,
    sparse: bool = False,
    split_table: bool = False,
) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
    """The weighted sum of smoothed cross-entropies, and each token's weighted plain one.

    The products are in the dtype of `x`. The logits, the softmax and the results are float32.
    Only the sum has a gradient. The target of a token of weight 0 may be any number. With
    `split_table`, and no smoothing, each device along the model axis takes a part of the vocabulary.
    """
    table, bias = table.astype(x.dtype), bias.astype(jnp.float32)
    if split_table and not smoothing and axis_size(MODEL_AXIS) > 1:
        total, nll = _over_vocabulary(sparse, table, bias, x, target, weight)
    else:
        local = functools.partial(_chunked, _Options(smoothing, sparse))
        total, nll = over_rows(local, shared=2, total=(True, False))(table, bias, x, target, weight)
    return total, jax.lax.stop_gradient(nll)


class _Options(NamedTuple):
    """`axis` is the mesh axis that the table is split over, if it is."""

    smoothing: float
    sparse: bool
    axis: str | None = None


def _over_vocabulary(sparse: bool, table: Array, bias: Array, *tokens: Array) -> tuple[Array, Array]:
    def local(table: Array, bias: Array, x: Array, target: Array, weight: Array) -> tuple[Array, Array]:
        own = target - jax.lax.axis_index(MODEL_AXIS) * len(table)
        share, nll = _chunked(_Options(0.0, sparse, MODEL_AXIS), table, bias, x, own, weight)
        return jax.lax.psum(share, (DATA_AXIS, MODEL_AXIS)), nll

    missing = -len(table) % axis_size(MODEL_AXIS)
    words, rows = PartitionSpec(MODEL_AXIS), PartitionSpec(DATA_AXIS)
    mapped = jax.shard_map(
        local, in_specs=(words, words, rows, rows, rows), out_specs=(PartitionSpec(), rows), check_vma=False
    )
    return mapped(
        jnp.pad(table, ((0, missing), (0, 0))), jnp.pad(bias, (0, missing), constant_values=-1e30), *tokens
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _chunked(options: _Options, *arrays: Array) -> tuple[Array, Array]:
    return _sweep(options, *arrays, with_gradients=False)[0]


def _sweep(options: _Options, *arrays: Array, with_gradients: bool = True) -> tuple[tuple[Array, Array], Any]:
    """Goes through the chunks. It gives the two losses, and the gradients for the table, the bias and `x`."""
    table, bias, x, target, weight = arrays
    count, sparse = weight.size, options.sparse
    budget = MAX_LOGITS["cpu" if platform() == "cpu" else "accelerator"]
    most = max(min(budget // len(table), count // 16 if sparse else count), _MIN_CHUNK)
    chunks = math.ceil(count / most)
    size = math.ceil(count / chunks)
    tokens = x.reshape(count, -1), target.reshape(count), weight.reshape(count)
    chunk = functools.partial(_chunk, options, with_gradients, table, bias)
    if chunks == 1:
        sums, rows = chunk(*tokens)
    else:
        order = jnp.argsort(tokens[2] == 0, stable=True) if sparse else jnp.arange(count)
        order = jnp.pad(order, (0, chunks * size - count), constant_values=count).reshape(chunks, size)

        def take(index: Any) -> list[Array]:
            return [part.at[order[index]].get(mode="fill", fill_value=0) for part in tokens]

        def add_chunk(index: Array, before: Any) -> Any:
            sums, rows = chunk(*take(index))
            put = jax.tree.map(lambda old, new: old.at[order[index]].set(new, mode="drop"), before[1], rows)
            return jax.tree.map(jnp.add, before[0], sums), put

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, *tokens))
        turns = -(-jnp.count_nonzero(weight) // size) if sparse else chunks
        sums, rows = jax.lax.fori_loop(0, turns, add_chunk, zeros)
    gradients = (sums[1], sums[2], rows[1].reshape(x.shape)) if with_gradients else None
    return (sums[0], rows[0].reshape(weight.shape)), gradients


def _chunk(
    options: _Options, with_gradients: bool, table: Array, bias: Array, x: Array, target: Array, weight: Array
) -> tuple[list[Array], list[Array]]:
    """Sums over tokens (the loss; table and bias gradients), and each token's own loss and gradient."""
    smoothing, axis = options.smoothing, options.axis
    scores = logits(table, bias, x)
    top = jax.lax.pmax(scores.max(-1), axis) if axis else scores.max(-1)
    exponentials = jnp.exp(scores - top[:, None])
    mass = exponentials.sum(-1)
    chosen = scores.at[jnp.arange(len(x)), target].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    if axis:
        mass, chosen = jax.lax.psum((mass, chosen), axis)
    normaliser = top + jnp.log(mass)
    nll = weight * (normaliser - chosen)
    total = (1 - smoothing) * nll.sum() / (jax.lax.axis_size(axis) if axis else 1)
    if smoothing:
        mean_logit = (x * table.mean(0, jnp.float32)[None]).sum(-1) + bias.mean()
        total += smoothing * (weight * (normaliser - mean_logit)).sum()
    if not with_gradients:
        return [total], [nll]
    is_target = jnp.arange(len(table))[None] == target[:, None]
    wanted = jnp.where(is_target, 1 - smoothing, 0) + smoothing / len(table)
    error = exponentials * (weight / mass)[:, None] - wanted * weight[:, None]
    operand = error.astype(x.dtype)
    to_table = jnp.tensordot(x, operand, (0, 0), preferred_element_type=jnp.float32).T
    return [total, to_table, operand.sum(0, jnp.float32)], [nll, operand @ table]


def _backward(options: _Options, gradients: Any, cotangents: tuple[Array, Array]) -> tuple[Any, ...]:
    to_table, to_bias, to_x = (cotangents[0] * gradient for gradient in gradients)
    dtype = gradients[2].dtype
    return to_table.astype(dtype), to_bias, to_x.astype(dtype), None, None


_chunked.defvjp(_sweep, _backward)
