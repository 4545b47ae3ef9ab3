"""What Whisper sees of a waveform: a log-mel spectrogram of one window, of 30 seconds unless changed."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxspeech.audio import features
from jaxspeech.audio.features import FeatureHParams, Waveforms
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.errors import UserError
from jaxspeech.ops.shapes import Array, Float

SAMPLE_RATE, FRAME_LENGTH, FRAME_STEP = 16_000, 400, 160
POSITION_SAMPLES = 2 * FRAME_STEP
"""The encoder has a position for every two frames, and so 50 in a second."""


@dataclasses.dataclass(frozen=True)
class WindowHParams(Group):
    """What a model for `transcribe` reads and writes at once. Its own hparams extend these."""

    num_mel_bins: int = hparam(80, "Mel bands.", least=2)
    max_source_positions: int = hparam(
        1500, "The window, at 50 positions a second. A warm start may shorten it.", least=50
    )
    vocab_size: int = hparam(51_865, "Tokens, with those for languages, tasks and times.", least=1)
    max_target_positions: int = hparam(448, "Most tokens for a window, with those that start it.", least=16)

    def validate(self) -> None:
        if self.window_samples % SAMPLE_RATE:
            raise UserError(f"max_source_positions={self.max_source_positions} must be a multiple of 50")

    @property
    def window_samples(self) -> int:
        return self.max_source_positions * POSITION_SAMPLES


def whisper_features(waveform: Waveforms, bands: int = 80) -> Float[Array, "B T bands"]:
    """Whisper's input: log-mel energies that span the 80 dB below each example's peak, scaled to about 1.

    >>> whisper_features(jnp.zeros((1, 30 * 16_000))).shape
    (1, 3000, 80)

    Args:
      waveform: Floats from -1 to 1 at 16 kHz, padded with zeros to the model's window.
      bands: The model's `num_mel_bins`.
    """
    frames = FeatureHParams("log_mel", FRAME_LENGTH, FRAME_STEP, FRAME_LENGTH, centred=True)
    with jax.default_matmul_precision("highest"), jax.named_scope("audio_features"):
        real, imaginary = features.stft(jnp.asarray(waveform), frames)
        energy = (real**2 + imaginary**2)[:, :-1] @ features.slaney_filters(SAMPLE_RATE, FRAME_LENGTH, bands)
        bels = jnp.log10(jnp.maximum(energy, 1e-10))
        return jnp.maximum(bels, bels.max((1, 2), keepdims=True) - 8) / 4 + 1
