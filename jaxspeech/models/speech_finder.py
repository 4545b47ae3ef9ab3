"""A small network that tells speech from other sound. Transcription listens only where it finds speech."""

import flax.linen as nn
import jax.numpy as jnp

from jaxspeech.audio import features
from jaxspeech.audio.features import FeatureHParams, Waveforms
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.ops.shapes import Array, Float

_FRAMES = FeatureHParams(centred=True, mel_floor=1e-8)
_WIDTH, _DILATIONS = 64, (1, 2, 4, 8, 16, 1)


def spectrogram(waveform: Waveforms) -> Float[Array, "B 2*S 40"]:
    """What `SpeechFinder` takes, from floats at 16 kHz."""
    return features.compute(waveform, _FRAMES, SAMPLE_RATE)[:, :-1, :, 0]


class SpeechFinder(nn.Module):
    """Dilated convolutions that give a logit for speech every 20 ms. Each sees 0.7 seconds either way."""

    @nn.compact
    def __call__(self, x: Float[Array, "B 2*S 40"]) -> Float[Array, "B S"]:
        level = x.mean(-1, keepdims=True)
        x = nn.Conv(_WIDTH, 5, strides=2)(jnp.concatenate([(x - level) / 2, level / 4 + 2], axis=-1))
        for dilation in _DILATIONS:
            x += nn.Conv(_WIDTH, 3, kernel_dilation=dilation)(nn.relu(nn.LayerNorm()(x)))
        return nn.Dense(1)(nn.relu(nn.LayerNorm()(x)))[..., 0]
