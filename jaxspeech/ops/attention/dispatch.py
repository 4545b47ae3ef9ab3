"""One entry to every way of computing a segment's attention."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Literal

import jax

from jaxspeech.ops import twins
from jaxspeech.ops.attention.blockwise import Blockwise
from jaxspeech.ops.attention.tiled import tiled_attention
from jaxspeech.ops.attention.whole import Operands, visible_keys, whole_attention
from jaxspeech.ops.per_device import DATA_AXIS, MODEL_AXIS, axis_size

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

Kernel = Literal["auto", "plain", "blockwise", "fused"]

MAX_SCORES = 2**26
"""The most scores of one layer that `auto` lets one device hold."""


def portable_kernel(scores: int) -> Kernel:
    """What `auto` stands for, given the number of a layer's scores on one device."""
    return "plain" if scores <= MAX_SCORES else "blockwise"


def relative_attention(
    x: Operands,
    lengths: Int[Array, "B"],
    *,
    same_length: bool = False,
    rate: float = 0.0,
    key: Array | None = None,
    kernel: Kernel = "auto",
) -> Float[Array, "B H T d"]:
    """The kernels agree to within rounding, dropout's draws included. On a CPU, `fused` is `blockwise`.

    Args:
      lengths: How many of the newest positions of each row's memory are valid.
      same_length: Let no query see further back than the size of the memory.
    """
    rows, heads, queries, _ = x.content_query.shape
    size = x.keys.shape[2]
    if twins.is_plain() or queries == 1:  # One query's scores are smaller than its keys.
        kernel = "plain"
    elif kernel == "auto":
        kernel = portable_kernel(
            rows * heads * queries * size // axis_size(DATA_AXIS) // axis_size(MODEL_AXIS)
        )
    if kernel == "plain":
        return whole_attention(x, visible_keys(lengths, queries, size, same_length), rate, key)
    tiled = functools.partial(tiled_attention, same_length=same_length, rate=rate)
    blockwise = functools.partial(tiled, Blockwise())
    if kernel == "blockwise":
        return blockwise(x, lengths, key)
    from jaxspeech.ops.attention.fused import HAS_GPU_KERNEL, Gpu, Tpu  # Pallas is slow to import.

    tpu = functools.partial(tiled, Tpu())
    gpu = functools.partial(tiled, Gpu()) if HAS_GPU_KERNEL else blockwise
    return jax.lax.platform_dependent(x, lengths, key, tpu=tpu, cuda=gpu, default=blockwise)
