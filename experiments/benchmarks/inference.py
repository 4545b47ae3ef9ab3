"""Times sampling, beam search and keyword detection on one device. The last line is JSON.

The first two use the `transformer_xl` and `seq2seq` workloads with random weights, and the third the
pretrained model.

Example:
  python -m experiments.benchmarks.inference
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from absl.flags import FlagValues

import jaxspeech
from experiments.benchmarks.random_data import SENTENCE, Pairs, noise
from experiments.benchmarks.timing import median_ms
from experiments.benchmarks.workloads import WORKLOADS, Workload
from jaxspeech.cli.program import Program
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.decoding.speech import Allowed, Listener, Writer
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


def _whisper(windows: int) -> tuple[Any, Any, Devices, Callable[[], Any]]:
    """Whisper tiny with random weights, its device, and a function that encodes some windows of noise."""
    task, devices = (
        configure("transcribe", hparams_set="whisper_tiny").make_task({}),
        Devices(first_devices(1)),
    )
    variables, samples = (
        jax.jit(task.init)(jax.random.key(0)),
        noise(np.random.default_rng(0), windows * 480_000),
    )
    listen = devices.cached_jit(Listener.listen, Listener(task.model, 80, 0, (1,)))
    return task.model, variables, devices, lambda: listen(variables, samples.reshape(windows, -1))


def encoding() -> Callable[[], Any]:
    """Four windows in two threads, as transcription encodes them on a CPU."""
    encode, pool = _whisper(1)[-1], ThreadPoolExecutor(2)
    return lambda: list(pool.map(lambda _: jax.block_until_ready(encode()), range(4)))


def decoding() -> Callable[[], Any]:
    """Writes 20 tokens for each of 8 windows."""
    model, variables, devices, encode = _whisper(8)
    write = devices.cached_jit(
        Writer.write, Writer(model, BeamHParams(beam_size=1), 224, -1, ((0, 0),), 1500)
    )
    allowed = Allowed(*np.ones((2, model.hparams.vocab_size), bool))
    inputs = variables, allowed, encode().source, np.zeros((8, 4), np.int32), np.full(8, 20)
    return lambda: write(*inputs)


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
