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
    from jaxspeech.compat.importing import import_run
    from jaxspeech.compat.s4_loader import speech_commands
    from jaxspeech.compat.tfds_builder import KeywordFolder
    from jaxspeech.data.downloads.install import download
    from jaxspeech.reports.reporting import report
    from jaxspeech.runs.averaging import average
    from jaxspeech.runs.planning import plan
    from jaxspeech.runs.run import Run, load
    from jaxspeech.runs.training import train
    from jaxspeech.sweeps.sweeping import sweep
    from jaxspeech.tasks.keywords.detector import Detector
    from jaxspeech.tasks.transcription.transcript import Transcript
    from jaxspeech.teaching.teach import teach

__version__ = "0.2.0"
__all__ = [
    "Detector",
    "KeywordFolder",
    "Run",
    "TrainingError",
    "Transcript",
    "UserError",
    "average",
    "download",
    "import_run",
    "load",
    "plan",
    "report",
    "speech_commands",
    "sweep",
    "teach",
    "train",
]

_HOMES = {
    "Detector": "tasks.keywords.detector",
    "KeywordFolder": "compat.tfds_builder",
    "Run": "runs.run",
    "Transcript": "tasks.transcription.transcript",
    "average": "runs.averaging",
    "download": "data.downloads.install",
    "import_run": "compat.importing",
    "load": "runs.run",
    "plan": "runs.planning",
    "report": "reports.reporting",
    "speech_commands": "compat.s4_loader",
    "sweep": "sweeps.sweeping",
    "teach": "teaching.teach",
    "train": "runs.training",
}
_PUBLIC_MODULES = ("audio", "decoding", "extend", "models", "parallel", "plots", "text", "training")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxspeech.{_HOMES[name]}"), name)
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"jaxspeech.{name}")
    raise AttributeError(f"module 'jaxspeech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_MODULES, "__version__"]
