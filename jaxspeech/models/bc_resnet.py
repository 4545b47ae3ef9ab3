"""BC-ResNet (Kim et al., "Broadcasted Residual Learning for Efficient Keyword Spotting", arXiv:2106.04140).

A block filters over frequency, averages frequency away, filters over time, and adds the result back
to every bin. Arrays are laid out as `ops/planes.py` says.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam
from jaxspeech.models.filterbank import Filterbank
from jaxspeech.models.moments import Moments
from jaxspeech.ops import planes
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.fusion import apart

if TYPE_CHECKING:
    from jaxtyping import Array, Float

_BANDS, _SUB_BANDS, _EPSILON = 40, 5, 1e-5
_WIDTHS, _STRIDES = (1, 1.5, 2, 2.5), (1, 2, 2, 1)
# Within 1 / sqrt(fan_in). Flax traces an initialiser at every `apply`, and `jit` remembers the trace.
_uniform = jax.jit(nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"), static_argnums=(1, 2))


@dataclasses.dataclass(frozen=True)
class BcResNetHParams(Group):
    """BC-ResNet."""

    tau: float = hparam(3.0, "The width. The paper has 1, 1.5, 2, 3, 6 and 8.", least=0.25)
    blocks: tuple[int, ...] = hparam((2, 2, 4, 4), "Blocks in each of the four stages.", least=1)
    dropout: float = hparam(0.1, "Chance of dropping a channel of a block's time branch.", least=0, below=1)
    batch_norm_decay: float = hparam(0.9, "Decay of the moving statistics.", least=0, below=1)

    def validate(self) -> None:
        if len(self.blocks) != len(_WIDTHS):
            raise UserError(f"hparam 'blocks' needs a number for each of {len(_WIDTHS)} stages")


class Rows(NamedTuple):
    """How the last axis divides into rows. `real` is given in training, and is 0 in rows of padding."""

    frames: int
    real: Float[Array, "1 1 N"] | None

    def masked(self, x: Float[Array, "C F N"]) -> Float[Array, "C F N"]:
        """No convolution has a bias, so padding that is zero before one adds nothing to a norm after it."""
        return x if self.real is None else x * self.real


class Norm(nn.Module):
    """Batch norm of each channel, or of each of its `bands` equal parts of the frequencies."""

    decay: float
    bands: int = 1

    def __call__(self, x: Float[Array, "C F N"], rows: Rows) -> Float[Array, "C F N"]:
        scale, offset = self.affine(x, rows)
        return x * scale + offset

    @nn.compact
    def affine(
        self, x: Float[Array, "C F N"], rows: Rows
    ) -> tuple[Float[Array, "C F 1"], Float[Array, "C F 1"]]:
        groups, bins = len(x) * self.bands, x.shape[1] // self.bands
        total, squares = (part.sum(2).reshape(groups, bins).sum(1) for part in (x, x * x))
        count = None if rows.real is None else rows.real.sum() * bins
        mean, variance = Moments(self.decay, name="moments")(total, squares, count)
        scale = self.param("scale", nn.initializers.ones, (groups,)) * jax.lax.rsqrt(variance + _EPSILON)
        offset = self.param("offset", nn.initializers.zeros, (groups,)) - mean * scale
        return apart(tuple(jnp.repeat(own, bins).reshape(len(x), -1, 1) for own in (scale, offset)))


class Projection(nn.Module):
    """A 1x1 convolution, a norm and a ReLU."""

    channels: int
    decay: float

    @nn.compact
    def __call__(self, x: Float[Array, "C F N"], rows: Rows) -> Float[Array, "O F N"]:
        x = planes.pointwise(x, self.param("kernel", _uniform, (len(x), self.channels)))
        return planes.relu(rows.masked(Norm(self.decay, name="norm")(x, rows)))


class Block(nn.Module):
    """`projects` is for the first block of a stage, which changes the width and has no shortcut."""

    hparams: BcResNetHParams
    channels: int
    stride: int
    dilation: int
    projects: bool

    @nn.compact
    def __call__(self, x: Float[Array, "C F N"], rows: Rows) -> Float[Array, "O G N"]:
        channels, decay, train = self.channels, self.hparams.batch_norm_decay, rows.real is not None
        if self.projects:
            x = Projection(channels, decay, name="projection")(x, rows)
        convolve = planes.over_frequency_in_training if train else planes.over_frequency
        u = convolve(x, self.param("frequency_taps", _uniform, (3, channels)), self.stride)
        scale, offset = Norm(decay, _SUB_BANDS, name="frequency_norm").affine(u, rows)

        v = planes.per_channel(scale.swapaxes(1, 2), u) + offset.sum(1, keepdims=True)
        v = apart(rows.masked(v / u.shape[1]))
        v = planes.over_time(v, self.param("time_taps", _uniform, (3, channels)), rows.frames, self.dilation)
        v = nn.silu(Norm(decay, name="time_norm")(v, rows))
        v = planes.pointwise(v, self.param("kernel", _uniform, (channels, channels)))
        if train:
            kept = Dropout(self.hparams.dropout)(jnp.ones((v.shape[2] // rows.frames, channels)), train)
            v *= apart(jnp.repeat(kept.T, rows.frames, axis=1)[:, None])
        y = u * scale + offset + apart(v)
        return planes.relu(rows.masked(y if self.projects else y + x))


class BcResNet(nn.Module):
    """Maps 40 bands of features to logits. In training it needs the `dropout` stream of random numbers."""

    hparams: BcResNetHParams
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
            features = Filterbank(length=400, step=160, bands=_BANDS, name="filterbank")(features)
        if features.shape[2] != _BANDS:
            raise UserError(
                f"bc_resnet takes {_BANDS} bands, and these features have {features.shape[2]}; "
                f"set features=log_mel,mel_bands={_BANDS}, or use the model keyword_cnn"
            )
        hparams, base, decay = self.hparams, int(8 * self.hparams.tau), self.hparams.batch_norm_decay
        size, frames, _, inputs = features.shape
        real = jnp.repeat(jnp.ones(size) if weight is None else weight, frames)[None, None]
        rows = Rows(frames, apart(real) if train else None)

        x = rows.masked(features.transpose(3, 2, 0, 1).reshape(inputs, _BANDS, -1))
        x = apart(jnp.concatenate(planes.time_shifts(apart(x), 5, frames)))
        x = Projection(2 * base, decay, name="stem")(jnp.concatenate(planes.shifts(x, 5, 1, stride=2)), rows)

        for stage, (count, width, stride) in enumerate(zip(hparams.blocks, _WIDTHS, _STRIDES, strict=True)):
            for index in range(count):
                block = Block(
                    hparams,
                    int(base * width),
                    1 if index else stride,
                    2**stage,
                    not index,
                    name=f"block_{stage}_{index}",
                )
                x = block(x, rows)

        # A depthwise 5x5 convolution of the last five bins: a plane for each tap in time, then their sum.
        x = planes.per_channel(self.param("head_taps", _uniform, (25, len(x))).T.reshape(-1, 5, 5), x)
        x = jnp.asarray(sum(planes.time_shifts(x[:, tap : tap + 1], 5, frames)[tap] for tap in range(5)))
        x = Projection(4 * base, decay, name="head")(x, rows)
        pooled = x.reshape(len(x), size, frames).mean(2).T
        return nn.Dense(self.num_classes, kernel_init=_uniform, name="logits")(pooled)
