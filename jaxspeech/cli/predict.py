"""Applies a run to audio files or lines of text.

A keyword run prints CSV: fname, label and probability for each audio file; folders are searched.
An unreadable file is named, the rest are still labelled, and the exit status is 2.

A language model prints a JSON line of scores for each line of the files, or of standard input.

A translation run prints a line for each line. Lines from a terminal or a pipe are answered as they come.

A run of Whisper prints a JSON line for each audio file, as `transcribe --format=json` does.

Example:
  jaxspeech predict --run=run one.wav more_clips/
"""

from typing import Any

import jaxspeech
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, print_error
from jaxspeech.config.hparams import Overrides
from jaxspeech.errors import UserError

program = Program(__doc__, takes_paths=True)
shared_flags.define_run(program)
program.string("decode_hparams", "", "Options of the prediction, as in batch_size=16.")
program.define("multi_string", "ensemble", [], "Another translation run to search with; may be repeated.")
shared_flags.define_devices(program)


def action(flags: Flags, paths: list[str]) -> int:
    run = shared_flags.load_run(flags)
    others = [jaxspeech.load(path, mesh=flags.mesh) for path in flags.ensemble]
    return print_predictions(run, paths, flags.decode_hparams, *others)


def print_predictions(run: "jaxspeech.Run", paths: list[str], options: Overrides, *ensemble: Any) -> int:
    """Prints each result as it comes, and returns the exit status."""
    from jaxspeech.runs.run import opened

    status, (predictor, rest) = 0, opened(run).predictor(options, tuple(map(opened, ensemble)))
    for line in predictor.lines(paths, rest):
        if isinstance(line, UserError):
            print_error(line)
            status = 2
        else:
            print(line, flush=True)
    return status
