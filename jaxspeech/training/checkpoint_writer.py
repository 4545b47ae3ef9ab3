"""Writing checkpoints in the background, and deleting old ones."""

import contextlib
import errno
import logging
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from jaxspeech import hosts, storage
from jaxspeech.errors import DivergedError, TrainingError, UserError
from jaxspeech.training.checkpoints import (
    MARKER,
    STEP,
    Checkpoints,
    DamagedCheckpointError,
    alone,
    describe,
)
from jaxspeech.training.stopping import Score

log = logging.getLogger(__name__)


def _is_news(record: logging.LogRecord) -> bool:
    """Orbax warns at every save of OCDBT, which is off, and logs each failure that it also raises."""
    is_failure = record.levelno >= logging.ERROR and "orbax" in record.pathname
    return not (is_failure or "Skipping merge of OCDBT" in str(record.msg))


class CheckpointWriter(Checkpoints):
    """Keeps the best, the last `keep`, and one from every `keep_hours`. Close it to finish the last save.

    On any host but the chief it writes nothing.
    """

    def __init__(self, folder: epath.Path, keep: int = 1, keep_hours: float | None = None) -> None:
        import orbax.checkpoint as ocp

        super().__init__(folder)
        self._keep, self._keep_hours, self._kept_at = keep, keep_hours, time.time()
        handlers, options = ocp.DefaultCheckpointHandlerRegistry(), {"multiprocessing_options": alone()}
        # With OCDBT, Orbax finds its own files by a glob, and loses them if the path has brackets.
        handlers.add("arrays", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_ocdbt=False, **options))
        handlers.add("record", ocp.args.JsonSave, ocp.JsonCheckpointHandler(**options))
        logging.getLogger("absl").addFilter(_is_news)
        composite = ocp.CompositeCheckpointHandler(
            handler_registry=handlers, composite_options=ocp.CompositeOptions(**options)
        )
        self._orbax = ocp.AsyncCheckpointer(composite, **options)

    def read_newest(self) -> dict[str, np.ndarray] | None:
        """The newest intact checkpoint. Damaged ones after it are renamed, to free their steps."""
        damaged: dict[int, DamagedCheckpointError] = {}
        for step in reversed(self.steps()):
            try:
                arrays = self.read(step)
            except DamagedCheckpointError as error:
                damaged[step] = error
                continue
            self._kept_at = self.record(step)["kept_at"]
            for bad, cause in damaged.items() if hosts.is_chief() else ():
                aside = self.folder / f"{bad}.damaged"
                while aside.exists():
                    aside = self.folder / f"{aside.name}.again"
                (self.folder / str(bad)).rename(aside)
                log.warning(
                    "%s; it is kept as %s, and training falls back to step %d", cause, aside.name, step
                )
            return arrays
        if damaged:
            raise UserError(f"{damaged[max(damaged)]}, and no earlier one is intact; train in a new folder")
        return None

    def save(self, step: int, arrays: Mapping[str, Any], score: Score | None = None) -> None:
        """Returns once Orbax has copied the arrays. Refuses values that are not finite."""
        import orbax.checkpoint as ocp

        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise DivergedError(
                    f"{name} is not finite at step {step}, so nothing was saved; lower learning_rate"
                )
        if not hosts.is_chief():
            return
        kept = bool(self._keep_hours and time.time() - self._kept_at >= 3600 * self._keep_hours)
        self._kept_at = time.time() if kept else self._kept_at
        record = describe(arrays, score, kept=kept, kept_at=self._kept_at)
        self.wait()
        whole = {name: np.asarray(array) for name, array in arrays.items()}
        with self._reporting_failure():
            parts = ocp.args.Composite(arrays=ocp.args.PyTreeSave(whole), record=ocp.args.JsonSave(record))
            self._orbax.save(self.folder / str(step), parts)

    def check(self) -> None:
        """Raises if a background save has failed."""
        with self._reporting_failure():
            self._orbax.check_for_errors()

    def wait(self) -> None:
        """Finishes the last save, and deletes what is no longer kept."""
        with self._reporting_failure():
            self._orbax.wait_until_finished()
            if hosts.is_chief():
                self._prune()

    def close(self) -> None:
        self.wait()
        self._orbax.close()

    def _prune(self) -> None:
        """A checkpoint first stops counting as one, so that a kill cannot leave half of it in use.

        One whose record is damaged stays, since it may be the best.
        """
        names = self._names()
        steps = self._steps_among(names)
        for name in names:
            is_unfinished = STEP.fullmatch(name) and int(name) not in steps
            if is_unfinished or name.endswith((".deleting", ".orbax-checkpoint-tmp")):
                (self.folder / name).rmtree()
        records = self._records(steps) if len(steps) > self._keep else {}
        best = self._best_of(records)
        for step in list(records)[: -self._keep]:
            if step != best and not records[step]["kept"]:
                path = self.folder / str(step)
                if storage.is_remote(path):
                    (path / MARKER).unlink()
                else:
                    path = path.rename(self.folder / f"{step}.deleting")
                path.rmtree()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_full = os.strerror(errno.ENOSPC) in str(error)
            cause = "the disk is full" if is_full else str(error).partition("\n")[0][:300]
            raise TrainingError(f"cannot save a checkpoint in {self.folder}: {cause}") from error
