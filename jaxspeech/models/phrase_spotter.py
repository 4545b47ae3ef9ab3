"""A detector of phrases in two stages: a quick one hears everything, and wakes a careful one."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.config.hparams import hparam
from jaxspeech.models.phone_recogniser import (
    LONGEST_WINDOW,
    OUTPUT_SAMPLES,
    CarefulRecogniser,
    Phones,
    QuickRecogniser,
    RecogniserHParams,
)
from jaxspeech.models.phrase_matcher import BLANK, UNUSED, Matcher
from jaxspeech.models.protocols import Spotted
from jaxspeech.ops.frames import frames
from jaxspeech.ops.shapes import Array, Bool, Float

HOP = 4 * OUTPUT_SAMPLES
FRAME_SECONDS = OUTPUT_SAMPLES / SAMPLE_RATE
SOFTNESS = 2.0
"""The score that makes one logit."""
EDGE = 7
"""A phrase counts only if the window goes on for so many frames after its last phone. The careful stage has
then heard what follows, and is less likely to take the start of another word for the phrase."""
_RECENT = 8
"""The frames before that edge in which a phrase may end. An earlier one has had its turn."""
_DUTY = 2.0
"""In the long run, the careful stage hears at most this many seconds for each second of the stream."""
_CREDIT = 12
"""The windows by which it may run ahead. Each one beyond these raises the score that wakes it by 1."""
_CLEAR_PHONES, _HOPS_OF_PHONES = 0.7, 5
"""In clatter the quick recogniser is unsure of everything, so any chain is cheap. A phrase must therefore
also bring this much clarity, the sum of the likeliest phone's squared probability, within so many hops."""
_DOUBT = 20.0
"""What the quick score loses for each factor of e that the clarity falls short by."""
_ASLEEP = -30.0
_LAG = 0.12
"""The usual seconds from the frame of a phrase's last phone to its end."""


@dataclasses.dataclass(frozen=True)
class PhraseHParams(RecogniserHParams):
    """The phrase spotter. `teach` sets these."""

    states: int = hparam(16, "States in the longest phrase's chain.", least=3)
    window_samples: int = hparam(
        32_000, "What the careful stage hears at once.", least=16_000, most=LONGEST_WINDOW
    )


class Memory(NamedTuple):
    """The quick stage's memories, its last hops' outcomes, the windows owed, and the recent samples."""

    sounds: Any
    paths: Float[Array, "B 2 K S"]
    interest: Float[Array, "B 3"]
    clarity: Float[Array, "B N"]
    debt: Float[Array, "B"]
    samples: Float[Array, "B L"]


class Verifier(nn.Module):
    """The careful stage: each phrase's best score near a window's end, and its place as `Spotted.ago`."""

    hparams: PhraseHParams
    phrases: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, window: Float[Array, "B L"]) -> tuple[Float[Array, "B K"], Float[Array, "B K 2"]]:
        heard = CarefulRecogniser(self.hparams, dtype=self.dtype, name="recogniser")(window)
        matcher = Matcher(self.phrases, self.hparams.states, name="matcher")
        found = matcher(Phones(*(x[:, :-EDGE] for x in heard)), matcher.initial_memory(window.shape[0]))
        scores, lengths = (x[:, -_RECENT:] for x in found[:2])
        chains: Array = matcher.get_variable("constants", "chains")
        index = jnp.arange(matcher.states)[None]
        pause_before = jnp.where(chains > BLANK, index, index.size).min(1) - (1 * (chains == UNUSED)).sum(1)
        pause_after = index.size - 1 - jnp.where(chains > BLANK, index, 0).max(1)
        later = EDGE + jnp.arange(_RECENT)[None, ::-1, None]
        start = (later + lengths - pause_before[None, None]) * FRAME_SECONDS
        end = jnp.broadcast_to((later + pause_after[None, None]) * FRAME_SECONDS - _LAG, start.shape)
        is_best = scores == scores.max(1, keepdims=True)
        return scores.max(1), jnp.where(is_best[..., None], jnp.stack([start, end], axis=-1), -1).max(1)


