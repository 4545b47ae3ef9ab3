"""The one training step, for every model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxspeech.batches import Batch, pad_rows
from jaxspeech.devices import Devices
from jaxspeech.tasks.base import Sums, Task
from jaxspeech.training import state as states
from jaxspeech.training.state import TrainState


class Trainer:
    """A task and an optimiser on a mesh. The state that `step` is given is donated.

    Args:
      rows: Rows in a batch, before it is padded for the devices.
      steps_per_dispatch: The most batches that one call of `step` takes.
    """

    def __init__(
        self,
        task: Task,
        optimizer: optax.GradientTransformationExtraArgs,
        devices: Devices,
        *,
        rows: int,
        seed: int,
        steps_per_dispatch: int = 1,
    ) -> None:
        self.task, self.devices, self.steps_per_dispatch = task, devices, steps_per_dispatch
        self._optimizer, self._rows, self._seed = optimizer, rows, seed
        self._shardings = states.shardings(devices)
        self.dispatch = devices.jit(
            self._several_steps,
            in_shardings=(self._shardings, devices.stacked_rows, devices.whole),
            out_shardings=(self._shardings, devices.whole),
            donate_argnums=0,
        )

    def init(self) -> TrainState:
        """A fresh state, created in place on the devices."""
        return self.devices.jit(
            lambda: self._init(self.devices.padded(self._rows)), out_shardings=self._shardings
        )()

    def step(self, state: TrainState, batches: Sequence[Batch]) -> tuple[TrainState, Sums]:
        """One update for each batch; they must have one shape. The metrics are their totals."""
        padded = [self.devices.pad(batch) for batch in batches]
        stacked = jax.tree.map(lambda *arrays: pad_rows(np.stack(arrays), self.steps_per_dispatch), *padded)
        return self.dispatch(state, stacked, np.int32(len(batches)))

    def shapes(self) -> TrainState:
        """The state as a checkpoint holds it: without the rows that pad it for these devices."""
        return jax.eval_shape(lambda: self._init(self._rows))

    def to_arrays(self, state: TrainState) -> dict[str, Any]:
        return states.flatten(
            dataclasses.replace(state, carry=jax.tree.map(lambda x: x[: self._rows], state.carry))
        )

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> TrainState:
        """Places a checkpoint on the devices. If it has no carry, as when imported, that starts afresh."""
        if not any(name.startswith("carry") for name in arrays):
            arrays = {**arrays, **states.flatten({"carry": self.task.initial_carry(self._rows)})}
        state = states.unflatten(arrays, self.shapes())
        state = dataclasses.replace(state, carry=self.devices.pad(state.carry))
        return jax.device_put(state, self._shardings, may_alias=False)

    def _key(self, stream: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self._seed), stream)

    def _init(self, rows: int) -> TrainState:
        variables = self.task.init(self._key(0))
        optimizer = self._optimizer.init(variables["params"])
        return TrainState(jnp.zeros((), jnp.int32), variables, optimizer, self.task.initial_carry(rows))

    def _one_step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Sums]:
        key = jax.random.fold_in(self._key(1), state.step)
        gradients, statistics, outcome = self.task.gradients(state.variables, state.carry, batch, key=key)
        params = state.variables["params"]
        with jax.named_scope("optimizer"):
            updates, optimizer = self._optimizer.update(gradients, state.optimizer, params, **statistics)
            variables = {**state.variables, **outcome.changed, "params": optax.apply_updates(params, updates)}
        sums = {**outcome.sums, "grad_norm": optax.tree.norm(gradients)}
        return TrainState(state.step + 1, variables, optimizer, outcome.carry), sums

    def _several_steps(self, state: TrainState, batches: Batch, count: jax.Array) -> tuple[TrainState, Sums]:
        def step(state: TrainState, index: Any) -> tuple[TrainState, Sums]:
            return self._one_step(state, jax.tree.map(lambda x: x[index], batches))

        if self.steps_per_dispatch == 1:
            return step(state, 0)

        def accumulate(index: jax.Array, before: tuple[TrainState, Sums]) -> tuple[TrainState, Sums]:
            state, sums = step(before[0], index)
            return state, optax.tree.add(before[1], sums)

        # The count is an argument, so a short dispatch before a checkpoint runs the same program.
        zeros = optax.tree.zeros_like(jax.eval_shape(step, state, 0)[1])
        return jax.lax.fori_loop(0, count, accumulate, (state, zeros))
