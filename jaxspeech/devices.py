"""The `(data, model)` mesh, and putting batches and functions on it."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.batches import pad_rows, round_up
from jaxspeech.errors import UserError
from jaxspeech.ops.per_device import DATA_AXIS

AXES = (DATA_AXIS, "model")

MeshLike = str | Mesh | None
"""A mesh with the axes `data` and `model`, text such as `data=2,model=4`, or None for all devices."""


def first_devices(count: int, model: int = 1) -> Mesh:
    """A mesh of the first `count` devices, of whatever kind is present."""
    visible = jax.devices()
    if not 1 <= count <= len(visible):
        raise UserError(
            f"{count} devices were asked for, but {len(visible)} ({visible[0].platform}) can be seen"
        )
    automatic = (jax.sharding.AxisType.Auto,) * 2
    return jax.make_mesh((count // model, model), AXES, axis_types=automatic, devices=visible[:count])


def _parse_mesh(text: str) -> Mesh:
    count, sizes = jax.device_count(), {}
    for part in filter(None, text.replace(" ", "").split(",")):
        found = re.fullmatch(r"(data|model)=([1-9][0-9]{0,8})", part)
        if found is None or found[1] in sizes:
            raise UserError(f"cannot read the mesh {text!r}; write it like data=2,model=4")
        sizes[found[1]] = int(found[2])
    asked = math.prod(sizes.values())
    if count % asked or (len(sizes) == 2 and asked != count):
        raise UserError(f"the mesh {text!r} does not match the {count} visible device(s)")
    return first_devices(count, sizes.get("model", count // sizes.get("data", count)))


class Devices:
    """A mesh and the two ways in which arrays lie on it: `whole` everywhere, or split by `rows`."""

    def __init__(self, mesh: MeshLike = None) -> None:
        self.mesh = mesh if isinstance(mesh, Mesh) else _parse_mesh(mesh or "")
        if self.mesh.axis_names != AXES:
            raise UserError(f"a mesh needs the axes {AXES}, not {self.mesh.axis_names}")
        self.whole = NamedSharding(self.mesh, PartitionSpec())
        self.rows = NamedSharding(self.mesh, PartitionSpec(DATA_AXIS))
        self.stacked_rows = NamedSharding(self.mesh, PartitionSpec(None, DATA_AXIS))
        self.platform: str = self.mesh.devices.flat[0].platform

    def __str__(self) -> str:
        shape = ",".join(f"{axis}={size}" for axis, size in self.mesh.shape.items())
        return f"{self.mesh.size} {self.platform} device(s), mesh {shape}"

    def padded(self, rows: int) -> int:
        """The least count from `rows` up that divides among the devices."""
        return round_up(rows, self.mesh.shape[DATA_AXIS])

    def pad(self, batch: Any) -> Any:
        """Adds weightless rows until the batch divides among the devices."""
        return jax.tree.map(lambda x: pad_rows(np.asarray(x), self.padded(len(x))), batch)

    def put_rows(self, batch: Any) -> Any:
        return jax.device_put(self.pad(batch), self.rows)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit`, with the mesh in scope for ops that run on each device's rows."""

        @functools.wraps(function)
        def scoped(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                return function(*arguments)

        return jax.jit(scoped, **options)
