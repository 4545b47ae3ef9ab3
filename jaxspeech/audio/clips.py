"""Cutting and padding recordings to the one length that a classifier takes."""

import dataclasses
from typing import Any

import numpy as np

from jaxspeech.audio import conversion
from jaxspeech.config.hparams import Group, hparam


@dataclasses.dataclass(frozen=True)
class ClipHParams(Group):
    """The waveform that a classifier takes."""

    sample_rate: int = hparam(16_000, "Audio is converted to this rate, in Hz.", least=1000, most=192_000)
    clip_samples: int = hparam(16_000, "Samples in a clip.", least=1, most=10_000_000)


@dataclasses.dataclass(frozen=True)
class ContextHParams(Group):
    """What a streaming model hears around a clip."""

    context_ms: int = hparam(0, "Sound before each training clip, for its memory.", least=0, most=60_000)
    tail_ms: int = hparam(0, "Time after a clip's end in which it may still decide.", least=0, most=600)

    def margins(self, rate: int) -> tuple[int, int]:
        """Both, in samples."""
        return self.context_ms * rate // 1000, self.tail_ms * rate // 1000


def window(samples: np.ndarray, start: int, length: int) -> np.ndarray:
    """`length` samples from `start`, padded with zeros on the right."""
    clip = np.zeros(length, samples.dtype)
    part = samples[start : start + length]
    clip[: len(part)] = part
    return clip


def fit(samples: np.ndarray, length: int) -> np.ndarray:
    """Pads a short recording. Of a long one, takes the window centred on its loudest part."""
    return window(samples, loudest_start(samples, length), length)


def loudest_start(samples: np.ndarray, length: int) -> int:
    """Where the window that `fit` takes starts."""
    if len(samples) <= length:
        return 0
    hop = max(length // 100, 1)
    energy = window(samples, 0, -(-len(samples) // hop) * hop).reshape(-1, hop).astype(np.float32).var(axis=1)
    # Under a peaked window, the best place has the sound in its middle and not at an edge.
    peaked = np.bartlett(length // hop + 2)[1:-1]
    start = int(np.argmax(np.correlate(energy, peaked, "valid"))) * hop
    return min(start, len(samples) - length)


def centred_start(samples: np.ndarray, length: int) -> int:
    """`loudest_start`, for a window that may overhang the recording to have the sound in its middle."""
    return loudest_start(np.pad(samples, length // 2), length) - length // 2


def at_speed(samples: np.ndarray, speed: float, rate: int) -> np.ndarray:
    """Int16 samples played faster or slower, which moves their pitch too."""
    return conversion.from_array(samples, round(rate * speed), rate)[:, 0]


def last_sound(samples: np.ndarray, rate: int) -> tuple[int, int]:
    """The start and stop of the last loud sound, with the fainter consonants that adjoin it."""
    frame = max(rate // 50, 1)
    count, first = max(len(samples) // frame, 1), len(samples) % frame
    levels = 10 * np.log10(window(samples, first, count * frame).reshape(count, -1).var(1, np.float32) + 1)
    peak, background = levels.max(), np.quantile(levels, 0.2)
    audible = np.flatnonzero(levels >= max(peak - 30, background + 0.3 * (peak - background)))
    sounds = np.split(audible, np.flatnonzero(np.diff(audible) > 7) + 1)  # A stop's closure is shorter.
    sound = next(own for own in reversed(sounds) if levels[own].max() > peak - 4)
    return first + int(sound[0]) * frame, min(first + int(sound[-1] + 1) * frame, len(samples))


def extent(samples: np.ndarray, share: float = 0.03) -> tuple[Any, Any]:
    """The start and stop between which a clip has all but the first and last `share` of its energy.

    For a matrix of clips, it gives an array of starts and one of stops.
    """
    energy = np.square(samples - samples.mean(axis=-1, keepdims=True), dtype=np.float32).cumsum(axis=-1)
    total = energy[..., -1:].astype(np.float64)
    return np.argmax(energy >= share * total, axis=-1), np.argmax(energy >= (1 - share) * total, axis=-1)
