"""Cutting a recording of any length into the windows that a speech model hears, in flat memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxspeech.audio import channels, clips
from jaxspeech.audio.whisper_window import POSITION_SAMPLES, SAMPLE_RATE
from jaxspeech.models.speech_finder import chance_of_speech

FRAME_RATE = SAMPLE_RATE // POSITION_SAMPLES
"""Times here count frames of 20 ms."""

SPEECH = 0.5
"""A frame has speech if its probability is above this."""

_MARGIN = FRAME_RATE
"""The sound that is kept on either side of speech."""

_PAUSE, _OVERLAP = 21, 4 * FRAME_RATE

Finder = Callable[[np.ndarray], np.ndarray]
"""Gives each frame's probability of speech, from int16 samples."""


class Window(NamedTuple):
    """Mono samples from the frame `start` of a recording, with each frame's probability of speech."""

    samples: np.ndarray
    speech: np.ndarray
    start: int
    channel: int = 0

    def part(self, first: int, stop: int) -> "Window":
        samples = self.samples[first * POSITION_SAMPLES : stop * POSITION_SAMPLES]
        return Window(samples, self.speech[first:stop], self.start + first, self.channel)

    def trimmed(self) -> "Window | None":
        """With long stretches of other sound cut off its ends, and muted within. None without speech."""
        if not len(spoken := np.flatnonzero(self.speech > SPEECH)):
            return None
        samples, length = self.samples.copy(), len(self.speech)
        for gap in np.flatnonzero(np.diff(spoken) > 3 * _MARGIN):
            samples[
                (spoken[gap] + _MARGIN) * POSITION_SAMPLES : (spoken[gap + 1] - _MARGIN) * POSITION_SAMPLES
            ] = 0
        first, stop = int(spoken[0]) - _MARGIN, int(spoken[-1]) + _MARGIN
        bounds = first if first > _MARGIN else 0, stop if stop < length - _MARGIN else length
        return self._replace(samples=samples).part(*bounds)

    def halves(self) -> list["Window"]:
        """Cut where the middle half is least like speech, or if it is all speech, where it is quietest."""
        length = len(self.speech)
        frames = clips.window(self.samples, 0, length * POSITION_SAMPLES).reshape(length, -1)
        level = _smooth(frames.std(1), 3)
        cost = _smooth(self.speech, _PAUSE) + 0.2 * level / (level.max() + 1)
        cut = length // 4 + int(cost[length // 4 : -length // 4].argmin())
        return [own for half in (self.part(0, cut), self.part(cut, length)) if (own := half.trimmed())]


class Stretch(NamedTuple):
    """A window for each separate source of speech, up to the frame `stop`. The next begins at `resumes`."""

    windows: list[Window]
    stop: int
    resumes: int
    is_whole: bool = False


def find_speech(samples: np.ndarray) -> np.ndarray:
    """The `Finder` that ships in the package.

    A sound that is both brief and doubtful does not count, unless the recording is a clip of a word or two.
    """
    speech = np.array(chance_of_speech(samples[None] / np.float32(32768)))[0]
    if not samples[2 * SAMPLE_RATE :].any():
        return speech
    for run in np.split(speech, np.flatnonzero(np.diff(speech > SPEECH)) + 1):
        if len(run) < FRAME_RATE // 2 and run.max() < 0.9:
            run.clip(max=SPEECH, out=run)
    return speech


def all_speech(samples: np.ndarray) -> np.ndarray:
    """The `Finder` that takes everything but digital silence for speech."""
    return np.asarray(samples.reshape(-1, POSITION_SAMPLES).any(1), np.float32)


def stretches(blocks: Iterable[np.ndarray], frames: int, finder: Finder) -> Iterator[Stretch]:
    """Cuts int16 blocks of the shape (time, channels) at pauses, into stretches of at most `frames`.

    Where the speech has no pause, two stretches overlap.
    """
    size, start, sources, remaining = frames * POSITION_SAMPLES, 0, None, iter(blocks)
    held = next(remaining)
    while True:
        held = _filled(held, remaining, size + 1)
        sources = sources or channels.by_source(held[:size])
        windows = [
            _window(held[:size, own], size, finder)._replace(start=start, channel=own[0]) for own in sources
        ]
        speech, is_last = np.max([window.speech for window in windows], axis=0), len(held) <= size
        stop, resumes = (len(speech),) * 2 if is_last else _cut(speech)
        spoken = [own for window in windows if (own := window.part(0, stop).trimmed())]
        yield Stretch(spoken, start + stop, start + resumes, is_whole=is_last and not start)
        if is_last:
            return
        # Overlapping windows are joined source by source, so they keep the same sources.
        held, start, sources = held[resumes * POSITION_SAMPLES :], start + resumes, sources * (resumes < stop)


def _filled(held: np.ndarray, blocks: Iterator[np.ndarray], size: int) -> np.ndarray:
    parts = [held]
    while sum(map(len, parts)) < size and (block := next(blocks, None)) is not None:
        parts.append(block)
    return np.concatenate(parts) if len(parts) > 1 else held


def _window(samples: np.ndarray, size: int, finder: Finder) -> Window:
    mono = channels.mixed([samples])
    return Window(mono, finder(clips.window(mono, 0, size))[: -(-len(mono) // POSITION_SAMPLES)], 0)


def _cut(speech: np.ndarray) -> tuple[int, int]:
    """Where a full window stops, and where the next begins."""
    frames = len(speech)
    first = min([*np.flatnonzero(speech > SPEECH)[:1].tolist(), frames]) - min(_MARGIN, frames // 4)
    if first > frames // 4:  # The next window can start at the speech, and so hold more of it.
        return first, first
    # A long pause is best, since it probably ends a sentence. Of two alike, the later makes fewer windows.
    cost = _smooth(speech, _PAUSE) + np.linspace(0.3, 0, frames)
    cut = frames // 2 + int(cost[frames // 2 : -_PAUSE // 2].argmin())
    if speech[cut] < SPEECH:
        return cut, cut
    return frames, frames - min(_OVERLAP, frames // 2)


def _smooth(x: np.ndarray, width: int) -> np.ndarray:
    peaked = np.bartlett(width + 2)[1:-1]
    return np.convolve(np.pad(x, width // 2, "edge"), peaked / peaked.sum(), "valid")
