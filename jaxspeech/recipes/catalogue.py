"""The registries, and what an entry of each holds."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group
from jaxspeech.problems.base import Problem
from jaxspeech.problems.translate.problem import DirectionHParams
from jaxspeech.recipes.ranges import RangedHParams
from jaxspeech.registry import Registry
from jaxspeech.tasks.base import Task

_SUFFIXES = {"rev": "swap_sides", "copy": "copy_source"}


@dataclasses.dataclass(frozen=True)
class Use:
    """A model on one task. `module` takes an instance of `hparams`, then the sizes that the task gives it."""

    module: Callable[..., nn.Module]
    hparams: type[Group]
    default_set: str


@dataclasses.dataclass(frozen=True)
class ModelEntry:
    """The first of `uses` is the model's usual task."""

    summary: str
    uses: Mapping[type[Task], Use]


@dataclasses.dataclass(frozen=True)
class ProblemEntry:
    """`preset` holds the hparams that define a benchmark, and override the set's. `download` is its data."""

    summary: str
    problem: type[Problem]
    task: type[Task]
    default_set: str
    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    download: str | None = None


@dataclasses.dataclass(frozen=True)
class SetEntry:
    """A model's hparams, where they differ from the defaults, and the problem that they are usually for.

    `fine_tuning` is the default set of a warm start from a run of this one, if that is another.
    """

    summary: str
    model: str
    problem: str
    values: Mapping[str, Any]
    fine_tuning: str | None = None


MODELS: Registry[ModelEntry] = Registry("model")
PROBLEMS: Registry[ProblemEntry] = Registry("problem")
SETS: Registry[SetEntry] = Registry("hparams set")
RANGES: Registry[RangedHParams] = Registry("hparams range")
USER_FOLDERS: list[str] = []
"""Those that have been imported to add entries."""


def members(problem: str) -> dict[str, ProblemEntry]:
    """The problems of a name such as `a`, `a_rev` or `a-b_copy`."""
    names = problem.split("-")
    if len(set(names)) < len(names):
        raise UserError(f"{problem!r} names a problem twice")
    entries = {name: _with_suffixes(name) for name in names}
    if len({(entry.problem, entry.task) for entry in entries.values()}) > 1:
        raise UserError(
            f"the problems {' and '.join(names)} are of different kinds, so no one model can learn them"
        )
    return entries


def _with_suffixes(name: str) -> ProblemEntry:
    base, _, suffix = name.rpartition("_")
    if name in PROBLEMS or suffix not in _SUFFIXES or not base:
        return PROBLEMS[name]
    entry = _with_suffixes(base)
    if DirectionHParams not in entry.problem.groups:
        raise UserError(f"the suffix _{suffix} is for translation, and {base!r} has no two sides")
    return dataclasses.replace(entry, preset={**entry.preset, _SUFFIXES[suffix]: True})


def first_member(problem: str) -> ProblemEntry:
    return next(iter(members(problem).values()))


def use_of(model: str, problem: str) -> Use:
    task = first_member(problem).task
    if task not in MODELS[model].uses:
        fitting = [name for name, entry in MODELS.items() if task in entry.uses]
        raise UserError(
            f"the model {model!r} cannot learn the problem {problem!r}; use {' or '.join(fitting)}"
        )
    return MODELS[model].uses[task]
