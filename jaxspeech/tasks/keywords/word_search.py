"""Finding the window that a recording is labelled by, when it is long or has several channels."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxspeech.audio import blocks, channels, clips
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.data.recordings import speech

_WINDOWS_IN_A_PART = 30
_SURE = 0.5


class Candidate(NamedTuple):
    """A window of int16 samples. The greater `rank` wins."""

    rank: tuple[float, ...]
    window: np.ndarray


class WordSearch:
    """Reads a recording in overlapping parts and keeps only its best window, so memory stays flat.

    Args:
      probabilities: Gives each label's probability for any number of windows.
      hop: The samples from one window to the next.
    """

    def __init__(
        self,
        probabilities: Callable[[np.ndarray], np.ndarray],
        labels: Sequence[str],
        clip: ClipHParams,
        hop: int,
    ) -> None:
        self._probabilities, self._labels = probabilities, np.array(labels)
        self._length, self._rate, self._hop = clip.clip_samples, clip.sample_rate, hop

    def __call__(self, stream: Iterable[np.ndarray]) -> np.ndarray:
        """The window, from int16 blocks of the shape (time, channels)."""
        length = self._length
        parts = blocks.regroup(stream, _WINDOWS_IN_A_PART * length, overlap=2 * length)
        return max(map(self._best_in, parts), key=lambda each: each.rank).window

    def _best_in(self, part: np.ndarray) -> Candidate:
        every, length = channels.distinct(part), self._length
        loudest = Candidate((), clips.fit(channels.loudest(part), length))
        if len(every) == 1 and len(part) <= length:
            return loudest
        if SILENCE in self._labels:
            best = max(map(self._likeliest_word, every), key=lambda each: each.rank)
        elif found := speech.find(part, self._rate):
            # A model that has never heard silence is as sure of a pause as of a word, so it cannot search.
            start = max(min(found.window_start(length), len(part) - length), 0)
            best = Candidate((found.energy,), clips.window(found.channel, start, length))
        else:
            return loudest._replace(rank=(0, loudest.window.var()))
        # The surest of many windows overstates the probability, so the loudest is scored if it agrees.
        ours, theirs = self._probabilities(np.stack([best.window, loudest.window]))
        agrees = theirs.argmax() == ours.argmax() and theirs.max() >= min(ours.max(), _SURE)
        return best._replace(window=loudest.window) if agrees else best

    def _likeliest_word(self, channel: np.ndarray) -> Candidate:
        """The surest keyword. Without one, the sound that stands out most, if possible not `silence`."""
        length, hop = self._length, self._hop
        count = max(-(-(len(channel) - length) // hop), 0) + 1
        padded = clips.window(channel, 0, length + (count - 1) * hop)
        windows = np.lib.stride_tricks.sliding_window_view(padded, length)[::hop]
        each = self._probabilities(windows)
        # Part of another word can pass for a keyword, but seldom in the windows on either side as well.
        around = np.pad(each, ((1, 1), (0, 0)), "edge")
        steady = np.minimum(each, (around[:-2] + each + around[2:]) / 3)
        sureness = steady[:, ~np.isin(self._labels, (SILENCE, UNKNOWN))].max(1, initial=0)
        is_sound = self._labels[each.argmax(1)] != SILENCE
        taper = np.bartlett(length).astype(np.float32)
        background = speech.background(channel, self._rate)
        ranks = [
            (sure * (sure >= _SURE), heard, float((taper * window).var()) / background)
            for sure, heard, window in zip(sureness.tolist(), is_sound.tolist(), windows, strict=True)
        ]
        best = max(range(count), key=ranks.__getitem__)
        return Candidate(ranks[best], windows[best].copy())
