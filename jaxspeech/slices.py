"""TPU slices by name, as devices that can be compiled for and need not be there."""

import importlib.util
import math
import os
import re
from typing import Any, NamedTuple

from jaxspeech.errors import UserError


class _Generation(NamedTuple):
    gcloud_name: str
    memory_gib: int
    counted_per_chip: int
    shapes: str


_FLAT = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16"
_CUBIC = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8 8x8x16 8x16x16"
_GENERATIONS = {
    "v4": _Generation("v4", 32, 2, _CUBIC),
    "v5e": _Generation("v5litepod", 16, 1, _FLAT),
    "v5p": _Generation("v5p", 95, 2, _CUBIC),
    "v6e": _Generation("v6e", 32, 1, _FLAT),
}


class Slice(NamedTuple):
    """`memory` is one chip's, in bytes."""

    name: str
    generation: str
    shape: str
    chips: int
    memory: int

    def devices(self) -> list[Any]:
        """One for each chip. It must be called before JAX first looks for devices."""
        if importlib.util.find_spec("libtpu") is None:
            raise UserError(
                "planning needs the TPU compiler; install jaxspeech[tpu], which needs Linux but no TPU"
            )
        # Without these, libtpu asks the cloud's metadata server.
        os.environ.update(
            TPU_SKIP_MDS_QUERY="1", TPU_ACCELERATOR_TYPE="v5litepod-8", TPU_WORKER_HOSTNAMES="localhost"
        )
        os.environ.setdefault("ALLOW_MULTIPLE_LIBTPU_LOAD", "1")
        import jax
        from jax.experimental import topologies

        jax.config.update("jax_platforms", "cpu")
        options: dict[str, Any] = {"chips_per_host_bounds": (1, 1, 1)} if self.chips == 1 else {}
        if _GENERATIONS[self.generation].counted_per_chip == 2:
            options["chip_config_name"] = "megacore"
        return topologies.get_topology_desc(f"{self.generation}:{self.shape}", "tpu", **options).devices


def named(name: str) -> Slice:
    """Takes gcloud's names, and `v5e` for `v5litepod`. As there, v4 and v5p count two cores for each chip."""
    found = re.fullmatch(r"(v\w+?)[-:](\w+)", name.lower().replace("v5litepod", "v5e"))
    if found is None or found[1] not in _GENERATIONS:
        raise UserError(
            f"cannot read the slice {name!r}; write it like v4-8, v5e-8, v5litepod-8, v5p-128 or v6e-256"
        )
    generation, names = _GENERATIONS[found[1]], []
    for shape in generation.shapes.split():
        chips = math.prod(map(int, shape.split("x")))
        names.append(f"{generation.gcloud_name}-{chips * generation.counted_per_chip}")
        if found[2] in (shape, str(chips * generation.counted_per_chip)):
            return Slice(names[-1], found[1], shape, chips, generation.memory_gib << 30)
    raise UserError(f"unknown slice {name!r}; choose from: {', '.join(names)}")
