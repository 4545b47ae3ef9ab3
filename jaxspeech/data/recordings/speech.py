"""Finding what is said in a recording, among knocks, hum and pauses.

Each channel is cut into sounds, which are the stretches that rise above its background. The speech finder
hears each sound on its own. It takes some thuds and beeps for words, so sounds that have a voice's harmonics
come first.
Spoken sounds that follow one another closely make an utterance.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxspeech.audio import blocks, channels, clips, conversion
from jaxspeech.models.speech_finder import chance_of_speech

_RATE = 16_000
_FRAME, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1, 0.5
"""In seconds. A pause of the shorter length ends a sound, and one of the longer ends an utterance."""
_ABOVE_BACKGROUND = 10
"""As a ratio of energies."""
_PEAK_OF_NOISE, _CLEAR_VOICING = 0.16, 0.025
"""Noise has a lower cepstral peak than the first, and a ringing knock a lower voicing than the second."""
_ROWS = 4


class Utterance(NamedTuple):
    """Samples `start` to `stop` of one channel of a recording. `channel` has all its samples."""

    channel: np.ndarray
    start: int
    stop: int
    voicing: float

    @property
    def energy(self) -> float:
        return float(self.channel[self.start : self.stop].var(dtype=np.float32)) * (self.stop - self.start)

    def window_start(self, length: int) -> int:
        """Where the window that has the utterance in its middle starts. It may overhang the recording."""
        if self.stop - self.start > length:
            return self.start + clips.loudest_start(self.channel[self.start : self.stop], length)
        return (self.start + self.stop - length) // 2


def find(samples: np.ndarray, rate: int) -> Utterance | None:
    """The strongest utterance in int16 of the shape (time, channels), if there is any speech."""
    found = [each for channel in channels.distinct(samples) for each in _utterances(channel, rate)]
    enough = min(max((each.voicing for each in found), default=0), _CLEAR_VOICING)
    return max((each for each in found if each.voicing >= enough), key=lambda each: each.energy, default=None)


def spoken_channel(stream: Iterable[np.ndarray], rate: int) -> np.ndarray:
    """Mono samples: for each half minute the channel that has the speech, or without speech the loudest."""

    def choose(part: np.ndarray) -> np.ndarray:
        found = len(channels.distinct(part)) > 1 and find(part, rate)
        return (found.channel if found else channels.loudest(part)).copy()

    return np.concatenate(list(map(choose, blocks.regroup(stream, 30 * rate))))


def background(channel: np.ndarray, rate: int) -> float:
    """The energy of a channel's quietest tenth, and at least 1."""
    return max(float(np.quantile(_energies(channel, rate), 0.1)), 1)


def _energies(channel: np.ndarray, rate: int) -> np.ndarray:
    frame = int(_FRAME * rate)
    frames = clips.window(channel, 0, max(len(channel) // frame, 1) * frame).reshape(-1, frame)
    return frames.var(axis=1, dtype=np.float32)


def _utterances(channel: np.ndarray, rate: int) -> list[Utterance]:
    bounds = _sounds(channel, rate)
    sounds = [clips.fit(channel[start:stop], min(stop - start, rate)) for start, stop in bounds]
    sounds = [conversion.from_array(sound, rate, _RATE)[:_RATE, 0] for sound in sounds]
    is_speech, voicing = _is_speech(sounds), np.array(list(map(_voicing, sounds)))
    if (voiced := is_speech & (voicing > 0)).any():
        is_speech = voiced
    found = []
    for start, stop in _joined(bounds[is_speech], _LONGEST_PAUSE * rate).tolist():
        # This leaves out a breath before and an echo after.
        first, last = map(int, clips.extent(channel[start:stop], 0.005))
        own = voicing[(start <= bounds[:, 0]) & (bounds[:, 0] < stop)]
        found.append(Utterance(channel, start + first, start + last + 1, float(own.max())))
    return found


def _voicing(sound: np.ndarray) -> float:
    """How clearly and how long a 16 kHz sound has the harmonics of a voice. Noise and a pure tone give 0.

    It is the height of the cepstrum's peak at a pitch of 73 to 400 Hz, times the sound's length in seconds.
    """
    slide, hop = np.lib.stride_tricks.sliding_window_view, _RATE // 100
    frames = slide(np.pad(sound - sound.mean(), 4 * hop), 4 * hop)[::hop] * np.hanning(4 * hop)
    spectra = np.abs(np.fft.rfft(frames, 1024))[:, :129]  # Up to 2 kHz.
    spectra = np.log(np.maximum(spectra, 0.02 * spectra.max(1, keepdims=True)) + 1e-9)
    cepstra = 4 * np.fft.irfft(spectra - spectra.mean(1, keepdims=True), 1024)[:, 40:220]
    steady, energy = slide(cepstra, 5, axis=0).mean(-1), frames.var(1)[2:-2] + 1e-9
    peak = steady[energy > 0.03 * energy.max()].max()
    return float(max(peak - _PEAK_OF_NOISE, 0) * energy.sum() ** 2 / np.square(energy).sum() / 100)


def _sounds(channel: np.ndarray, rate: int) -> np.ndarray:
    """The start and stop of each stretch that rises above the channel's background."""
    frame = int(_FRAME * rate)
    starts = frame * np.flatnonzero(_energies(channel, rate) > _ABOVE_BACKGROUND * background(channel, rate))
    return _joined(np.stack([starts, starts + frame], axis=1), _SHORTEST_PAUSE * rate)


def _joined(bounds: np.ndarray, pause: float) -> np.ndarray:
    """Joins the stretches that are less than `pause` apart."""
    if not len(bounds):
        return bounds
    is_apart = bounds[1:, 0] - bounds[:-1, 1] >= pause
    return np.stack([bounds[np.r_[True, is_apart], 0], bounds[np.r_[is_apart, True], 1]], axis=1)


def _is_speech(sounds: list[np.ndarray]) -> np.ndarray:
    chances: list[float] = []
    for first in range(0, len(sounds), _ROWS):
        batch = np.zeros((_ROWS, _RATE), np.float32)
        for row, sound in zip(batch, sounds[first : first + _ROWS], strict=False):
            x = sound - sound.mean()
            row[(_RATE - len(x)) // 2 :][: len(x)] = 0.3 * x / max(np.abs(x).max(), 1)  # A usual level.
        chances += np.asarray(chance_of_speech(batch)).max(1).tolist()
    return np.array(chances[: len(sounds)]) > 0.5
