"""The Transformer's encoder and decoder stacks. Each sub-layer computes x + dropout(f(norm(x)))."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxspeech.ops.attention.dot_product import attention, attention_weights
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.recomputation import COSTLY
from jaxspeech.ops.shapes import Array, Bool, Float, Int

AXES = {
    **{f"{part}.kernel": ("embed", "heads") for part in ("query", "key", "value")},
    **{f"{part}.bias": ("heads",) for part in ("query", "value")},
    "output.kernel": ("heads", "embed"),
    "inner.kernel": ("embed", "feed_forward"),
    "inner.bias": ("feed_forward",),
    "outer.kernel": ("feed_forward", "embed"),
}
"""For `Traits.axes`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """What all layers of a stack have in common.

    Attributes:
      attention_bias: Whether queries, values and outputs have one. A key's would not change the softmax.
      lora_rank: If not 0, every dense layer has an update of this rank beside its kernel.
      remat: Keep only each layer's input for the backward pass.
    """

    width: int
    heads: int
    inner: int
    activation: Callable[[Array], Array]
    attention_bias: bool
    epsilon: float
    dropout: float
    attention_dropout: float = 0.0
    inner_dropout: float = 0.0
    lora_rank: int = 0
    remat: bool = False
    dtype: DTypeLike = jnp.float32
    param_dtype: DTypeLike = jnp.float32

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.epsilon, self.dtype, self.param_dtype, use_fast_variance=False)


class KeyValues(NamedTuple):
    keys: Float[Array, "B H S d"]
    values: Float[Array, "B H S d"]


class Source(NamedTuple):
    """The encoder's output as each decoder layer sees it. `real` is False for padding, if there is any."""

    layers: tuple[KeyValues, ...]
    real: Bool[Array, "B S"] | None


class Cache(NamedTuple):
    """Each decoder layer's keys and values for the first `time` tokens. All examples have the same time."""

    layers: tuple[KeyValues, ...]
    time: Int[Array, "N"]


def sinusoids(positions: Int[Array, "..."], width: int) -> Float[Array, "... D"]:
    """Sines and then cosines, whose wavelengths grow geometrically from 2 pi to 10,000 times that."""
    rates = jax.lax.broadcast(np.geomspace(1, 1e-4, width // 2, dtype=np.float32), positions.shape)
    angles = positions[..., None] * rates
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Dense(nn.Module):
    """x W + b. With LoRA (Hu et al., 2021) it adds x A B, where B starts at zero."""

    design: Design
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "B T _"]) -> Float[Array, "B T features"]:
        design, init, zeros = self.design, nn.initializers.glorot_uniform(), nn.initializers.zeros

        def weights(name: str, init: Callable[..., Array], *shape: int) -> Array:
            return self.param(name, init, shape, design.param_dtype).astype(design.dtype)

        y = x @ weights("kernel", init, x.shape[-1], self.features)
        if rank := design.lora_rank:
            low = x @ weights("lora_down", nn.initializers.lecun_uniform(), x.shape[-1], rank)
            y += low @ weights("lora_up", zeros, rank, self.features)
        return y + weights("bias", zeros, self.features)[None, None] if self.use_bias else y


