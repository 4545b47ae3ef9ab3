"""Training-time changes to waveforms and features, on the device.

Random numbers are drawn with the batch as their first axis, so an example's do not depend on later examples.
"""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio.features import Features, Waveforms
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.ops.dropout import random_bits
from jaxspeech.ops.per_device import over_rows
from jaxspeech.ops.shapes import Array, Bool, Float, Int

_ECHO_SECONDS = 0.28
RESPONSE_SECONDS = 0.5
"""How much of a measured room's response is used."""
_COLOUR_HERTZ = (100, 300, 700, 1500, 3000, 5000, 8000)


@dataclasses.dataclass(frozen=True)
class AugmentHParams(Group):
    """Augmentation. Zero turns each kind off."""

    augment_prob: float = hparam(1.0, "Chance that a clip's waveform is changed at all.", least=0, most=1)
    shift_ms: float = hparam(0.0, "Largest shift in time, either way.", least=0)
    speed_change: float = hparam(0.0, "Largest change of speed and pitch, as a fraction.", least=0, below=1)
    gain_db: float = hparam(0.0, "Largest change of level, either way.", least=0, most=100)
    noise_prob: float = hparam(0.0, "Chance of mixing noise into a clip.", least=0, most=1)
    noise_snr_db: float = hparam(5.0, "Lowest ratio of clip to noise; the highest is 30 dB more.")
    noise_volume: float | None = hparam(
        None, "If set, noise is mixed in at up to this share of its own level, and not by ratio.", least=0
    )
    talker_prob: float = hparam(0.0, "Chance that someone else talks during a clip.", least=0, most=1)
    talker_snr_db: float = hparam(
        5.0, "Lowest ratio of a clip's loudest half second to that talker; the highest is 25 dB more."
    )
    reverb_prob: float = hparam(0.0, "Chance of playing a clip in a room.", least=0, most=1)
    lowpass_prob: float = hparam(
        0.0, "Chance of cutting the high frequencies, as a telephone or an 8 kHz file does.", least=0, most=1
    )
    highpass_prob: float = hparam(
        0.0,
        "Chance of cutting the low frequencies, as a telephone or a small microphone does.",
        least=0,
        most=1,
    )
    colour_db: float = hparam(0.0, "Largest change of tone from a microphone, either way.", least=0, most=40)


@dataclasses.dataclass(frozen=True)
class MaskHParams(Group):
    """SpecAugment."""

    time_masks: int = hparam(0, "SpecAugment masks over time. Raw samples get none.", least=0)
    time_mask_width: int = hparam(10, "Most frames in one.", least=0)
    frequency_masks: int = hparam(0, "SpecAugment masks over frequency.", least=0)
    frequency_mask_width: int = hparam(5, "Most bands in one.", least=0)
    mask_with: Literal["mean", "zero"] = hparam("mean", "What a mask holds: the clip's mean value, or 0.")


def change_waveform(
    x: Waveforms,
    hparams: AugmentHParams,
    sample_rate: int,
    *,
    key: Array,
    noise: Any = None,
    talker: Any = None,
    room: Any = None,
) -> Waveforms:
    """Shifts and stretches, mixes in other sound, filters, changes the level, and clips to full scale.

    Args:
      noise: Waveforms like `x`, for `noise_prob`.
      talker: The same, for `talker_prob`.
      room: For each example a measured impulse response. Where it is absent or zero, one is synthesised.
    """
    original, (shift, speed, gain, ratio, mixed, changed) = x, _draws(key, len(x), 6)
    if hparams.shift_ms or hparams.speed_change:
        samples = jnp.round((2 * shift - 1) * hparams.shift_ms * sample_rate / 1000)
        x = resample(x, samples, 1 + (2 * speed - 1) * hparams.speed_change)
    clean = x
    if hparams.talker_prob:
        talks, ratio_to_talker = _draws(jax.random.fold_in(key, 2), len(x), 2)
        level = _loudest_rms(x, sample_rate) / (_rms(talker) + 1e-4)
        level *= 10 ** (-(hparams.talker_snr_db + 25 * ratio_to_talker) / 20)
        x = x + jnp.where(talks < hparams.talker_prob, level, 0) * talker
    if hparams.noise_prob:
        if hparams.noise_volume is None:
            level = _rms(clean) / (_rms(noise) + 1e-6) * 10 ** (-(hparams.noise_snr_db + 30 * ratio) / 20)
        else:
            level = ratio * hparams.noise_volume
        x = x + jnp.where(mixed < hparams.noise_prob, level, 0) * noise
    if hparams.reverb_prob or hparams.lowpass_prob or hparams.highpass_prob or hparams.colour_db:
        x = _through_a_channel(x, room, hparams, sample_rate, jax.random.fold_in(key, 1))
    if hparams.gain_db:
        x = x * 10 ** ((2 * gain - 1) * hparams.gain_db / 20)
    return jnp.where(changed < hparams.augment_prob, jnp.clip(x, -1, 1), original)


