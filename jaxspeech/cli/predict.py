"""Applies a run to audio files or lines of text.

A keyword run prints CSV: fname, label and probability for each audio file; folders are searched.
An unreadable file is named, the rest are still labelled, and the exit status is 2.

A language model prints a JSON line of scores for each line of the files, or of standard input.

Example:
  jaxspeech predict --run=run one.wav more_clips/
"""

import io
import sys

from absl.flags import FlagValues

from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Program
from jaxspeech.errors import UserError

program = Program(__doc__, takes_paths=True)
shared_flags.define_run(program)
program.string("decode_hparams", "", "Options of the prediction, as in batch_size=16.")


def action(flags: FlagValues, paths: list[str]) -> int:
    from jaxspeech.api.run import predictor_of

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    status = 0
    for line in predictor_of(shared_flags.load_run(flags)).lines(paths, flags.decode_hparams):
        if isinstance(line, UserError):
            print(f"error: {line}", file=sys.stderr)
            status = 2
        else:
            print(line, flush=True)
    return status
