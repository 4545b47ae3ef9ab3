"""The statistics of a batch norm that ignores the rows which only pad a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import flax.linen as nn
import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float


class Moments(nn.Module):
    """A batch norm's mean and variance: the batch's in training, the moving averages otherwise."""

    decay: float

    @nn.compact
    def __call__(
        self, total: Float[Array, "C"], squares: Float[Array, "C"], count: Array | None
    ) -> tuple[Float[Array, "C"], Float[Array, "C"]]:
        """Takes sums over `count` values of the real rows. `count` is given in training alone."""
        moving_mean = self.variable("batch_stats", "mean", jnp.zeros, total.shape)
        moving_variance = self.variable("batch_stats", "variance", jnp.ones, total.shape)
        if count is None:
            return moving_mean.value, moving_variance.value
        rate, count = (1 - self.decay) * (count > 0), jnp.maximum(count, 1)
        mean = total / count
        variance = jnp.maximum(squares / count - mean**2, 0)
        unbiased = variance * count / jnp.maximum(count - 1, 1)
        moving_mean.value += rate * (mean - moving_mean.value)
        moving_variance.value += rate * (unbiased - moving_variance.value)
        return mean, variance

    def of_rows(
        self, total: Float[Array, "B C"], squares: Float[Array, "B C"], positions: int, weight: Array | None
    ) -> tuple[Float[Array, "C"], Float[Array, "C"]]:
        """Takes each row's sums over `positions` values, and in training its `weight`."""
        if weight is None:
            return self(total[0], squares[0], None)
        total, squares = ((weight[:, None] * sums).sum(0) for sums in (total, squares))
        return self(total, squares, weight.sum() * positions)
