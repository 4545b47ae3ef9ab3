"""The rule by which a detector fires, and its outcome for a whole recording at once.

After each hop the model gives each label a probability. The last few hops' are averaged, and the best
keyword that reaches its threshold fires. Nothing fires in the refractory time after an event.
"""

import dataclasses

import numpy as np

from jaxspeech.audio.clips import ClipHParams
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.ops.shapes import Array, Bool, Float, Int

NOTHING = -1
DEFAULT_THRESHOLD = 0.85
_LONGEST_DELAY = 0.6
"""The seconds after a word's end by which a streaming model has made up its mind."""


@dataclasses.dataclass(frozen=True)
class DetectionHParams(Group):
    """Detection in a stream."""

    hop_ms: int = hparam(
        100,
        "Time between decisions. A streaming model takes the nearest whole number of its own steps.",
        least=5,
        most=1000,
        may_change=True,
    )
    smoothing: int = hparam(3, "Hops that are averaged.", least=1, most=100, may_change=True)
    refractory_ms: int = hparam(1000, "Least time between events.", least=0, most=60_000, may_change=True)
    false_alarms_per_hour: float = hparam(
        4.0, "The rate on the negatives that the stored threshold keeps below.", above=0, may_change=True
    )


class Timing:
    """Durations: `hop` and `window` in samples; the `first` that may fire and `refractory` in hops.

    Args:
      stride: The samples that a streaming model takes at a time, or 0 for a model of whole windows.
    """

    def __init__(self, hparams: DetectionHParams, clip: ClipHParams, stride: int = 0) -> None:
        self.rate, self.window, self.smoothing = clip.sample_rate, clip.clip_samples, hparams.smoothing
        hop = min(self.rate * hparams.hop_ms // 1000, self.window)
        self.hop = max(round(hop / stride), 1) * stride if stride else hop
        self.first = 1 if stride else -(-self.window // self.hop)
        self.refractory = -(-hparams.refractory_ms * self.rate // (1000 * self.hop))
        self._after = self.smoothing + (-(-int(_LONGEST_DELAY * self.rate) // self.hop) if stride else 0)

    def padding(self, samples: int) -> int:
        """The zeros after a stream's last sample that let a word at its very end be heard."""
        hops = max(-(-samples // self.hop) + self._after, self.first)
        return hops * self.hop - samples if samples else 0


def best_label(scores: Float[Array, "B K"]) -> Int[Array, "B"]:
    """`argmax`, from ops that every export has."""
    xp, count = scores.__array_namespace__(), scores.shape[1]
    return xp.where(scores == scores.max(1)[:, None], np.arange(count, dtype=np.int32)[None], count).min(1)


def fire(
    wait: Int[Array, "B"], is_high: Bool[Array, "B"], timing: Timing
) -> tuple[Int[Array, "B"], Bool[Array, "B"]]:
    xp, fires = wait.__array_namespace__(), is_high & (wait <= 1)
    return xp.where(fires, timing.refractory, xp.maximum(wait - 1, 0)), fires


class Trace:
    """The best keyword and its score after each hop of a recording, from each hop's probabilities."""

    def __init__(
        self, each: Float[np.ndarray, "hops K"], timing: Timing, is_keyword: Bool[np.ndarray, "K"]
    ) -> None:
        padded = np.pad(each, ((timing.smoothing - 1, 0), (0, 0)))
        recent = np.lib.stride_tricks.sliding_window_view(padded, timing.smoothing, axis=0)
        scores = np.where(is_keyword[None], recent.mean(-1), -1)
        self.labels, self.scores = scores.argmax(1), scores.max(1)
        self.scores[: timing.first - 1] = -1
        self.times = (np.arange(len(each)) + 1) * timing.hop / timing.rate
        self._timing = timing

    def events(self, thresholds: Float[np.ndarray, "N"]) -> Bool[np.ndarray, "N hops"]:
        """Where it fires, at each threshold."""
        wait, fired = np.zeros(len(thresholds), np.int32), np.zeros((len(thresholds), len(self.scores)), bool)
        for hop, score in enumerate(self.scores):
            wait, fired[:, hop] = fire(wait, score >= thresholds, self._timing)  # type: ignore[assignment,arg-type]
        return fired
