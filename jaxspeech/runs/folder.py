"""The files of a run. `docs/formats.md` describes each."""

import contextlib
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from jaxspeech import pretrained, storage
from jaxspeech.data.batches import Assets
from jaxspeech.errors import TrainingError, UserError
from jaxspeech.runs import assets
from jaxspeech.storage import PathLike

FORMAT = 2
VERSION = "jaxspeech_run_format"
_ENTRIES = {
    *("config.json", "hparams.json", "calibration.json", "assets", "checkpoints", "export"),
    *("metrics.jsonl", "evaluations.jsonl", "tensorboard", "profile"),
    *(".lock", ".evaluations.lock", ".unfinished"),
}
"""All that is read or entered. Other files, such as a report, are only ever replaced."""


class RunFolder:
    """A run exists once its `config.json` does, which is written after its assets.

    Raises:
      UserError: Something in the run links to a place outside it.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = storage.absolute(path)
        if self.path != pretrained.FOLDER:  # Some installers make every file of a package a link.
            storage.check_contained(self.path, _ENTRIES.__contains__)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.calibration = self.path / "calibration.json"
        self._config, self._assets = self.path / "config.json", self.path / "assets"
        self._lock, self._unfinished = self.path / ".lock", self.path / ".unfinished"
        self._claim: bytes | None = None

    def holds_run(self) -> bool:
        """Whether there is a run here. Refuses a place where starting one would overwrite something."""
        storage.refresh(self.path)
        try:
            if self._config.exists():
                return True
        except Exception as error:  # Each kind of storage has errors of its own.
            raise UserError(f"cannot read {self.path}: {error}") from None
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; a run needs a folder")
        for path in (self.checkpoints, self.metrics):
            if path.exists() and not self._unfinished.exists():
                raise UserError(
                    f"{self.path} has {path.name} but no config.json, so it is not a whole run; "
                    "choose another folder"
                )
        return False

    def refuse_existing_run(self) -> None:
        if self.holds_run():
            raise UserError(f"{self.path} already holds a run; choose another output_dir")

    def read_config(self) -> dict[str, Any]:
        return {name: value for name, value in self._read_versioned().items() if name != VERSION}

    def _read_versioned(self) -> dict[str, Any]:
        if not self._config.exists():
            raise UserError(
                f"{self.path} is not a run: it has no config.json; give the output_dir of `train` or `import`"
            )
        stored = storage.read_json(self._config)
        version = stored.get(VERSION) if isinstance(stored, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{self._config} was not written by jaxspeech; choose another folder")
        if version > FORMAT:
            raise UserError(
                f"{self.path} has run format {version}, but this jaxspeech reads up to {FORMAT}; upgrade it"
            )
        return stored

    def write_config(self, config: Mapping[str, Any]) -> None:
        """A run of format 1 first gets the checksums that its assets lack."""
        if self._config.exists() and self._read_versioned()[VERSION] < 2:
            self.write_assets(self.read_assets())
        storage.write_json(self.path / "hparams.json", config["hparams"])
        storage.write_json(self._config, {VERSION: FORMAT, **config})

    def read_calibration(self) -> dict[str, Any]:
        """Empty if the run has none."""
        stored = storage.read_json(self.calibration) if self.calibration.exists() else {}
        if not (isinstance(stored, dict) and (not stored or isinstance(stored.get("threshold"), float))):
            raise UserError(f"{self.calibration} holds no threshold; delete it, and `train` writes it anew")
        return stored

    def staged(self, name: str) -> storage.Staged:
        return storage.Staged(self.path / name)

    def read_assets(self) -> Assets:
        return assets.read(self._assets, has_checksums=self._read_versioned()[VERSION] >= 2)

    def write_assets(self, values: Assets) -> None:
        assets.write(self._assets, values)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Creates the folder, and keeps other writers out of a local one.

        A bucket has no locks. There the newest writer claims the run, and `check_claim` stops the others.
        """
        with contextlib.ExitStack() as stack:
            try:
                storage.make_folder(self.path)
                if storage.is_remote(self.path):
                    self._claim = secrets.token_hex(16).encode()
                    self._lock.write_bytes(self._claim)
                else:
                    stack.enter_context(storage.lock(self._lock, wait=False))
                if self._unfinished.exists():
                    if self.checkpoints.exists() and not self._config.exists():
                        self.checkpoints.rmtree()
                    self._unfinished.unlink()
            except BlockingIOError:
                raise storage.UnwritableError(
                    f"another process is training in {self.path}; wait for it, or choose another folder"
                ) from None
            except UserError:
                raise
            except Exception as error:
                cause = storage.cause(error)
                raise storage.UnwritableError(f"cannot write to {self.path}: {cause}") from None
            yield

    def check_claim(self) -> None:
        """Raises if another process has started `writing` in this bucket's run since this one did."""
        if self._claim:
            storage.refresh(self.path)
            if self._lock.read_bytes() != self._claim:
                raise TrainingError(f"another process has started training in {self.path}, so this one stops")

    @contextlib.contextmanager
    def writing_whole(self) -> Iterator[None]:
        """For a run whose checkpoint comes before its config. The next writer clears what a kill leaves."""
        with self.writing(), self.reporting_failure():
            if self.holds_run():
                raise UserError(f"another process has just started a run in {self.path}")
            storage.write_atomically(self._unfinished, b"")
            yield
            self._unfinished.unlink()

    def adding_evaluation(self) -> contextlib.AbstractContextManager[None]:
        """Has the processes that evaluate a local run take turns, since each rewrites the same file."""
        if storage.is_remote(self.path):
            return contextlib.nullcontext()
        return storage.lock(self.path / ".evaluations.lock", wait=True)

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Turns a write that fails into a `TrainingError`."""
        try:
            yield
        except OSError as error:
            raise TrainingError(f"cannot write to {self.path}: {storage.cause(error)}") from error
