"""The decoder: stacked LSTMs, attention after the top one, and its context fed to the bottom one."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.models.seq2seq.hparams import Seq2SeqHParams
from jaxspeech.models.seq2seq.lstm import Lstm, State, cell, kernel_init
from jaxspeech.ops import recurrence
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.linear import Linear

if TYPE_CHECKING:
    from jaxtyping import Array, Float


class Source(NamedTuple):
    """The encoded sentences, as attention reads them."""

    memory: Float[Array, "B S D"]
    keys: Float[Array, "B S D"] | None
    real: Float[Array, "B S"]


class DecoderState(NamedTuple):
    """A beam has several rows for each sentence. Without attention the context has no width."""

    layers: tuple[State, ...]
    context: Float[Array, "N D"]


class Decoder(nn.Module):
    hparams: Seq2SeqHParams

    def setup(self) -> None:
        hparams, zeros = self.hparams, nn.initializers.zeros
        widths, attends = hparams.decoder_widths, hparams.attention != "none"
        depth = hparams.encoder_widths[-1] * attends
        inputs = [hparams.decoder_embedding_size, *widths]
        self.layers = [
            Lstm(inputs[j], units, hparams.forget_bias, fed=0 if j else depth)
            for j, units in enumerate(widths)
        ]
        self.drop = Dropout(hparams.dropout)
        self.start_context = self.param("start_context", zeros, (depth,)) if attends else jnp.zeros(0)
        self.key = Linear(depth, kernel_init) if hparams.attention == "regular" else None
        self.score = self.param("score", kernel_init, (depth, 1))[:, 0] if self.key else None
        projects = hparams.attention == "regular" or (attends and widths[-1] != depth)
        self.query_kernel = self.param("query_kernel", kernel_init, (widths[-1], depth)) if projects else None
        self.query_bias = self.param("query_bias", zeros, (depth,)) if projects else None

    @nn.compact
    def start(
        self, memory: Float[Array, "B S D"], real: Float[Array, "B S"], finals: list[State]
    ) -> tuple[Source, DecoderState]:
        """A deeper encoder gives its top layers' final states; a shallower one feeds the bottom layers."""
        rows, widths, layers = memory.shape[0], self.hparams.decoder_widths, []
        paired = finals[-len(widths) :]
        for j, units in enumerate(widths):
            names = f"start_hidden_{j}", f"start_cell_{j}"
            if j >= len(paired):
                parts = [
                    jnp.tile(self.param(name, nn.initializers.zeros, (units,)), (rows, 1)) for name in names
                ]
            elif paired[j].h.shape[-1] != units:
                parts = [
                    Linear(units, kernel_init, name=name)(part)
                    for name, part in zip(names, paired[j], strict=True)
                ]
            else:
                parts = list(paired[j])
            layers.append(State(*parts))
        source = Source(memory, self.key(memory) if self.key else None, real)
        return source, DecoderState(tuple(layers), jnp.tile(self.start_context, (rows, 1)))

    def __call__(
        self, source: Source, state: DecoderState, embedded: Float[Array, "B T E"], train: bool
    ) -> Float[Array, "B T U"]:
        """Every step's `[h; context]`, given the true previous tokens."""
        rows, steps, _ = embedded.shape
        between = self.hparams.decoder_widths[:-1] if train and self.hparams.dropout else []
        masks = [self.drop(jnp.ones((rows, steps, units)), train).swapaxes(0, 1) for units in between]
        xs = self.layers[0].project(embedded.swapaxes(0, 1)), masks
        _, (outputs, _) = recurrence.scan(
            functools.partial(_step, self.hparams), *self._weights(source), state, xs
        )
        return outputs.swapaxes(0, 1)

    def step(
        self, source: Source, state: DecoderState, embedded: Float[Array, "N E"]
    ) -> tuple[DecoderState, tuple[Array, Array]]:
        """One step's new state, `[h; context]` and attention weights."""
        kernels, constants = self._weights(source)
        return _step(
            self.hparams,
            recurrence.multiplier(kernels),
            constants,
            state,
            (self.layers[0].project(embedded), []),
        )

    def _weights(self, source: Source) -> tuple[dict[str, Array], Any]:
        kernels = {f"recurrent_{j}": layer.recurrent_kernel for j, layer in enumerate(self.layers)}
        kernels |= {f"input_{j}": layer.input_kernel for j, layer in enumerate(self.layers) if j}
        kernels |= {} if self.query_kernel is None else {"query": self.query_kernel}
        return kernels, (source, [layer.bias for layer in self.layers], self.query_bias, self.score)


def _step(
    hparams: Seq2SeqHParams, multiply: recurrence.Multiply, constants: Any, state: DecoderState, now: Any
) -> tuple[DecoderState, tuple[Array, Array]]:
    (source, biases, query_bias, score), (projected, masks) = constants, now
    bottom = state.layers[0]
    layers = [
        cell(projected + multiply("recurrent_0", jnp.concatenate([bottom.h, state.context], -1)), bottom.c)
    ]
    for j, (h, c) in enumerate(state.layers[1:], 1):
        below = layers[-1].h * masks[j - 1] if masks else layers[-1].h
        layers.append(
            cell(multiply(f"input_{j}", below) + multiply(f"recurrent_{j}", h) + biases[j][None], c)
        )
    top, context = layers[-1].h, state.context
    weights = jnp.zeros((top.shape[0], source.real.shape[1]))
    if hparams.attention != "none":
        query = top if query_bias is None else multiply("query", top) + query_bias[None]
        with jax.default_matmul_precision("float32"):  # These products have one row, and are bound by memory.
            context, weights = _attend(hparams, source, query, score)
    return DecoderState(tuple(layers), context), (jnp.concatenate([top, context], -1), weights)


def _attend(
    hparams: Seq2SeqHParams, source: Source, query: Float[Array, "N D"], score: Float[Array, "D"]
) -> tuple[Float[Array, "N D"], Float[Array, "N S"]]:
    rows, length, depth = source.memory.shape
    query = query.reshape(rows, -1, depth)
    if source.keys is not None:
        energy = jnp.tanh(source.keys[:, None] + query[:, :, None]) @ score
    else:
        energy = jnp.einsum("bkd,bsd->bks", query, source.memory) * (
            depth**-0.5 if hparams.scale_attention else 1
        )
    weights = jax.nn.softmax(jnp.where(source.real[:, None] > 0, energy, -1e30))
    return (weights @ source.memory).reshape(-1, depth), weights.reshape(-1, length)
