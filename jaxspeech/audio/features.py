"""Features of waveforms. The step computes them on the device, and the same code serves NumPy's arrays."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.errors import UserError
from jaxspeech.ops.forms import replaceable
from jaxspeech.ops.frames import frames, hann
from jaxspeech.ops.per_device import over_rows
from jaxspeech.ops.shapes import Array, Float

Waveforms = Float[Array, "B L"]
Features = Float[Array, "B T F C"]


@dataclasses.dataclass(frozen=True)
class FeatureHParams(Group):
    """What the model sees of a waveform."""

    features: Literal["log_mel", "mfcc", "raw", "amplitude_phase"] = hparam(
        "log_mel", "`amplitude_phase` is the Kaggle CNN's input: a spectrogram's amplitude and its phase."
    )
    frame_length: int = hparam(400, "Samples in a frame.", least=2)
    frame_step: int = hparam(160, "Samples between frames.", least=1)
    fft_length: int = hparam(512, "Size of the DFT; even.", least=2)
    centred: bool = hparam(False, "Reflect half a frame of samples at each end.")
    mel_bands: int = hparam(40, "Bands of `log_mel`, and behind `mfcc`.", least=2)
    mfcc_coefficients: int = hparam(20, "Coefficients that `mfcc` keeps.", least=2)
    mel_floor: float = hparam(1e-6, "Added to the energies before the logarithm.", above=0)

    def validate(self) -> None:
        if self.fft_length < self.frame_length or self.fft_length % 2:
            raise UserError(
                f"fft_length={self.fft_length} must be even and at least frame_length={self.frame_length}"
            )
        if self.features == "mfcc" and self.mfcc_coefficients > self.mel_bands:
            raise UserError(f"mfcc_coefficients={self.mfcc_coefficients} exceeds mel_bands={self.mel_bands}")

    @property
    def step(self) -> int:
        """The samples from one time step to the next."""
        return 1 if self.features == "raw" else self.frame_step

    @property
    def overlap(self) -> int:
        """The samples that one time step shares with the next."""
        return 0 if self.features == "raw" else self.frame_length - self.frame_step

    def steps(self, samples: int) -> int:
        """How many time steps the features of so many samples have."""
        padded = samples + self.centred * (self.frame_length // 2 * 2)
        return samples if self.features == "raw" else 1 + (padded - self.frame_length) // self.frame_step


def compute(waveform: Waveforms, hparams: FeatureHParams, sample_rate: int) -> Features:
    """The features that `hparams` names, of int16 samples divided by 32768. `raw` has one band."""
    if hparams.features == "raw":
        return waveform[..., None, None]
    with jax.default_matmul_precision("highest"), jax.named_scope("audio_features"):
        if hparams.features == "amplitude_phase":
            return amplitude_phase(*stft(waveform * (32768 / 32767), hparams))  # The original's scale.
        xp, (real, imaginary) = waveform.__array_namespace__(), stft(waveform, hparams)
        filters = mel_filters(sample_rate, hparams.fft_length, hparams.mel_bands)
        x = xp.log((real**2 + imaginary**2) @ filters + hparams.mel_floor)
        if hparams.features == "mfcc":
            x = x @ dct_matrix(hparams.mel_bands, hparams.mfcc_coefficients)
    return x[..., None]


def stft(waveform: Waveforms, hparams: FeatureHParams) -> tuple[Float[Array, "B T F"], Float[Array, "B T F"]]:
    """The real and imaginary parts of each whole frame's DFT, under a periodic Hann window."""
    xp, length = waveform.__array_namespace__(), hparams.frame_length
    if hparams.centred:
        waveform = xp.pad(waveform, ((0, 0), (length // 2, length // 2)), mode="reflect")
    return dft(frames(waveform, length, hparams.frame_step) * hann(length)[None, None], hparams.fft_length)


@replaceable("dft")
def dft(x: Float[Array, "B T L"], size: int) -> tuple[Float[Array, "B T F"], Float[Array, "B T F"]]:
    xp = x.__array_namespace__()
    transform = functools.partial(xp.fft.rfft, n=size)
    spectrum = (transform if xp is np else over_rows(transform))(x)  # XLA would gather an FFT's batch.
    return spectrum.real, spectrum.imag


def dft_as_product(x: Array, size: int) -> tuple[Array, Array]:
    """`dft` as a matrix product, for exports, since few runtimes have an FFT."""
    basis = np.fft.rfft(np.eye(x.shape[-1]), size).astype(np.complex64)
    return x @ basis.real, x @ basis.imag


def amplitude_phase(real: Float[Array, "B T F"], imaginary: Float[Array, "B T F"]) -> Float[Array, "B T F 2"]:
    """ln(1 + |S|) and the phase over pi."""
    # The first and last bins are real. An FFT's rounding there would turn a phase of +1 into -1.
    inner = np.arange(real.shape[-1]) % (real.shape[-1] - 1) != 0
    imaginary = jnp.where(inner[None, None], imaginary, 0)
    amplitude = jnp.sqrt(real**2 + imaginary**2)
    phase = jnp.arctan2(*(jnp.where(x == 0, 0.0, x) for x in (imaginary, real)))  # No negative zeros.
    return jnp.stack([jnp.log1p(amplitude), phase / np.pi], axis=-1)


def mel_filters(sample_rate: int, fft_length: int, bands: int) -> Float[np.ndarray, "F bands"]:
    """Triangles of height 1, evenly spaced on the HTK mel scale from 0 to the Nyquist frequency.

    They equal `librosa.filters.mel(htk=True, norm=None)`, which takes longer to load than a prediction may.
    """
    top = 2595 * np.log10(1 + sample_rate / 2 / 700)
    return _triangles(700 * (10 ** (np.linspace(0, top, bands + 2) / 2595) - 1), sample_rate, fft_length)


def slaney_filters(sample_rate: int, fft_length: int, bands: int) -> Float[np.ndarray, "F bands"]:
    """`librosa.filters.mel`: triangles of equal area, on a scale that is linear up to 1 kHz, or 15 mels."""
    mels = np.linspace(0, 15 + 27 * np.log(sample_rate / 2000) / np.log(6.4), bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))
    return _triangles(edges, sample_rate, fft_length) * np.float32(2 / (edges[2:] - edges[:-2]))


def _triangles(edges: np.ndarray, sample_rate: int, fft_length: int) -> Float[np.ndarray, "F bands"]:
    hertz = np.fft.rfftfreq(fft_length, 1 / sample_rate)[:, None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling)).astype(np.float32)


def dct_matrix(bands: int, coefficients: int) -> Float[np.ndarray, "bands coefficients"]:
    """The orthonormal DCT-II."""
    basis = np.cos(np.pi * (np.arange(bands)[:, None] + 0.5) * np.arange(coefficients) / bands)
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)
