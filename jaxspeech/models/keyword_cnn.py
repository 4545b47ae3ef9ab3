"""The keyword CNN of Alex Ozerin's baseline for Kaggle's TensorFlow Speech Recognition Challenge.

An input norm; blocks of 3x3 convolution, batch norm, ELU and 2x2 max pooling; the mean of global
max and average pooling; two dense layers.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam
from jaxspeech.models.filterbank import Filterbank
from jaxspeech.models.moments import Moments
from jaxspeech.ops.conv_pool import conv_pool, rows_third
from jaxspeech.ops.dropout import dropout
from jaxspeech.ops.elu import elu

if TYPE_CHECKING:
    from jaxtyping import Array, Float

_EPSILON = 1e-3
_glorot = nn.initializers.glorot_uniform()


@dataclasses.dataclass(frozen=True)
class KeywordCnnHParams(Group):
    """The keyword CNN."""

    channels: tuple[int, ...] = hparam((16, 32, 64, 128), "Width of each block.", least=1)
    hidden_size: int = hparam(128, "Width of the dense layer.", least=1)
    keep_prob: float = hparam(0.5, "Chance that dropout keeps a dense unit.", above=0, most=1)
    use_batch_norm: bool = hparam(True, "Normalise in the blocks; if not, they have biases.")
    batch_norm_decay: float = hparam(0.999, "Decay of the moving statistics.", least=0, below=1)

    def validate(self) -> None:
        if not self.channels:
            raise UserError("hparam 'channels' needs at least one block")


class Block(nn.Module):
    """Convolution, norm, ELU and pooling. It pools first, which gives the same result."""

    hparams: KeywordCnnHParams
    channels: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "H W B C"], weight: Array | None, input_offset: Array | None = None
    ) -> Float[Array, "H/2 W/2 B O"]:
        kernel = self.param("kernel", _glorot, (3, 3, x.shape[-1], self.channels))
        offset = self.param("offset", nn.initializers.zeros, (self.channels,))
        if input_offset is not None:
            # Adding the offset to x would call for the gradient of every input value. As the
            # kernel of a channel of ones, it gets its gradient with the other weights.
            folded = (kernel * input_offset[None, None, :, None]).sum(2, keepdims=True)
            kernel = jnp.concatenate([kernel, folded], axis=2)
            x = jnp.concatenate([x, jnp.ones_like(x[..., :1])], axis=-1)
        y, total, squares = conv_pool(x, kernel)
        if self.hparams.use_batch_norm:
            moments = Moments(self.hparams.batch_norm_decay, name="norm")
            y = _standardise(y, *moments.of_rows(total, squares, x.shape[0] * x.shape[1], weight))
        return elu(y + offset[None, None, None])


class KeywordCnn(nn.Module):
    """Maps features to logits. In training it needs the `dropout` stream of random numbers."""

    hparams: KeywordCnnHParams
    num_classes: int

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "B T F C"],
        weight: Float[Array, "B"] | None = None,
        *,
        train: bool = False,
    ) -> Float[Array, "B K"]:
        """Rows whose `weight` is 0 are left out of the batch statistics."""
        if features.shape[2] == 1:  # Raw samples.
            features = Filterbank(length=400, step=160, bands=40, name="filterbank")(features)
        hparams, (rows, frames, bands, planes) = self.hparams, features.shape
        if min(frames, bands) < 2 ** len(hparams.channels):
            raise UserError(
                f"features of {frames} frames by {bands} bands are too small for "
                f"{len(hparams.channels)} blocks; shorten 'channels', or use longer clips or more bands"
            )
        weight = (jnp.ones(rows) if weight is None else weight) if train else None

        moments = Moments(hparams.batch_norm_decay, name="input_norm")
        lines = features.reshape(rows, frames, -1)  # A last axis of 1 or 2 would not vectorise.
        total, squares = (part.sum(1).reshape(rows, bands, planes).sum(1) for part in (lines, lines**2))
        x = rows_third(_standardise(features, *moments.of_rows(total, squares, frames * bands, weight)))
        offset = self.param("input_offset", nn.initializers.zeros, (planes,))
        for index, channels in enumerate(hparams.channels):
            x = Block(hparams, channels, name=f"block_{index}")(x, weight, None if index else offset)

        x = (x.max((0, 1)) + x.mean((0, 1))) / 2
        x = elu(nn.Dense(hparams.hidden_size, kernel_init=_glorot, name="hidden")(x))
        x = dropout(x, 1 - hparams.keep_prob, key=self.make_rng("dropout") if train else None)
        return nn.Dense(self.num_classes, kernel_init=_glorot, name="logits")(x)


def _standardise(x: Float[Array, "... C"], mean: Array, variance: Array) -> Float[Array, "... C"]:
    return (x - mean[None, None, None]) * jax.lax.rsqrt(variance + _EPSILON)[None, None, None]
