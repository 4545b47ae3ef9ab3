"""The registries, and what an entry of each holds."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from jaxspeech.config.hparams import Group, HParams
from jaxspeech.config.ranges import RangedHParams
from jaxspeech.config.registry import Registry
from jaxspeech.data.base import Problem
from jaxspeech.data.translate.files import ParallelHParams
from jaxspeech.errors import UserError
from jaxspeech.models.protocols import require
from jaxspeech.tasks.base import Task

_SUFFIXES = {"rev": "swap_sides", "copy": "copy_source"}


@dataclasses.dataclass(frozen=True)
class Use:
    """A model on one task. `module` is a Flax module, or makes one from its hparams and the task's sizes."""

    module: Any = dataclasses.field(hash=False)  # One with a list, such as `nn.Sequential`, is unhashable.
    hparams: type[Group] | None
    default_set: str

    @property
    def groups(self) -> tuple[type[Group], ...]:
        return (self.hparams,) if self.hparams else ()

    def build(self, hparams: HParams, protocol: Any, *sizes: Any) -> nn.Module:
        model = self.module
        if not isinstance(model, nn.Module):
            arguments = *(hparams[group] for group in self.groups), *sizes
            try:
                inspect.signature(model).bind(*arguments)
            except TypeError as error:
                told = ", ".join([*(group.__name__ for group in self.groups), *map(str, sizes)])
                raise UserError(f"this task builds the model as {_name_of(model)}({told}): {error}") from None
            model = model(*arguments)
        if protocol:
            require(model, protocol)
        return model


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

    `fine_tuning` is the default set of a warm start from a run of this one, if that is another. `made_by`
    is the command that makes its runs, if `train` cannot.
    """

    summary: str
    model: str
    problem: str
    values: Mapping[str, Any]
    fine_tuning: str | None = None
    made_by: str | None = None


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
        raise UserError(f"the problems {' and '.join(names)} are of different kinds, so cannot share a model")
    return entries


def _with_suffixes(name: str) -> ProblemEntry:
    base, _, suffix = name.rpartition("_")
    if name in PROBLEMS or suffix not in _SUFFIXES or not base:
        return PROBLEMS[name]
    entry = _with_suffixes(base)
    if ParallelHParams not in entry.problem.groups:
        raise UserError(f"the suffix _{suffix} is for translation, and {base!r} has no two sides")
    return dataclasses.replace(entry, preset={**entry.preset, _SUFFIXES[suffix]: True})


def first_member(problem: str) -> ProblemEntry:
    return next(iter(members(problem).values()))


def use_of(model: str, problem: str) -> Use:
    task = first_member(problem).task
    if task not in MODELS[model].uses:
        fitting = " or ".join(name for name, entry in MODELS.items() if task in entry.uses)
        raise UserError(f"the model {model!r} cannot learn the problem {problem!r}; use {fitting}")
    return MODELS[model].uses[task]


def add_model(
    name: str, module: Any, hparams: type[Group] | None, like: str, values: Mapping[str, Any] = {}
) -> None:
    """Registers a user's model. By default its hparams are the `Group` that is its field `hparams`."""
    kind = type(module) if isinstance(module, nn.Module) else getattr(module, "func", module)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)) and not inspect.isfunction(kind):
        raise UserError(f"a model must be a name, a Flax Linen module or its class, not {module!r}")
    if hparams is None and "hparams" in getattr(module, "__dataclass_fields__", ()) and module is kind:
        owner = next(base for base in kind.__mro__ if "hparams" in vars(base).get("__annotations__", ()))
        hparams = inspect.get_annotations(owner, eval_str=True)["hparams"]
    uses = {first_member(like).task: Use(module, hparams, f"{name}_base")}
    MODELS.add(name, ModelEntry(summary(kind), uses), own=True)
    SETS.add(f"{name}_base", SetEntry(f"The defaults of {name}.", name, like, values), own=True)


def model_name(model: Any, problem: str, name: str | None = None) -> str:
    """The registered name of a model. A new module is first registered, as `name` or under its class's."""
    if isinstance(model, str):
        return model
    for known, entry in MODELS.items():
        use = entry.uses.get(first_member(problem).task)
        if use and use.module == model and name in (None, known):
            return known
    add_model(name := name or _name_of(model), model, None, problem)
    return name


def _name_of(module: Any) -> str:
    return getattr(getattr(module, "func", module), "__name__", type(module).__name__)


def summary(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "Your own.").partition("\n")[0]
