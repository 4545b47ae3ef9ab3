"""The channels of int16 audio, for a model that hears one at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxspeech.audio import blocks

_ALIKE = 0.3
"""The correlation above which two channels' changes of level come from one sound."""


def distinct(samples: np.ndarray) -> list[np.ndarray]:
    """The channels of (time, channels) samples, less copies and digital silence. At least one is left."""
    found = {channel.tobytes(): channel for channel in samples.T if channel.any()}
    return list(found.values()) or [samples[:, 0]]


def loudest(samples: np.ndarray) -> np.ndarray:
    """The channel of (time, channels) samples that has the most energy."""
    return samples[:, samples.var(axis=0, dtype=np.float32).argmax() if samples.shape[1] > 1 else 0]


def by_source(samples: np.ndarray, frame: int = 320) -> list[list[int]]:
    """Groups the channels of (time, channels) samples that hear the same sound, by their numbers.

    Two microphones in one room rise and fall together from frame to frame, whatever their levels, phases
    and echoes. The two sides of a call do not.
    """
    count, width = len(samples) // frame, samples.shape[1]
    if width == 1 or count < 8:
        return [list(range(width))]
    energy = samples[: count * frame].reshape(count, frame, width).var(1, dtype=np.float32)
    levels = np.log(energy + 1)
    changes = levels[3:] - levels[:-3]
    changes /= np.linalg.norm(changes, axis=0) + 1e-9
    groups: list[list[int]] = []
    for channel in range(width):
        alike = (group for group in groups if changes[:, group[0]] @ changes[:, channel] > _ALIKE)
        if group := next(alike, None):
            group.append(channel)
        else:
            groups.append([channel])
    return groups


def mix(stream: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Mono blocks in which every channel is heard.

    A plain mean would fade a sound that is in one channel alone, and cancel channels of opposite phase.
    So a channel that opposes the loudest so far is inverted, and the sum is scaled to that channel's level.
    """
    products = np.zeros((1, 1))
    for block in blocks.regroup(stream):
        if block.shape[1] == 1:
            yield block[:, 0]
            continue
        x = block.astype(np.float64)
        products = products + x.T @ x
        levels = np.sqrt(products.diagonal())
        loudest = levels.argmax()
        signs = np.where(products[loudest] < -0.5 * levels * levels[loudest], -1, 1)
        mixed = x @ signs * (levels[loudest] / max(levels.sum(), 1))
        yield mixed.round().clip(-32768, 32767).astype(np.int16)


def mixed(stream: Iterable[np.ndarray]) -> np.ndarray:
    """The blocks that `mix` gives, as one array."""
    return np.concatenate(list(mix(stream)))
