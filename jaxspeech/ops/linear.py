"""A matrix product over the last axis; on one device, as a two-dimensional one."""

import flax.linen as nn
import jax

from jaxspeech.ops.per_device import DATA_AXIS, axis_size


def linear(x: jax.Array, kernel: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """`x @ kernel + bias`. XLA's CPU backend is slower at products with more axes."""
    # Merging a sharded axis with one before it, such as time, would gather the batch.
    y = (x.reshape(-1, x.shape[-1]) if axis_size(DATA_AXIS) == 1 else x) @ kernel
    return (y if bias is None else y + jax.lax.broadcast(bias, y.shape[:-1])).reshape(
        *x.shape[:-1], kernel.shape[-1]
    )


class Linear(nn.Module):
    """`nn.Dense`, through `linear`."""

    features: int
    kernel_init: nn.initializers.Initializer
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        return linear(
            x, kernel, self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else None
        )
