"""The angle of a complex number. XLA's `arctan2` is not vectorised on a CPU."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.ops import twins


def arctan2(y: jax.Array, x: jax.Array) -> jax.Array:
    """`jnp.arctan2` to within 1e-6, with every zero taken as positive."""
    return twins.choose(y, x, tuned=polynomial_arctan2, plain=plain_arctan2)


def plain_arctan2(y: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.arctan2(jnp.where(y == 0, 0.0, y), jnp.where(x == 0, 0.0, x))


def polynomial_arctan2(y: jax.Array, x: jax.Array) -> jax.Array:
    """Reflects into the first octant, where arctan(t) / t is a short polynomial in t squared."""
    small, large = jnp.minimum(abs(x), abs(y)), jnp.maximum(abs(x), abs(y))
    t = small / jnp.where(large == 0, 1.0, large)
    fit = np.polynomial.Chebyshev.interpolate(lambda s: np.arctan(s**0.5) / s**0.5, 8, domain=[0, 1])
    series = jnp.zeros_like(t)
    for coefficient in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]:
        series = series * (t * t) + float(coefficient)
    angle = jnp.where(abs(y) > abs(x), np.pi / 2 - t * series, t * series)
    angle = jnp.where(x < 0, np.pi - angle, angle)
    return jnp.where(y < 0, -angle, angle)
