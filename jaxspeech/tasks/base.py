"""What the one training step asks of a task."""

import abc
import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.config.hparams import Group, HParams, hparam
from jaxspeech.config.traits import Traits, traits_of
from jaxspeech.data.base import Example, Problem
from jaxspeech.data.batches import Assets, BatchHParams, Split
from jaxspeech.errors import UserError
from jaxspeech.models.protocols import OwnLoss, follows
from jaxspeech.ops.precision import Precision
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks.predictor import PlainPredictor, Predictor
from jaxspeech.tasks.serving import Serving, Weights
from jaxspeech.text.page import Html, table

Variables = Mapping[str, Any]
"""Flax collections: `params`, and others such as `batch_stats`."""

Sums = Mapping[str, Any]
"""Metrics that add up over batches. `loss` is over `count` predictions, in `examples` if that differs."""


@dataclasses.dataclass(frozen=True)
class SmoothingHParams(Group):
    """The training loss."""

    label_smoothing: float = hparam(0.0, "Share of the target spread over all classes.", least=0, below=1)


@dataclasses.dataclass(frozen=True)
class AutoregressiveHParams(Group):
    """What evaluation feeds the model."""

    run_autoregressive: bool = hparam(
        False,
        "Evaluate after the model's own likeliest tokens, and not after the true ones.",
        may_change=True,
    )


class Outcome(NamedTuple):
    """What a forward pass gives besides the loss.

    Attributes:
      sums: Totals over the batch, weighted by its `weight`: `loss`, `count`, and those of the task's metrics.
      carry: The next recurrent state, if the task has one.
      changed: The collections that training changed, such as `batch_stats`.
    """

    sums: Sums
    carry: Any = None
    changed: Variables = {}


class Showing(NamedTuple):
    """What a report gives a task. `problem` is None if the data is gone. `most` limits the examples."""

    predictor: Any
    problem: Problem | None
    split: Split
    examples: Sequence[Example]
    most: int | None


