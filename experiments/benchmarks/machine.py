"""Names the first device, and measures its rate on large matrix products. The last line is JSON.

Example:
  python -m experiments.benchmarks.machine
"""

import json
import os
import sys
from typing import get_args

import jax
import jax.numpy as jnp
from absl.flags import FlagValues

from experiments.benchmarks.timing import median_ms
from jaxspeech import hardware
from jaxspeech.cli.program import Program
from jaxspeech.ops.precision import Precision, computed_in

program = Program(__doc__)


def product_flops(precision: Precision, side: int) -> int:
    x, multiply = (
        jax.random.normal(jax.random.key(0), (side, side), precision),
        jax.jit(computed_in(precision, _product)),
    )
    return round(2 * side**3 * 1000 / median_ms(lambda: multiply(x, x), 15))


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def action(flags: FlagValues, paths: list[str]) -> None:
    device = jax.devices()[0]
    side = 2048 if device.platform == "cpu" else 8192
    result = {
        "platform": device.platform,
        "kind": hardware.kind(device),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "jax": jax.__version__,
        "has_bfloat16": hardware.has_bfloat16(device),
        "product_flops": {precision: product_flops(precision, side) for precision in get_args(Precision)},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    sys.exit(program.run(action))
