"""Compares Whisper's features, logits and greedy tokens with transformers', in float32. It prints JSON.

`widest_tie` is the largest gap between transformers' two logits, where the greedy tokens first differ.

Example:
  python -m experiments.benchmarks.whisper_parity --data_dir=dev-clean --transformers_python=hf/bin/python
"""

import json
import subprocess
import sys
import tempfile
from typing import Any

import jax
import numpy as np
from absl.flags import FlagValues

import jaxspeech
from experiments.benchmarks.transcription import define_sample, sample
from jaxspeech.audio import clips, files
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.cli.program import Program, require
from jaxspeech.decoding.windows import Window
from jaxspeech.runs.run import opened
from jaxspeech.tasks.transcription.options import TranscribeOptions
from jaxspeech.tasks.transcription.reader import Language

_OPENING, _TOKENS = 4, 160

program = Program(__doc__)
define_sample(program)


def action(flags: FlagValues, paths: list[str]) -> None:
    require(flags, "transformers_python")
    paths, run = [x.path for x in sample(flags)], jaxspeech.load(f"hf:{flags.model}")
    reader = (
        opened(run).transcriber(None)[0].make_reader("transcribe", TranscribeOptions(precision="float32"))
    )

    def forward(variables: Any, waveform: jax.Array, ids: jax.Array) -> tuple[jax.Array, jax.Array]:
        model, features = (
            run.model.bind(variables),
            jaxspeech.audio.whisper_features(waveform, run.hparams["num_mel_bins"]),
        )
        return features, model.logits(model(features, ids))[0]

    compiled, errors, ties = opened(run).devices.jit(forward), [], []
    with tempfile.TemporaryDirectory() as folder:
        peer = "experiments.benchmarks.pytorch.whisper_outputs"
        subprocess.run([flags.transformers_python, "-m", peer, flags.model, folder, *paths], check=True)
        for number, path in enumerate(paths):
            theirs, samples = dict(np.load(f"{folder}/{number}.npz")), files.read(path, SAMPLE_RATE)[:, 0]
            waveform, ids = clips.window(samples, 0, 30 * SAMPLE_RATE)[None] / 32768, theirs["ids"]
            features, logits = jax.device_get(
                compiled(run.variables, waveform, clips.window(ids, 0, _TOKENS)[None])
            )
            errors.append(
                [
                    np.abs(features - theirs["features"]).max(),
                    np.abs(logits[: len(ids) - 1] - theirs["logits"]).max(),
                ]
            )
            own = reader.read([Window(samples, np.ones(1500), 0)], [Language("en")])[0].hypothesis.ids
            steps = zip(own, ids[_OPENING:], theirs["logits"][_OPENING - 1 :], strict=False)
            ties += [float(scores[right] - scores[mine]) for mine, right, scores in steps if mine != right][
                :1
            ]
    worst = dict(zip(("features", "logits"), np.max(errors, axis=0).tolist(), strict=True))
    print(
        json.dumps({**worst, "equal_tokens": len(paths) - len(ties), "widest_tie": max(ties, default=None)})
    )


if __name__ == "__main__":
    sys.exit(program.run(action))
