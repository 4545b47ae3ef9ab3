"""`jaxspeech COMMAND`: finds the command's module and runs it."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

import jaxspeech
from jaxspeech.errors import unknown_name

COMMANDS = (
    "train evaluate predict transcribe teach detect generate export "
    "report sweep average plan import download list demo"
).split()
_RENAMED = {"import": "importing", "list": "listing"}  # Python has its own use for these words.


def command(name: str) -> ModuleType:
    """A module with a `program` and its `action`. It imports JAX only when the action runs."""
    return importlib.import_module(f"jaxspeech.cli.{_RENAMED.get(name, name)}")


def usage() -> str:
    lines = "\n".join(f"  {name:12}{command(name).program.doc.splitlines()[0]}" for name in COMMANDS)
    return f"usage: jaxspeech COMMAND [flags]\n\n{lines}\n\n`jaxspeech COMMAND --help` shows its flags."


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in ("--help", "-h", "help", "--version"):
        print(jaxspeech.__version__ if name == "--version" else usage())
        return 0
    if name not in COMMANDS:
        print(f"error: {unknown_name('command', name, COMMANDS)}" if name else usage(), file=sys.stderr)
        return 2
    return command(name).program.run(command(name).action, arguments)
