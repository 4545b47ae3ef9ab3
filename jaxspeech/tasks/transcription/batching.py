"""How many windows go through the devices together."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.ops.padding import pad_rows
from jaxspeech.parallel.devices import Devices

_ROWS, _CPU_ROWS, _CPU_BYTES = 16, 8, 2**29
"""Windows on each device. A CPU takes fewer still, if their encodings would pass so many bytes."""


@dataclasses.dataclass(frozen=True)
class Batching:
    """A batch has `size` rows, or else one for each device. So a program is compiled in two shapes at most.

    On a lone CPU device one window keeps the encoder busy, so that takes no batch. XLA leaves its cores idle
    between ops, so two threads each run a batch of their own.
    """

    devices: Devices
    size: int

    @classmethod
    def of(cls, devices: Devices, asked: int, encoded: Any) -> Self:
        """`encoded` has the shapes of a window for each device. They decide, if no size is `asked`."""
        fitting = _CPU_BYTES // sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(encoded))
        rows = min(max(fitting, 2), _CPU_ROWS) if devices.platform == "cpu" else _ROWS
        return cls(devices, devices.padded(asked or rows * devices.padded(1)))

    @property
    def threads(self) -> int:
        return 2 if self.devices.platform == "cpu" and self.devices.mesh.size == 1 else 1

    def for_encoder(self, count: int) -> list[slice]:
        return self._cut(count, 1 if self.threads > 1 else self.size)

    def for_decoder(self, count: int) -> list[slice]:
        """Up to `threads` batches of about one size; or so few that they are sooner done one by one."""
        if self.threads > 1 and count <= self.size * 3 // 4:
            return self._cut(count, 1)
        return self._cut(count, -(-count // self.threads) if count > self.size else count)

    def take(self, encoded: list[Any], count: int) -> Any:
        """The decoder's next batch, of `count` windows. It is taken out of the list, to free the memory."""
        if self.threads == 1 or count == 1:
            return encoded.pop(0)
        own = [encoded.pop(0) for _ in range(count)]
        return jax.block_until_ready(_concatenate(own + own[-1:] * (self.size - count)))

    def placed(self, *arrays: Any) -> Any:
        """One batch, padded and on the devices."""
        few = self.devices.padded(1)
        rows = few if len(arrays[0]) <= few else self.size
        return self.devices.put_rows([pad_rows(np.asarray(x), rows) for x in arrays])

    @staticmethod
    def _cut(count: int, size: int) -> list[slice]:
        return [slice(start, start + size) for start in range(0, count, size)]


@jax.jit
def _concatenate(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *trees)
