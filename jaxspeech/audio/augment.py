"""Training-time changes to waveforms and features, on the device.

Every draw has the batch as its first axis, so a row's draws do not depend on rows after it.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxspeech.hparams import Group, hparam

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float


@dataclasses.dataclass(frozen=True)
class AugmentHParams(Group):
    """Augmentation. Zero turns each kind off."""

    shift_ms: float = hparam(0.0, "Largest shift in time, either way.", least=0)
    speed_change: float = hparam(0.0, "Largest change of speed and pitch, as a fraction.", least=0, below=1)
    gain_db: float = hparam(0.0, "Largest change of level, either way.", least=0, most=100)
    noise_prob: float = hparam(0.0, "Chance of mixing noise into a clip.", least=0, most=1)
    noise_snr_db: float = hparam(5.0, "Lowest ratio of clip to noise; the highest is 30 dB more.")
    time_masks: int = hparam(0, "SpecAugment masks over time. Raw samples get none.", least=0)
    time_mask_width: int = hparam(10, "Most frames in one.", least=0)
    frequency_masks: int = hparam(0, "SpecAugment masks over frequency.", least=0)
    frequency_mask_width: int = hparam(5, "Most bands in one.", least=0)


def change_waveform(
    x: Float[Array, "B L"],
    noise: Float[Array, "B L"],
    hparams: AugmentHParams,
    sample_rate: int,
    *,
    key: Array,
) -> Float[Array, "B L"]:
    """Shifts and stretches, mixes in `noise`, changes the level, and clips to full scale."""
    shift, speed, gain, ratio, mixed = jax.random.uniform(key, (len(x), 5)).T[:, :, None]
    if hparams.shift_ms or hparams.speed_change:
        samples = jnp.round((2 * shift - 1) * hparams.shift_ms * sample_rate / 1000)
        x = resample(x, samples, 1 + (2 * speed - 1) * hparams.speed_change)
    if hparams.noise_prob:
        level = _rms(x) / (_rms(noise) + 1e-6) * 10 ** (-(hparams.noise_snr_db + 30 * ratio) / 20)
        x = x + jnp.where(mixed < hparams.noise_prob, level, 0) * noise
    if hparams.gain_db:
        x = x * 10 ** ((2 * gain - 1) * hparams.gain_db / 20)
    return jnp.clip(x, -1, 1)


def resample(
    x: Float[Array, "B L"], delay: Float[Array, "B 1"], speed: Float[Array, "B 1"]
) -> Float[Array, "B L"]:
    """Plays each row at `speed` about its middle, `delay` samples late, with zeros beyond its ends."""
    length = x.shape[1]
    place = (jnp.arange(length)[None] - delay - length // 2) * speed + length // 2
    before = jnp.floor(place)
    padded, index = jnp.pad(x, ((0, 0), (2, 2))), jnp.clip(before.astype(jnp.int32), -2, length) + 2
    left, right = (jnp.take_along_axis(padded, index + i, axis=1, mode="promise_in_bounds") for i in (0, 1))
    return left + (place - before) * (right - left)


def mask_features(
    features: Float[Array, "B T F C"], hparams: AugmentHParams, *, key: Array
) -> Float[Array, "B T F C"]:
    """SpecAugment (Park et al., arXiv:1904.08779): stripes take the clip's mean value."""
    if not (hparams.time_masks or hparams.frequency_masks):
        return features
    rows, frames, bands, _ = features.shape
    time_key, band_key = jax.random.split(key)
    in_time = _stripes(rows, frames, hparams.time_masks, hparams.time_mask_width, time_key)
    in_bands = _stripes(rows, bands, hparams.frequency_masks, hparams.frequency_mask_width, band_key)
    hidden = in_time[:, :, None, None] | in_bands[:, None, :, None]
    return jnp.where(hidden, features.mean((1, 2), keepdims=True), features)


def _stripes(rows: int, size: int, count: int, widest: int, key: Array) -> Bool[Array, "B size"]:
    draws = jax.random.uniform(key, (rows, count, 2))
    width = jnp.floor(draws[..., :1] * (min(widest, size) + 1))
    start = jnp.floor(draws[..., 1:] * (size - width + 1))
    places = jnp.arange(size)[None, None]
    return ((places >= start) & (places < start + width)).any(axis=1)


def _rms(x: Float[Array, "B L"]) -> Float[Array, "B 1"]:
    return jnp.sqrt(jnp.square(x).mean(axis=1, keepdims=True))
