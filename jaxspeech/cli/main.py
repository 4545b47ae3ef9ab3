"""`jaxspeech COMMAND`: finds the command's module and runs it."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

import jaxspeech
from jaxspeech.errors import unknown_name

COMMANDS = {
    "train": "train",
    "evaluate": "evaluate",
    "predict": "predict",
    "detect": "detect",
    "generate": "generate",
    "export": "export",
    "report": "report",
    "sweep": "sweep",
    "average": "average",
    "plan": "plan",
    "import": "importing",
    "download": "download",
    "list": "listing",
    "demo": "demo",
}


def command(name: str) -> ModuleType:
    """A module with a `program` and its `action`. It imports JAX only when the action runs."""
    return importlib.import_module(f"jaxspeech.cli.{COMMANDS[name]}")


def usage() -> str:
    lines = [f"  {name:10}{command(name).program.doc.splitlines()[0]}" for name in COMMANDS]
    return "\n".join(
        ["usage: jaxspeech COMMAND [flags]", "", *lines, "", "`jaxspeech COMMAND --help` shows its flags."]
    )


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in ("--help", "-h", "help", "--version"):
        print(jaxspeech.__version__ if name == "--version" else usage())
        return 0
    if name not in COMMANDS:
        print(f"error: {unknown_name('command', name, COMMANDS)}" if name else usage(), file=sys.stderr)
        return 2
    return command(name).program.run(command(name).action, arguments)
