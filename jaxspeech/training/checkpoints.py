"""Orbax checkpoints with checksums, written in the background.

`checkpoints/<step>` appears only when complete. It holds `arrays`, a flat Orbax tree, and `record`:
the format version, the validation loss if there is one, and each array's CRC-32. Orbax itself does
not notice a flipped bit.
"""

import contextlib
import logging
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.errors import TrainingError, UserError, abridged

log = logging.getLogger(__name__)

FORMAT = 1


class DamagedCheckpointError(UserError):
    """A checkpoint cannot be read, or is not what was written."""


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _not_about_ocdbt(record: logging.LogRecord) -> bool:
    """Orbax warns at every save that there is no OCDBT to merge, even when told to write none."""
    return "Skipping merge of OCDBT" not in str(record.msg)


class Checkpoints:
    """Reads a folder of checkpoints. It writes nothing, so it is safe beside a running trainer."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.iterdir()] if self.folder.exists() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def best(self) -> int | None:
        """The step with the lowest validation loss; of equals, the latest."""
        scored = []
        for step in self.steps():
            with contextlib.suppress(DamagedCheckpointError):
                if (loss := self._record(step)["valid_loss"]) is not None:
                    scored.append((loss, -step))
        return -min(scored)[1] if scored else None

    def choose(self, step: int | str | None) -> int:
        """Resolves a number, `latest`, `best`, or None: the best if there is one, or else the latest."""
        steps = self.steps()
        if not steps:
            raise UserError(f"{self.folder.parent} has no checkpoint yet")
        if step in (None, "best") and (best := self.best()) is not None:
            return best
        if step == "best":
            raise UserError(
                f"{self.folder.parent} has no best checkpoint, as none was evaluated; use the step 'latest'"
            )
        if step in (None, "latest"):
            return steps[-1]
        if not (str(step).isdecimal() and int(str(step)) in steps):
            raise UserError(
                f"there is no checkpoint {step!r}; choose best, latest or one of {abridged(steps, 30)}"
            )
        return int(str(step))

    def read(self, step: int, prefix: str = "") -> dict[str, np.ndarray]:
        """The arrays whose names start with `prefix`, checked against their checksums."""
        import orbax.checkpoint as ocp

        expected = {name: crc for name, crc in self._record(step)["crc32"].items() if name.startswith(prefix)}
        wanted = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in expected}
        try:
            request = ocp.args.PyTreeRestore(
                dict.fromkeys(expected, 0), restore_args=wanted, partial_restore=True
            )
            restored = ocp.PyTreeCheckpointer().restore(self.folder / str(step) / "arrays", request)
        except Exception as error:  # Orbax raises a bare Exception for a cut file.
            raise self._damaged(step, str(error).partition("\n")[0][:160]) from None
        arrays = {name: np.asarray(restored[name]) for name in expected}
        for name, crc in expected.items():
            if _checksum(arrays[name]) != crc:
                raise self._damaged(step, f"the checksum of {name} is wrong")
        return arrays

    def _record(self, step: int) -> dict[str, Any]:
        try:
            record = storage.read_json(self.folder / str(step) / "record" / "metadata")
            intact = record.pop("digest") == storage.digest(record)
        except (UserError, KeyError, TypeError, AttributeError):
            intact = False
        if not intact:
            raise self._damaged(step, "its record is missing or altered")
        if record["format"] > FORMAT:
            raise UserError(
                f"{self.folder / str(step)} has checkpoint format {record['format']}; upgrade jaxspeech"
            )
        return record

    def _damaged(self, step: int, cause: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"the checkpoint {self.folder / str(step)} is damaged: {cause}")


class CheckpointWriter(Checkpoints):
    """Writes checkpoints, keeping the best and the last `keep`. Close it to finish the last save."""

    def __init__(self, folder: epath.Path, keep: int = 1) -> None:
        import orbax.checkpoint as ocp

        super().__init__(folder)
        self._keep = keep
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        # With OCDBT, Orbax finds its own files by a glob, and loses them if the path has brackets.
        handlers.add("arrays", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_ocdbt=False))
        logging.getLogger("absl").addFilter(_not_about_ocdbt)
        self._orbax = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))

    def read_newest(self) -> dict[str, np.ndarray] | None:
        """The newest intact checkpoint. Damaged ones after it are renamed, to free their steps."""
        damaged: dict[int, DamagedCheckpointError] = {}
        for step in reversed(self.steps()):
            try:
                arrays = self.read(step)
            except DamagedCheckpointError as error:
                damaged[step] = error
                continue
            for bad, cause in damaged.items():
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

    def save(self, step: int, arrays: Mapping[str, Any], valid_loss: float | None = None) -> None:
        """Returns once the arrays are copied. Refuses values that are not finite."""
        import orbax.checkpoint as ocp

        copies = {name: np.array(array) for name, array in arrays.items()}
        for name, array in copies.items():
            if not np.isfinite(array).all():
                raise TrainingError(
                    f"{name} is not finite at step {step}, so nothing was saved; lower learning_rate"
                )
        record: dict[str, Any] = {
            "format": FORMAT,
            "valid_loss": valid_loss,
            "crc32": {n: _checksum(a) for n, a in copies.items()},
        }
        record["digest"] = storage.digest(record)
        with self._reporting_failure():
            self._orbax.wait_until_finished()
            self._prune()
            parts = ocp.args.Composite(arrays=ocp.args.PyTreeSave(copies), record=ocp.args.JsonSave(record))
            self._orbax.save(self.folder / str(step), parts)

    def check(self) -> None:
        """Raises if a background save has failed."""
        with self._reporting_failure():
            self._orbax.check_for_errors()

    def close(self) -> None:
        with self._reporting_failure():
            self._orbax.close()
            self._prune()

    def _prune(self) -> None:
        best = self.best()
        for step in self.steps()[: -self._keep]:
            if step != best:  # Renamed first, so that a kill cannot leave half a checkpoint.
                (self.folder / str(step)).rename(self.folder / f"{step}.deleting")
        for path in list(self.folder.iterdir()) if self.folder.exists() else []:
            if path.name.endswith((".deleting", ".orbax-checkpoint-tmp")):
                path.rmtree()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).partition("\n")[0][:300]
            raise TrainingError(f"cannot save a checkpoint in {self.folder}: {cause}") from error
