"""A run's configuration: the one way to build it, and the parts that it builds."""

from __future__ import annotations

import dataclasses
import functools
import shlex
from collections.abc import Mapping
from typing import Any

from jaxspeech import storage
from jaxspeech.batches import Assets, BatchHParams
from jaxspeech.devices import Devices
from jaxspeech.errors import MissingDataError, UserError, abridged
from jaxspeech.hparams import HParams, Overrides, as_mapping, spell
from jaxspeech.problems.base import Problem
from jaxspeech.recipes.catalogue import MODELS, PROBLEMS, SETS, use_of
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import Task
from jaxspeech.training.loop import LoopHParams
from jaxspeech.training.optimizers import OptimizerHParams, make_optimizer
from jaxspeech.training.step import Trainer

TRAINING_ONLY = frozenset(HParams([OptimizerHParams(), LoopHParams()]).values())


@dataclasses.dataclass(frozen=True)
class Config:
    """What `config.json` holds.

    Attributes:
      data_dir: Where the data was when the run was last trained.
      data_fingerprint: A hash of that data. An imported run has none until it is trained.
    """

    problem: str
    model: str
    hparams_set: str
    random_seed: int
    hparams: HParams
    data_dir: str | None = None
    data_fingerprint: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "hparams": self.hparams.values()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Config:
        """An hparam that is newer than the run takes its default, which must keep the old behaviour."""
        try:
            hparams = default_hparams(stored["problem"], stored["model"]).replace(stored["hparams"])
            return cls(**{**stored, "hparams": hparams})
        except (KeyError, TypeError) as error:
            raise UserError(f"the run's config.json is damaged: {error}") from None

    def differences(self, other: Config) -> list[str]:
        """How `other` is another run than this, in words."""
        mine, theirs = self._identity(), other._identity()
        changed = [name for name in mine if name in theirs and mine[name] != theirs[name]]
        return [f"{name}={spell(mine[name])}, not {spell(theirs[name])}" for name in changed]

    def _identity(self) -> dict[str, Any]:
        return {
            "problem": self.problem,
            "model": self.model,
            "random_seed": self.random_seed,
            **self.hparams.identity(),
        }

    def for_evaluation(self, overrides: Overrides = None) -> Config:
        changes = self.hparams.resolve(overrides)
        for name in changes.keys() & TRAINING_ONLY:
            raise UserError(f"hparam {name!r} matters only in training")
        hparams = self.hparams.for_evaluation().replace(changes).for_evaluation()
        PROBLEMS[self.problem].problem.check(hparams)
        return dataclasses.replace(self, hparams=hparams)

    def make_problem(self, data_dir: PathLike, assets: Assets | None = None) -> Problem:
        entry = PROBLEMS[self.problem]
        try:
            return entry.problem(self.hparams, storage.absolute(data_dir), assets)
        except MissingDataError as error:
            if not entry.download:
                raise
            command = shlex.join(["jaxspeech", "download", entry.download, f"--data_dir={data_dir}"])
            raise MissingDataError(f"{error}. To fetch the data, run:\n  {command}") from None

    def make_task(self, assets: Assets) -> Task:
        model = use_of(self.model, self.problem)
        return PROBLEMS[self.problem].task(
            self.hparams, assets, functools.partial(model.module, self.hparams[model.hparams])
        )

    def make_trainer(self, assets: Assets, devices: Devices) -> Trainer:
        loop = self.hparams[LoopHParams]
        return Trainer(
            self.make_task(assets),
            make_optimizer(self.hparams[OptimizerHParams], loop.train_steps),
            devices,
            rows=self.hparams[BatchHParams].batch_size,
            seed=self.random_seed,
            steps_per_dispatch=loop.steps_per_dispatch or (1 if devices.platform == "cpu" else 8),
        )


def default_hparams(problem: str, model: str) -> HParams:
    """Every hparam that this pair has."""
    data, network = PROBLEMS[problem], use_of(model, problem)
    groups = (
        *data.problem.groups,
        *data.task.groups,
        network.hparams,
        BatchHParams,
        OptimizerHParams,
        LoopHParams,
    )
    return HParams(group() for group in groups)


def configure(
    problem: str,
    model: str | None = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    *,
    train_steps: int | None = None,
    random_seed: int | None = None,
    stored: Config | None = None,
) -> Config:
    """Builds a configuration from the defaults, the set, the problem's preset, then `hparams`.

    With `stored`, whatever is not given is as in that run.
    """
    overrides = dict(as_mapping(hparams))
    if train_steps is not None:
        if "train_steps" in overrides:
            raise UserError("train_steps is given twice: on its own and among the hparams")
        overrides["train_steps"] = train_steps
    if random_seed is None:
        random_seed = stored.random_seed if stored else 0
    if not 0 <= random_seed < 2**32:
        raise UserError(f"random_seed must be from 0 to {2**32 - 1}, not {random_seed}")

    if stored and model in (None, stored.model) and PROBLEMS[problem].task in MODELS[stored.model].uses:
        hparams_set = hparams_set or stored.hparams_set
    model, hparams_set = _choose(problem, model, hparams_set)
    defaults, preset = default_hparams(problem, model), PROBLEMS[problem].preset
    known = defaults.values()
    if foreign := sorted(SETS[hparams_set].values.keys() - known.keys()):
        raise UserError(
            f"the hparams set {hparams_set!r} is for problems like {SETS[hparams_set].problem!r}; "
            f"{problem!r} has no {abridged(foreign, 3)}"
        )
    # An override of `x` should show in evaluation too, so it displaces the set's `eval_x`.
    displaced = {f"eval_{name}": None for name in overrides if f"eval_{name}" in known}
    inherited, resumed = {}, False
    if stored and stored.hparams_set == hparams_set:
        names = known.keys() if stored.problem == problem else known.keys() - preset.keys()
        inherited = {name: value for name, value in stored.hparams.values().items() if name in names}
        resumed = stored.data_fingerprint is not None
    chosen = defaults.replace(SETS[hparams_set].values, preset, displaced, inherited, overrides)
    chosen = _fit_warmup(chosen, settled=resumed or "warmup_steps" in overrides)
    chosen.for_evaluation()  # Validates the `eval_` values now, and not after the first stretch of training.
    PROBLEMS[problem].problem.check(chosen)
    return Config(problem, model, hparams_set, random_seed, chosen)


def _choose(problem: str, model: str | None, hparams_set: str | None) -> tuple[str, str]:
    if not hparams_set:
        hparams_set = PROBLEMS[problem].default_set
        if model and SETS[hparams_set].model != model:
            hparams_set = use_of(model, problem).default_set
    owner = SETS[hparams_set].model
    if model and MODELS[model] is not MODELS[owner]:
        raise UserError(f"the hparams set {hparams_set!r} is for the model {owner!r}, not {model!r}")
    return owner, hparams_set


def _fit_warmup(hparams: HParams, *, settled: bool) -> HParams:
    """Shrinks a set's warm-up to a tenth of a run that it would fill half of.

    One that is `settled`, by the user or by the run being resumed, is only checked.
    """
    optimizer, steps = hparams[OptimizerHParams], hparams[LoopHParams].train_steps
    if not settled and optimizer.warmup_steps > steps // 2:
        return hparams.replace({"warmup_steps": steps // 10})
    if optimizer.ends_with_run and optimizer.warmup_steps >= steps:
        raise UserError(f"warmup_steps={optimizer.warmup_steps} must be less than train_steps={steps}")
    return hparams
