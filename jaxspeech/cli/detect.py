"""Listens for keywords in audio of any length, and prints a JSON line for each as it is heard.

A line has file, time, label, score, channel, start and end. Folders are searched, and `-` is raw 16 kHz mono
int16 on standard input. An unreadable file is named, the rest are still heard, and the exit status is 2.

Example:
  jaxspeech detect --run=pretrained meeting.m4a
  jaxspeech detect --run=pretrained --words=stop,go --threshold=stop=0.6,go=0.9 --microphone
"""

import contextlib
import json
import sys
from collections.abc import Iterable
from typing import Any

from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, print_error
from jaxspeech.errors import UserError

_PIPE_RATE = 16_000

program = Program(__doc__, takes_paths=True)
shared_flags.define_run(program)
program.define("list", "words", None, "The words to listen for, as in stop,go. By default all.")
program.define(
    "list",
    "threshold",
    None,
    "The least score that fires, as in 0.8 or stop=0.6,go=0.9. By default the run's own.",
)
program.switch("microphone", False, "Listen to the default microphone, until Ctrl-C.")
program.string("hparams", "", "Changes to hop_ms, smoothing or refractory_ms.")


def action(flags: Flags, paths: list[str]) -> int:
    import numpy as np

    from jaxspeech.audio import conversion, files, folders, microphone

    if bool(paths) == flags.microphone:
        raise UserError(
            "name the audio files or folders to listen to, or - for standard input; or --microphone"
        )
    if "-" in paths and sys.stdin.isatty():
        raise UserError("standard input is a terminal; pipe raw 16 kHz mono int16 into it")
    threshold = _thresholds(flags.threshold)
    detector = shared_flags.load_run(flags).detector(threshold, words=flags.words, hparams=flags.hparams)
    rate, failures = detector.sample_rate, list[UserError]()
    if flags.microphone:
        list(detector.listen([np.zeros(1)]))  # It compiles now, so that no sound has to wait.
        with contextlib.suppress(KeyboardInterrupt):
            _print_events(detector, "microphone", microphone.stream(rate))

    @contextlib.contextmanager
    def going_on() -> Any:
        try:
            yield
        except UserError as error:
            print_error(error)
            failures.append(error)

    for path in paths:
        with going_on():
            for name in folders.search(path):
                with going_on():
                    pipe: Any = name == "-" and sys.stdin.buffer
                    chunks = (
                        conversion.from_pipe(pipe, _PIPE_RATE, rate) if pipe else files.stream(name, rate)
                    )
                    _print_events(detector, name, chunks)
    return 2 * bool(failures)


def _thresholds(parts: list[str] | None) -> float | dict[str, float] | None:
    if parts is None:
        return None
    pairs = [part.rpartition("=") for part in parts]
    try:
        by_word = {word.strip(): float(number) for word, _, number in pairs}
    except ValueError:
        by_word = {}
    if not by_word or len(by_word) < len(parts) or ("" in by_word and len(parts) > 1):
        raise UserError(
            f"cannot read --threshold={','.join(parts)}; write it like 0.8, or like stop=0.6,go=0.9"
        )
    return by_word.get("", by_word)


def _print_events(detector: Any, name: str, chunks: Iterable[Any]) -> None:
    for heard in detector.listen(chunks):
        line = {
            "file": name,
            "time": round(heard.time, 3),
            "label": heard.label,
            "score": round(heard.score, 6),
        }
        place = {"channel": heard.channel, "start": round(heard.start, 3), "end": round(heard.end, 3)}
        print(json.dumps(line | place), flush=True)
