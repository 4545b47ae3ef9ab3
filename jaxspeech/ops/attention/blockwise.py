"""Going through the tiles in plain JAX, on any device: a loop over tiles, with all rows and heads at once."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxspeech.ops.attention.tiles import Head, Softmax, Tile, Tiling, Upstream
from jaxspeech.ops.attention.whole import Operands

if TYPE_CHECKING:
    from jaxtyping import Array, Float


@dataclasses.dataclass(frozen=True)
class Blockwise:
    """A `Sweep` whose tiles have at most `side` queries."""

    side: int = 128

    def sizes(self, queries: int, memory: int, depth: int) -> tuple[int, int]:
        tiles = -(-queries // self.side)
        return max(-(-queries // tiles), 2), depth

    def forward(self, tiling: Tiling, x: Operands, heads: Array) -> tuple[Array, Array]:
        return _for_each_head(functools.partial(_forward, tiling), x, heads)

    def backward(self, tiling: Tiling, x: Operands, heads: Array, *upstream: Array) -> Operands:
        return _for_each_head(functools.partial(_backward, tiling), x, heads, *upstream)


def _for_each_head(function: Callable[..., Any], x: Operands, *others: Array) -> Any:
    rows = Operands._make([0, 0, 0, 0, None]), *[0] * len(others)
    return jax.vmap(jax.vmap(function), rows)(x, *others)


def _skew(x: Float[Array, "n 2*n"]) -> Float[Array, "n n"]:
    """Reading the rows end to end with a stride one shorter moves each by one more than the last."""
    side = len(x)
    return x.reshape(-1)[side:].reshape(side, -1)[:, :side]


def _unskew(x: Float[Array, "n n"]) -> Float[Array, "n 2*n"]:
    side = len(x)
    return jnp.pad(jnp.pad(x, ((0, 0), (0, side - 1))).reshape(-1), (side, 0)).reshape(side, -1)


def _corners(tiling: Tiling, i: Array, j: Array) -> list[tuple[Any, Any]]:
    """Where tile (i, j) starts in each of the operands."""
    query, key, window = (index * tiling.side for index in (i, j, tiling.window(i, j)))
    return [(query, 0), (query, 0), (0, key), (0, key), (0, window)]


def _parts(tiling: Tiling, x: Operands, i: Array, j: Array) -> Operands:
    side, depth = tiling.side, len(x.keys)
    shapes = (side, depth), (side, depth), (depth, side), (depth, side), (depth, 2 * side)
    return Operands._make(map(jax.lax.dynamic_slice, x, _corners(tiling, i, j), shapes))


def _tile(tiling: Tiling, x: Operands, head: Array, i: Array, j: Array) -> Tile:
    return Tile(tiling, Head(*head[0]), i, j, _parts(tiling, x, i, j), _skew)


def _forward(tiling: Tiling, x: Operands, head: Array) -> tuple[Array, Array]:
    def attend(i: Array) -> tuple[Array, Array]:
        return jax.lax.fori_loop(
            *tiling.reach(i),
            lambda j, before: _tile(tiling, x, head, i, j).forward(before),
            Softmax.empty(x.content_query[: tiling.side]),
        ).finish()

    result, normaliser = jax.lax.map(attend, jnp.arange(tiling.query_tiles))
    return result.reshape(x.content_query.shape), normaliser.reshape(1, -1)


def _backward(tiling: Tiling, x: Operands, head: Array, *upstream: Array) -> Operands:
    tiled = Upstream(*(part.reshape(tiling.query_tiles, tiling.side, -1) for part in upstream))

    def add_tile(i: Array, j: Array, totals: Operands) -> Operands:
        own = _tile(tiling, x, head, i, j).backward(jax.tree.map(lambda part: part[i], tiled), _unskew)
        sums = map(jnp.add, own, _parts(tiling, totals, i, j))
        return Operands._make(map(jax.lax.dynamic_update_slice, totals, sums, _corners(tiling, i, j)))

    def add_tiles(i: Array, totals: Operands) -> Operands:
        return jax.lax.fori_loop(*tiling.reach(i), functools.partial(add_tile, i), totals)

    zeros = jax.tree.map(lambda part: jnp.zeros_like(part, jnp.float32), x)
    return jax.lax.fori_loop(0, tiling.query_tiles, add_tiles, zeros)
