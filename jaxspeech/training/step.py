"""The one training step, for every model."""

import dataclasses
import functools
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jaxspeech.config.traits import map_named
from jaxspeech.errors import UserError, unknown_name
from jaxspeech.parallel import sharding
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks.base import Outcome, Sums, Task, Variables
from jaxspeech.tasks.distillation import DistillationHParams, Taught
from jaxspeech.training.state import TrainState, flatten


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """One update of a `TrainState` from a batch, as a pure function to give to `jax.jit`.

    Its random numbers depend on the seed and on the state's step alone.

    >>> import jaxspeech
    >>> small = {"n_layer": 1, "d_model": 8, "tgt_len": 8, "batch_size": 2, "train_steps": 1}
    >>> run = jaxspeech.train(problem="text_chars", data=["abc"] * 99, output_dir="abc", hparams=small)
    >>> step, ids = TrainStep(run.task, optax.adam(1e-3)), jnp.ones((2, 8), jnp.int32)
    >>> batch = {"inputs": ids, "targets": ids, "weight": jnp.ones((2, 8))}
    >>> state, sums = jax.jit(step)(step.init(seed=0, rows=2), batch, seed=0)
    >>> int(state.step), int(sums["count"])
    (1, 16)

    Attributes:
      task: Gives the loss and the metrics.
      optimizer: Any optax optimiser.
      accumulate: The parts that a batch goes through the model in.
      ema_decay: If not 0, the decay of a moving average of the variables.
      freeze: Parts of the model that stay as they are: the starts of dotted names, with shell wildcards.
      keeps_statistics: Leave every collection but `params`, such as a batch norm's statistics, as it is.
      gather_on: If the variables are fully sharded, their mesh.
      teacher: For distillation, the task of the model to learn from. Each call is given its variables.
      distillation: How much is learnt from that.
    """

    task: Task
    optimizer: optax.GradientTransformation
    _: dataclasses.KW_ONLY
    accumulate: int = 1
    ema_decay: float = 0.0
    freeze: tuple[str, ...] = ()
    keeps_statistics: bool = False
    gather_on: Mesh | None = None
    teacher: Task | None = None
    distillation: DistillationHParams = DistillationHParams()

    def init(self, seed: Any, rows: int) -> TrainState:
        """The first state, for batches of `rows` examples."""
        return self.state_of(self.task.init(_key(seed, 0)), rows)

    def state_of(self, variables: Variables, rows: int) -> TrainState:
        """A first state that has these variables."""
        self._check_freeze(list(flatten(variables["params"])))
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            variables=variables,
            optimizer=self.optimizer.init(self._trained(variables["params"])),
            carry=self.initial_carry(rows),
            average=variables if self.ema_decay else None,
            feedback=self.task.initial_feedback(),
        )

    def initial_carry(self, rows: int) -> Any:
        """The task's, or a pair of that and the teacher's."""
        own = self.task.initial_carry(rows)
        return (own, self.teacher.initial_carry(rows)) if self.teacher else own

    def __call__(
        self, state: TrainState, batch: Batch, seed: Any, schedule: Any = None, teacher: Any = None
    ) -> tuple[TrainState, Sums]:
        """The next state, and the task's sums with `grad_norm`.

        With a `schedule`, its value at the state's step is given to the optimiser as `learning_rate`.
        """
        extra = {"learning_rate": schedule(state.step)} if schedule else {}
        key = jax.random.fold_in(_key(seed, 1), state.step)
        gradient_of = self._gradients if self.accumulate == 1 else self._accumulated_gradients
        gradients, norms, outcome = gradient_of(
            self._gathered(state.variables), state.carry, batch, key, teacher
        )
        # Without gathering, a table's gradient is made by gathering the batch.
        gradients, params = self._trained(self._gathered(gradients)), self._trained(state.variables["params"])
        update, average = optax.with_extra_args_support(self.optimizer).update, state.average
        with jax.named_scope("optimizer"):
            updates, optimizer = update(gradients, state.optimizer, params, **norms, **extra)
            changed = {k: self._trained(x) for k, x in outcome.changed.items() if not self.keeps_statistics}
            variables = dict(state.variables)
            for name, new in {**changed, "params": optax.apply_updates(params, updates)}.items():
                variables[name] = jax.tree.map(lambda old, x: old if x is None else x, variables[name], new)
            if self.ema_decay:  # As in TensorFlow, it starts short, and so forgets the initial weights.
                decay = jnp.minimum(self.ema_decay, (1 + state.step) / (10 + state.step))
                average = jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), average, variables)
        feedback = self.task.observe(state.feedback, state.step, batch, outcome.sums)
        sums = {**outcome.sums, "grad_norm": optax.tree.norm(gradients)}
        return TrainState(state.step + 1, variables, optimizer, outcome.carry, average, feedback), sums

    def repeated(
        self,
        state: TrainState,
        batches: Batch,
        count: jax.Array,
        seed: Any,
        schedule: Any,
        teacher: Any = None,
    ) -> tuple[TrainState, Sums]:
        """An update for each of the first `count` of `batches`, which are stacked. The sums are totals.

        The count is an argument, so a short call before a checkpoint runs the same program.
        """
        step: Any = functools.partial(self, seed=seed, schedule=schedule, teacher=teacher)

        def batch(index: Any) -> Batch:
            return jax.tree.map(lambda x: x[index], batches)

        if len(jax.tree.leaves(batches)[0]) == 1:
            return step(state, batch(0))
        step = jax.jit(step)  # So that it is traced once, for its shapes and for the loop.

        def add_step(index: jax.Array, before: tuple[TrainState, Sums]) -> tuple[TrainState, Sums]:
            state, sums = step(before[0], batch(index))
            return state, optax.tree.add(before[1], sums)

        zeros = optax.tree.zeros_like(step.eval_shape(state, batch(0))[1])
        return jax.lax.fori_loop(0, count, add_step, (state, zeros))

    def _gradients(
        self, variables: Variables, carry: Any, batch: Batch, key: jax.Array, teacher: Any
    ) -> tuple[Any, Mapping[str, jax.Array], Outcome]:
        if not self.teacher:
            return self.task.gradients(variables, carry, batch, key=key)
        with jax.named_scope("teacher"):
            logits, memory = self.task.teacher_logits(self.teacher, teacher, carry[1], batch, key=key)
        taught = {**batch, "teacher": Taught(logits, self.distillation)}
        gradients, norms, outcome = self.task.gradients(variables, carry[0], taught, key=key)
        return gradients, norms, outcome._replace(carry=(outcome.carry, memory))

    def _accumulated_gradients(
        self, variables: Variables, carry: Any, batch: Batch, key: jax.Array, teacher: Any
    ) -> tuple[Any, Mapping[str, jax.Array], Outcome]:
        """`task.gradients`, a part of the batch at a time. Only dropout and batch norm can tell.

        Part i has the rows i, i + parts, ..., so that every device keeps its own rows.
        """
        parts, params = self.accumulate, {"params": variables["params"]}

        @jax.jit
        def one(others: Variables, own: Any) -> Any:
            key, carry, part = own
            gradients, norms, outcome = self._gradients({**others, **params}, carry, part, key, teacher)
            gradients, norms = optax.tree.scale(self.task.share(part, batch), (gradients, norms))
            terms = gradients, jax.tree.map(jnp.square, norms), outcome.sums
            return terms, {**others, **outcome.changed}, outcome.carry

        def add(before: Any, own: Any) -> Any:
            terms, others, carry = one(before[1], own)
            return (optax.tree.add(before[0], terms), others), carry

        def deal(x: jax.Array) -> jax.Array:
            return x.reshape(len(x) // parts, parts, *x.shape[1:]).swapaxes(0, 1)

        xs = jax.random.split(key, parts), *jax.tree.map(deal, (carry, batch))
        others = {name: collection for name, collection in variables.items() if name != "params"}
        zeros = optax.tree.zeros_like(one.eval_shape(others, jax.tree.map(lambda x: x[0], xs))[0])
        ((gradients, squares, sums), others), carries = jax.lax.scan(add, (zeros, others), xs)
        carry = jax.tree.map(lambda x, whole: x.swapaxes(0, 1).reshape(whole.shape), carries, carry)
        return gradients, jax.tree.map(jnp.sqrt, squares), Outcome(sums, carry, others)

    def _gathered(self, variables: Any) -> Any:
        return sharding.gathered(variables, self.gather_on, self.task.traits) if self.gather_on else variables

    def _trained(self, collection: Any) -> Any:
        """With None in place of each frozen array, so that the optimiser keeps no state for it."""
        return map_named(lambda name, x: None if _is_within(name, self.freeze) else x, collection)

    def _check_freeze(self, names: list[str]) -> None:
        for part in self.freeze:
            if not any(_is_within(name, [part]) for name in names):
                depth = part.count(".") + 1
                raise unknown_name("part to freeze", part, {".".join(x.split(".")[:depth]) for x in names})
        if self.freeze and all(_is_within(name, self.freeze) for name in names):
            raise UserError("freeze names every parameter, so nothing would be trained")


def _is_within(name: str, parts: Any) -> bool:
    return any(fnmatchcase(f"{name}.", f"{part}.*") for part in parts)


def _key(seed: Any, stream: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), stream)
