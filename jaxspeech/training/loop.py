"""The training loop: dispatch steps, and between dispatches log, evaluate and save."""

import dataclasses
import datetime
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import optax

from jaxspeech import console
from jaxspeech.batches import Batch
from jaxspeech.errors import TrainingError
from jaxspeech.hparams import Group, hparam
from jaxspeech.tasks.base import Sums, Variables
from jaxspeech.training.checkpoints import CheckpointWriter
from jaxspeech.training.evaluation import add_sums, prefetch
from jaxspeech.training.metrics import MetricsWriter
from jaxspeech.training.state import TrainState
from jaxspeech.training.step import Trainer

log = logging.getLogger(__name__)


_rhythm = functools.partial(hparam, may_change=True)


@dataclasses.dataclass(frozen=True)
class LoopHParams(Group):
    """The length and rhythm of training. These may change when a run is resumed."""

    train_steps: int = _rhythm(1000, "Steps in all.", least=1, below=2**31)
    log_every: int | None = _rhythm(
        None, "Steps between log lines; by default a twentieth of the run, at most 100.", least=1
    )
    save_every: int | None = _rhythm(
        None, "Steps between checkpoints; by default a tenth of the run, from 10 to 1,000.", least=1
    )
    eval_every: int | None = _rhythm(
        None, "Steps between evaluations, which also save; by default `save_every`. 0 for none.", least=0
    )
    eval_steps: int | None = _rhythm(None, "Most batches in an evaluation during training.", least=1)
    keep_checkpoints: int = _rhythm(3, "Newest checkpoints to keep, besides the best.", least=1)
    steps_per_dispatch: int | None = _rhythm(
        None, "Steps in one call to the devices; by default 1 on a CPU, else 8.", least=1, most=1000
    )


class Cadence:
    """What is due after which step. It depends on the step alone, so resuming does not shift it."""

    def __init__(self, hparams: LoopHParams) -> None:
        self.last = hparams.train_steps
        self._log = hparams.log_every or min(max(self.last // 20, 1), 100)
        self._save = hparams.save_every or min(max(self.last // 10, 10), 1000)
        self._evaluate = self._save if hparams.eval_every is None else hparams.eval_every

    def evaluates(self, step: int) -> bool:
        return self._evaluate > 0 and (step % self._evaluate == 0 or step == self.last)

    def saves(self, step: int) -> bool:
        return step % self._save == 0 or step == self.last or self.evaluates(step)

    def next_stop(self, step: int) -> int:
        """The next step that is logged. Each save is one, so no mean reaches back over a resume."""
        periods = filter(None, (self._log, self._save, self._evaluate))
        return min(self.last, *((step // period + 1) * period for period in periods))


@dataclasses.dataclass
class Loop:
    """Runs a trainer to its last step.

    Attributes:
      batches: A Grain data set, indexed by step.
      evaluate: Scores variables on the validation split, if there is one.
    """

    trainer: Trainer
    batches: Any
    cadence: Cadence
    schedule: optax.Schedule
    evaluate: Callable[[Variables], dict[str, Any]] | None
    metrics: MetricsWriter
    checkpoints: CheckpointWriter
    _waited: float = 0.0

    def run(self, state: TrainState) -> None:
        step, last, began = int(state.step), self.cadence.last, time.perf_counter()
        batches = prefetch(self.batches[step:last], ahead=2 * self.trainer.steps_per_dispatch + 2)
        with console.progress("training", last, step) as report:
            while step < last:
                stop, start = self.cadence.next_stop(step), time.perf_counter()
                state, totals = self._advance(state, batches, step, stop, report)
                self._log(totals, step, stop, time.perf_counter() - start)
                step = stop
                if self.cadence.saves(step):
                    valid_loss = self._validate(state, step)
                    self.checkpoints.save(step, self.trainer.to_arrays(state), valid_loss)
        seconds = time.perf_counter() - began
        log.info(
            "finished at step %d after %s; %.1f%% of it waiting for input",
            last,
            _clock(seconds),
            100 * self._waited / seconds,
        )

    def _advance(
        self, state: TrainState, batches: Iterator[Batch], step: int, stop: int, report: Callable[[int], None]
    ) -> tuple[TrainState, Sums]:
        totals = running = None
        for group in self._groups(batches, stop - step):
            state, sums = self.trainer.step(state, group)
            # Fetching the dispatch before this one keeps the devices busy while the host waits.
            totals, running = running and _finite(add_sums(totals, running), step), sums
            step += len(group)
            report(step)
            self.checkpoints.check()
        return state, _finite(add_sums(totals, sums), step)

    def _groups(self, batches: Iterator[Batch], count: int) -> Iterator[list[Batch]]:
        """The next `count` batches, in runs of one shape that fit one dispatch."""
        group: list[Batch] = []
        for _ in range(count):
            start = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - start
            if group and any(batch[name].shape != array.shape for name, array in group[0].items()):
                yield group
                group = []
            group.append(batch)
            if len(group) == self.trainer.steps_per_dispatch:
                yield group
                group = []
        if group:
            yield group

    def _log(self, totals: Sums, start: int, step: int, seconds: float) -> None:
        task, steps = self.trainer.task, step - start
        row = {"step": step, "split": "train"}
        row |= {name: value for name, value in task.summarise(totals).items() if isinstance(value, float)}
        row |= {
            "grad_norm": float(totals["grad_norm"] / steps),
            "learning_rate": float(self.schedule(step - 1)),
        }
        row["steps_per_second"] = steps / seconds
        left = _clock((self.cadence.last - step) * seconds / steps)
        self.metrics.write(row, f"; {totals['count'] / seconds:,.0f} {task.unit}/s, {left} left")

    def _validate(self, state: TrainState, step: int) -> float | None:
        if self.evaluate is None or not self.cadence.evaluates(step):
            return None
        scores = _finite(self.evaluate(state.variables), step)
        self.metrics.write({"step": step, "split": "valid", **scores})
        return scores["loss"]


def _finite(metrics: Sums, step: int) -> Sums:
    for name in ("loss", "grad_norm"):
        if not math.isfinite(metrics.get(name, 0)):
            raise TrainingError(
                f"the {name} is not finite by step {step}, so training stopped; earlier checkpoints "
                "are intact. Try a lower learning_rate in a new folder"
            )
    return metrics


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
