"""Writes the run that the keyword model starts from: the quick phone recogniser, with a new head.

Example:
  python -m experiments.pretrained.start --output=start
"""

import sys

import jax
import numpy as np
from absl.flags import FlagValues
from safetensors.numpy import load_file

from jaxspeech import pretrained
from jaxspeech.cli.program import Program
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import write_run
from jaxspeech.training.state import flatten

program = Program(__doc__)
program.string("output", None, "The folder to make.", required=True)


def action(flags: FlagValues, paths: list[str]) -> None:
    config = configure("keywords", hparams_set="causal_conv_pretrained")
    assets = {"labels": config.stand_in_assets()["labels"]}
    arrays = jax.device_get(flatten(jax.jit(config.make_task(assets).init)(jax.random.key(0))))
    for name in arrays:
        if name.endswith("outer.kernel"):  # So a block that the recogniser lacks starts by changing nothing.
            arrays[name] = np.zeros_like(arrays[name])
    for name, array in load_file(pretrained.PHONES / "quick.safetensors").items():
        if ".logits." not in name:
            arrays[name.replace(".network.", ".")] = array.astype(np.float32)
    state = {f"variables.{name}": array for name, array in arrays.items()}
    write_run(RunFolder(flags.output), config, assets, {**state, "step": np.zeros((), np.int32)})


if __name__ == "__main__":
    sys.exit(program.run(action))
