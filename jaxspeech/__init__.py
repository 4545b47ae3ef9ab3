"""Speech and sequence models in JAX, on one trainer.

    run = jaxspeech.train(problem="keywords", data_dir="clips", output_dir="run")
    run = jaxspeech.load("run")
    run.evaluate()
    run.predict(["yes.wav"])

The names in `__all__` are the public interface. They load on first use, so importing is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxspeech.errors import TrainingError, UserError

if TYPE_CHECKING:
    from jaxspeech.api import Run, average, import_run, load, report, sweep, train
    from jaxspeech.api.s4_loader import speech_commands
    from jaxspeech.api.tfds_builder import KeywordFolder
    from jaxspeech.downloads.install import download
    from jaxspeech.tasks.detector import Detector

__version__ = "0.1.0"
__all__ = [
    "Detector",
    "KeywordFolder",
    "Run",
    "TrainingError",
    "UserError",
    "average",
    "download",
    "import_run",
    "load",
    "report",
    "speech_commands",
    "sweep",
    "train",
]

_HOMES = {
    "Detector": "tasks.detector",
    "KeywordFolder": "api.tfds_builder",
    "download": "downloads.install",
    "speech_commands": "api.s4_loader",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"jaxspeech.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'jaxspeech' has no attribute {name!r}")
