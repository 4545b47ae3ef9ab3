"""Background noise: the examples of `silence`, and what is mixed into words."""

from collections.abc import Sequence

import numpy as np

from jaxspeech import storage
from jaxspeech.audio import clips, noise
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.batches import Split
from jaxspeech.problems.order import generator
from jaxspeech.ragged import Ragged

_PARTS: dict[Split, tuple[float, float]] = {"train": (0, 0.8), "valid": (0.8, 0.9), "test": (0.9, 1)}
_SYNTHESISED: dict[Split, int] = {"train": 256, "valid": 32, "test": 32}


class Background:
    """One split's noise. No stretch of audio is in two splits.

    A long recording is cut 80/10/10. Short ones go whole to one split, in the same proportions.
    Those in `own` are this split's already. A split that gets no recording has synthesised noise alone.
    """

    def __init__(
        self,
        recordings: Sequence[np.ndarray],
        split: Split,
        clip: ClipHParams,
        synthesised_share: float,
        own: Sequence[np.ndarray] = (),
    ) -> None:
        self._length = length = clip.clip_samples
        start, stop = _PARTS[split]
        self._recorded = list(own)
        for index, samples in enumerate(recordings):
            if len(samples) >= 10 * length:
                self._recorded.append(samples[int(start * len(samples)) : int(stop * len(samples))])
            elif start <= index % 10 / 10 < stop:
                self._recorded.append(samples)
        self._recorded = [x if len(x) >= length else np.resize(x, length) for x in self._recorded]
        self._share = synthesised_share if self._recorded else 1.0
        self._synthesised = _synthesised(split, 2 * length, clip.sample_rate) if self._share else []

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A window from anywhere in a random recording."""
        pool = self._synthesised if rng.random() < self._share else self._recorded
        samples = pool[rng.integers(len(pool))]
        return clips.window(samples, int(rng.integers(len(samples) - self._length + 1)), self._length)

    def draw_at_any_level(self, rng: np.random.Generator) -> np.ndarray:
        """A window whose peak is anywhere from digital silence to full scale."""
        window = self.draw(rng).astype(np.float32)
        peak = rng.random() if rng.random() < 0.4 else 10 ** rng.uniform(-5, 0)
        return (window * (32767 * peak / max(np.abs(window).max(), 1))).astype(np.int16)


def _synthesised(split: Split, length: int, rate: int) -> list[np.ndarray]:
    rows = (
        noise.synthesise(generator(0, f"{split} noise", i), length, rate) for i in range(_SYNTHESISED[split])
    )
    folder = storage.cached("noise-v1", (split, length, rate), lambda to: Ragged.write(to, rows, np.int16))
    return list(Ragged(folder).values.reshape(-1, length))
