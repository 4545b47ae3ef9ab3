"""Compiling the training step for TPUs or GPUs that are not there."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from jaxspeech.config.hparams import spell
from jaxspeech.data.batches import Assets
from jaxspeech.errors import UserError
from jaxspeech.parallel import sharding, topologies
from jaxspeech.parallel.devices import Devices, parse_mesh
from jaxspeech.parallel.topologies import Topology
from jaxspeech.recipes.catalogue import SETS, first_member
from jaxspeech.runs.choosing import choose, remember
from jaxspeech.runs.config import Config
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.storage import PathLike
from jaxspeech.training import inspection
from jaxspeech.training.state import parameter_count

log = logging.getLogger(__name__)

_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Sizes are bytes on one chip. `memory` is None if the compiler refused without a figure.

    `accessed` is the compiler's estimate of the bytes read and written, with a loop's body counted once.
    Only a TPU's compiler gives it, and only a GPU's gives `launches`, the kernels in one optimiser step.
    If the step does not fit, `remedy` has the first flags that were found to make it fit, with their plan.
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
    temporary: int | None = None
    accessed: int | None = None
    launches: int | None = None
    attention_kernel: str | None = None
    collectives: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    remedy: "Remedy | None" = None

    def __str__(self) -> str:
        used = "more than all" if self.memory is None else _gib(self.memory)
        held = "" if self.arguments is None else f", of which {_gib(self.arguments)} is state and batches"
        details = {
            "temporary:": self.temporary and f"{self.temporary / 2**20:,.0f} MiB on each chip",
            "launches:": self.launches and f"{self.launches:,} kernels in a step",
            "attention:": self.attention_kernel,
        }
        sent = [f"{x['count']} {op} ({x['bytes'] / 2**20:,.1f} MiB)" for op, x in self.collectives.items()]
        cure = "" if self.fits else "\n\nNo setting that was tried fits; take more chips, or a smaller batch."
        if self.remedy:
            cure = f"\n\nIt fits with {self.remedy.flags}\n{self.remedy.plan}"
        return "\n".join(
            [
                f"topology:     {self.slice}, {self.chips} chips, mesh {self.mesh}",
                f"parameters:   {self.parameters:,}, computing in {self.precision}",
                f"memory:       {used} of {_gib(self.capacity)} on each chip{held}",
                *(f"{title:14}{detail}" for title, detail in details.items() if detail),
                f"FLOPs:        {self.flops:.3g} in a step, {self.flops / self.chips:.3g} on each chip",
                f"collectives:  {', '.join(sent) or ('none' if self.fits else 'unknown')}",
                f"fits:         {'yes' if self.fits else 'no'}{cure}",
            ]
        )


class Remedy(NamedTuple):
    flags: str
    plan: Plan


def plan(
    topology: str,
    *,
    problem: str | None = None,
    mesh: str | None = None,
    output_dir: PathLike | None = None,
    **options: Any,
) -> Plan:
    """Compiles the training step for TPUs or GPUs that this machine need not have, and tells what it needs.

    It needs the extra `tpu` or `cuda`, for that compiler. Print the result, or read its fields.

    Args:
      topology: A TPU slice such as `v5e-8`, or GPUs and their number, such as `h100-8`.
      problem: By default that of `hparams_set`.
      mesh: Such as `"data=2,model=4"`.
      output_dir: A run, to take from it what is not given. Nothing is written.
      **options: `model`, `hparams_set`, `hparams`, `train_steps`, `random_seed`, `data_dir` and `data`, as
        for `train`. Data is needed only for the true size of your own vocabulary or labels.
    """
    hardware, folder = topologies.named(topology), RunFolder(output_dir) if output_dir else None
    chips, stored = hardware.devices(), None
    if not (problem or options.get("hparams_set")):
        raise UserError("give a problem or an hparams_set")
    if folder and folder.holds_run():
        stored = Config.from_json(folder.read_config())
    config = configure(problem or SETS[options["hparams_set"]].problem, **options, stored=stored)
    if folder and stored:
        assets = folder.read_assets()
    elif config.data_dir:
        assets = config.make_problem().assets
    else:
        assets = config.stand_in_assets()
        if not first_member(config.problem).download:
            log.info("there is no --data_dir, so a typical number of labels or tokens is assumed")
    planner = Planner(hardware, chips, assets)
    found = planner.compile(config, mesh or "")
    return found if found.fits else dataclasses.replace(found, remedy=planner.remedy(config, found))


def _gib(size: int) -> str:
    return f"{size / 2**30:.2f} GiB"


@dataclasses.dataclass
class Planner:
    """Compiles configurations for one topology."""

    hardware: Topology
    chips: Sequence[Any]
    assets: Assets

    def compile(self, config: Config, mesh: str) -> Plan:
        devices = Devices(parse_mesh(mesh, self.chips))
        choices = choose(config, devices, trial=False)
        trainer = remember(config, choices, devices).make_trainer(self.assets, devices)
        plan = Plan(
            slice=self.hardware.name,
            chips=len(self.chips),
            mesh=",".join(f"{axis}={size}" for axis, size in devices.mesh.shape.items()),
            parameters=parameter_count(trainer.shapes().variables),
            precision=trainer.precision,
            flops=inspection.flops(trainer),
            fits=False,
            memory=None,
            capacity=self.hardware.memory,
            attention_kernel=choices.get("attention_kernel"),
        )
        # With no GPU to time them on, XLA finds no Triton tiling for plain attention's products.
        is_gpu, is_plain = devices.platform == "gpu", plan.attention_kernel == "plain"
        options: Any = {"xla_gpu_enable_triton_gemm": False} if is_gpu and is_plain else None
        try:
            compiled: Any = trainer.trace().lower().compile(options)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            used = re.search(r"(?:Used|temporaries \() ?([\d.]+)([BKMGT])", str(error))
            return dataclasses.replace(plan, memory=int(float(used[1]) * _UNITS[used[2]]) if used else None)
        sent: dict[str, Any] = collections.defaultdict(collections.Counter)
        text = compiled.as_text()
        for collective in inspection.collectives(text):
            sent[collective.kind].update(count=1, bytes=collective.size)
        sizes = compiled.memory_analysis()
        memory = sizes.peak_memory_in_bytes
        if is_gpu:  # It reserves all its temporaries as one block, and its peak leaves out the gaps in that.
            held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
            memory = held + sizes.temp_size_in_bytes
        return dataclasses.replace(
            plan,
            fits=memory <= plan.capacity,
            memory=memory,
            arguments=sizes.argument_size_in_bytes,
            temporary=sizes.temp_size_in_bytes,
            accessed=None if is_gpu else int(compiled.cost_analysis()["bytes accessed"]),
            launches=inspection.launches(text) if is_gpu else None,
            collectives={kind: dict(own) for kind, own in sent.items()},
        )

    def remedy(self, config: Config, failed: Plan) -> Remedy | None:
        """The first flags that are found to fit, and their plan. They leave the batch as it is."""
        for mesh, changes in self._candidates(config, failed):
            flags = " ".join([f"--mesh={mesh}", *(f"--hp_{name}={spell(x)}" for name, x in changes.items())])
            log.info("trying %s", flags)
            plan = self.compile(dataclasses.replace(config, hparams=config.hparams.replace(changes)), mesh)
            if plan.fits:
                return Remedy(flags, plan)
        return None

    def _candidates(self, config: Config, failed: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
        """Meshes and hparams to try: accumulating gradients, then also `remat`, then splitting the model."""
        values, chips = config.hparams.values(), len(self.chips)
        rows = -(-values["batch_size"] // parse_mesh(failed.mesh, self.chips).shape["data"])
        least = min(values["accumulate"] * max((failed.memory or 0) / failed.capacity, 1.01), rows)
        counts = [parts for parts in range(1, rows + 1) if rows % parts == 0 and parts >= least]
        for parts in dict.fromkeys([*counts[:2], rows]):
            yield failed.mesh, {"accumulate": parts, "fully_sharded": True}
        if "remat" in values:
            yield failed.mesh, {"accumulate": rows, "fully_sharded": True, "remat": True}
            for model in (size for size in (2, 4, 8, 16) if chips % size == 0):
                mesh = f"data={chips // model},model={model}"
                try:
                    sharding.check(parse_mesh(mesh, self.chips), config.traits, values)
                except UserError:
                    continue
                parts = -(-values["batch_size"] * model // chips)
                yield mesh, {"accumulate": parts, "fully_sharded": True, "remat": True}
