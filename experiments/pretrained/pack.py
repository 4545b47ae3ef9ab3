"""Writes a run as the package ships it.

A keyword run becomes a run with its best weights in one file, no optimiser state and no path. A run of a
phone recogniser becomes a safetensors file in half precision, without the arrays that are Whisper's own.

Example:
  python -m experiments.pretrained.pack --run=run --output=jaxspeech/pretrained/run
"""

import dataclasses
import sys

import numpy as np
from absl.flags import FlagValues
from etils import epath
from safetensors.numpy import save

from jaxspeech import storage
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Program
from jaxspeech.errors import UserError
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import Opened
from jaxspeech.teaching.recogniser import whisper_encoder
from jaxspeech.training.checkpoint_files import write_packed

program = Program(__doc__)
program.string("run", None, "A finished run.", required=True)
program.string("output", None, "The folder or file to make.", required=True)
shared_flags.define_user_code(program)


def action(flags: FlagValues, paths: list[str]) -> None:
    run = Opened(flags.run)
    if run.config.problem in ("quick_phones", "careful_phones"):
        _pack_changes(run, storage.absolute(flags.output))
    else:
        _pack_run(run, RunFolder(flags.output))


def _pack_changes(run: Opened, output: epath.Path) -> None:
    before = whisper_encoder() if run.config.problem == "careful_phones" else {}
    changed = {name: x for name, x in run.arrays.items() if not np.array_equal(x, before.get(name, ()))}
    storage.write_atomically(output, save({name: x.astype(np.float16) for name, x in changed.items()}))


def _pack_run(run: Opened, folder: RunFolder) -> None:
    if folder.holds_run():
        raise UserError(f"{folder.path} already holds a run; choose another output")
    if run.calibration.get("step") != run.step:
        raise UserError(f"{run.name} has no threshold for step {run.step}; run `train` to its end")
    folder.write_assets(run.assets)
    write_packed(
        folder.checkpoints / str(run.step), {f"variables.{name}": x for name, x in run.arrays.items()}
    )
    storage.write_json(folder.calibration, run.calibration)
    storage.write_atomically(folder.metrics, run.folder.metrics.read_bytes())
    hparams = run.config.hparams.replace(dict.fromkeys(run.config.hparams.paths(), ()))
    folder.write_config(
        dataclasses.replace(run.config, hparams=hparams, data_dir=None, usr_dir=None, choices={}).to_json()
    )


if __name__ == "__main__":
    sys.exit(program.run(action))
