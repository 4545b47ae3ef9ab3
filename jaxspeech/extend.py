"""What a model, problem, set or range of your own is written with. `docs/extending.md` has examples."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jaxspeech.batches import BatchHParams, LazyBatch
from jaxspeech.hparams import Group, hparam
from jaxspeech.problems.base import Problem, batch_source
from jaxspeech.recipes import catalogue
from jaxspeech.recipes.catalogue import (
    MODELS,
    PROBLEMS,
    RANGES,
    SETS,
    ModelEntry,
    ProblemEntry,
    SetEntry,
    Use,
)
from jaxspeech.recipes.ranges import RangedHParams

__all__ = [
    "BatchHParams",
    "Group",
    "LazyBatch",
    "Problem",
    "RangedHParams",
    "batch_source",
    "hparam",
    "register_model",
    "register_preset",
    "register_problem",
    "register_range",
    "register_set",
]

T = TypeVar("T")


def register_model(name: str, hparams: type[Group], *, like: str) -> Callable[[T], T]:
    """Decorates a Flax module that can learn the problem `like`, and those of its kind.

    It is called as that problem's default model is. Its default set, `<name>_base`, has only defaults.
    """

    def register(module: Any) -> Any:
        task = catalogue.first_member(like).task
        MODELS.add(name, ModelEntry(_summary(module), {task: Use(module, hparams, f"{name}_base")}))
        SETS.add(f"{name}_base", SetEntry(f"The defaults of {name}.", name, like, {}))
        return module

    return register


def register_problem(name: str, *, like: str, hparams: Mapping[str, Any] = {}) -> Callable[[T], T]:
    """Decorates a `Problem` whose batches and assets are of the same kind as those of the problem `like`.

    Its default set, `<name>_base`, is that problem's, less the hparams that the new one lacks, with
    the changes in `hparams`.
    """

    def register(problem: Any) -> Any:
        model = catalogue.first_member(like)
        usual = SETS[model.default_set]
        absent = {
            key
            for group in {*model.problem.groups} - {*problem.groups, *model.task.groups}
            for key in vars(group())
        }
        values = {key: value for key, value in usual.values.items() if key not in absent}
        PROBLEMS.add(name, ProblemEntry(_summary(problem), problem, model.task, f"{name}_base"))
        SETS.add(f"{name}_base", SetEntry(usual.summary, usual.model, name, {**values, **hparams}))
        return problem

    return register


def register_preset(name: str, problem: str, hparams: Mapping[str, Any]) -> None:
    """Names a problem with some of its hparams set, such as one pair of languages."""
    base = catalogue.first_member(problem)
    preset = {**base.preset, **hparams}
    PROBLEMS.add(
        name, ProblemEntry(f"A preset of {problem}.", base.problem, base.task, base.default_set, preset)
    )


def register_set(name: str, base: str, hparams: Mapping[str, Any]) -> None:
    """Names the set `base` with some changes."""
    usual = SETS[base]
    SETS.add(name, SetEntry(f"A variant of {base}.", usual.model, usual.problem, {**usual.values, **hparams}))


def register_range(function: Callable[[RangedHParams], None]) -> Callable[[RangedHParams], None]:
    """Decorates a function that declares ranges on a `RangedHParams`. They get the function's name."""
    ranges = RangedHParams(_summary(function))
    function(ranges)
    RANGES.add(function.__name__, ranges)
    return function


def _summary(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "Your own.").partition("\n")[0]
