"""A small network that tells speech from other sound."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from jaxspeech import pretrained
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


def chance_of_speech(waveform: Waveforms | np.ndarray) -> Float[Array, "B S"]:
    """The probabilities from the finder that ships in the package."""
    return _probabilities(_shipped(), waveform)


@jax.jit
def _probabilities(variables: Any, waveform: Waveforms) -> Any:
    with jax.default_matmul_precision("float32"):
        return jax.nn.sigmoid(SpeechFinder().bind(variables)(spectrogram(waveform)))


@functools.cache
def _shipped() -> Any:
    from safetensors.numpy import load

    return jax.device_put(unflatten_dict(load(pretrained.SPEECH_FINDER.read_bytes()), sep="."))
