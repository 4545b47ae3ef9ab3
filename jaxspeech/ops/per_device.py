"""Running an op on each device's own examples, which are the rows of the batch's arrays.

An op that scans or sorts over the batch would make the compiler gather the whole batch on every
device. Under `over_rows` it sees the local rows alone. Without a mesh in scope it is just called.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

DATA_AXIS = "data"
"""The mesh axis that the rows of a batch are divided over."""

MODEL_AXIS = "model"
"""The mesh axis that heads, feed-forward units and vocabularies are divided over."""


def axis_size(name: str) -> int:
    """The size of an axis of the mesh in scope. It is 1 without a mesh, and inside `shard_map`."""
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if name in mesh.manual_axes else mesh.shape.get(name, 1)


def platform() -> str:
    """`cpu`, `gpu` or `tpu`: that of the mesh in scope, or else JAX's default."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def over_rows(function: Callable[..., Any], *, shared: int = 0, total: Any = False) -> Callable[..., Any]:
    """Wraps `function`, whose arguments and results have the batch as their first axis.

    Args:
      function: Treats rows independently.
      shared: This many leading arguments, such as weights, are whole on every device.
      total: Whether the result is a sum over rows, to be added up over the devices. For a tuple
        of results, a tuple of answers.
    """

    def local(*arguments: Any) -> Any:
        with nn.logical_axis_rules(()):  # On one device there is nothing left to place.
            result = function(*arguments)
        return jax.tree.map(lambda add, x: jax.lax.psum(x, DATA_AXIS) if add else x, total, result)

    def call(*arguments: Any) -> Any:
        size = axis_size(DATA_AXIS)
        if size == 1 or jax.tree.leaves(arguments[shared:])[0].shape[0] % size:  # As the one row of `init`.
            return function(*arguments)
        whole, rows = PartitionSpec(), PartitionSpec(DATA_AXIS)
        specs = (whole,) * shared + (rows,) * (len(arguments) - shared)
        outputs = jax.tree.map(lambda add: whole if add else rows, total)
        mapped = jax.shard_map(local, in_specs=specs, out_specs=outputs, check_vma=False)
        return mapped(*arguments)

    return call


def dividing(name: str, size: int) -> str | None:
    """For a `PartitionSpec`: the mesh axis `name`, if it has several devices and they can share `size`."""
    return name if axis_size(name) > 1 and size % axis_size(name) == 0 else None


def where_rows(condition: jax.Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` by row, over two trees whose arrays have the batch first."""
    return jax.tree.map(
        lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other
    )
