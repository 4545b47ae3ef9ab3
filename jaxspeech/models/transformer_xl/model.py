"""The layers of Transformer-XL: `model.apply(variables, tokens, memory)` gives `(hidden, memory)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.batches import round_up
from jaxspeech.models.transformer_xl.hparams import TransformerXLHParams
from jaxspeech.models.transformer_xl.memory import Cache, Memory
from jaxspeech.models.transformer_xl.vocabulary import AdaptiveVocabulary
from jaxspeech.ops.attention import Operands, attend, relative_attention
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.linear import Linear

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int

LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-12, use_fast_variance=False)


def sinusoid(distances: Int[np.ndarray, "S"], hparams: TransformerXLHParams) -> Float[Array, "S D"]:
    """Sines in the first half, and cosines in the second."""
    if hparams.clamp_len > 0:
        distances = np.minimum(distances, hparams.clamp_len)
    angles = distances[:, None] * 10_000.0 ** -(np.arange(0, hparams.d_model, 2) / hparams.d_model)[None]
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], axis=-1), jnp.float32)


class Attention(nn.Module):
    """A query scores a key as (q + u) . k + (q + v) . r(distance). `biases` holds u and v."""

    hparams: TransformerXLHParams

    def setup(self) -> None:
        hparams = self.hparams
        dense = functools.partial(Linear, kernel_init=hparams.initializer(), use_bias=False)
        self.query, self.key, self.value, self.position = (
            dense(hparams.n_head * hparams.d_head) for _ in range(4)
        )
        self.output = dense(hparams.d_model)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        biases: Float[Array, "2 H d"],
        memory: Float[Array, "B M D"],
        positions: Float[Array, "M+T D"],
        visible: Bool[Array, "B T M+T"],
        train: bool,
    ) -> tuple[Float[Array, "B T D"], Float[Array, "B T D"]]:
        """The result, and what the memory keeps of this segment."""
        # Projected on its own, the memory needs no input gradient.
        keys, values = (
            self.heads(jnp.concatenate([part(memory), part(x)], axis=1)) for part in (self.key, self.value)
        )
        operands = Operands(*self._queries(x, biases), keys, values, self.project_positions(positions))
        key = self.make_rng("dropout") if train else None
        return self._join(relative_attention(operands, visible, self.hparams.dropatt, key)), x

    def cached(
        self,
        x: Float[Array, "B T D"],
        biases: Float[Array, "2 H d"],
        cache: Cache,
        layer: int,
        attend_zeros: bool,
    ) -> tuple[Float[Array, "B T D"], tuple[Array, Array]]:
        """The result, and this layer's new keys and values."""
        times, slots = cache.time + jnp.arange(x.shape[1]), cache.slot_times(x.shape[1])
        real = jnp.where((times[None] >= cache.start[:, None])[..., None], x, 0)
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(
                ring[layer], self.heads(part(real)), cache.time % cache.capacity, axis=2
            )
            for ring, part in ((cache.keys, self.key), (cache.values, self.value))
        )
        distance = times[:, None] - slots[None]
        known = (slots[None] >= cache.start[:, None])[:, None] | attend_zeros
        visible = ((distance >= 0) & (distance <= cache.context))[None] & known
        query, position_query = self._queries(x, biases)
        by_distance = jnp.einsum("bhtd,hsd->bhts", position_query, cache.positions[layer])
        scores = jnp.take_along_axis(by_distance, jnp.clip(distance, 0, cache.context)[None, None], axis=-1)
        return self._join(attend(query, keys, values, scores, visible)), (keys, values)

    def project_positions(self, positions: Float[Array, "S D"]) -> Float[Array, "H S d"]:
        return self.heads(self.position(positions))

    def heads(self, x: Float[Array, "... S H*d"]) -> Float[Array, "... H S d"]:
        return x.reshape(*x.shape[:-1], self.hparams.n_head, self.hparams.d_head).swapaxes(-2, -3)

    def _queries(self, x: Array, biases: Array) -> tuple[Float[Array, "B H T d"], Float[Array, "B H T d"]]:
        query, (u, v) = self.heads(self.query(x)), biases[:, None, :, None]
        return query + u, query + v

    def _join(self, heads: Float[Array, "B H T d"]) -> Float[Array, "B T D"]:
        rows, _, length, _ = heads.shape
        return self.output(heads.swapaxes(1, 2).reshape(rows, length, -1))


