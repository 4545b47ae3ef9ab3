"""The files of a run. `docs/formats.md` describes each."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from jaxspeech import storage
from jaxspeech.batches import Assets
from jaxspeech.errors import TrainingError, UserError
from jaxspeech.storage import PathLike

FORMAT = 1


class RunFolder:
    """A run exists once its `config.json` does, which is written after its assets."""

    def __init__(self, path: PathLike) -> None:
        self.path = storage.absolute(path)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.calibration = self.path / "calibration.json"
        self._config, self._assets = self.path / "config.json", self.path / "assets"
        self._unfinished = self.path / ".unfinished"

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

    def read_config(self) -> dict[str, Any]:
        if not self._config.exists():
            raise UserError(
                f"{self.path} is not a run: it has no config.json; give the output_dir of `train` or `import`"
            )
        stored = storage.read_json(self._config)
        version = stored.pop("jaxspeech_run_format", None) if isinstance(stored, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{self._config} was not written by jaxspeech; choose another folder")
        if version > FORMAT:
            raise UserError(
                f"{self.path} has run format {version}, but this jaxspeech reads up to {FORMAT}; upgrade it"
            )
        return stored

    def write_config(self, config: Mapping[str, Any]) -> None:
        storage.write_json(self.path / "hparams.json", config["hparams"])
        storage.write_json(self._config, {"jaxspeech_run_format": FORMAT, **config})

    def read_calibration(self) -> dict[str, Any]:
        """Empty if the run has none."""
        stored = storage.read_json(self.calibration) if self.calibration.exists() else {}
        if stored and not (isinstance(stored, dict) and isinstance(stored.get("threshold"), float)):
            raise UserError(f"{self.calibration} holds no threshold; delete it, and `train` writes it anew")
        return stored

    def staged(self, name: str) -> storage.Staged:
        return storage.Staged(self.path / name)

    def read_assets(self) -> Assets:
        index = storage.read_json(self._assets / "index.json")
        if not (isinstance(index, dict) and all(isinstance(file, str) for file in index.values())):
            raise UserError(f"{self._assets / 'index.json'} is damaged: it must map names to files")
        assets = {}
        for name, file in index.items():
            path = self._assets / file
            if not path.exists():
                raise UserError(f"the run is incomplete: {path} is missing")
            assets[name] = storage.read_json(path) if path.suffix == ".json" else path.read_bytes()
        return assets

    def write_assets(self, assets: Assets) -> None:
        storage.make_folder(self._assets)
        index = {}
        for name, value in assets.items():
            raw = isinstance(value, bytes)
            index[name] = f"{name}.bin" if raw else f"{name}.json"
            storage.write_atomically(self._assets / index[name], value if raw else json.dumps(value))
        storage.write_json(self._assets / "index.json", index)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Creates the folder, and keeps other writers out of a local one."""
        with contextlib.ExitStack() as stack:
            try:
                storage.make_folder(self.path)
                if storage.is_remote(self.path):
                    (self.path / ".lock").write_bytes(b"")  # No lock, but it shows that writing works.
                else:
                    stack.enter_context(storage.lock(self.path / ".lock", wait=False))
                if self._unfinished.exists():
                    if self.checkpoints.exists() and not self._config.exists():
                        self.checkpoints.rmtree()
                    self._unfinished.unlink()
            except BlockingIOError:
                raise UserError(
                    f"another process is training in {self.path}; wait for it, or choose another folder"
                ) from None
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"cannot write to {self.path}: {type(error).__name__}: {error}") from None
            yield

    @contextlib.contextmanager
    def writing_whole(self) -> Iterator[None]:
        """For a run whose checkpoint comes before its config. The next writer clears what a kill leaves."""
        with self.writing():
            if self.holds_run():
                raise UserError(f"another process has just started a run in {self.path}")
            try:
                self._unfinished.write_bytes(b"")
                yield
            except OSError as error:
                raise TrainingError(f"cannot write to {self.path}: {error}") from error
            self._unfinished.unlink()
