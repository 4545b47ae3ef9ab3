"""The recordings of words, cut or padded to the model's length."""

import functools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxspeech import console, storage
from jaxspeech.audio import clips
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.data.keywords.draws import Draws
from jaxspeech.data.keywords.hparams import KeywordHParams
from jaxspeech.data.keywords.mining import NO_CUT
from jaxspeech.data.recordings import speech
from jaxspeech.data.recordings.selection import Selection
from jaxspeech.errors import UserError, abridged

log = logging.getLogger(__name__)

_ROOM = 0.2
"""Seconds that a window needs beyond its longest phrase, for the phrase to be whole in a few hops."""


class Rows(NamedTuple):
    """Examples as arrays, before they become a batch.

    Attributes:
      audio: int16 clips.
      label: Each one's place in the problem's labels.
      mask: The recording whose missing steps it has, if steps are dropped.
      cut: Its window of the negatives, or `NO_CUT`.
    """

    audio: np.ndarray
    label: np.ndarray
    mask: np.ndarray
    cut: np.ndarray

    @classmethod
    def of(cls, audio: np.ndarray, label: ArrayLike, mask: np.ndarray, cut: ArrayLike = NO_CUT) -> "Rows":
        """A single `label` or `cut` serves every example."""
        return cls(audio, np.full(len(audio), label), mask, np.full(len(audio), cut))

    @classmethod
    def empty(cls, count: int, length: int) -> "Rows":
        return cls(np.empty((count, length), np.int16), *np.empty((3, count), int))

    def put(self, where: slice | np.ndarray, rows: "Rows") -> None:
        for whole, part in zip(self, rows, strict=True):
            whole[where] = part


class SpokenClips:
    """Makes examples of recordings, which are named by their positions in the corpus.

    Finding a word in its recording costs far more than copying it, so its place is remembered.
    """

    def __init__(self, selection: Selection, hparams: KeywordHParams, clip: ClipHParams) -> None:
        self.length, self.hparams, self._audio = clip.clip_samples, hparams, selection.corpus.audio
        self._labels = np.zeros(len(self._audio), int)
        self._labels[selection.order] = [selection.label(index) for index in selection.order]
        found = _find_speech(selection, clip, hparams.centre_words) if hparams.long_clips == "speech" else []
        self._speech_starts = {index: start for index, start, _ in found}
        self._speech_lengths = {index: length for index, _, length in found}
        self._recordings, self._rate = selection.corpus.recordings, clip.sample_rate
        self._start = functools.cache(self._find_start)
        self._centre = functools.cache(self._find_centre)

    def for_evaluation(self, indices: np.ndarray) -> Rows:
        spans, starts = self._audio.spans[indices], np.zeros(len(indices), int)
        is_long = spans.lengths > self.length
        starts[is_long] = [self._start(index) for index in indices[is_long].tolist()]
        return Rows.of(spans.windows(starts, self.length), self._labels[indices], indices)

    def for_training(self, indices: np.ndarray, draws: Draws) -> Rows:
        spans = self._audio.spans[indices]
        if self.hparams.centre_words:
            # A recording's median is subtracted, so that there is no step where it meets the padding.
            starts, medians = map(np.array, zip(*map(self._centre, indices.tolist()), strict=True))
            audio = _less(spans.windows(starts, self.length), medians[:, None]).astype(np.int16)
            return Rows.of(audio * spans.inside(starts, self.length), self._labels[indices], indices)
        if self.hparams.long_clips == "random":
            starts = draws.integers(np.maximum(spans.lengths - self.length, 0) + 1)
            return Rows.of(spans.windows(starts, self.length), self._labels[indices], indices)
        return self.for_evaluation(indices)

    def check_fit(self, indices: Sequence[int]) -> None:
        """Refuses recordings whose speech is longer than the window, as only a part would be taught."""
        spoken = self._speech_lengths
        if long := sorted((i for i in indices if spoken.get(i, 0) > self.length), key=lambda i: -spoken[i]):
            named = (f"{self._recordings[i].name} ({spoken[i] / self._rate:.2f} s)" for i in long)
            needed = math.ceil(10 * (spoken[long[0]] / self._rate + _ROOM)) * self._rate // 10
            raise UserError(
                f"the speech in {len(long)} take(s) is longer than the model's window of "
                f"{self.length / self._rate:g} s: {abridged(named)}. Set the hparam clip_samples={needed} "
                "to fit them, or trim them to the phrase"
            )

    def used(self, index: int) -> slice:
        """The samples of a recording that training takes, before any shift."""
        if self.hparams.long_clips == "random" and not self.hparams.centre_words:
            return slice(0, len(self._audio[index]))
        start = self._centre(index)[0] if self.hparams.centre_words else self._start(index)
        return slice(max(start, 0), min(start + self.length, len(self._audio[index])))

    def _find_start(self, index: int) -> int:
        """The start of the window that has the word, and stays within a long recording."""
        samples = self._audio[index]
        if index in self._speech_starts:
            return max(min(self._speech_starts[index], len(samples) - self.length), 0)
        return 0 if self.hparams.long_clips == "first" else clips.loudest_start(samples, self.length)

    def _find_centre(self, index: int) -> tuple[int, np.float32]:
        """The start of the window that has the word in its middle, and the recording's median."""
        median = np.float32(np.median(self._audio[index]))
        if index in self._speech_starts:
            return self._speech_starts[index], median
        return clips.centred_start(_less(self._audio[index], median), self.length), median


def _find_speech(selection: Selection, clip: ClipHParams, centred: bool) -> list[list[int]]:
    """For each recording to cut or centre that has speech: its index, window start and length of speech."""
    audio = selection.corpus.audio
    indices = [index for index in selection.order if centred or audio.lengths[index] > clip.clip_samples]

    def find() -> list[tuple[int, int, int]]:
        log.info("finding the speech in %d recordings", len(indices))
        places = []
        with console.progress("listening", len(indices)) as report:
            for done, index in enumerate(indices, 1):
                if found := speech.find(audio[index][:, None], clip.sample_rate):
                    places.append((index, found.window_start(clip.clip_samples), found.stop - found.start))
                report(done)
        return places

    key = selection.fingerprint, indices, vars(clip)
    return storage.cached_json("speech-v3", key, find) if indices else []


def _less(samples: np.ndarray, offset: np.ndarray | np.float32) -> np.ndarray:
    """`samples - offset` as floats, kept within the range of int16."""
    return (samples - offset).clip(-32768, 32767)
