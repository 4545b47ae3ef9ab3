"""Playing clips in random rooms, with noise and other talkers, as a detector will hear them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxspeech.audio import augment, clips, synthesis
from jaxspeech.audio.augment import AugmentHParams
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.models.phone_recogniser import LONGEST_WINDOW, Phones
from jaxspeech.models.phrase_spotter import EDGE
from jaxspeech.teaching.recogniser import Recognisers

_ROOMS = AugmentHParams(
    noise_prob=0.85,
    noise_snr_db=0,
    talker_prob=0.1,
    talker_snr_db=14,
    reverb_prob=0.4,
    lowpass_prob=0.15,
    highpass_prob=0.3,
    colour_db=7,
    gain_db=12,
)
_ROWS, _LEVEL, _SYNTHESISED = 8, 0.05, 48
WHOLE, CUT_SHORT = (0.24, 0.48), (0.1, 0.48)
"""The seconds from a clip's end to the window's end. A near miss must not fire early either."""


class Heard(NamedTuple):
    """The same examples, as each stage hears them."""

    quick: list[Phones]
    careful: list[Phones]


class Stage:
    """Makes scenes of one `window`. Their noise is synthesised, or half of it is from the user's `sounds`."""

    def __init__(
        self,
        recognisers: Recognisers,
        window: int,
        sounds: Sequence[np.ndarray],
        speech: Sequence[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        made = [synthesis.noise(rng, LONGEST_WINDOW, SAMPLE_RATE) for _ in range(_SYNTHESISED)]
        self._recognisers, self.window, self._speech, self._rng = recognisers, window, speech, rng
        self._noises = [made, sounds or made]

    def hear(self, spoken: Sequence[np.ndarray], after: tuple[float, float]) -> Heard:
        played = [x for n in range(0, len(spoken), _ROWS) for x in self._play(spoken[n : n + _ROWS], after)]
        return Heard(self._recognisers.quick(played), self.verify(played))

    def verify(self, windows: Sequence[np.ndarray]) -> list[Phones]:
        """What the careful stage makes of each window."""
        return [Phones(*(x[:-EDGE] for x in own)) for own in self._recognisers.careful(windows)]

    def _play(self, spoken: Sequence[np.ndarray], after: tuple[float, float]) -> np.ndarray:
        (audio, noise, talker), rng = np.zeros((3, _ROWS, self.window), np.float32), self._rng
        for row, clip in enumerate(spoken):
            first = self.window - int(rng.uniform(*after) * SAMPLE_RATE) - clips.extent(clip, 0.002)[1]
            level = (clip - clip.mean()) * (_LEVEL / max(clip.std(), 1))
            audio[row] = clips.window(np.pad(level, (max(first, 0), 0)), max(-first, 0), audio.shape[1])
            noise[row] = self._excerpt(self._noises[rng.integers(2)], audio.shape[1])
            talker[row] = self._excerpt(self._speech, audio.shape[1])
        return np.asarray(_in_rooms(audio, noise, talker, rng.integers(2**31)))[: len(spoken)]

    def _excerpt(self, recordings: Sequence[np.ndarray], length: int) -> np.ndarray:
        chosen = recordings[int(self._rng.integers(len(recordings)))]
        return (
            np.resize(chosen[self._rng.integers(max(len(chosen) - length, 0) + 1) :][:length], length) / 32768
        )


@jax.jit
def _in_rooms(audio: jax.Array, noise: jax.Array, talker: jax.Array, seed: jax.Array) -> jax.Array:
    played = augment.change_waveform(
        audio, _ROOMS, SAMPLE_RATE, key=jax.random.key(seed), noise=noise, talker=talker
    )
    return (played * 32767).round().astype(np.int16)
