"""Shuffled orders that can be read from any position, so that resuming needs no saved iterator."""

import functools
import zlib

import numpy as np


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Random numbers that depend on the arguments alone."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode(errors="replace")), *counters])


class Epochs:
    """`items` over and over, in a fresh order each time."""

    def __init__(self, items: np.ndarray, seed: int, purpose: str) -> None:
        self._size = len(items)
        self._epoch = functools.lru_cache(2)(lambda epoch: generator(seed, purpose, epoch).permutation(items))

    def __getitem__(self, position: int) -> int:
        epoch, place = divmod(position, self._size)
        return int(self._epoch(epoch)[place])


def divide(positions: range, share: float) -> tuple[range, range]:
    """Deals a stretch of one stream to two, the first getting `share` of it in the long run.

    Consecutive stretches give consecutive positions in both streams.
    """
    start, stop = int(positions.start * share), int(positions.stop * share)
    return range(start, stop), range(positions.start - start, positions.stop - stop)