class Task(abc.ABC):
    """Joins a model to a kind of data: it gives the loss, the metrics and predictions.

    A subclass writes `init` and `loss`, and usually `predict`. Methods on arrays must be pure, since they are
    compiled. `register_task` has an example.

    Attributes:
      groups: The classes of the hparams that it reads from `self.hparams`.
      needs: A `typing.Protocol` with the methods that it calls on the model, which is checked against it.
      metrics: The figures that `summarise` gives, each with `"min"` or `"max"` for which is better.
      decoded_metrics: The same for those that the predictor's `score` adds.
      unit: What the sum `count` counts, for the log.
      shaping: The groups of hparams, besides the model's own, that the weights depend on.
      shares_assets: Whether a run that is distilled from another takes its assets, such as a vocabulary.
      model: The Flax module.
      tokenizer: What `Run.tokenizer` gives.
    """

    groups: ClassVar[tuple[type[Group], ...]] = ()
    needs: ClassVar[Any] = None
    metrics: ClassVar[Mapping[str, str]] = {"loss": "min"}
    decoded_metrics: ClassVar[Mapping[str, str]] = {}
    unit: str = "examples"
    shaping: ClassVar[tuple[type[Group], ...]] = ()
    shares_assets: ClassVar[bool] = True
    model: Any
    tokenizer: Any = None

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., nn.Module]) -> None:
        """`make_model` takes the sizes that the data decides, such as the number of labels in `assets`."""
        self.hparams, self.assets, self.model = hparams, assets, make_model()

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Variables:
        """The model's first variables."""

    @abc.abstractmethod
    def loss(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array | None
    ) -> tuple[jax.Array, Outcome]:
        """The quantity to minimise, a mean over the batch, and the `Outcome`. `key` is None in evaluation."""

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Turns totals into figures. By default each of `metrics` is the sum of that name over `count`."""
        return {name: float(sums[name] / sums["count"]) for name in self.metrics if name in sums}

    def predict(self, variables: Variables, inputs: Sequence[Any]) -> Sequence[Any]:
        """One result for each input. On the command line the inputs are paths, and results print as JSON."""
        raise UserError(f"the task {type(self).__name__} has no method predict")

    def predictor(self, variables: Variables, devices: Devices) -> Predictor:
        """For more than `predict` offers: options, streaming, generating, or metrics that need decoding."""
        return PlainPredictor(functools.partial(self.predict, variables))

    def detector(self, variables: Variables, threshold: Any = None, words: Any = None) -> Any:
        """What `Run.detector` gives."""
        raise UserError(f"only a keyword run can detect, and this one's task is {type(self).__name__}")

    def report(self, shown: Showing) -> Html:
        """The task's section of a report. By default, predictions for the problem's first examples."""
        if not (examples := shown.examples[:20]):
            return Html()
        results = shown.predictor.predict([example.input for example in examples], None)
        rows = [(x.name, x.reference, result) for x, result in zip(examples, results, strict=True)]
        return table(("example", "reference", "model"), rows)

    def initial_carry(self, rows: int) -> Any:
        """State that each of `rows` examples carries from batch to batch. Every array has the batch first."""
        return None

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        """The largest training batch. By default that of an `ArrayProblem`."""
        if "arrays" not in self.assets:
            raise UserError(f"{type(self).__name__} needs batch_shapes, as its problem is no ArrayProblem")
        rows, arrays = self.hparams[BatchHParams].batch_size, self.assets["arrays"]
        return shapes(**{name: ((rows, *shape), dtype) for name, (shape, dtype) in arrays.items()})

    @property
    def traits(self) -> Traits:
        return traits_of(self.model)

    def computing_in(self, precision: Precision) -> Self:
        """The task with a model of this `dtype`. A model without that field computes as it is written."""
        made = vars(self).setdefault("_by_precision", {})
        if precision not in made:
            made[precision] = self._with_dtype(precision)
        return made[precision]

    def _with_dtype(self, precision: Precision) -> Self:
        task = copy.copy(self)
        if hasattr(self.model, "dtype"):
            task.model = self.model.clone(dtype=jnp.dtype(precision))
        return task

    def check(self) -> None:
        """Traces the loss without compiling it, and refuses sums that the trainer cannot use."""
        batch, name = self.batch_shapes(), type(self).__name__

        def trace(batch: Batch) -> Sums:
            key, carry = jax.random.key(0), self.initial_carry(len(batch["weight"]))
            return self.loss(self.init(key), carry, batch, key=key)[1].sums

        sums = jax.tree.map(lambda x: np.ones(x.shape), jax.eval_shape(trace, batch))
        if absent := sorted({"loss", "count"} - sums.keys()):
            raise UserError(f"the sums that {name}.loss gives lack {' and '.join(absent)}")
        if absent := sorted({"loss", *self.metrics} - self.summarise(sums).keys()):
            raise UserError(f"{name} needs the metric {absent[0]!r} among its sums, or from summarise")
        if not {*self.metrics.values(), *self.decoded_metrics.values()} <= {"min", "max"}:
            raise UserError(f"each of {name}'s metrics must be mapped to 'min' or 'max'")

    def gradients(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[Any, Mapping[str, jax.Array], Outcome]:
        """The gradient of `loss`, and any norms of it that an optimiser may want."""
        gradients, outcome = jax.grad(
            lambda params: self.loss({**variables, "params": params}, carry, batch, key=key), has_aux=True
        )(variables["params"])
        return gradients, {}, outcome

    def share(self, part: Batch, whole: Batch) -> Any:
        """What to multiply the `loss` of part of a batch by, so that the parts add up to the whole's loss."""
        return part["weight"].sum() / whole["weight"].sum()

    def initial_feedback(self) -> Any:
        """State by which training steers later batches, such as its hardest examples. It is checkpointed."""
        return None

    def observe(self, feedback: Any, step: jax.Array, batch: Batch, sums: Sums) -> Any:
        """The feedback after the update from `step`. What batches read of it changes at fixed steps."""
        return feedback

    def for_problem(self, variables: Variables, index: int) -> Variables:
        """The variables for one of a run's several problems."""
        return variables

    @classmethod
    def inherited(cls, assets: Assets) -> Assets:
        """The assets that a warm start keeps."""
        return {name: asset for name, asset in assets.items() if name != "problems"}

    def adopt(self, fresh: Variables, source: Variables, assets: Assets) -> Variables:
        """A warm start's variables, from those of a run with `assets`."""
        return source

    def teacher_logits(
        self, teacher: Self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[jax.Array, Any]:
        """For distillation: the teacher's logits for what `loss` sees with this key, and its next carry.

        `variables` and `carry` are the teacher's. `loss` then finds `teacher` in its batch, and calls
        `distilled`.
        """
        raise UserError(
            f"the task {type(self).__name__} has no method teacher_logits, so it takes no teacher"
        )

    def weights(self, variables: Variables) -> Weights | None:
        """What `export` writes as safetensors, if not the variables by name and the assets."""
        return None

    def serving(self, variables: Variables) -> Serving:
        """What `export` writes."""
        raise UserError("this task cannot be exported")


def cross_entropy(
    logits: jax.Array, targets: jax.Array, weight: jax.Array, smoothing: float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """The weighted sum of the smoothed losses, and each weighted loss without smoothing."""
    log_probs = jax.nn.log_softmax(logits.astype(jnp.float32))
    losses = -weight * jnp.take_along_axis(log_probs, targets[..., None], -1)[..., 0]
    uniform = -(weight * log_probs.mean(-1)).sum() if smoothing else 0
    return (1 - smoothing) * losses.sum() + smoothing * uniform, losses


def token_losses(
    model: Any, outputs: jax.Array, targets: jax.Array, weight: jax.Array, smoothing: float
) -> tuple[jax.Array, jax.Array]:
    """`cross_entropy` of a bound decoder's outputs, through its own `loss` if it has one."""
    if follows(model, OwnLoss):
        return model.loss(outputs, targets, weight, smoothing)
    return cross_entropy(model.logits(outputs), targets, weight, smoothing)


def perplexity(loss: float) -> float:
    """Capped near the largest float, since JSON has no infinity."""
    return math.exp(min(loss, 700))


def shapes(**arrays: tuple[tuple[int, ...], Any]) -> dict[str, jax.ShapeDtypeStruct]:
    return {name: jax.ShapeDtypeStruct(*described) for name, described in arrays.items()}
