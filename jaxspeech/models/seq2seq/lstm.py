"""An LSTM layer as Caffe2 has it: gates in the order i, f, o, g, and a bias on both products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.ops import recurrence
from jaxspeech.ops.linear import linear

if TYPE_CHECKING:
    from jaxtyping import Array, Float

kernel_init = nn.initializers.lecun_uniform()
"""Uniform within the root of 3 over the fan-in."""


class State(NamedTuple):
    h: Float[Array, "B H"]
    c: Float[Array, "B H"]


def cell(gates: Float[Array, "B 4*H"], c: Float[Array, "B H"]) -> State:
    i, f, o, g = jnp.split(gates, 4, axis=-1)
    c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
    return State(nn.sigmoid(o) * jnp.tanh(c), c)


class Lstm(nn.Module):
    """`fed` is the width of what joins the previous h in the recurrent product."""

    inputs: int
    units: int
    forget_bias: float = 0.0
    fed: int = 0

    def setup(self) -> None:
        gates = 4 * self.units
        self.input_kernel = self.param("input_kernel", kernel_init, (self.inputs, gates))
        self.recurrent_kernel = self.param("recurrent_kernel", kernel_init, (self.units + self.fed, gates))
        opened = self.param(
            "input_bias", lambda _: jnp.repeat(jnp.array([0.0, self.forget_bias, 0.0, 0.0]), self.units)
        )
        self.bias = opened + self.param("recurrent_bias", nn.initializers.zeros, (gates,))

    def project(self, x: Float[Array, "... E"]) -> Float[Array, "... 4*H"]:
        """The input's share of the gates, for all steps at once."""
        return linear(x, self.input_kernel, self.bias)

    def __call__(
        self, x: Float[Array, "T B E"], real: Float[Array, "T B"]
    ) -> tuple[Float[Array, "T B H"], State]:
        """Starts from zeros. Where `real` is 0, the state passes through unchanged."""
        zeros = jnp.zeros((x.shape[1], self.units))
        kernels = {"recurrent": self.recurrent_kernel}
        final, outputs = recurrence.scan(
            _masked_step, kernels, None, State(zeros, zeros), (self.project(x), real)
        )
        return outputs, final


def _masked_step(multiply: recurrence.Multiply, _: None, state: State, now: Any) -> tuple[State, Array]:
    projected, real = now
    new = cell(projected + multiply("recurrent", state.h), state.c)
    state = jax.tree.map(lambda a, b: jnp.where(real[:, None] > 0, a, b), new, state)
    return state, state.h
