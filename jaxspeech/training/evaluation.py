"""One ordered pass over a split."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxspeech import console
from jaxspeech.batches import Batch
from jaxspeech.devices import Devices
from jaxspeech.tasks.base import Sums, Task, Variables


def add_sums(total: Sums | None, sums: Sums) -> dict[str, np.ndarray]:
    """Adds on the host, in float64: a float32 count is exact only up to 16 million."""
    return {
        name: np.asarray(value, np.float64) + (total[name] if total else 0) for name, value in sums.items()
    }


def prefetch(batches: Any, ahead: int = 4) -> Iterator[Batch]:
    """Reads a Grain data set in order, on one thread beside the step."""
    import grain

    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=ahead)))


class Evaluator:
    """Scores variables on batches. It compiles once for each shape of batch."""

    def __init__(self, task: Task, devices: Devices) -> None:
        self._task, self._devices = task, devices
        self._step = devices.jit(self._forward, out_shardings=(devices.rows, devices.whole), donate_argnums=1)

    def __call__(self, variables: Variables, batches: Sequence[Batch]) -> dict[str, Any]:
        rows = self._devices.padded(len(batches[0]["weight"]))
        carry = jax.device_put(self._task.initial_carry(rows), self._devices.rows)
        total = waiting = None
        with console.progress("evaluating", len(batches)) as report:
            for index in range(len(batches)):
                carry, sums = self._step(variables, carry, self._devices.put_rows(batches[index]))
                # Fetching a batch late lets the host prepare the next while this one runs.
                total, waiting = waiting and add_sums(total, waiting), sums
                report(index)
        totals = add_sums(total, sums)
        return {"examples": int(totals["examples"]), **self._task.summarise(totals)}

    def _forward(self, variables: Variables, carry: Any, batch: Batch) -> tuple[Any, Sums]:
        _, outcome = self._task.loss(variables, carry, batch, key=None)
        return outcome.carry, outcome.sums
