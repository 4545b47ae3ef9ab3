"""Opening a run folder, or a published Whisper as if it were a run."""

import os
import re
from typing import Any

from jaxspeech import pretrained, storage
from jaxspeech.errors import UserError
from jaxspeech.parallel.devices import MeshLike
from jaxspeech.recipes.transcription import set_for
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import VERSION
from jaxspeech.runs.opened import Opened, shapes_of
from jaxspeech.storage import PathLike, hub
from jaxspeech.tasks.transcription import hub_format
from jaxspeech.text.languages import code_of
from jaxspeech.training import state
from jaxspeech.training.metrics import Row


def open_run(path: PathLike, step: int | str | None, mesh: MeshLike) -> Opened:
    return (Published if is_published(path) else Opened)(path, step, mesh)


def is_published(path: PathLike) -> bool:
    """Whether it names a model on the Hub, or a folder that transformers has saved."""
    if hub.is_hub_name(path):
        return True
    folder = storage.absolute(pretrained.resolve(path))
    if not folder.exists() and re.fullmatch(
        r"\w[\w-]*/[\w.-]*whisper[\w.-]*", os.fspath(path), re.IGNORECASE
    ):
        raise UserError(f"there is no folder {folder}; for the model on the Hub, write hf:{path}")
    if (folder / "adapter_config.json").exists() and not (folder / "config.json").exists():
        raise UserError(f"{folder} holds only a PEFT adapter; merge it into its model, and save that")
    config: Any = storage.read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    return isinstance(config, dict) and VERSION not in config and "model_type" in config


class Published(Opened):
    """A model in transformers' layout. It has one step, 0, and no history. Nothing is written there."""

    def __init__(self, path: PathLike, step: int | str | None = None, mesh: MeshLike = None) -> None:
        files = hub.ModelFiles(path)
        sizes = hub_format.read_hparams(files)
        if str(step) not in ("None", "0", "latest", "best"):
            raise UserError(f"{files.name} is a published model, which has no step {step}")
        self.path, self.name, self.assets = files.folder, files.name, hub_format.read_assets(files)
        language, task = (self.assets["generation"].get(name) for name in ("language", "task"))
        forced = {"language": language and code_of(str(language)), "task": task or "transcribe"}
        self.config = configure("transcribe", None, set_for(sizes.get("d_model", 0)), sizes | forced)
        self.step, self.calibration, self.is_stored = 0, {}, False
        self._use(mesh)
        self._arrays = hub_format.read_arrays(files, state.flatten(shapes_of(self.task)))

    def history(self) -> list[Row]:
        return []
