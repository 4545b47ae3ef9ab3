"""Going through the tiles in Pallas kernels. A TPU's and a GPU's differ only in how they skew a tile.

One program has one head of one row, and adds up its gradients in a fixed order. There are no atomic
additions, so a resumed run stays bit-identical.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxspeech.batches import round_up
from jaxspeech.ops.attention.tiles import Head, Softmax, Tile, Tiling, Upstream, indices, product
from jaxspeech.ops.attention.whole import Operands

if TYPE_CHECKING:
    from jaxtyping import Array, Float

Ref = Any

_TRITON = "jax.experimental.pallas.triton"
HAS_GPU_KERNEL = importlib.util.find_spec(_TRITON) is not None
"""JAX 0.12.2 has no Triton back end, which is why the extra `cuda` takes an earlier one."""
plgpu: Any = HAS_GPU_KERNEL and importlib.import_module(_TRITON)


@dataclasses.dataclass(frozen=True)
class Fused(abc.ABC):
    """A `Sweep`. With `interpret` it runs on any device, slowly."""

    interpret: bool = False
    scalar_memory: ClassVar[Any] = None
    compiler_params: ClassVar[Any]

    @abc.abstractmethod
    def sizes(self, queries: int, memory: int, depth: int) -> tuple[int, int]: ...

    @abc.abstractmethod
    def skew(self, scratch: Sequence[Ref], x: Float[Array, "n 2*n"]) -> Float[Array, "n n"]: ...

    @abc.abstractmethod
    def unskew(self, scratch: Sequence[Ref], x: Float[Array, "n n"]) -> Float[Array, "n 2*n"]: ...

    def scratch_shapes(self, side: int) -> list[tuple[int, int]]:
        """Of the arrays that each program needs in the device's main memory."""
        return []

    def forward(self, tiling: Tiling, x: Operands, heads: Array) -> tuple[Array, Array]:
        length, depth = x.content_query.shape[2:]
        return self._call(self._forward, tiling, (x, heads), ((length, depth), (1, length)), products=4)

    def backward(self, tiling: Tiling, x: Operands, heads: Array, *upstream: Array) -> Operands:
        shapes = [part.shape[-2:] for part in x]
        return Operands._make(self._call(self._backward, tiling, (x, heads, *upstream), shapes, products=11))

    def _call(
        self, kernel: Callable[..., None], tiling: Tiling, inputs: Any, shapes: Sequence[Any], products: int
    ) -> Any:
        """`shapes` are those of one head's results, and a tile costs `products` times n by n by d."""
        rows, heads, depth, keys = inputs[0].keys.shape

        def block(array: Any) -> pl.BlockSpec:
            axes, space = array.ndim, self.scalar_memory if array.dtype == jnp.int32 else None
            shape = (None,) * (axes - 2) + array.shape[-2:]
            return pl.BlockSpec(shape, lambda row, head: (row, head, 0, 0)[-axes:], memory_space=space)

        outputs = [
            tuple(jax.ShapeDtypeStruct((rows, heads, *shape), jnp.float32) for shape in group)
            for group in (shapes, self.scratch_shapes(tiling.side))
        ]
        scores = rows * heads * tiling.query_tiles * tiling.side * keys
        moved = sum(part.size * part.dtype.itemsize for part in jax.tree.leaves((inputs, outputs)))
        return pl.pallas_call(
            functools.partial(kernel, tiling),
            outputs,
            grid=(rows, heads),
            in_specs=jax.tree.map(block, inputs),
            out_specs=jax.tree.map(block, outputs),
            compiler_params=self.compiler_params,
            cost_estimate=pl.CostEstimate(2 * products * scores * depth, scores, moved),
            interpret=self.interpret,
            name=f"attention{kernel.__name__}",
        )(*inputs)[0]

    def _tile(
        self, tiling: Tiling, x: Operands, head: Ref, scratch: Sequence[Ref], i: Array, j: Array
    ) -> Tile:
        parts = Operands._make(ref[place] for ref, place in zip(x, _places(tiling, i, j), strict=True))
        scalars = Head._make(head[0, index] for index in range(len(Head._fields)))
        return Tile(tiling, scalars, i, j, parts, functools.partial(self.skew, scratch))

    def _forward(
        self, tiling: Tiling, x: Operands, head: Ref, outputs: Sequence[Ref], scratch: Sequence[Ref]
    ) -> None:
        @pl.loop(0, tiling.query_tiles)
        def attend(i: Array) -> None:
            result, normaliser = jax.lax.fori_loop(
                *tiling.reach(i),
                lambda j, before: self._tile(tiling, x, head, scratch, i, j).forward(before),
                Softmax.empty(x.content_query[_span(tiling, i), :]),
            ).finish()
            outputs[0][_span(tiling, i), :], outputs[1][:, _span(tiling, i)] = result, normaliser.T

    def _backward(self, tiling: Tiling, x: Operands, head: Ref, *refs: Any) -> None:
        gradient, normaliser, expected, totals, scratch = refs
        for total in totals[2:]:
            _clear(tiling, total)

        @pl.loop(0, tiling.query_tiles)
        def add_tiles(i: Array) -> None:
            own = _span(tiling, i)
            upstream = Upstream(gradient[own, :], normaliser[:, own].T, expected[:, own].T)

            def add_tile(j: Array, queries: tuple[Array, Array]) -> tuple[Array, Array]:
                tile = self._tile(tiling, x, head, scratch, i, j)
                parts = tile.backward(upstream, functools.partial(self.unskew, scratch))
                for total, place, part in list(zip(totals, _places(tiling, i, j), parts, strict=True))[2:]:
                    total[place] += part
                return queries[0] + parts.content_query, queries[1] + parts.position_query

            zeros = jnp.zeros(upstream.gradient.shape)
            totals[0][own, :], totals[1][own, :] = jax.lax.fori_loop(
                *tiling.reach(i), add_tile, (zeros, zeros)
            )


