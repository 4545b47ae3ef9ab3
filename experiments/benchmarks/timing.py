"""The one way in which the benchmarks time things."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def median_ms(action: Callable[[], Any], repeats: int, warm_up: int = 2) -> float:
    """The median time of `action`, its result awaited, after calls that compile it and warm the heap."""
    seconds = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        jax.block_until_ready(action())
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[warm_up:])
