"""Dropout from a counter hash.

Each element's bits are a hash of the key and its index in the whole array, so they depend neither
on the sharding nor on rows added at the end. The hash fuses into the op that uses it, and costs a
few integer instructions where Threefry, behind `jax.random.bernoulli`, costs about a hundred.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp


def random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """32 uniform bits for each element."""
    index = jnp.zeros(shape, jnp.uint32)
    for axis, size in enumerate(shape):  # Unlike one reshaped iota, each device can count its own part.
        index = index * jnp.uint32(size) + jax.lax.broadcasted_iota(jnp.uint32, shape, axis)
    return hashed(index, *key_words(key))


def key_words(key: jax.Array) -> jax.Array:
    return jax.random.key_data(key)[:2]


def hashed(index: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """The bits of the elements at `index`, given the key's two words. All are uint32."""
    # Xor-shifts and odd multipliers are bijections. Keying twice keeps the streams of two keys
    # from being shifted copies of each other.
    x = (index + first) * jnp.uint32(0x9E3779B1)
    x = (x ^ (x >> 16) ^ second) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def dropout(x: jax.Array, rate: float, *, key: jax.Array | None) -> jax.Array:
    """Zeroes each element with probability `rate` and rescales the rest. No key, no dropout."""
    if key is None or rate == 0:
        return x
    return drop(x, rate, random_bits(key, x.shape))


def drop(x: jax.Array, rate: float, bits: jax.Array) -> jax.Array:
    """`dropout`, given each element's bits."""
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)


class Dropout(nn.Module):
    """`dropout` with a fresh key from the `dropout` stream at each call."""

    rate: float

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return dropout(x, self.rate, key=self.make_rng("dropout") if train else None)