def _span(tiling: Tiling, index: Array, tiles: int = 1) -> Any:
    return pl.ds(pl.multiple_of(index * tiling.side, tiling.side), tiles * tiling.side)


def _places(tiling: Tiling, i: Array, j: Array) -> list[Any]:
    """Where tile (i, j) lies in each of the operands."""
    whole = slice(None)
    queries, keys = (_span(tiling, i), whole), (whole, _span(tiling, j))
    return [queries, queries, keys, keys, (whole, _span(tiling, tiling.window(i, j), 2))]


def _clear(tiling: Tiling, ref: Ref) -> None:
    @pl.loop(0, ref.shape[1] // tiling.side)
    def clear(j: Array) -> None:
        ref[:, _span(tiling, j)] = jnp.zeros((ref.shape[0], tiling.side))


class Tpu(Fused):
    """A TPU can rotate each row to the right by one more than the last, but not to the left."""

    scalar_memory = pltpu.SMEM
    compiler_params = pltpu.CompilerParams(dimension_semantics=("parallel", "parallel"))

    def sizes(self, queries: int, memory: int, depth: int) -> tuple[int, int]:
        return 128 if queries % 256 or memory % 256 else 256, round_up(depth, 16)

    def skew(self, scratch: Sequence[Ref], x: Array) -> Array:
        return _rotate_by_row(x)[:, len(x) :]

    def unskew(self, scratch: Sequence[Ref], x: Array) -> Array:
        """Upside down, the rows have to move right. A product with a mirrored identity turns them."""
        rows, columns = indices(*x.shape)
        mirror = jnp.where(rows + columns == len(x) - 1, 1.0, 0.0)
        turned = jnp.concatenate([product(mirror, x, 1, 0), jnp.zeros(x.shape)], axis=1)
        moved = pltpu.roll(_rotate_by_row(turned), 1, 1)
        return product(mirror, moved.astype(x.dtype), 1, 0).astype(x.dtype)


def _rotate_by_row(x: Array) -> Array:
    """Row a moves right by a. Before v5 no instruction does that, so it goes by one bit of a at a time."""
    if not _is_before_v5():
        return pltpu.roll(x, 0, 1, stride=1, stride_axis=0)
    rows, _ = indices(*x.shape)
    for bit in range((len(x) - 1).bit_length()):
        x = jnp.where(rows & (1 << bit) != 0, pltpu.roll(x, 1 << bit, 1), x)
    return x


def _is_before_v5() -> bool:
    return pltpu.is_tpu_device() and pltpu.get_tpu_info().generation < 5


class Gpu(Fused):
    """Triton cannot shift within registers, so a tile is written out, and read back along other lines.

    The barriers also order each program's additions to its gradients. With one stage, the compiler
    moves no load ahead of them.
    """

    compiler_params = plgpu.CompilerParams(num_warps=8, num_stages=1) if HAS_GPU_KERNEL else None

    def sizes(self, queries: int, memory: int, depth: int) -> tuple[int, int]:
        return 64 if depth <= 64 < 2 * queries else 32, max(pl.next_power_of_2(depth), 16)

    def scratch_shapes(self, side: int) -> list[tuple[int, int]]:
        return [(side, 2 * side)]

    def skew(self, scratch: Sequence[Ref], x: Array) -> Array:
        rows, columns = indices(len(x), len(x))
        return self._through(scratch[0], x, rows, len(x) + columns - rows)

    def unskew(self, scratch: Sequence[Ref], x: Array) -> Array:
        rows, columns = indices(len(x), 2 * len(x))
        source = columns + rows - len(x)
        moved = self._through(scratch[0], x, rows, jnp.clip(source, 0, len(x) - 1))
        return jnp.where((source >= 0) & (source < len(x)), moved, 0).astype(x.dtype)

    def _through(self, scratch: Ref, x: Array, rows: Array, columns: Array) -> Array:
        """`x[rows, columns]`."""
        self._barrier()
        scratch[:, : x.shape[1]] = x.astype(scratch.dtype)
        self._barrier()
        return scratch[rows, columns]

    def _barrier(self) -> None:
        if not self.interpret:  # The interpreter has one thread.
            plgpu.debug_barrier()