def merge_lora(params: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters for the same layers without LoRA, which compute the same."""
    merged: dict[str, Any] = {
        name: merge_lora(x) if isinstance(x, Mapping) else x for name, x in params.items()
    }
    if "lora_up" in merged:
        merged["kernel"] = merged["kernel"] + merged.pop("lora_down") @ merged.pop("lora_up")
    return merged


class Attention(nn.Module):
    """Multi-head attention. Keys and values are projected on their own, so that decoding can keep them."""

    design: Design

    def setup(self) -> None:
        design = self.design
        self.query, self.value, self.output = (
            Dense(design, design.width, design.attention_bias) for _ in range(3)
        )
        self.key = Dense(design, design.width, use_bias=False)

    def project(self, x: Float[Array, "B S D"]) -> KeyValues:
        return KeyValues(self._heads(self.key(x)), self._heads(self.value(x)))

    def __call__(
        self, x: Float[Array, "N T D"], seen: KeyValues, visible: Bool[Array, "B T S"] | None, train: bool
    ) -> tuple[Float[Array, "N T D"], Float[Array, "N H T S"]]:
        """The output, and the weights, which cost nothing unless they are used.

        N may be a multiple of B: the hypotheses of a beam then share their source's keys and values.
        """
        (rows, length, width), (sources, heads, size, _) = x.shape, seen.keys.shape
        query = self._heads(self.query(x).reshape(sources, -1, width))
        key = self.make_rng("dropout") if train else None
        attended = attention(query, *seen, visible, self.design.attention_dropout, key)
        weights = attention_weights(query, seen.keys, visible).reshape(sources, heads, -1, length, size)
        output = self.output(attended.swapaxes(1, 2).reshape(x.shape))
        return output, weights.swapaxes(1, 2).reshape(rows, heads, length, size)

    def _heads(self, x: Float[Array, "B T D"]) -> Float[Array, "B H T d"]:
        x = nn.with_logical_constraint(x, ("batch", "length", "heads"))
        return x.reshape(*x.shape[:2], self.design.heads, -1).swapaxes(1, 2)


class FeedForward(nn.Module):
    design: Design

    @nn.compact
    def __call__(self, x: Float[Array, "B T D"], train: bool) -> Float[Array, "B T D"]:
        design = self.design
        x = design.activation(Dense(design, design.inner, name="inner")(x))
        x = nn.with_logical_constraint(x, ("batch", "length", "feed_forward"))
        return Dense(design, design.width, name="outer")(Dropout(design.inner_dropout)(x, train))


class EncoderLayer(nn.Module):
    design: Design

    def setup(self) -> None:
        design = self.design
        self.attention_norm, self.attention = design.norm(), Attention(design)
        self.feed_forward_norm, self.feed_forward = design.norm(), FeedForward(design)
        self.drop = Dropout(design.dropout)

    def __call__(self, x: Float[Array, "B S D"], visible: Array | None, train: bool) -> Float[Array, "B S D"]:
        y = self.attention_norm(nn.with_logical_constraint(x, ("batch", "length", "embed")))
        x += self.drop(self.attention(y, self.attention.project(y), visible, train)[0], train)
        return x + self.drop(self.feed_forward(self.feed_forward_norm(x), train), train)


class DecoderLayer(nn.Module):
    design: Design

    def setup(self) -> None:
        design = self.design
        self.attention_norm, self.attention = design.norm(), Attention(design)
        self.cross_attention_norm, self.cross_attention = design.norm(), Attention(design)
        self.feed_forward_norm, self.feed_forward = design.norm(), FeedForward(design)
        self.drop = Dropout(design.dropout)

    def __call__(
        self,
        x: Float[Array, "N T D"],
        source: KeyValues,
        visible: Array | None,
        past: KeyValues | None,
        time: Int[Array, ""] | int,
        train: bool,
    ) -> tuple[Float[Array, "N T D"], KeyValues, Float[Array, "N H T S"]]:
        """The output for the tokens from `time` on, `past` with them added, and the weights of the source."""
        y = self.attention_norm(nn.with_logical_constraint(x, ("batch", "length", "embed")))
        seen = self.attention.project(y)
        if past is not None:
            seen = jax.tree.map(lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, time, 2), past, seen)
        causal = jnp.arange(seen.keys.shape[2])[None] <= time + jnp.arange(x.shape[1])[:, None]
        x += self.drop(self.attention(y, seen, causal[None], train)[0], train)
        attended, weights = self.cross_attention(self.cross_attention_norm(x), source, visible, train)
        x += self.drop(attended, train)
        return x + self.drop(self.feed_forward(self.feed_forward_norm(x), train), train), seen, weights


def _run(layer: Any, train: bool, *inputs: Any) -> Any:
    """For its gradient, a layer keeps its products; or with `remat`, only its inputs."""
    if not train:
        return layer(*inputs, False)
    policy = None if layer.design.remat else COSTLY
    return nn.remat(lambda own, *inputs: own(*inputs, True), policy=policy)(layer, *inputs)


def _visible(real: Bool[Array, "B S"] | None) -> Bool[Array, "B 1 S"] | None:
    return None if real is None else real[:, None]


class Encoder(nn.Module):
    design: Design
    depth: int

    def setup(self) -> None:
        self.layers = [EncoderLayer(self.design) for _ in range(self.depth)]
        self.final_norm, self.drop = self.design.norm(), Dropout(self.design.dropout)

    def __call__(
        self, x: Float[Array, "B S D"], real: Bool[Array, "B S"] | None, train: bool
    ) -> Float[Array, "B S D"]:
        x = self.drop(x, train).astype(self.design.dtype)
        for layer in self.layers:
            x = _run(layer, train, x, _visible(real))
        return self.final_norm(x)


class Decoder(nn.Module):
    design: Design
    depth: int

    def setup(self) -> None:
        self.layers = [DecoderLayer(self.design) for _ in range(self.depth)]
        self.final_norm, self.drop = self.design.norm(), Dropout(self.design.dropout)

    def source(self, encoded: Float[Array, "B S D"], real: Bool[Array, "B S"] | None) -> Source:
        return Source(tuple(layer.cross_attention.project(encoded) for layer in self.layers), real)

    def empty_cache(self, rows: int, steps: int) -> Cache:
        design = self.design
        zeros = jnp.zeros((rows, design.heads, steps, design.width // design.heads), design.dtype)
        return Cache((KeyValues(zeros, zeros),) * self.depth, jnp.zeros(rows, jnp.int32))

    def __call__(
        self, x: Float[Array, "N T D"], source: Source, cache: Cache | None, train: bool
    ) -> tuple[Float[Array, "N T D"], Cache, list[Float[Array, "N H T S"]]]:
        """Reads the tokens after those in `cache`. It also gives each layer's weights of the source."""
        pasts, time = ((None,) * self.depth, 0) if cache is None else (cache.layers, cache.time[0])
        x, kept, weights = self.drop(x, train).astype(self.design.dtype), [], []
        for layer, own, past in zip(self.layers, source.layers, pasts, strict=True):
            x, seen, attended = _run(layer, train, x, own, _visible(source.real), past, time)
            kept.append(seen)
            weights.append(attended)
        return self.final_norm(x), Cache(tuple(kept), jnp.full(x.shape[:1], time + x.shape[1])), weights
