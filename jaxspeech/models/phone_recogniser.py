"""Two networks that name the phones that they hear, by CTC: a quick one for streams, and a careful one."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxspeech.audio import features
from jaxspeech.audio.features import FeatureHParams, Waveforms
from jaxspeech.audio.whisper_window import POSITION_SAMPLES, SAMPLE_RATE, whisper_features
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.models.causal_conv import CausalConv, CausalConvHParams
from jaxspeech.models.whisper import AudioEncoder, encoder_design, gelu
from jaxspeech.text.phones import PHONES

OUTPUT_SAMPLES = 2 * POSITION_SAMPLES
"""Both give 25 outputs in a second."""
LONGEST_WINDOW = 4 * SAMPLE_RATE
_FRAMES = FeatureHParams()


@dataclasses.dataclass(frozen=True)
class RecogniserHParams(Group):
    """The phone recognisers. The defaults are those of the shipped ones, and of Whisper tiny's encoder."""

    quick_width: int = hparam(160, "Channels of the quick one's blocks.", least=1)
    quick_dilations: tuple[int, ...] = hparam((1, 1, 2, 1, 2, 1, 3), "One for each of those blocks.", least=1)
    d_model: int = hparam(384, "Width of each of the careful one's layers.", least=2)
    encoder_layers: int = hparam(4, "Its layers.", least=1)
    encoder_attention_heads: int = hparam(6, "Their attention heads.", least=1)
    encoder_ffn_dim: int = hparam(1536, "Width inside their feed-forward networks.", least=1)
    phone_width: int = hparam(256, "Width of the features that it reads the phones from.", least=1)


class Phones(NamedTuple):
    """For every 40 ms, the logits of CTC's blank and of each phone, and the features that they come from.

    They are JAX's arrays of the shape (batch, time, size), or NumPy's for one recording.
    """

    logits: Any
    features: Any


class QuickRecogniser(nn.Module):
    """A `CausalConv` whose labels are the phones."""

    hparams: RecogniserHParams
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def _network(self, **options: Any) -> CausalConv:
        sizes = CausalConvHParams(24, self.hparams.quick_width, self.hparams.quick_dilations)
        return CausalConv(sizes, len(PHONES), self.dtype, **options)

    @nn.nowrap
    def initial_memory(self, rows: int) -> Any:
        layers = self._network(parent=None).initial_memory(jnp.zeros((rows, 0, _FRAMES.mel_bands, 1)))
        return jnp.zeros((rows, _FRAMES.overlap)), layers

    @nn.compact
    def __call__(self, waveform: Waveforms, memory: Any) -> tuple[Phones, Any]:
        """Hears the next samples, which make a whole number of outputs."""
        samples = jnp.concatenate([memory[0], waveform], axis=1)
        x = features.compute(samples, _FRAMES, SAMPLE_RATE)
        logits, hidden, layers = self._network(name="network").hear(x, memory[1])
        return Phones(logits, hidden), (samples[:, waveform.shape[1] :], layers)


class CarefulRecogniser(nn.Module):
    """Whisper's encoder on a window of up to 4 seconds, with a head for the phones.

    Attributes:
      lora_rank: If not 0, each of Whisper's dense layers has a LoRA update of this rank.
    """

    hparams: RecogniserHParams
    lora_rank: int = 0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, waveform: Waveforms) -> Phones:
        own, design = self.hparams, encoder_design(self.hparams, lora_rank=self.lora_rank, dtype=self.dtype)
        encoder = AudioEncoder(design, own.encoder_layers, LONGEST_WINDOW // POSITION_SAMPLES, name="encoder")
        x = encoder.hear(whisper_features(waveform), False)
        x = x.reshape(x.shape[0], x.shape[1] // 2, -1)
        hidden = gelu(nn.Dense(own.phone_width, dtype=self.dtype, name="hidden")(x))
        return Phones(nn.Dense(len(PHONES), name="phones")(hidden), hidden)
