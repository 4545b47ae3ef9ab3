"""Measures what each form in `jaxspeech.ops.cpu` gains: a step with all of them, and without that one.

The two take turns, so that a drift in the machine's speed falls on both. The last line is JSON, with
each form's `saving` as a share of the time without it.

Example:
  python -m experiments.benchmarks.cpu_forms --forms=loop_product,top_k
"""

import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import jax
from absl.flags import FlagValues

from experiments.benchmarks import inference, workload_flags
from experiments.benchmarks.random_data import Pairs
from experiments.benchmarks.timing import median_ms
from experiments.benchmarks.workloads import WORKLOADS, Workload
from jaxspeech.cli.program import Program
from jaxspeech.errors import unknown_name
from jaxspeech.ops import cpu
from jaxspeech.parallel.devices import Devices, first_devices

_BEAM_SEARCH, _ENCODING, _DECODING = "beam search", "Whisper's encoder", "Whisper's decoder"
_DEFAULT_TRANSLATOR = Workload("translate", "seq2seq_base", Pairs(8000))
USED_BY = {
    "attention": _ENCODING,
    "bc_resnet_layers": "bc_resnet_3",
    "keyword_cnn_blocks": "keyword_cnn",
    "logits": _DECODING,
    "loop_product": "seq2seq",
    "top_k": _BEAM_SEARCH,
}

program = Program(__doc__)
program.string("forms", ",".join(cpu.FORMS), "Those to measure.")
program.integer("steps", 10, "Steps to time each way.")


def _training_step(name: str) -> Callable[[], Any]:
    workload = WORKLOADS[name]
    trainer = workload.config("float32").make_trainer(workload.data.assets(), Devices(first_devices(1)))
    state, batches = trainer.init(), workload.batches(1)

    def step() -> Any:
        nonlocal state
        state, sums = trainer.step(state, batches)
        return sums

    return step


def _compiled(name: str, without: str | None) -> Callable[[], Any]:
    every = cpu.FORMS
    cpu.FORMS = {form: function for form, function in every.items() if form != without}
    try:
        others = {
            _BEAM_SEARCH: lambda: inference.translation(_DEFAULT_TRANSLATOR),
            _ENCODING: inference.encoding,
            _DECODING: inference.decoding,
        }
        step = others[name]() if name in others else _training_step(name)
        jax.block_until_ready(step())
    finally:
        cpu.FORMS = every
    return step


def measure(form: str, steps: int) -> dict[str, Any]:
    both = _compiled(USED_BY[form], None), _compiled(USED_BY[form], form)
    turns = [[median_ms(step, 1, warm_up=0) for step in both] for _ in range(steps)]
    ms, without = map(statistics.median, zip(*turns, strict=True))
    return {
        "workload": USED_BY[form],
        "ms": round(ms),
        "without": round(without),
        "saving": round(1 - ms / without, 3),
    }


def action(flags: FlagValues, paths: list[str]) -> None:
    forms, steps = flags.forms.split(","), workload_flags.steps(flags)
    for form in set(forms) - cpu.FORMS.keys():
        raise unknown_name("form", form, cpu.FORMS)
    print(json.dumps({form: measure(form, steps) for form in forms}))


if __name__ == "__main__":
    sys.exit(program.run(action))
