"""The model `whisper_teacher`, from which the keyword model is distilled. Give this file as `--usr_dir`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.audio import features
from jaxspeech.audio.features import FeatureHParams
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.models.causal_conv import Block, CausalConvHParams
from jaxspeech.models.phone_recogniser import OUTPUT_SAMPLES, CarefulRecogniser, RecogniserHParams
from jaxspeech.models.protocols import Spotted
from jaxspeech.recipes.catalogue import SETS, add_model
from jaxspeech.teaching import recogniser

_WIDTH, _DILATIONS = 192, (1, 2, 4)
_WINDOW = 63 * OUTPUT_SAMPLES
_STUDENT = SETS["causal_conv_pretrained"].values
_RECIPE = {name: x for name, x in _STUDENT.items() if name not in vars(CausalConvHParams())} | {
    "features": "raw",
    "batch_size": 32,
    "learning_rate": 3e-3,
    "train_steps": 1500,
    "hop_ms": 320,
}


class Teacher(nn.Module):
    """A head on the careful phone recogniser, which is Whisper tiny's encoder and stays as it is."""

    labels: int

    stride = OUTPUT_SAMPLES

    @nn.compact
    def __call__(self, samples: jax.Array, weight: Any = None, *, train: bool = False) -> jax.Array:
        waveform, frames = samples[:, :, 0, 0], FeatureHParams()
        encoder = self.variable("constants", "encoder", lambda: recogniser.load().variables["careful"])
        phones = CarefulRecogniser(RecogniserHParams(), parent=None).apply(encoder.value, waveform)
        # The recogniser has learnt to ignore loudness, which tells a command from the talk around it.
        levels = features.compute(jnp.pad(waveform, ((0, 0), (frames.overlap, 0))), frames, SAMPLE_RATE)
        x = nn.Dense(_WIDTH)(nn.LayerNorm()(phones.features))  # type: ignore[union-attr]
        x += nn.Dense(_WIDTH)(levels.reshape(*x.shape[:2], -1) / 8 + 0.5)
        for dilation in _DILATIONS:
            x, _ = Block(dilation, 0.1)(x, jnp.zeros((len(x), 4 * dilation, _WIDTH)), train)
        return nn.Dense(self.labels, name="logits")(nn.LayerNorm()(x) / 4) - 3

    @nn.nowrap
    def initial_memory(self, samples: jax.Array) -> jax.Array:
        return jnp.zeros((len(samples), _WINDOW, 1, 1))

    def stream(self, samples: jax.Array, memory: jax.Array) -> tuple[Spotted, jax.Array]:
        """The encoder is not causal, so each step hears its own window. That is slow."""
        heard, count = jnp.concatenate([memory, samples], axis=1), samples.shape[1] // self.stride
        windows = [heard[:, step * self.stride :][:, :_WINDOW] for step in range(1, count + 1)]
        return Spotted(jnp.stack([self(window)[:, -1] for window in windows], axis=1)), windows[-1]


add_model("whisper_teacher", Teacher, None, "keywords", _RECIPE)
