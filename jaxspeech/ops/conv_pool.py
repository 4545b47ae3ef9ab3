"""A 3x3 convolution, the sums that its batch norm needs, and 2x2 max pooling, as one op.

A norm without a scale and a rising activation both commute with the maximum. So a block can pool
first, and then normalise and activate a quarter of the values.

On a CPU, XLA is slow at the gradient of `reduce_window`, at a convolution's weight gradient, and
at convolutions over very few channels. The tuned forms avoid all three.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxspeech.ops import twins
from jaxspeech.ops.fusion import alone, apart
from jaxspeech.ops.per_device import over_rows
from jaxspeech.ops.precision import as_operand

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

_FEW_CHANNELS = 4
_in_float32 = functools.partial(jnp.matmul, precision="highest")


class Pooled(NamedTuple):
    """The pooled convolution, and each row's sums over all positions before pooling."""

    values: Float[Array, "B H/2 W/2 O"]
    total: Float[Array, "B O"]
    squares: Float[Array, "B O"]


def conv_pool(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C O"]) -> Pooled:
    """Zero padding, stride 1. Pooling drops an odd last row or column; the first maximum wins."""
    tuned = patch_conv_pool if x.shape[-1] <= _FEW_CHANNELS else direct_conv_pool
    return twins.choose(x, kernel, tuned=tuned, plain=plain_conv_pool)


def plain_conv_pool(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C O"]) -> Pooled:
    y = _convolve(x, kernel)
    window = (1, 2, 2, 1)
    return Pooled(jax.lax.reduce_window(y, -jnp.inf, jax.lax.max, window, window, "VALID"), *_sums(y))


def direct_conv_pool(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C O"]) -> Pooled:
    """XLA's convolution, with gradients of its own for the weights and the pooling."""
    y = _convolve_with_fast_gradient(x, kernel)
    rows, height, width, channels = y.shape
    even = y[:, : height // 2 * 2, : width // 2 * 2]
    return Pooled(_window_max(even.reshape(rows, height // 2, 2, width // 2, 2, channels)), *_sums(y))


def patch_conv_pool(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C O"]) -> Pooled:
    """One matrix product from the 4x4 patch around each pooling window to its four outputs.

    That is 16/9 of the arithmetic, but on matrices wide enough to fill the vector units.
    """
    rows, height, width, _ = x.shape
    h, w, channels = height // 2, width // 2, kernel.shape[-1]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = alone(_patches, padded[:, : 2 * h + 2, : 2 * w + 2]).reshape(rows, -1, h * w)
    shifted = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i in (0, 1) for j in (0, 1)]
    wide = jnp.concatenate(shifted, axis=-1).reshape(-1, 4 * channels)
    # A kernel for each row turns the weight gradient into many short products, which is faster.
    wide = jnp.broadcast_to(wide, (rows, *wide.shape))
    y = _in_float32(patches.swapaxes(1, 2), wide)  # It is bound by memory, so rounding would only cost.
    moments = (patches.sum(2)[:, :, None] * wide).sum(1), _sum_of_squares(patches, wide, y)
    sums = [part.reshape(rows, 4, channels).sum(1) for part in moments]
    # An odd last row or column is in no window, but counts in the statistics.
    for edge in (padded[:, 2 * h :], padded[:, : 2 * h + 2, 2 * w :]):
        if min(edge.shape[1:3]) >= 3:
            sums = [a + b for a, b in zip(sums, _sums(_convolve(edge, kernel, "VALID")), strict=True)]
    values = _window_max(y.reshape(rows, h * w, 2, 1, 2, channels))
    return Pooled(values.reshape(rows, h, w, channels), *sums)


def _patches(padded: Float[Array, "B 2*h+2 2*w+2 C"]) -> Float[Array, "B 16*C h w"]:
    """With positions last, and even ones apart from odd ones, every tap is a run of plain copies."""
    rows, h, w = len(padded), padded.shape[1] // 2 - 1, padded.shape[2] // 2 - 1
    planes = padded.reshape(rows, h + 1, 2, w + 1, -1).transpose(0, 2, 4, 1, 3)
    taps = [planes[:, i % 2, :, i // 2 : i // 2 + h, j : j + w] for i in range(4) for j in range(2)]
    return jnp.concatenate(taps, axis=1)


@jax.custom_jvp
def _sum_of_squares(patches: Float[Array, "B P N"], kernel: Float[Array, "B P O"], y: Array) -> Array:
    """For `y = patches.mT @ kernel`. The kernel's gradient then needs no backward pass over y."""
    return (kernel * _in_float32(patches, y)).sum(1)


@_sum_of_squares.defjvp
def _sum_of_squares_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    patches, kernel, y = primals
    correlation = _in_float32(patches, y)
    change = tangents[1] * correlation + kernel * _in_float32(tangents[0], y)
    return (kernel * correlation).sum(1), 2 * change.sum(1)


def _convolve(x: Array, kernel: Array, padding: str = "SAME") -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _sums(y: Float[Array, "B H W O"]) -> tuple[Float[Array, "B O"], Float[Array, "B O"]]:
    return y.sum((1, 2)), jnp.square(y).sum((1, 2))


@jax.custom_vjp
def _window_max(windows: Float[Array, "B H 2 W 2 O"]) -> Float[Array, "B H W O"]:
    return _window_max_forward(windows)[0]


def _window_max_forward(windows: Array) -> tuple[Array, Int[Array, "B H W O"]]:
    a, b, c, d = (windows[:, :, i, :, j] for i in (0, 1) for j in (0, 1))
    best = apart(jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d)))  # Or each reader would take it again.
    winner = jnp.where(a == best, 0, jnp.where(b == best, 1, jnp.where(c == best, 2, 3)))
    return best, winner.astype(jnp.int8)


def _window_max_backward(winner: Array, gradient: Array) -> tuple[Array]:
    places = jnp.arange(4, dtype=jnp.int8).reshape(1, 1, 2, 1, 2, 1)
    return (jnp.where(winner[:, :, None, :, None] == places, gradient[:, :, None, :, None], 0),)


_window_max.defvjp(_window_max_forward, _window_max_backward)


@jax.custom_vjp
def _convolve_with_fast_gradient(x: Array, kernel: Array) -> Array:
    return _convolve(x, kernel)


def _convolve_backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return _convolve(gradient, flipped), over_rows(_kernel_gradient, total=True)(x, gradient)


_convolve_with_fast_gradient.defvjp(lambda x, kernel: (_convolve(x, kernel), (x, kernel)), _convolve_backward)


def _kernel_gradient(
    x: Float[Array, "B H W C"], gradient: Float[Array, "B H W O"]
) -> Float[Array, "3 3 C O"]:
    """Three vertical shifts of the input times three horizontal shifts of the gradient.

    That gives all nine taps from one product. Taking a row at a time keeps the copies in cache.
    """
    _, height, width, inputs = x.shape
    outputs = gradient.shape[-1]

    def shifted(x: Array, gradient: Array) -> tuple[Array, Array]:
        tall, wide = jnp.pad(x, ((1, 1), (0, 0), (0, 0))), jnp.pad(gradient, ((0, 0), (1, 1), (0, 0)))
        left = jnp.concatenate([tall[i : i + height] for i in (0, 1, 2)], axis=-1)
        return left, jnp.concatenate([wide[:, j : j + width] for j in (2, 1, 0)], axis=-1)

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        left, right = (side.reshape(height * width, -1) for side in alone(shifted, *row))
        return total + jnp.tensordot(right, left, (0, 0), preferred_element_type=total.dtype).T, None

    zeros = jnp.zeros((3 * inputs, 3 * outputs), x.dtype)
    total, _ = jax.lax.scan(add_row, zeros, (as_operand(x), as_operand(gradient)))
    return total.reshape(3, inputs, 3, outputs).swapaxes(1, 2)
