"""Matrix products in the shapes that XLA's CPU backend is fastest at."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxspeech.ops import softmax_loss
from jaxspeech.ops.cpu.fusion import isolated

_FEW_ROWS = 64


def loop_product(kernel: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Replaces `loop_product` on a CPU, with the kernel as the first operand.

    A CPU repacks the second operand at every call, which for few rows costs much of the product.
    """
    transposed = kernel.mT

    def times(x: jax.Array) -> jax.Array:
        if kernel.ndim == 3:
            return (x[:, :, None] * kernel).sum(1)
        if len(x) > _FEW_ROWS:
            return x @ kernel
        return isolated(jnp.transpose, isolated(jnp.inner, transposed, x))

    return times


def logits(table: jax.Array, bias: jax.Array, x: jax.Array) -> jax.Array:
    """Replaces `logits`. For a step of decoding, the table is likewise the first operand."""
    if x.ndim != 2 or not 1 < len(x) <= _FEW_ROWS:
        return softmax_loss.logits.__wrapped__(table, bias, x)  # type: ignore[attr-defined]
    return isolated(jnp.transpose, isolated(jnp.inner, table, x)) + bias[None]