def _through_a_channel(x: Waveforms, room: Any, hparams: AugmentHParams, rate: int, key: Array) -> Waveforms:
    """Applies a room's response and a microphone's, in one product of spectra."""
    (rows, length), (in_room, decay, wetness, is_cut, cut) = x.shape, _draws(key, len(x), 5)
    in_room = in_room < hparams.reverb_prob
    response = _synthesised_room(
        decay, in_room * 10 ** (0.9 * wetness - 0.75), rate, jax.random.fold_in(key, 1)
    )
    if room is not None:
        response = jnp.pad(response, ((0, 0), (0, room.shape[1] - response.shape[1])))
        norm = jnp.linalg.norm(room, axis=1, keepdims=True)
        response = jnp.where(in_room & (norm > 0), room / (norm + 1e-9), response)
    size = -(-(length + response.shape[1]) // 4096) * 4096
    hertz = np.fft.rfftfreq(size, 1 / rate).astype(np.float32)[None]
    corner = jnp.where(is_cut < hparams.lowpass_prob, 3500 + 3500 * cut**3, rate)
    passed = jnp.clip((corner - hertz) / 400 + 0.5, 0, 1)
    if hparams.highpass_prob or hparams.colour_db:
        passed *= _microphone(rows, hertz, hparams, jax.random.fold_in(key, 2))

    def filtered(x: Array, response: Array, passed: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(x, size) * jnp.fft.rfft(response, size) * passed)[:, :length]

    return over_rows(filtered)(x, response, passed)


def _synthesised_room(decay: Array, wet: Array, rate: int, key: Array) -> Waveforms:
    """The direct sound, and `wet` times as much of noise that falls by 60 dB in 0.1 to 0.7 seconds."""
    seconds = np.arange(int(_ECHO_SECONDS * rate), dtype=np.float32)[None] / rate
    echo = (random_bits(key, (len(wet), seconds.size)) / 2.0**31 - 1) * jnp.exp(
        -6.9 * seconds / (0.1 + 0.6 * decay)
    )
    return ((seconds == 0) + wet * echo / jnp.linalg.norm(echo, axis=1, keepdims=True)) / jnp.sqrt(1 + wet**2)


def _microphone(rows: int, hertz: np.ndarray, hparams: AugmentHParams, key: Array) -> Float[Array, "B F"]:
    """A gain for each frequency: a smooth random curve, and perhaps a cut below 100 to 400 Hz."""
    is_cut, cut, *knots = _draws(key, rows, 2 + len(_COLOUR_HERTZ))
    hats = np.array([np.interp(hertz[0], _COLOUR_HERTZ, one) for one in np.eye(len(knots))], np.float32)
    decibels = hparams.colour_db * (2 * jnp.concatenate(knots, axis=1) - 1) @ hats
    corner = jnp.where(is_cut < hparams.highpass_prob, 100 + 300 * cut, 0)
    return 10 ** (decibels / 20) / (1 + (corner / (hertz + 1)) ** 4)


def _draws(key: Array, rows: int, count: int) -> Float[Array, "count B 1"]:
    return jax.random.uniform(key, (rows, count)).T[:, :, None]


def resample(x: Waveforms, delay: Float[Array, "B 1"], speed: Float[Array, "B 1"]) -> Waveforms:
    """Plays each row at `speed` about its middle, `delay` samples late, with zeros beyond its ends."""
    length = x.shape[1]
    place = (jnp.arange(length)[None] - delay - length // 2) * speed + length // 2
    before = jnp.floor(place)
    padded, index = jnp.pad(x, ((0, 0), (2, 2))), jnp.clip(before.astype(jnp.int32), -2, length) + 2
    left, right = (jnp.take_along_axis(padded, index + i, axis=1, mode="promise_in_bounds") for i in (0, 1))
    return left + (place - before) * (right - left)


def mask_features(
    features: Features, hparams: MaskHParams, lengths: Int[Array, "B"] | None = None, *, key: Array
) -> Features:
    """SpecAugment (Park et al., arXiv:1904.08779): stripes over time and over frequency.

    With `lengths`, only so many frames of each example are masked, and all stripes over time hide at most
    a fifth of them.
    """
    if not (hparams.time_masks or hparams.frequency_masks):
        return features
    rows, frames, bands, _ = features.shape
    time_key, band_key = jax.random.split(key)
    real: Any = frames if lengths is None else lengths[:, None, None]
    widest = real if lengths is None else real // (5 * max(hparams.time_masks, 1))
    over_time = hparams.time_masks, jnp.minimum(hparams.time_mask_width, widest)
    over_bands = hparams.frequency_masks, min(hparams.frequency_mask_width, bands)
    in_time = _stripes(rows, frames, real, *over_time, time_key)
    in_bands = _stripes(rows, bands, bands, *over_bands, band_key)
    is_real = jnp.arange(frames)[None, :, None] < real
    hidden = ((in_time[:, :, None] | in_bands[:, None]) & is_real)[..., None]
    filling = features.mean((1, 2), keepdims=True) if hparams.mask_with == "mean" else 0
    return jnp.where(hidden, filling, features)


def _stripes(rows: int, size: int, within: Any, count: int, widest: Any, key: Array) -> Bool[Array, "B size"]:
    draws = jax.random.uniform(key, (rows, count, 2))
    width = jnp.floor(draws[..., :1] * (widest + 1))
    start = jnp.floor(draws[..., 1:] * (within - width + 1))
    places = jnp.arange(size)[None, None]
    return ((places >= start) & (places < start + width)).any(axis=1)


def _rms(x: Waveforms) -> Float[Array, "B 1"]:
    return jnp.sqrt(jnp.square(x).mean(axis=1, keepdims=True))


def _loudest_rms(x: Waveforms, sample_rate: int) -> Float[Array, "B 1"]:
    """That of the loudest half second, to the nearest tenth."""
    tenth = min(sample_rate // 10, x.shape[1])
    energy = jnp.square(x[:, : x.shape[1] // tenth * tenth]).reshape(len(x), -1, tenth).mean(-1)
    sums = jax.lax.reduce_window(energy, 0.0, jax.lax.add, (1, 5), (1, 1), "SAME")
    return jnp.sqrt(sums.max(axis=1, keepdims=True) / 5)