class PhraseSpotter(nn.Module):
    """What `teach` makes: a streaming classifier of raw samples at 16 kHz, with a step of 0.16 seconds.

    Each stage is a phone recogniser and a `Matcher`. Where the quick one finds anything like a phrase, the
    careful one hears the last few seconds, and its score decides.

    Attributes:
      hparams: Its sizes.
      labels: The number of phrases, with `silence` and `unknown` after them.
      dtype: The type of the careful recogniser's activations and products.
    """

    hparams: PhraseHParams
    labels: int
    dtype: DTypeLike = jnp.float32

    stride = HOP

    def setup(self) -> None:
        self.recogniser, self.matcher = (
            QuickRecogniser(self.hparams),
            Matcher(self.labels - 2, self.hparams.states),
        )
        self.verifier = Verifier(self.hparams, self.labels - 2, self.dtype)

    def __call__(
        self, features: Float[Array, "B L 1 1"], weight: Any = None, *, train: bool = False
    ) -> Array:
        """The logits after each step of a stream that starts with these samples."""
        return self.stream(features, self.initial_memory(features))[0].logits

    @nn.nowrap
    def initial_memory(self, features: Float[Array, "B L 1 1"]) -> Memory:
        rows, own = features.shape[0], self.hparams
        sounds = QuickRecogniser(own, parent=None).initial_memory(rows)
        paths = Matcher(self.labels - 2, own.states, parent=None).initial_memory(rows)
        recent = jnp.zeros((rows, 3)), jnp.zeros((rows, _HOPS_OF_PHONES - 1))
        return Memory(sounds, paths, *recent, jnp.zeros(rows), jnp.zeros((rows, own.window_samples - HOP)))

    def stream(self, features: Float[Array, "B L 1 1"], memory: Memory) -> tuple[Spotted, Memory]:
        waveform, (rows, length) = features[:, :, 0, 0], features.shape[:2]
        heard, sounds = self.recogniser(waveform, memory.sounds)
        scores, _, paths = self.matcher(heard, memory.paths)
        sureness = jax.nn.softmax(heard.logits)[..., 1:].max(-1).reshape(rows, length // HOP, -1)
        clarity = jnp.concatenate([memory.clarity, (sureness**2).sum(2)], axis=1)
        clear = jnp.clip(frames(clarity, _HOPS_OF_PHONES, 1).sum(2) / _CLEAR_PHONES, 1e-6, 1)
        best = scores.reshape(rows, length // HOP, -1).max(2) + _DOUBT * jnp.log(clear)
        interest = jnp.concatenate([memory.interest, best], axis=1)
        is_peak = interest[:, 1:-1] >= jnp.maximum(interest[:, :-2], interest[:, 2:])
        peaks = jnp.where(is_peak, interest[:, 1:-1], 0)
        # A peak wakes the two hops after its own, by when the phrase has ended.
        debt, wakes = self._ration(memory.debt, jnp.maximum(peaks[:, :-1], peaks[:, 1:]))
        samples = jnp.concatenate([memory.samples, waveform], axis=1)
        verified, ago = self._verify(frames(samples, self.hparams.window_samples, HOP), wakes)
        said = (heard.logits[..., 1:].max(-1) - heard.logits[..., BLANK]).reshape(rows, length // HOP, -1)
        said = said.max(2, keepdims=True)
        logits = jnp.concatenate([verified / SOFTNESS, -said, said], axis=-1)
        spotted = Spotted(logits, jnp.pad(ago, ((0, 0), (0, 0), (0, 2), (0, 0))))
        return spotted, Memory(
            sounds, paths, interest[:, -3:], clarity[:, length // HOP :], debt, samples[:, length:]
        )

    def _ration(
        self, debt: Float[Array, "B"], interest: Float[Array, "B N"]
    ) -> tuple[Array, Bool[Array, "B N"]]:
        """Which hops wake the careful stage. However much is said, its cost stays bounded."""

        def step(debt: Array, score: Array) -> tuple[Array, Array]:
            wakes = score > jnp.maximum(debt - _CREDIT, 0)
            return jnp.maximum(debt + wakes - _DUTY * HOP / self.hparams.window_samples, 0), wakes

        debt, wakes = jax.lax.scan(step, debt, interest.T)
        return debt, wakes.T

    def _verify(self, windows: Float[Array, "B N L"], wakes: Bool[Array, "B N"]) -> tuple[Array, Array]:
        if self.is_initializing():
            self.verifier(windows[:, 0])
        verifier, variables = self.verifier.unbind()
        asleep = jnp.full((1, self.labels - 2), _ASLEEP), jnp.zeros((1, self.labels - 2, 2))

        def one(own: tuple[Array, Array]) -> Any:
            return jax.lax.cond(own[1], lambda: verifier.apply(variables, own[0][None]), lambda: asleep)

        found = jax.lax.map(one, (windows.reshape(-1, windows.shape[2]), wakes.reshape(-1)))
        return jax.tree.map(lambda x: x.reshape(*wakes.shape, *x.shape[2:]), found)
