"""Reading Orbax checkpoints, with checksums.

`checkpoints/<step>` holds `arrays`, a flat Orbax tree, and `record`: the format version, the score if
there is one, and each array's CRC-32. Orbax itself does not notice a flipped bit. On a disk the folder
gets its name only when complete; in a bucket, which cannot rename, it gets a marker.
"""

import contextlib
import io
import logging
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.errors import UserError, abridged
from jaxspeech.training.stopping import Score

log = logging.getLogger(__name__)

FORMAT = 1
MARKER = "commit_success.txt"
STEP = re.compile("0|[1-9][0-9]*")
_PACKED = "arrays.npz"


class DamagedCheckpointError(UserError):
    """A checkpoint cannot be read, or is not what was written."""


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def alone() -> Any:
    """Orbax's options for a host that reads or writes whole arrays without waiting for the others."""
    import orbax.checkpoint as ocp

    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )


def _read_orbax(folder: epath.Path, names: Collection[str]) -> Mapping[str, Any]:
    import orbax.checkpoint as ocp

    wanted = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone())
    request = ocp.args.PyTreeRestore(dict.fromkeys(names, 0), restore_args=wanted, partial_restore=True)
    return ocp.Checkpointer(handler, multiprocessing_options=alone()).restore(folder / "arrays", request)


def _read_packed(folder: epath.Path) -> Mapping[str, Any]:
    return np.load(io.BytesIO((folder / _PACKED).read_bytes()))


def write_packed(folder: epath.Path, arrays: Mapping[str, Any]) -> None:
    """A checkpoint in one file, for shipping: Orbax has several files for each array."""
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    storage.write_atomically(storage.make_folder(folder) / _PACKED, content.getvalue())
    storage.write_json(storage.make_folder(folder / "record") / "metadata", describe(arrays))


def describe(
    arrays: Mapping[str, Any], score: Score | None = None, *, kept: bool = False, kept_at: float = 0
) -> dict[str, Any]:
    """A checkpoint's record."""
    record = {"format": FORMAT, "score": score and list(score), "kept": kept, "kept_at": kept_at}
    record["crc32"] = {name: checksum(array) for name, array in arrays.items()}  # type: ignore[assignment]
    return record | {"digest": storage.digest(record)}


class Checkpoints:
    """Reads a folder of checkpoints. It writes nothing, so it is safe beside a running trainer."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return self._steps_among(self._names())

    def _names(self) -> list[str]:
        storage.refresh(self.folder)
        return [path.name for path in self.folder.iterdir()] if self.folder.exists() else []

    def _steps_among(self, names: Iterable[str]) -> list[int]:
        return sorted(int(name) for name in names if STEP.fullmatch(name) and self._is_complete(name))

    def _is_complete(self, name: str) -> bool:
        return not storage.is_remote(self.folder) or (self.folder / name / MARKER).exists()

    def best(self) -> int | None:
        """The step with the best score of the newest kind; of equals, the latest."""
        return self._best_of(self._records(self.steps()))

    def _records(self, steps: Iterable[int]) -> dict[int, dict[str, Any]]:
        """Those that are intact."""
        records = {}
        for step in steps:
            with contextlib.suppress(DamagedCheckpointError):
                records[step] = self.record(step)
        return records

    def _best_of(self, records: Mapping[int, Mapping[str, Any]]) -> int | None:
        found = {step: record["score"] or self._later_score(step) for step, record in records.items()}
        scores = {step: Score(*score) for step, score in found.items() if score}
        kind = scores[max(scores)].name if scores else None
        comparable = [(score.value, -step) for step, score in scores.items() if score.name == kind]
        return -min(comparable)[1] if comparable else None

    def _later_score(self, step: int) -> Score | None:
        with contextlib.suppress(UserError):
            match storage.read_json(self.folder / str(step) / "score.json"):
                case [str(name), int(value) | float(value)]:
                    return Score(name, value)
        return None

    def add_score(self, step: int, score: Score) -> None:
        """For an evaluation from another process. The trainer may have deleted the checkpoint meanwhile."""
        with contextlib.suppress(FileNotFoundError):
            storage.write_json(self.folder / str(step) / "score.json", score)

    def choose(self, step: int | str | None) -> int:
        """Resolves a number, `latest`, `best`, or None: the best if there is one, or else the latest."""
        steps = self.steps()
        if not steps:
            raise UserError(f"{self.folder.parent} has no checkpoint yet")
        if step in (None, "best"):
            records = self._records(steps)
            if lost := [n for n in steps if n not in records and (self.folder / str(n)).exists()]:
                log.warning("the checkpoint of step %s is damaged, so it cannot be the best", abridged(lost))
            if (best := self._best_of(records)) is not None:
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
        expected = {name: crc for name, crc in self.record(step)["crc32"].items() if name.startswith(prefix)}
        folder = self.folder / str(step)
        try:
            restored = _read_packed(folder) if (folder / _PACKED).exists() else _read_orbax(folder, expected)
            arrays = {name: restored[name] for name in expected}
        except MemoryError:
            raise
        except Exception as error:  # Orbax raises a bare Exception for a cut file.
            raise self._damaged(step, str(error).partition("\n")[0][:160]) from None
        for name, crc in expected.items():
            if not isinstance(arrays[name], np.ndarray) or checksum(arrays[name]) != crc:
                raise self._damaged(step, f"the checksum of {name} is wrong")
        return arrays

    def read_served(self, step: int) -> dict[str, np.ndarray]:
        """The variables, or their moving average if there is one, by their names within it."""
        try:
            is_averaged = any(name.startswith("average.") for name in self.record(step)["crc32"])
            prefix = "average." if is_averaged else "variables."
            return {name.removeprefix(prefix): array for name, array in self.read(step, prefix).items()}
        except DamagedCheckpointError as error:
            if others := [other for other in self.steps() if other != step]:
                raise DamagedCheckpointError(f"{error}; choose from the steps {abridged(others)}") from None
            raise

    def record(self, step: int) -> dict[str, Any]:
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
