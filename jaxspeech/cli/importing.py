"""Makes a run from an original program's checkpoint.

Example:
  jaxspeech import --format=keyword_cnn --source=job/model.ckpt-10000 --output_dir=run
"""

from absl.flags import FlagValues

import jaxspeech
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Program

program = Program(__doc__)
program.string("format", None, "keyword_cnn, transformer_xl or seq2seq.", required=True)
program.string(
    "source", None, "The checkpoint, its folder, or an .npz file of weights/<name>.", required=True
)
program.string("output_dir", None, "The new run folder.", required=True)
shared_flags.define_hparams(program)
program.string("data_dir", None, "The data to evaluate on, and where vocabularies come from.")


def action(flags: FlagValues, paths: list[str]) -> None:
    jaxspeech.import_run(**flags.flag_values_dict())
