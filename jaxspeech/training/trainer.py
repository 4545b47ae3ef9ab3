"""The training step on a mesh: compiled, with its state and its batches in their places."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxspeech.ops.padding import pad_rows
from jaxspeech.ops.per_device import where_rows
from jaxspeech.ops.precision import Precision
from jaxspeech.parallel import allocator
from jaxspeech.parallel.devices import Devices, put
from jaxspeech.parallel.rows import Batch
from jaxspeech.parallel.sharding import shardings
from jaxspeech.tasks.base import Sums
from jaxspeech.training import state as states
from jaxspeech.training.schedules import Schedule
from jaxspeech.training.state import Shapes, TrainState
from jaxspeech.training.step import TrainStep


class Placed(NamedTuple):
    """The batches of one dispatch, stacked on the devices. The first `steps` of them are real.

    The seed and the schedule go along as arguments, so runs that differ only in those share a compiled step.
    """

    batches: Batch
    steps: np.int32
    seed: np.uint32
    schedule: Schedule | None
    teacher: Any


class Trainer:
    """A `TrainStep` compiled for some devices. The state that `step` is given is donated.

    Args:
      rows: Examples in a batch, before it is padded for the devices.
      schedule: The learning rate, unless the optimiser has its own.
      precision: What the model computes in.
      steps_per_dispatch: The most batches that one call of `step` takes.
      teacher: The variables of the step's teacher. Every device gets them whole.
    """

    def __init__(
        self,
        step: TrainStep,
        devices: Devices,
        *,
        rows: int,
        seed: int,
        schedule: Schedule | None = None,
        precision: Precision = "float32",
        steps_per_dispatch: int = 1,
        teacher: Any = None,
    ) -> None:
        self._trimmer = allocator.Trimmer()
        self.task = step.task.computing_in(precision)
        teaching = step.teacher and step.teacher.computing_in(precision)
        self._step = step = dataclasses.replace(step, task=self.task, teacher=teaching)
        self.precision, self.steps_per_dispatch, self.schedule = precision, steps_per_dispatch, schedule
        self.devices = devices = Devices(devices.mesh, step.accumulate, deterministic=devices.deterministic)
        self._rows, self._padded_rows = rows, devices.padded(rows)
        self._settings = np.uint32(seed), schedule, jax.tree.map(lambda x: put(x, devices.whole), teacher)
        self._shapes = jax.eval_shape(lambda: step.init(np.uint32(seed), rows))
        self.shardings = dataclasses.replace(
            shardings(self._shapes, devices.mesh, self.task.traits, fully_sharded=bool(step.gather_on)),
            carry=jax.tree.map(lambda _: devices.rows, self._shapes.carry),
            feedback=jax.tree.map(lambda _: devices.whole, self._shapes.feedback),
        )
        self._dispatch = devices.cached_jit(
            TrainStep.repeated,
            step,
            precision=precision,
            in_shardings=(self.shardings, devices.stacked_rows, *[devices.whole] * 4),
            out_shardings=(self.shardings, devices.whole),
            donate_argnums=0,
        )

    def init(self) -> TrainState:
        """A fresh state, created in place on the devices."""
        jit = self.devices.cached_jit
        create = jit(TrainStep.init, self._step, static_argnums=1, out_shardings=self.shardings)
        return create(self._settings[0], self._padded_rows)

    def step(self, state: TrainState, batches: Sequence[Batch]) -> tuple[TrainState, Sums]:
        """One update for each batch; they must have one shape. The metrics are their totals."""
        return self.dispatch(state, *self.place(batches))

    def dispatch(self, state: TrainState, *placed: Any) -> tuple[TrainState, Sums]:
        """`step` for the parts of a `Placed`. It returns without waiting for the devices."""
        self._trimmer.before_step(functools.partial(jax.block_until_ready, state))
        return self._dispatch(state, *placed)

    def place(self, batches: Sequence[Batch]) -> Placed:
        """Starts to copy batches to the devices, as `dispatch` takes them."""
        own = [self.devices.own_rows(batch) for batch in batches]
        stacked = {k: pad_rows(np.stack([x[k] for x in own]), self.steps_per_dispatch) for k in own[0]}
        placed = jax.make_array_from_process_local_data(self.devices.stacked_rows, stacked)
        return Placed(placed, np.int32(len(batches)), *self._settings)

    def trace(self) -> jax.stages.Traced:
        """`dispatch` for the task's largest batch, from shapes alone."""

        def padded(shape: Any, *before: int) -> jax.ShapeDtypeStruct:
            rows, *rest = shape.shape
            return jax.ShapeDtypeStruct((*before, self.devices.padded(rows), *rest), shape.dtype)

        state = dataclasses.replace(self._shapes, carry=jax.tree.map(padded, self._shapes.carry))
        batches = {name: padded(x, self.steps_per_dispatch) for name, x in self.task.batch_shapes().items()}
        return self._dispatch.trace(state, batches, np.int32(1), *self._settings)

    def shapes(self) -> TrainState:
        """The state as a checkpoint holds it: without the rows that pad it for these devices."""
        return self._shapes

    def to_arrays(self, state: TrainState) -> dict[str, jax.Array]:
        """The state by name, still on its devices. Every host must ask at once.

        The carry keeps its padding rows, or it would not divide among the devices. They are set to zero, so
        that they add nothing to its checksum and another mesh can have more or fewer of them.
        """
        if jax.tree.leaves(state.carry) and self._padded_rows > self._rows:
            clear = self.devices.cached_jit(_zeros_from, self._rows, out_shardings=self.devices.rows)
            state = dataclasses.replace(state, carry=clear(state.carry))
        return states.flatten(state)

    def layout(self, stored: Shapes) -> Shapes:
        """Where each of a checkpoint's arrays belongs. Refuses a checkpoint that does not fit."""
        states.check_fit(stored, dataclasses.replace(self._shapes, **dict.fromkeys(self._lacking(stored))))
        return {name: x for name, x in states.flatten(self._placed_shapes()).items() if name in stored}

    def from_arrays(self, arrays: Mapping[str, Any]) -> TrainState:
        """The inverse of `to_arrays`, which also takes NumPy arrays. What they lack starts afresh."""
        lacking = self._lacking(arrays)
        given = dataclasses.replace(self._placed_shapes(), **dict.fromkeys(lacking))
        state = jax.tree.map(states.place, states.unflatten(arrays, given), given)
        if not lacking:
            return state
        places = {part: getattr(self.shardings, part) for part in lacking}
        afresh = self.devices.cached_jit(
            _fresh_parts, self._step, self._padded_rows, lacking, out_shardings=places
        )
        return dataclasses.replace(state, **afresh(state.variables))

    def _placed_shapes(self) -> TrainState:
        carry = jax.eval_shape(lambda: self._step.initial_carry(self._padded_rows))
        return states.with_shardings(dataclasses.replace(self._shapes, carry=carry), self.shardings)

    def _lacking(self, arrays: Mapping[str, Any]) -> tuple[str, ...]:
        """The parts of the state that can start afresh and are absent, as from an imported checkpoint."""
        present = {name.partition(".")[0] for name in arrays}
        parts = "optimizer", "carry", "feedback", "average"
        return tuple(x for x in parts if x not in present and jax.tree.leaves(getattr(self._shapes, x)))


def _zeros_from(rows: int, carry: Any) -> Any:
    is_real = jnp.arange(len(jax.tree.leaves(carry)[0])) < rows
    return where_rows(is_real, carry, optax.tree.zeros_like(carry))


def _fresh_parts(step: TrainStep, rows: int, parts: Sequence[str], variables: Any) -> Any:
    fresh = step.state_of(jax.tree.map(jnp.copy, variables), rows)  # One buffer cannot be donated twice.
    return {part: getattr(fresh, part) for part in parts}
