"""Sound that has no phrase: the synthesised speech that ships, and the user's own negatives and noise."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxspeech import pretrained
from jaxspeech.audio import channels, clips, files
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.models.phone_recogniser import OUTPUT_SAMPLES, Phones
from jaxspeech.teaching import matching
from jaxspeech.teaching.folder import Recordings
from jaxspeech.teaching.recogniser import Recognisers

_PART = 30 * SAMPLE_RATE
"""Every other part of a recording is held out. A short one, such as a false alarm, is thus learnt from."""
_SPEEDS = (0.85, 1.0, 1.15)
"""The shipped speech is played at each, which makes more voices of a few."""
_MARGIN, _STRETCH, _SUSPECTS = 12, 25, 120


class Part(NamedTuple):
    """A recording from `start` seconds on, and what the quick stage hears. `file` is None if it ships."""

    file: str | None
    start: float
    is_held_out: bool
    samples: np.ndarray
    quick: Phones


class Suspect(NamedTuple):
    """A moment that would wake the careful stage, and the window that ends there."""

    file: str | None
    seconds: float
    quick: Phones
    window: np.ndarray


def shipped() -> list[np.ndarray]:
    return list(map(_read, sorted(pretrained.SPEECH.iterdir())))


def _read(path: epath.Path) -> np.ndarray:
    return channels.mixed(files.stream(path, SAMPLE_RATE, files.MAX_SECONDS))


class OtherSound:
    """Reads all of it.

    Attributes:
      noises: What may be mixed into examples as noise.
      talkers: What may be mixed in as speech.
    """

    def __init__(self, given: Recordings) -> None:
        self._own = {name: _read(path) for name, path in (given.negatives | given.noise).items()}
        self._shipped = shipped()
        self.noises = [self._own[name][:_PART] for name in given.noise]
        self.talkers = [samples[:_PART] for samples in self._shipped]

    def heard_by(self, recognisers: Recognisers) -> list[Part]:
        parts, margin = [], _MARGIN * OUTPUT_SAMPLES
        for name, samples in [*((None, x) for x in self._shipped), *self._own.items()]:
            for first, speed in itertools.product(range(0, len(samples), _PART), (1,) if name else _SPEEDS):
                own = clips.at_speed(np.pad(samples[first : first + _PART], margin), speed, SAMPLE_RATE)
                own = own[: len(own) // OUTPUT_SAMPLES * OUTPUT_SAMPLES]
                start, is_held_out = (first - margin) / SAMPLE_RATE, bool(first // _PART % 2)
                parts.append(Part(name, start, is_held_out, own, recognisers.quick([own])[0]))
        return parts


def select(parts: Sequence[Part], *, held_out: bool, own: bool) -> list[Part]:
    return [part for part in parts if (part.is_held_out, bool(part.file)) == (held_out, own)]


def minutes(parts: Sequence[Part]) -> float:
    return sum(len(part.samples) - 2 * _MARGIN * OUTPUT_SAMPLES for part in parts) / SAMPLE_RATE / 60


def suspects(parts: Sequence[Part], quick: Any, window: int) -> list[Suspect]:
    """The moments that a quick matcher scores highest, with at most one in a second."""
    peaks = []
    for part in parts:
        scores = matching.trace(quick, part.quick)[0][:, 0]
        frames = (n + int(scores[n : n + _STRETCH].argmax()) for n in range(0, len(scores), _STRETCH))
        peaks += [(scores[frame], part, frame) for frame in frames]

    def suspect(part: Part, frame: int) -> Suspect:
        stop = min(frame + 6 + frame % 6, len(part.quick.logits))  # Hops fall anywhere.
        first = max(stop - window // OUTPUT_SAMPLES, 0)
        samples = part.samples[first * OUTPUT_SAMPLES : stop * OUTPUT_SAMPLES]
        seconds = max(part.start + frame * OUTPUT_SAMPLES / SAMPLE_RATE, 0)
        heard = Phones(*(x[first:stop] for x in part.quick))
        return Suspect(part.file, seconds, heard, np.pad(samples, (window - len(samples), 0)))

    return [suspect(*peak[1:]) for peak in sorted(peaks, key=lambda peak: -peak[0])[:_SUSPECTS]]
