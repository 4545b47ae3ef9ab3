"""Times sampling, beam search and keyword detection on one device. The last line is JSON.

The first two use the `transformer_xl` and `seq2seq` workloads with random weights, and the third the
pretrained model.

Example:
  python -m experiments.benchmarks.inference
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl.flags import FlagValues

import jaxspeech
from experiments.benchmarks.random_data import SENTENCE, Pairs, noise
from experiments.benchmarks.timing import median_ms
from experiments.benchmarks.workloads import WORKLOADS, Workload
from jaxspeech.cli.program import Program
from jaxspeech.decoding.speech import Listener
from jaxspeech.parallel.devices import Devices, first_devices
from jaxspeech.runs.configuring import configure

_TOKENS, _SENTENCES, _SECONDS = 128, 64, 20

program = Program(__doc__)


def _predictor(workload: Workload) -> Any:
    task = workload.config("float32").for_evaluation().make_task(workload.data.assets())
    return task.predictor(jax.jit(task.init)(jax.random.key(0)), Devices(first_devices(1)))


def sampling() -> float:
    """Tokens a second, of one sample."""
    predictor = _predictor(WORKLOADS["transformer_xl"])
    return 1000 * _TOKENS / median_ms(lambda: predictor.generate("1", _TOKENS, {}), 3, warm_up=1)


def translation(workload: Workload) -> Callable[[], Any]:
    """Translates one batch. Random weights seldom end a sentence, so each is cut at its source's length."""
    predictor, ids = (
        _predictor(workload),
        Pairs(workload.data.size).draw(np.random.default_rng(0), _SENTENCES),
    )
    lines = [" ".join(map(str, line)) for line in ids]
    return lambda: predictor.predict(lines, {"max_steps": SENTENCE + 1})


def translating() -> float:
    """Sentences a second."""
    return 1000 * _SENTENCES / median_ms(translation(WORKLOADS["seq2seq"]), 3, warm_up=1)


def listening() -> Callable[[], Any]:
    """Encodes a batch of eight windows, of which three are padding, with a random Whisper tiny."""
    task = configure("transcribe", hparams_set="whisper_tiny").make_task({})
    listen = Devices(first_devices(1)).cached_jit(Listener.listen, Listener(task.model, 80, 0, (1,)))
    variables, samples = jax.jit(task.init)(jax.random.key(0)), noise(np.random.default_rng(0), 8 * 480_000)
    return lambda: listen(variables, samples.reshape(8, -1), np.arange(8) < 5)


def detecting() -> float:
    """Seconds of one stream a second."""
    detector = jaxspeech.load("pretrained", mesh=first_devices(1)).detector()
    samples = noise(np.random.default_rng(0), _SECONDS * detector.sample_rate)
    return 1000 * _SECONDS / median_ms(lambda: detector.feed(samples), 3, warm_up=1)


def action(flags: FlagValues, paths: list[str]) -> None:
    rates = {
        "sampled_tokens_per_s": sampling(),
        "translated_sentences_per_s": translating(),
        "detected_seconds_per_s": detecting(),
    }
    print(json.dumps({name: round(rate, 1) for name, rate in rates.items()}))


if __name__ == "__main__":
    sys.exit(program.run(action))
