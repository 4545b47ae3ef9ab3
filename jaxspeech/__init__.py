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
    from jaxspeech.api import Run, import_run, load, train

__version__ = "0.1.0"
__all__ = ["Run", "TrainingError", "UserError", "import_run", "load", "train"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("jaxspeech.api"), name)
    raise AttributeError(f"module 'jaxspeech' has no attribute {name!r}")
