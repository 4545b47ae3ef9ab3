"""Times the trainer's own step. The last line is JSON, with the median in `ms`.

Example:
  python -m experiments.benchmarks.step --workload=keyword_cnn
"""

import json
import math
import sys
from typing import get_args

import numpy as np
from absl.flags import FlagValues

from experiments.benchmarks.timing import median_ms
from experiments.benchmarks.workloads import WORKLOADS
from jaxspeech.cli.program import Program
from jaxspeech.devices import Devices
from jaxspeech.errors import TrainingError, UserError, unknown_name
from jaxspeech.ops.precision import Precision
from jaxspeech.recipes.choosing import choose, remember
from jaxspeech.recipes.configuring import configure
from jaxspeech.training.state import TrainState, parameter_count

_WARM_UP = 3

program = Program(__doc__)
program.string("workload", None, f"One of {', '.join(WORKLOADS)}.", required=True)
program.string("dtype", "float32", "The type of the products: float32 or bfloat16.")
program.string("attention_kernel", None, "For Transformer-XL: auto, plain, blockwise or fused.")
program.integer("steps", 20, "Steps to time, after three that are not.")


def action(flags: FlagValues, paths: list[str]) -> None:
    if flags.dtype not in get_args(Precision):
        raise unknown_name("dtype", flags.dtype, get_args(Precision))
    if flags.steps < 1:
        raise UserError("--steps must be at least 1")
    workload, rng, devices = WORKLOADS[flags.workload], np.random.default_rng(0), Devices()
    hparams = {**workload.hparams, "steps_per_dispatch": 1, "precision": flags.dtype}
    hparams |= {"attention_kernel": flags.attention_kernel} if flags.attention_kernel else {}
    config = configure(workload.problem, None, workload.hparams_set, hparams)
    choices = choose(config, workload.assets, devices)
    trainer = remember(config, choices, devices).make_trainer(workload.assets, devices)
    state = trainer.init()
    batches = [workload.make_batch(rng) for _ in range(_WARM_UP + flags.steps)]

    def step() -> TrainState:
        nonlocal state
        state, sums = trainer.step(state, [batches.pop()])
        if not math.isfinite(sums["loss"]):
            raise TrainingError("the loss is not finite")
        return state

    ms = median_ms(step, flags.steps, _WARM_UP)
    result = {
        "workload": flags.workload,
        "devices": str(devices),
        "dtype": choices.pop("precision"),
        **choices,
        "parameters": parameter_count(state.variables),
        "ms": round(ms, 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    sys.exit(program.run(action))
