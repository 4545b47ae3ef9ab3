"""Cutting and padding recordings to the one length that a classifier takes."""

import dataclasses

import numpy as np

from jaxspeech.hparams import Group, hparam


@dataclasses.dataclass(frozen=True)
class ClipHParams(Group):
    """The waveform that a classifier takes."""

    sample_rate: int = hparam(16_000, "Audio is converted to this rate, in Hz.", least=1000, most=192_000)
    clip_samples: int = hparam(16_000, "Samples in a clip.", least=1, most=10_000_000)


def window(samples: np.ndarray, start: int, length: int) -> np.ndarray:
    """`length` samples from `start`, padded with zeros on the right."""
    clip = np.zeros(length, samples.dtype)
    part = samples[start : start + length]
    clip[: len(part)] = part
    return clip


def fit(samples: np.ndarray, length: int) -> np.ndarray:
    """Pads a short recording. Of a long one, takes the window centred on its loudest part."""
    if len(samples) <= length:
        return window(samples, 0, length)
    hop = max(length // 100, 1)
    energy = window(samples, 0, -(-len(samples) // hop) * hop).reshape(-1, hop).astype(np.float32).var(axis=1)
    # Under a peaked window, the best place has the sound in its middle and not at an edge.
    peaked = np.bartlett(length // hop + 2)[1:-1]
    start = int(np.argmax(np.correlate(energy, peaked, "valid"))) * hop
    return window(samples, min(start, len(samples) - length), length)


def centred(samples: np.ndarray, length: int) -> np.ndarray:
    """`fit`, with the loudest part in the middle even if it is at an end of the recording."""
    return fit(np.pad(samples - np.median(samples), length // 2).clip(-32768, 32767), length).astype(np.int16)


def extent(samples: np.ndarray) -> tuple[int, int]:
    """The samples between which a clip has all but the first and last 3% of its energy."""
    energy = np.cumsum(np.square(samples - samples.mean(), dtype=np.float32))
    start, stop = np.searchsorted(energy, np.array([0.03, 0.97]) * energy[-1])
    return int(start), int(stop)


def delayed(samples: np.ndarray, delay: int) -> np.ndarray:
    """A clip moved later, or earlier if `delay` is negative, with zeros where it was."""
    return window(np.pad(samples, (max(delay, 0), 0)), max(-delay, 0), len(samples))
