"""The manual's pages, and the code in them."""

import importlib
import itertools
import re
import shlex
from types import ModuleType
from typing import NamedTuple

from jaxspeech.cli.main import command
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Command(NamedTuple):
    """`module` has its `program`, if it is one of ours. `before` is what a pipe feeds it."""

    line: str
    module: ModuleType | None
    arguments: list[str]
    stdin: str | None
    before: str


def blocks(page):
    """Each block's language and text."""
    return _BLOCK.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def commands(block):
    """Of a pipeline, the last command."""
    for line in block.replace("\\\n", "").splitlines():
        before, _, last = line.rpartition(" | ")
        words = list(itertools.dropwhile(re.compile(r"[A-Z_]+=").match, shlex.split(last, comments=True)))
        stdin = words[words.index("<") + 1] if "<" in words else None
        match list(itertools.takewhile(lambda word: word not in ("<", ">"), words)):
            case ["jaxspeech", name, *arguments]:
                yield Command(line, command(name), arguments, stdin, before)
            case ["python", "-m", name, *arguments] if name.startswith("experiments."):
                yield Command(line, importlib.import_module(name), arguments, stdin, before)
            case ["launch/gcp_tpu.sh", *rest] if "--" in rest:
                name, *arguments = rest[rest.index("--") + 1 :]
                yield Command(line, command(name), arguments, stdin, before)
            case [_, *arguments]:
                yield Command(line, None, arguments, stdin, before)
