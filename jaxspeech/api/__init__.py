"""The Python interface, which the command line mirrors."""

from jaxspeech.api.importing import import_run
from jaxspeech.api.run import Run, load
from jaxspeech.api.training import train

__all__ = ["Run", "import_run", "load", "train"]
