"""Checking and timing the fused kernel against its twin, on the device that is to run it."""

import functools
import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxspeech.ops.attention.dispatch import Kernel, portable_kernel, relative_attention
from jaxspeech.ops.attention.whole import Operands
from jaxspeech.ops.precision import Precision, computed_in

_TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
_REPEATS = 5


class Case(NamedTuple):
    """One layer's attention on one device."""

    rows: int
    heads: int
    queries: int
    memory: int
    depth: int
    same_length: bool
    rate: float

    @property
    def twin(self) -> Kernel:
        """What runs if the fused kernel does not."""
        return portable_kernel(self.rows * self.heads * self.queries * (self.memory + self.queries))


class Verdict(NamedTuple):
    """The times are of both passes. `fault` says what is wrong with the fused kernel, if anything is."""

    twin_ms: float
    fused_ms: float = math.inf
    fault: str | None = None


def try_fused(case: Case, precision: Precision, device: Any) -> Verdict:
    """Compares the results and every gradient, for random operands and valid lengths."""
    from jaxspeech.ops.attention import fused  # Pallas is slow to import.

    inputs = jax.device_put(random_inputs(case), device)
    expected, twin_ms = _run(case, case.twin, precision, inputs)
    if device.platform == "gpu" and not fused.HAS_GPU_KERNEL:
        return Verdict(twin_ms, fault=f"JAX {jax.__version__} has no Triton back end (the extra `cuda` has)")
    try:
        found, fused_ms = _run(case, "fused", precision, inputs)
    except Exception as error:  # Pallas and each compiler behind it have errors of their own.
        reason = str(error).strip().partition("\n")[0]
        return Verdict(twin_ms, fault=f"it fails with {type(error).__name__}: {reason}")
    for name, own, right in zip(("result", *Operands._fields), found, expected, strict=True):
        if not (off := np.linalg.norm(own - right) / np.linalg.norm(right)) <= _TOLERANCES[precision]:
            what = name if name == "result" else f"gradient for the {name}"
            return Verdict(twin_ms, fault=f"its {what} is off by {off:.2%}")
    return Verdict(twin_ms, fused_ms)


def random_inputs(case: Case) -> tuple[Operands, np.ndarray, np.ndarray]:
    """The operands, the valid lengths and the result's gradient."""
    draw: Any = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    queries = case.rows, case.heads, case.queries, case.depth
    keys = case.rows, case.heads, case.memory + case.queries, case.depth
    lengths = np.linspace(case.memory, 0, case.rows, dtype=np.int32)
    return Operands(*map(draw, (queries, queries, keys, keys, keys[1:]))), lengths, draw(queries)


def _run(case: Case, kernel: Kernel, precision: Precision, inputs: Any) -> tuple[list[np.ndarray], float]:
    def both_passes(x: Operands, lengths: jax.Array, gradient: jax.Array) -> list[jax.Array]:
        options: dict[str, Any] = {"same_length": case.same_length, "rate": case.rate, "kernel": kernel}
        result, pull = jax.vjp(lambda x: relative_attention(x, lengths, key=jax.random.key(0), **options), x)
        return [result, *pull(gradient)[0]]

    call = jax.jit(computed_in(precision, both_passes))
    results, start = jax.device_get(call(*inputs)), time.perf_counter()
    jax.block_until_ready([call(*inputs)[0] for _ in range(_REPEATS)])  # Queued, to hide the host's part.
    return results, 1000 * (time.perf_counter() - start) / _REPEATS
