"""The registries, and what an entry of each holds."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from jaxspeech.hparams import Group
from jaxspeech.problems.base import Problem
from jaxspeech.registry import Registry
from jaxspeech.tasks.base import Task


@dataclasses.dataclass(frozen=True)
class ModelEntry:
    """`module` takes an instance of `hparams`, then the sizes that the task gives it."""

    summary: str
    module: Callable[..., nn.Module]
    hparams: type[Group]
    tasks: tuple[type[Task], ...]
    default_set: str


@dataclasses.dataclass(frozen=True)
class ProblemEntry:
    """`preset` holds the hparams that define a benchmark. They override the set's."""

    summary: str
    problem: type[Problem]
    task: type[Task]
    default_set: str
    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class SetEntry:
    """A model's hparams, where they differ from the defaults."""

    summary: str
    model: str
    values: Mapping[str, Any]


MODELS: Registry[ModelEntry] = Registry("model")
PROBLEMS: Registry[ProblemEntry] = Registry("problem")
SETS: Registry[SetEntry] = Registry("hparams set")
