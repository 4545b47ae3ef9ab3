"""A small convolutional network that hears a stream frame by frame, and remembers a few seconds of it."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.models.protocols import Spotted
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.shapes import Array, Float

_TAPS = 5
_PRIOR = -3.0
"""A keyword's logit before training."""


@dataclasses.dataclass(frozen=True)
class CausalConvHParams(Group):
    """The causal convolutional network."""

    front_channels: int = hparam(32, "Channels of the convolutions over time and frequency.", least=1)
    width: int = hparam(128, "Channels of the blocks over time.", least=1)
    dilations: tuple[int, ...] = hparam(
        (1, 2, 4, 1, 2, 2),
        "One for each block, which sees four times that many steps into the past.",
        least=1,
    )
    dropout: float = hparam(0.0, "Dropout rate of each block's output.", least=0, below=1)


def _patches(x: Float[Array, "B T F C"], frames: int, bands: int) -> Float[Array, "B T/2 F/2 _"]:
    """What a convolution with a stride of 2 sees. As a dense layer on these, it is quick on every device."""
    x = jnp.pad(x, ((0, 0), (0, 0), (bands // 2, bands // 2), (0, 0)))
    times, places = x.shape[1] - frames + 1, x.shape[2] - bands + 1
    x = jnp.concatenate([jax.lax.slice_in_dim(x, f, f + places, 2, axis=2) for f in range(bands)], axis=-1)
    return jnp.concatenate([jax.lax.slice_in_dim(x, t, t + times, 2, axis=1) for t in range(frames)], axis=-1)


class Block(nn.Module):
    """x + a gated feed-forward network of a depthwise convolution over the past."""

    dilation: int
    dropout: float
    dtype: DTypeLike = jnp.float32
    param_dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "B T D"], past: Array, train: bool
    ) -> tuple[Float[Array, "B T D"], Array]:
        types: dict[str, Any] = {"dtype": self.dtype, "param_dtype": self.param_dtype}
        (_, length, width), seen = x.shape, jnp.concatenate([past, x], axis=1)
        taps = self.param("taps", nn.initializers.normal(_TAPS**-0.5), (_TAPS, width), self.param_dtype)
        taps = taps.astype(self.dtype)
        y = sum(tap[None, None] * seen[:, i * self.dilation :][:, :length] for i, tap in enumerate(taps))
        y = nn.relu(nn.Dense(2 * width, **types, name="inner")(nn.LayerNorm(**types)(y)))
        y = nn.Dense(width, **types, name="outer")(y)
        return x + Dropout(self.dropout)(y, train), seen[:, length:]


class CausalConv(nn.Module):
    """A causal network for keywords in a stream, with a logit for each label at every fourth frame.

    Two convolutions over time and frequency are followed by residual blocks of dilated convolutions over
    time. Its memory is each convolution's last inputs, so that every frame is computed once.

    >>> model, features = CausalConv(CausalConvHParams(), labels=10), jnp.zeros((1, 80, 40, 1))
    >>> variables = model.init(jax.random.key(0), features)
    >>> memory = model.initial_memory(features[:, :4])
    >>> spotted, memory = model.apply(variables, features[:, :8], memory, method="stream")
    >>> spotted.logits.shape
    (1, 2, 10)

    Attributes:
      hparams: Its sizes.
      labels: The number of labels.
      dtype: The type of activations and products. The logits are float32.
      param_dtype: The type of the weights.
    """

    hparams: CausalConvHParams
    labels: int
    dtype: DTypeLike = jnp.float32
    param_dtype: DTypeLike = jnp.float32

    stride = 4

    def __call__(
        self, features: Float[Array, "B T F C"], weight: Any = None, *, train: bool = False
    ) -> Array:
        """The logits at each step of a stream that starts with these features."""
        return self.hear(features, self.initial_memory(features), train)[0]

    def stream(self, features: Float[Array, "B T F C"], memory: list[Array]) -> tuple[Spotted, list[Array]]:
        logits, _, memory = self.hear(features, memory)
        return Spotted(logits), memory

    @nn.nowrap
    def initial_memory(self, features: Float[Array, "B T F C"]) -> list[Array]:
        (rows, _, bands, channels), own = features.shape, self.hparams
        shapes: list[tuple[int, ...]] = [(2, bands, channels), (1, -(-bands // 2), own.front_channels)]
        shapes += [((_TAPS - 1) * dilation, own.width) for dilation in own.dilations]
        return [jnp.zeros((rows, *shape), self.dtype) for shape in shapes]

    @nn.compact
    def hear(
        self, features: Float[Array, "B T F C"], memory: list[Array], train: bool = False
    ) -> tuple[Float[Array, "B S K"], Float[Array, "B S D"], list[Array]]:
        """The logits, the features that they come from, and the next memory."""
        own, kept = self.hparams, []
        dense = functools.partial(nn.Dense, dtype=self.dtype, param_dtype=self.param_dtype)
        norm = functools.partial(nn.LayerNorm, dtype=self.dtype, param_dtype=self.param_dtype)
        x = (features / 4 + 1).astype(self.dtype)  # Log-mel energies then lie around 0.
        for past, bands in zip(memory, (5, 3), strict=False):
            seen = jnp.concatenate([past, x], axis=1)
            kept.append(seen[:, x.shape[1] :])
            x = nn.relu(dense(own.front_channels)(_patches(seen, past.shape[1] + 2, bands)))
        x = norm()(dense(own.width)(x.reshape(*x.shape[:2], -1)))
        for past, dilation in zip(memory[2:], own.dilations, strict=True):
            x, seen = Block(dilation, own.dropout, self.dtype, self.param_dtype)(x, past, train)
            kept.append(seen)
        x = norm(dtype=jnp.float32)(x)
        head = dense(self.labels, dtype=jnp.float32, kernel_init=nn.initializers.normal(0.02), name="logits")
        return head(x) + _PRIOR, x, kept