class Layer(nn.Module):
    """Attention and a feed-forward network, each with a residual and a norm."""

    hparams: TransformerXLHParams

    def setup(self) -> None:
        hparams = self.hparams
        self.attention, self.drop = Attention(hparams), Dropout(hparams.dropout)
        self.attention_norm, self.feed_forward_norm = LayerNorm(), LayerNorm()
        self.inner, self.outer = (
            Linear(width, hparams.initializer()) for width in (hparams.d_inner, hparams.d_model)
        )

    def __call__(
        self, h: Float[Array, "B T D"], attention: Callable[[Array], tuple[Array, Any]], train: bool
    ) -> tuple[Array, Any]:
        """`attention` is one of this layer's two forms of it, given all but its input."""

        def feed_forward(x: Array) -> Array:
            return self.drop(self.outer(self.drop(nn.relu(self.inner(x)), train)), train)

        if self.hparams.pre_norm:
            attended, kept = attention(self.attention_norm(h))
            h = h + self.drop(attended, train)
            return h + feed_forward(self.feed_forward_norm(h)), kept
        attended, kept = attention(h)
        h = self.attention_norm(h + self.drop(attended, train))
        return self.feed_forward_norm(h + feed_forward(h)), kept


class TransformerXL(nn.Module):
    """In training it needs the `dropout` stream of random numbers."""

    hparams: TransformerXLHParams
    n_token: int

    def setup(self) -> None:
        hparams = self.hparams
        self.vocabulary = AdaptiveVocabulary(hparams, self.n_token)
        self.drop = Dropout(hparams.dropout)
        self.layers = [Layer(hparams) for _ in range(hparams.n_layer)]
        shape = (hparams.n_layer,) * hparams.untie_r + (hparams.n_head, hparams.d_head)
        u, v = (self.param(name, hparams.initializer(), shape) for name in ("r_w_bias", "r_r_bias"))
        self.biases = jnp.broadcast_to(jnp.stack([u, v], axis=-3), (hparams.n_layer, 2, *shape[-2:]))
        self.final_norm = LayerNorm() if hparams.pre_norm else lambda h: h

    def __call__(
        self,
        tokens: Int[Array, "B T"],
        memory: Memory,
        counts: Int[Array, "B"] | None = None,
        *,
        train: bool = False,
    ) -> tuple[Float[Array, "B T D"], Memory]:
        """Reads one segment. A row's real tokens are its first `counts`; by default all are."""
        rows, length = tokens.shape
        positions = self.drop(sinusoid(np.arange(memory.size + length)[::-1], self.hparams), train)
        visible = memory.visible(length, same_length=self.hparams.same_length)
        h, inputs = self.drop(self.vocabulary.embed(tokens), train), []
        for layer, biases, past in zip(self.layers, self.biases, memory.layers, strict=True):
            attention = functools.partial(
                layer.attention, biases=biases, memory=past, positions=positions, visible=visible, train=train
            )
            h, kept = layer(h, attention, train)
            inputs.append(kept)
        memory = memory.advance(inputs, jnp.full(rows, length) if counts is None else counts)
        return self.drop(self.final_norm(h), train), memory

    def loss(
        self, hidden: Array, targets: Array, weight: Array
    ) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
        return self.vocabulary.loss(hidden, targets, weight)

    def log_probs(self, hidden: Float[Array, "B T D"]) -> Float[Array, "B T V"]:
        return self.vocabulary.log_probs(hidden)

    @nn.nowrap
    def initial_memory(self, rows: int) -> Memory:
        hparams = self.hparams
        layers = tuple(jnp.zeros((rows, hparams.mem_len, hparams.d_model)) for _ in range(hparams.n_layer))
        return Memory(layers, jnp.full(rows, hparams.mem_len * hparams.zero_memory, jnp.int32))

    def initial_cache(self, start: Int[Array, "B"], context: int, chunk: int) -> Cache:
        """An empty cache in which a token sees `context` earlier ones.

        `extend` then takes whole chunks of `chunk` tokens, and after those single tokens.
        """
        hparams, positions = self.hparams, sinusoid(np.arange(context + 1), self.hparams)
        shape = (len(start), hparams.n_head, round_up(context + chunk, chunk), hparams.d_head)
        keys, values = (tuple(jnp.zeros(shape) for _ in self.layers) for _ in range(2))
        projected = tuple(layer.attention.project_positions(positions) for layer in self.layers)
        return Cache(keys, values, projected, jnp.zeros((), jnp.int32), start)

    def extend(self, tokens: Int[Array, "B T"], cache: Cache) -> tuple[Float[Array, "B T D"], Cache]:
        """`__call__` with `same_length` and a memory of `cache.context`, projecting nothing twice."""
        attend_zeros = self.hparams.zero_memory and self.hparams.mem_len > 0
        h, rings = self.vocabulary.embed(tokens), []
        for index, (layer, biases) in enumerate(zip(self.layers, self.biases, strict=True)):
            attention = functools.partial(
                layer.attention.cached, biases=biases, cache=cache, layer=index, attend_zeros=attend_zeros
            )
            h, ring = layer(h, attention, False)
            rings.append(ring)
        keys, values = zip(*rings, strict=True)
        return self.final_norm(h), Cache(
            keys, values, cache.positions, cache.time + tokens.shape[1], cache.start
        )
