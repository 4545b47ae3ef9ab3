"""The Python interface, which the command line mirrors."""

from jaxspeech.api.averaging import average
from jaxspeech.api.importing import import_run
from jaxspeech.api.reporting import report
from jaxspeech.api.run import Run, load
from jaxspeech.api.sweeping import sweep
from jaxspeech.api.training import train

__all__ = ["Run", "average", "import_run", "load", "report", "sweep", "train"]
