"""What you write your own models, problems, tasks, hparams sets and search ranges with."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.config.ranges import RangedHParams
from jaxspeech.config.traits import Traits
from jaxspeech.data.arrays import ArrayProblem
from jaxspeech.data.base import Example, Problem, batch_source
from jaxspeech.data.batches import BatchHParams
from jaxspeech.models.protocols import Classifier, EncoderDecoder, LanguageModel, Spotted, StreamingClassifier
from jaxspeech.parallel.rows import LazyBatch
from jaxspeech.recipes import catalogue
from jaxspeech.recipes.catalogue import PROBLEMS, RANGES, SETS, ProblemEntry, SetEntry, summary
from jaxspeech.tasks.base import Outcome, Task
from jaxspeech.tasks.distillation import distilled
from jaxspeech.tasks.predictor import Predictor

__all__ = [
    "ArrayProblem",
    "BatchHParams",
    "Classifier",
    "EncoderDecoder",
    "Example",
    "Group",
    "LanguageModel",
    "LazyBatch",
    "Outcome",
    "Predictor",
    "Problem",
    "RangedHParams",
    "Spotted",
    "StreamingClassifier",
    "Task",
    "Traits",
    "batch_source",
    "distilled",
    "hparam",
    "register_model",
    "register_preset",
    "register_problem",
    "register_range",
    "register_set",
    "register_task",
]

T = TypeVar("T")


def register_model(name: str, hparams: type[Group] | None = None, *, like: str) -> Callable[[T], T]:
    """Decorates a Flax module, so that `--model=NAME` trains it. Its hparams set is `NAME_base`.

    >>> import flax.linen as nn
    >>> @register_model("mean", like="keywords")
    ... class Mean(nn.Module):
    ...     labels: int
    ...
    ...     @nn.compact
    ...     def __call__(self, features, weight, *, train):
    ...         return nn.Dense(self.labels)(features.mean(axis=(1, 3)))

    Args:
      name: The model's name.
      hparams: The class of its hparams, if it has any. An instance is then the module's first argument.
      like: A problem that it can learn. That decides the sizes that it is built from, and the protocol that
        it must follow: `Classifier`, `LanguageModel` or `EncoderDecoder`.
    """

    def register(module: T) -> T:
        catalogue.add_model(name, module, hparams, like)
        return module

    return register


def register_task(
    name: str, *, model: Any, problem: type[Problem] = ArrayProblem, hparams: Mapping[str, Any] = {}
) -> Callable[[T], T]:
    """Decorates a `Task`, so that `--problem=NAME` trains, evaluates, predicts and reports with it.

    >>> import flax.linen as nn, numpy as np, jaxspeech
    >>> @register_task("line", model=nn.Dense(1), hparams={"learning_rate": 0.1})
    ... class Regression(Task):
    ...     def init(self, key):
    ...         return self.model.init(key, np.zeros((1, 1)))
    ...
    ...     def loss(self, variables, carry, batch, *, key):
    ...         errors = self.model.apply(variables, batch["x"])[:, 0] - batch["y"]
    ...         sums = {"loss": (batch["weight"] * errors**2).sum(), "count": batch["weight"].sum()}
    ...         return sums["loss"] / sums["count"], Outcome(sums)
    >>> x = np.linspace(-1, 1, 200)
    >>> data = {"x": x[:, None], "y": 2 * x}
    >>> run = jaxspeech.train(problem="line", data=data, output_dir="line", train_steps=99)
    >>> run.evaluate()["loss"] < 0.01
    True

    Args:
      name: The name of the new problem, and of its default model. Its hparams set is `NAME_base`.
      model: Its default model: a Flax module, or its class.
      problem: What reads its data.
      hparams: Its default values, such as a learning rate.
    """

    def register(task: Any) -> Any:
        PROBLEMS.add(name, ProblemEntry(summary(task), problem, task, f"{name}_base"), own=True)
        catalogue.add_model(name, model, None, name, hparams)
        return task

    return register


def register_problem(name: str, *, like: str, hparams: Mapping[str, Any] = {}) -> Callable[[T], T]:
    """Decorates a `Problem`, so that `--problem=NAME` reads data with it.

    Args:
      name: The problem's name. Its hparams set is `NAME_base`.
      like: A problem whose batches and assets are of the same kind. The new one takes its task, its default
        model and the values of its default hparams set.
      hparams: Changes to those values.
    """

    def register(problem: Any) -> Any:
        entry = catalogue.first_member(like)
        usual = SETS[entry.default_set]
        unused = {*entry.problem.groups} - {*problem.groups, *entry.task.groups}
        absent = {key for group in unused for key in vars(group())}
        values = {key: value for key, value in usual.values.items() if key not in absent}
        PROBLEMS.add(name, ProblemEntry(summary(problem), problem, entry.task, f"{name}_base"), own=True)
        SETS.add(f"{name}_base", SetEntry(usual.summary, usual.model, name, {**values, **hparams}), own=True)
        return problem

    return register


def register_preset(name: str, problem: str, hparams: Mapping[str, Any]) -> None:
    """Names a problem with some of its hparams set, such as one pair of languages.

    >>> register_preset("de_en", "translate", {"source": "de", "target": "en"})
    """
    base = catalogue.first_member(problem)
    changes: dict[str, Any] = {"summary": f"A preset of {problem}.", "preset": {**base.preset, **hparams}}
    PROBLEMS.add(name, dataclasses.replace(base, **changes, download=None), own=True)


def register_set(name: str, base: str, hparams: Mapping[str, Any]) -> None:
    """Names the hparams set `base` with some changes, for `--hparams_set=NAME`.

    >>> register_set("deep_words", "transformer_xl_words", {"n_layer": 8})
    """
    usual = SETS[base]
    values = {**usual.values, **hparams}
    SETS.add(name, SetEntry(f"A variant of {base}.", usual.model, usual.problem, values), own=True)


def register_range(function: Callable[[RangedHParams], None]) -> Callable[[RangedHParams], None]:
    """Decorates a function that declares what a sweep searches. `--hparams_range` takes the function's name.

    >>> @register_range
    ... def rates(ranges):
    ...     ranges.set_float("learning_rate", 1e-4, 1e-2, scale=ranges.LOG_SCALE)
    """
    ranges = RangedHParams(summary(function))
    function(ranges)
    RANGES.add(function.__name__, ranges, own=True)
    return function
