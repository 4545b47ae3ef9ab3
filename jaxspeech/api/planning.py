"""Compiling the training step for a TPU slice that is not there."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxspeech.batches import Assets
from jaxspeech.devices import Devices, parse_mesh
from jaxspeech.errors import UserError
from jaxspeech.hparams import spell
from jaxspeech.recipes.config import Config
from jaxspeech.slices import Slice
from jaxspeech.training import inspection, sharding
from jaxspeech.training.state import parameter_count

log = logging.getLogger(__name__)

_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Sizes are bytes on one chip. `memory` is None if the compiler refused without a figure.

    `accessed` is the compiler's estimate of the bytes read and written, with a loop's body counted once.
    """

    slice: str
    chips: int
    mesh: str
    parameters: int
    precision: str
    flops: int
    fits: bool
    memory: int | None
    capacity: int
    arguments: int | None = None
    accessed: int | None = None
    collectives: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        used = "more than all" if self.memory is None else _gib(self.memory)
        held = "" if self.arguments is None else f", of which {_gib(self.arguments)} is state and batches"
        sent = [
            f"{own['count']} {kind} ({own['bytes'] / 2**20:,.1f} MiB)"
            for kind, own in self.collectives.items()
        ]
        return "\n".join(
            [
                f"slice:        {self.slice}, {self.chips} chips, mesh {self.mesh}",
                f"parameters:   {self.parameters:,}, with products in {self.precision}",
                f"memory:       {used} of {_gib(self.capacity)} on each chip{held}",
                f"FLOPs:        {self.flops:.3g} in a step, {self.flops / self.chips:.3g} on each chip",
                f"collectives:  {', '.join(sent) or ('none' if self.fits else 'unknown')}",
                f"fits:         {'yes' if self.fits else 'no'}",
            ]
        )


def _gib(size: int) -> str:
    return f"{size / 2**30:.2f} GiB"


class Planner:
    """Compiles configurations for one slice."""

    def __init__(self, hardware: Slice, chips: Sequence[Any], assets: Assets) -> None:
        self._hardware, self._chips, self._assets = hardware, chips, assets

    def compile(self, config: Config, mesh: str) -> Plan:
        devices = Devices(parse_mesh(mesh, self._chips))
        trainer = config.make_trainer(self._assets, devices)
        plan = Plan(
            slice=self._hardware.name,
            chips=len(self._chips),
            mesh=",".join(f"{axis}={size}" for axis, size in devices.mesh.shape.items()),
            parameters=parameter_count(trainer.shapes().variables),
            precision=trainer.precision,
            flops=inspection.flops(trainer),
            fits=False,
            memory=None,
            capacity=self._hardware.memory,
        )
        try:
            compiled: Any = trainer.trace().lower().compile()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            used = re.search(r"(?:Used|temporaries \() ?([\d.]+)([BKMGT])", str(error))
            return dataclasses.replace(plan, memory=int(float(used[1]) * _UNITS[used[2]]) if used else None)
        sent: dict[str, Any] = collections.defaultdict(collections.Counter)
        for collective in inspection.collectives(compiled.as_text()):
            sent[collective.kind].update(count=1, bytes=collective.size)
        sizes = compiled.memory_analysis()
        memory = sizes.peak_memory_in_bytes
        return dataclasses.replace(
            plan,
            fits=memory <= plan.capacity,
            memory=memory,
            arguments=sizes.argument_size_in_bytes,
            accessed=int(compiled.cost_analysis()["bytes accessed"]),
            collectives={kind: dict(own) for kind, own in sent.items()},
        )

    def remedy(self, config: Config, failed: Plan) -> tuple[str, Plan] | None:
        """The first flags that are found to fit, and their plan. They leave the batch as it is."""
        for mesh, changes in self._candidates(config, failed):
            flags = " ".join([f"--mesh={mesh}", *(f"--hp_{name}={spell(x)}" for name, x in changes.items())])
            log.info("trying %s", flags)
            plan = self.compile(dataclasses.replace(config, hparams=config.hparams.replace(changes)), mesh)
            if plan.fits:
                return flags, plan
        return None

    def _candidates(self, config: Config, failed: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
        """More parts, from as many as the excess suggests. Then recomputing, and then splitting the model."""
        values, chips = config.hparams.values(), len(self._chips)
        rows = -(-values["batch_size"] // parse_mesh(failed.mesh, self._chips).shape["data"])
        least = min(values["accumulate"] * max((failed.memory or 0) / failed.capacity, 1.01), rows)
        counts = [parts for parts in range(1, rows + 1) if rows % parts == 0 and parts >= least]
        for parts in dict.fromkeys([*counts[:2], rows]):
            yield failed.mesh, {"accumulate": parts, "fully_sharded": True}
        if "remat" in values:
            yield failed.mesh, {"accumulate": rows, "fully_sharded": True, "remat": True}
            for model in (size for size in (2, 4, 8, 16) if chips % size == 0):
                mesh = f"data={chips // model},model={model}"
                try:
                    sharding.check(parse_mesh(mesh, self._chips), values)
                except UserError:
                    continue
                yield (
                    mesh,
                    {
                        "accumulate": -(-values["batch_size"] * model // chips),
                        "fully_sharded": True,
                        "remat": True,
                    },
                )
