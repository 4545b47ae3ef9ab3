"""Trains a model, or resumes if the output folder holds the same run.

Example:
  jaxspeech train --problem=keywords --data_dir=clips --output_dir=run '--hparams=words=[yes,no]'
"""

from absl.flags import FlagValues

import jaxspeech
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Program

program = Program(__doc__)
program.string("problem", None, "The kind of data; see `jaxspeech list`.", required=True)
program.string("data_dir", None, "Where the data is. Nothing is written there.", required=True)
program.string("output_dir", None, "The run folder.", required=True)
program.string("model", None, "By default the problem's, or the set's.")
shared_flags.define_hparams(program)
program.integer(
    "train_steps", None, "Steps in all; by default the set's. Raise it to train a finished run further."
)
program.integer("random_seed", None, "Decides the initial weights, the batches and dropout. 0 for a new run.")
shared_flags.define_mesh(program)


def action(flags: FlagValues, paths: list[str]) -> None:
    jaxspeech.train(**flags.flag_values_dict())
