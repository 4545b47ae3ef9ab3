"""The registries, and what an entry of each holds."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group
from jaxspeech.problems.base import Problem
from jaxspeech.registry import Registry
from jaxspeech.tasks.base import Task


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
    """A model's hparams, where they differ from the defaults, and the problem that they are usually for."""

    summary: str
    model: str
    problem: str
    values: Mapping[str, Any]


MODELS: Registry[ModelEntry] = Registry("model")
PROBLEMS: Registry[ProblemEntry] = Registry("problem")
SETS: Registry[SetEntry] = Registry("hparams set")


def use_of(model: str, problem: str) -> Use:
    task = PROBLEMS[problem].task
    if task not in MODELS[model].uses:
        fitting = [name for name, entry in MODELS.items() if task in entry.uses]
        raise UserError(
            f"the model {model!r} cannot learn the problem {problem!r}; use {' or '.join(fitting)}"
        )
    return MODELS[model].uses[task]
