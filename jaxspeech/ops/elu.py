"""ELU with its slope read off its output, so that the backward pass keeps nothing else."""

import jax
import jax.numpy as jnp


@jax.custom_jvp
def elu(x: jax.Array) -> jax.Array:
    """`jax.nn.elu` with alpha 1."""
    return jnp.where(x > 0, x, jnp.exp(x) - 1)


@elu.defjvp
def _elu_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    y = elu(*primals)
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)
