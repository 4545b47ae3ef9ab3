"""Spectral features, computed on the device from waveforms."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal

import jax.numpy as jnp
import numpy as np

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam
from jaxspeech.ops.phase import arctan2

if TYPE_CHECKING:
    from jaxtyping import Array, Complex, Float


@dataclasses.dataclass(frozen=True)
class FeatureHParams(Group):
    """What the model sees of a waveform."""

    features: Literal["log_mel", "amplitude_phase"] = hparam(
        "log_mel", "Log-mel energies, or the Kaggle CNN's two planes."
    )
    frame_length: int = hparam(400, "Samples in a frame.", least=2)
    frame_step: int = hparam(160, "Samples between frames.", least=1)
    fft_length: int = hparam(512, "Size of the DFT; even.", least=2)
    mel_bands: int = hparam(40, "Bands of `log_mel`.", least=1)
    mel_floor: float = hparam(1e-6, "Added to the energies before the logarithm.", above=0)

    def validate(self) -> None:
        if self.fft_length < self.frame_length or self.fft_length % 2:
            raise UserError(
                f"fft_length={self.fft_length} must be even and at least frame_length={self.frame_length}"
            )


def compute(
    waveform: Float[Array, "B L"], hparams: FeatureHParams, sample_rate: int
) -> Float[Array, "B T F C"]:
    """The features that `hparams` names, of int16 samples divided by 32768."""
    if hparams.features == "amplitude_phase":
        return amplitude_phase(stft(waveform * (32768 / 32767), hparams))  # The original's scale.
    spectrum = stft(waveform, hparams)
    filters = mel_filters(sample_rate, hparams.fft_length, hparams.mel_bands)
    energies = jnp.matmul(spectrum.real**2 + spectrum.imag**2, filters, precision="highest")
    return jnp.log(energies + hparams.mel_floor)[..., None]


def stft(waveform: Float[Array, "B L"], hparams: FeatureHParams) -> Complex[Array, "B T F"]:
    """The DFT of each whole frame under a periodic Hann window, with no centring."""
    length = hparams.frame_length
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)).astype(np.float32)
    return jnp.fft.rfft(frames(waveform, length, hparams.frame_step) * window[None, None], hparams.fft_length)


def frames(waveform: Float[Array, "B L"], length: int, step: int) -> Float[Array, "B T length"]:
    """Frame t is `waveform[t * step : t * step + length]`, built from slices and not a gather."""
    rows, samples = waveform.shape
    if samples < length:
        raise UserError(f"a clip of {samples} samples is shorter than frame_length={length}")
    count, hops = 1 + (samples - length) // step, -(-length // step)
    needed = (count + hops - 1) * step
    blocks = jnp.pad(waveform[:, :needed], ((0, 0), (0, max(needed - samples, 0)))).reshape(rows, -1, step)
    return jnp.concatenate([blocks[:, i : i + count] for i in range(hops)], axis=-1)[..., :length]


def amplitude_phase(spectrum: Complex[Array, "B T F"]) -> Float[Array, "B T F 2"]:
    """ln(1 + |S|) and the phase over pi."""
    # The first and last bins are real. An FFT's rounding there would turn a phase of +1 into -1.
    inner = np.arange(spectrum.shape[-1]) % (spectrum.shape[-1] - 1) != 0
    real, imaginary = spectrum.real, jnp.where(inner[None, None], spectrum.imag, 0)
    amplitude = jnp.sqrt(real**2 + imaginary**2)
    return jnp.stack([jnp.log1p(amplitude), arctan2(imaginary, real) / np.pi], axis=-1)


def mel_filters(sample_rate: int, fft_length: int, bands: int) -> Float[np.ndarray, "F bands"]:
    """Triangles of height 1, evenly spaced on the HTK mel scale from 0 to the Nyquist frequency."""
    top = 2595 * np.log10(1 + sample_rate / 2 / 700)
    edges = 700 * (10 ** (np.linspace(0, top, bands + 2) / 2595) - 1)
    hertz = np.fft.rfftfreq(fft_length, 1 / sample_rate)[:, None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling)).astype(np.float32)
