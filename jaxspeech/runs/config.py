"""A run's configuration, and the parts that it builds."""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
from collections.abc import Mapping
from typing import Any

import optax
from etils import epath

from jaxspeech import storage
from jaxspeech.config.hparams import HParams, Overrides, spell
from jaxspeech.config.traits import Traits, traits_of
from jaxspeech.data import in_memory
from jaxspeech.data.base import Problem
from jaxspeech.data.batches import Assets, BatchHParams, Split
from jaxspeech.data.mixture import Mixture, MixtureHParams
from jaxspeech.errors import MissingDataError, UserError
from jaxspeech.ops.precision import Precision, PrecisionHParams
from jaxspeech.parallel import hardware, sharding
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.sharding import ShardingHParams
from jaxspeech.recipes.catalogue import MODELS, SETS, Use, first_member, members, use_of
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import Task, Variables
from jaxspeech.tasks.distillation import DistillationHParams
from jaxspeech.tasks.mixed import Mixed
from jaxspeech.training.loop import LoopHParams
from jaxspeech.training.optimizers import OptimizerHParams, WeightHParams, make_optimizer
from jaxspeech.training.schedules import Schedule, ScheduleHParams, make_schedule
from jaxspeech.training.step import TrainStep
from jaxspeech.training.stopping import StoppingHParams
from jaxspeech.training.trainer import Trainer

_TRAINING = (
    OptimizerHParams,
    WeightHParams,
    ScheduleHParams,
    DistillationHParams,
    LoopHParams,
    StoppingHParams,
    ShardingHParams,
)
TRAINING_ONLY = frozenset(HParams(group() for group in (*_TRAINING, MixtureHParams)).values())


