"""Reading text as people save it: UTF-8 or UTF-16, any line ending, either normal form."""

import codecs
import contextlib
import io
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import IO, Any

from etils import epath

from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike

_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)
_UNDECODED = re.compile("[\x00\ud800-\udfff]")
_CURE = "save it as UTF-8"

MAX_LINE = 10_000_000
"""Characters in a line; where lines are read in pieces, between two spaces."""


@contextlib.contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens a user's file, or raises the `UserError` that says why not."""
    try:
        file: Any = epath.Path(path).open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    with file:
        yield file


def normalise(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def decode_lines(
    file: IO[bytes], name: str, *, normalised: bool = True, piece: int | None = None
) -> Iterator[str]:
    """Lines, each with a closing "\\n" if it had an ending.

    LF and CRLF end a line. So does CR, if the file starts with no LF; otherwise a stray one is a space,
    since published corpora have them within sentences.

    Args:
      normalised: Whether to put the text in NFC.
      piece: If given, a longer line comes in parts of about this size, cut after spaces.
    """
    raw: Any = file
    buffered = raw if hasattr(file, "peek") else io.BufferedReader(raw)
    start = buffered.peek(4)
    encoding = next((name for mark, name in _MARKS if start.startswith(mark)), "UTF-8")
    codec, errors = ("utf-8-sig", "surrogateescape") if encoding == "UTF-8" else (encoding, "surrogatepass")
    newline = "\n" if "\n" in start.decode(codec, "ignore") else None
    text, number, held = io.TextIOWrapper(buffered, codec, errors, newline), 1, ""
    try:
        while (part := text.readline(piece or MAX_LINE + 1)) or held:
            line, held = held + part, ""
            if len(line) > MAX_LINE:
                raise UserError(f"{name}, line {number}, has over {MAX_LINE:,} characters; break it up")
            if len(part) == piece and not part.endswith("\n"):
                cut = line.rfind(" ") + 1
                line, held = line[:cut], line[cut:]
                if not cut:
                    continue
            if _UNDECODED.search(line):
                raise UserError(f"{name}, line {number}, has bytes that are not {encoding} text; {_CURE}")
            if "\r" in line:
                line = line.rstrip("\r\n").replace("\r", " ") + "\n" * line.endswith(("\r", "\n"))
            yield normalise(line) if normalised else line
            number += line.endswith("\n")
    except UnicodeDecodeError:
        raise UserError(f"{name} ends in the middle of a character, on line {number}; {_CURE}") from None
    finally:
        if not buffered.closed:
            text.detach()  # The caller owns the file, which may be standard input.


def read_lines(path: PathLike) -> Iterator[str]:
    """A file's lines in NFC, without their endings."""
    return input_lines([os.fspath(path)])


def input_lines(paths: Sequence[str], *, normalised: bool = True) -> Iterator[str]:
    """The lines of each file in turn. `-`, or no path at all, is standard input."""
    for path in paths or ["-"]:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open_bytes(path) as file:
            for line in decode_lines(file, "standard input" if path == "-" else path, normalised=normalised):
                yield line.removesuffix("\n")


def is_interactive(paths: Sequence[str]) -> bool:
    """Whether `input_lines` would read what someone is typing."""
    return set(paths) <= {"-"} and sys.stdin.isatty()