@dataclasses.dataclass(frozen=True)
class Config:
    """What `config.json` holds, and the code that its names stood for when it was made.

    Attributes:
      data_dir: Where the data was when the run was last trained.
      data_fingerprint: A hash of that data. An imported run has none until it is trained.
      imported_fingerprint: A hash of the data that an import was given, by which it is known again.
      fingerprint_version: The hash's version. Version 1 decoded lossy audio to slightly different samples.
      usr_dir: The folder of the user's own code that was loaded, if one was.
      choices: For each kind of device that it has trained on, the `precision` and any `attention_kernel`.
      teacher: A hash of the weights that it is distilled from, if it is.
      use: The model's module.
      task: The task's class.
      data_is_given: Whether `data_dir` comes from the user, and not from a stored run.
    """

    problem: str
    model: str
    hparams_set: str
    random_seed: int
    hparams: HParams
    data_dir: str | None = None
    data_fingerprint: str | None = None
    imported_fingerprint: str | None = None
    usr_dir: str | None = None
    choices: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    fingerprint_version: int = 1
    teacher: str | None = None
    use: Use = dataclasses.field(kw_only=True)
    task: type[Task] = dataclasses.field(kw_only=True)
    data_is_given: bool = dataclasses.field(default=False, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        stored = {x.name: getattr(self, x.name) for x in dataclasses.fields(self) if not x.kw_only}
        return {**stored, "hparams": self.hparams.values()}

    @classmethod
    def of(cls, problem: str, model: str, **fields: Any) -> Config:
        """Looks the names up. The fields that are never stored cannot be among `fields`."""
        use, task = use_of(model, problem), first_member(problem).task
        return cls(problem, model, **fields, use=use, task=task, data_is_given=False)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Config:
        """An hparam that is newer than the run takes its default, which must keep the old behaviour."""
        try:
            hparams = default_hparams(stored["problem"], stored["model"]).replace(stored["hparams"])
            return cls.of(**{**stored, "hparams": hparams})
        except (KeyError, TypeError, AttributeError, UserError) as error:
            if isinstance(error, UserError) and stored.get("usr_dir"):
                # Opening a run must never run code that the run itself names.
                raise UserError(
                    f"{error}. The run was trained with --usr_dir={stored['usr_dir']}; "
                    "give that again, if you trust the code there"
                ) from None
            if isinstance(error, UserError) and stored.get("model") not in MODELS:
                raise UserError(
                    f"{error}. If it is your own, give its code as --usr_dir; "
                    "in Python, import that, or give `load` the module as `model`"
                ) from None
            raise UserError(f"the run's config.json is damaged, or from a newer jaxspeech: {error}") from None

    def accepts(self, data: Problem) -> bool:
        """Whether the run was trained on this data or on none, as far as its fingerprint can tell."""
        cannot_tell = self.fingerprint_version == 1 and any(x.has_lossy_audio for x in data.parts.values())
        return cannot_tell or self.data_fingerprint in (None, data.fingerprint)

    def differences(self, other: Config) -> list[str]:
        """The settings in which `other` differs from this run, in words."""
        mine, theirs = self.identity(), other.identity()
        changed = [name for name in mine if name in theirs and mine[name] != theirs[name]]
        return [f"{name}={spell(mine[name])}, not {spell(theirs[name])}" for name in changed]

    def identity(self) -> dict[str, Any]:
        """What must stay the same when the run is resumed."""
        named = {"problem": self.problem, "model": self.model, "random_seed": self.random_seed}
        return named | {"teacher": self.teacher} | self.hparams.identity()

    def for_every_host(self) -> dict[str, Any]:
        """What may change on resuming, but must be alike on hosts that take their steps together."""
        groups = *_TRAINING, PrecisionHParams, *self.use.groups
        return HParams(self.hparams[group] for group in groups).values()

    def for_evaluation(self, overrides: Overrides = None) -> Config:
        changes = self.hparams.resolve(overrides)
        for name in changes.keys() & TRAINING_ONLY:
            raise UserError(f"hparam {name!r} matters only in training")
        hparams = self.hparams.for_evaluation().replace(changes).for_evaluation()
        first_member(self.problem).problem.check(hparams)
        return dataclasses.replace(self, hparams=hparams)

    def members(self) -> dict[str, Config]:
        """A configuration for each problem. The first one's preset also decides what the task reads."""
        entries = members(self.problem)
        if len(entries) == 1:
            return {self.problem: self}
        first, values = first_member(self.problem), self.hparams.values()
        own = HParams(group() for group in first.problem.groups if group not in first.task.groups).values()
        plain = own | {name: value for name, value in SETS[self.hparams_set].values.items() if name in own}
        configs = {}
        for index, (name, entry) in enumerate(entries.items()):
            differing = [key for key in own if first.preset.get(key) != entry.preset.get(key)]
            changes = {key: entry.preset.get(key, plain[key]) for key in differing}
            if values["problem_choice"] == "distributed":
                changes["batch_size"] = len(range(index, values["batch_size"], len(entries)))
                changes["eval_batch_size"] = values["eval_batch_size"] or values["batch_size"]
            configs[name] = dataclasses.replace(self, problem=name, hparams=self.hparams.replace(changes))
        return configs

    def with_data(
        self, data_dir: PathLike | None = None, *, data: Any = None, split: Split | None = None
    ) -> Config:
        """Takes the user's files or examples, if either is given. Examples without a split get `split`."""
        if data is not None:
            if data_dir:
                raise UserError("give either data_dir, for files, or data, for examples in memory")
            data_dir = in_memory.as_folder(data, first_member(self.problem).problem, self.hparams, split)
        if not data_dir:
            return self
        return dataclasses.replace(self, data_dir=str(storage.absolute(data_dir)), data_is_given=True)

    def make_problem(self, assets: Assets | None = None) -> Problem:
        """Of several problems, each reads the folder of its own name in `data_dir`, if there is one."""
        if not self.data_dir:
            raise MissingDataError("give either data_dir, for files, or data, for examples in memory")
        entry, folder = first_member(self.problem), storage.absolute(self.data_dir)
        if len(configs := self.members()) > 1:
            placed = {name: x.with_data(member_folder(folder, name)) for name, x in configs.items()}
            if not (assets and "problems" in assets):
                shared = entry.problem.shared_assets([x.make_problem() for x in placed.values()])
                assets = {**shared, **(assets or {})}
            assets = {**assets, "problems": list(configs)}
            parts = {name: x.make_problem(assets) for name, x in placed.items()}
            return Mixture(self.hparams[MixtureHParams], parts, assets)
        try:
            return entry.problem(self.hparams, folder, assets or None)
        except UserError as error:
            if in_memory.is_folder(folder):
                raise type(error)(str(error).replace(str(folder), "the given data")) from None
            if not (entry.download and isinstance(error, MissingDataError)):
                raise
            command = shlex.join(["jaxspeech", "download", entry.download, f"--data_dir={folder}"])
            raise MissingDataError(f"{error}. To fetch the data, run:\n  {command}") from None

    def stand_in_assets(self) -> Assets:
        names = list(members(self.problem))
        assets = first_member(self.problem).problem.stand_in_assets(self.hparams)
        return {**assets, "problems": names} if len(names) > 1 else assets

    @property
    def traits(self) -> Traits:
        return traits_of(self.use.module)

    @property
    def goals(self) -> dict[str, str]:
        """The metrics that can choose the best checkpoint, each with `min` or `max`."""
        own, names = {"loss": "min", **self.task.metrics, **self.task.decoded_metrics}, members(self.problem)
        return own | {f"{name}/{metric}": own[metric] for name in names for metric in own if len(names) > 1}

    @property
    def stopping(self) -> StoppingHParams:
        """The hparams of early stopping. An unset `minimize_metric` is taken from the task's metrics."""
        given = self.hparams[StoppingHParams]
        if given.minimize_metric is not None:
            return given
        return dataclasses.replace(given, minimize_metric=self.goals[given.best_metric] == "min")

    def make_task(self, assets: Assets, *, mixed: bool = False) -> Task:
        """Equal requests give the same task, so that what was compiled for it is used again."""
        hparams = HParams(group for group in self.hparams if type(group) not in _TRAINING)
        names = tuple(members(self.problem)) if mixed and hparams.find(MixtureHParams) else ()
        return _task(_TaskKey(self.task, self.use, hparams, names, assets))

    def make_schedule(self) -> Schedule:
        return make_schedule(self.hparams[ScheduleHParams], self.hparams[LoopHParams].train_steps)

    def choices_on(self, devices: Devices) -> Mapping[str, Any]:
        """What the run took when it last trained on this kind of device."""
        return self.choices.get(devices.first.device_kind, {})

    def precision(self, devices: Devices) -> Precision:
        """What training computes in. No timing decides it, so one command always computes alike."""
        if (asked := self.hparams[PrecisionHParams].precision) != "auto":
            return asked
        usual: Precision = "bfloat16" if hardware.gains_from_bfloat16(devices.first) else "float32"
        return self.choices_on(devices).get("precision", usual)

    def make_trainer(
        self,
        assets: Assets,
        devices: Devices,
        optimizer: optax.GradientTransformation | None = None,
        teacher: tuple[Task, Variables] | None = None,
    ) -> Trainer:
        """`optimizer` is the user's own, which has its own learning rate. `teacher` is for distillation."""
        values, precision = self.hparams.values(), self.precision(devices)
        settled = {name: x for name, x in self.choices_on(devices).items() if values.get(name) == "auto"}
        hparams = self.hparams.replace(settled)
        sharding.check(devices.mesh, self.traits, values)
        if hparams[OptimizerHParams].optimizer == "own" and not optimizer:
            raise UserError("optimizer=own means an optax optimiser; give that to `train` as `optimizer`")
        task, weights = (
            dataclasses.replace(self, hparams=hparams).make_task(assets, mixed=True),
            hparams[WeightHParams],
        )
        step = TrainStep(
            task,
            optimizer or make_optimizer(hparams[OptimizerHParams], precision, self.traits),
            ema_decay=weights.ema_decay,
            freeze=(*weights.freeze, *getattr(task.model, "frozen", ())),
            accumulate=hparams[ShardingHParams].accumulate,
            keeps_statistics=not hparams[ScheduleHParams].learning_rate,
            gather_on=devices.mesh if hparams[ShardingHParams].fully_sharded else None,
            teacher=teacher[0] if teacher else None,
            distillation=hparams[DistillationHParams],
        )
        return Trainer(
            step,
            Devices(devices.mesh, deterministic=hparams[PrecisionHParams].deterministic),
            rows=hparams[BatchHParams].batch_size,
            seed=self.random_seed,
            schedule=None if optimizer else self.make_schedule(),
            precision=precision,
            teacher=teacher[1] if teacher else None,
            steps_per_dispatch=hparams[LoopHParams].steps_per_dispatch
            or (1 if devices.platform == "cpu" else 8),
        )

    def shaping(self) -> dict[str, Any]:
        """The hparams that the weights depend on."""
        groups = *self.use.groups, *self.task.shaping
        return HParams(self.hparams[group] for group in groups).identity()


@dataclasses.dataclass(frozen=True)
class _TaskKey:
    kind: type[Task]
    use: Use
    hparams: HParams
    problems: tuple[str, ...]
    assets: Assets = dataclasses.field(hash=False)


@functools.lru_cache(maxsize=16)
def _task(key: _TaskKey) -> Task:
    task = key.kind(key.hparams, key.assets, functools.partial(key.use.build, key.hparams, key.kind.needs))
    return Mixed(task, key.problems, key.hparams[MixtureHParams]) if key.problems else task


def member_folder(data_dir: epath.Path, name: str) -> epath.Path:
    stems = name, re.sub(r"(_rev|_copy)+$", "", name)
    return next((data_dir / stem for stem in stems if (data_dir / stem).is_dir()), data_dir)


def default_hparams(problem: str, model: str) -> HParams:
    """Every hparam that this pair has."""
    entry, mixed = first_member(problem), [MixtureHParams] if len(members(problem)) > 1 else []
    own = *entry.problem.groups, *mixed, *entry.task.groups, *use_of(model, problem).groups
    return HParams(group() for group in dict.fromkeys((*own, BatchHParams, PrecisionHParams, *_TRAINING)))
