"""Times the adaptive loss with its gradient beside a full softmax, at WikiText-103's sizes.

Ids follow Zipf's law. The full softmax is the same chunked op with no cutoffs.

Example:
  python -m experiments.benchmarks.adaptive_softmax
"""

import functools
import json
import sys
from typing import Any

import jax
import numpy as np
from absl.flags import FlagValues

from experiments.benchmarks.timing import median_ms
from jaxspeech.cli.program import Program
from jaxspeech.models.transformer_xl import TransformerXLHParams
from jaxspeech.models.transformer_xl.vocabulary import AdaptiveVocabulary
from jaxspeech.recipes.catalogue import SETS

VOCABULARY = 267_735

program = Program(__doc__)
program.integer("tokens", 2400, "Tokens in the batch.")
program.integer("repeats", 3, "Timed calls of each.")


def measure(cutoffs: tuple[int, ...], tokens: int, repeats: int) -> dict[str, Any]:
    hparams = TransformerXLHParams(d_model=SETS["wt103_base"].values["d_model"], cutoffs=cutoffs)
    rng, zipf = np.random.default_rng(0), 1 / np.arange(1, VOCABULARY + 1)
    targets = rng.choice(VOCABULARY, (1, tokens), p=zipf / zipf.sum())
    hidden = rng.standard_normal((1, tokens, hparams.d_model), np.float32)
    weight = np.ones((1, tokens), np.float32)
    layer = AdaptiveVocabulary(hparams, VOCABULARY)
    arguments = (
        jax.jit(functools.partial(layer.init, method="embed"))(jax.random.key(0), targets),
        hidden,
        targets,
        weight,
    )
    step = (
        jax.jit(jax.value_and_grad(functools.partial(layer.apply, method="loss"), (0, 1), has_aux=True))
        .lower(*arguments)
        .compile()
    )
    memory = step.memory_analysis()
    return {
        "ms": round(median_ms(lambda: step(*arguments), repeats), 1),
        "temporary_mb": memory and memory.temp_size_in_bytes >> 20,
    }


def action(flags: FlagValues, paths: list[str]) -> None:
    adaptive, full = (
        measure(cutoffs, flags.tokens, flags.repeats)
        for cutoffs in (SETS["wt103_base"].values["cutoffs"], ())
    )
    all_logits = flags.tokens * VOCABULARY * 4 >> 20
    print(
        json.dumps(
            {
                "adaptive": adaptive,
                "full": full,
                "all_logits_mb": all_logits,
                "speed_up": round(full["ms"] / adaptive["ms"], 2),
            }
        )
    )


if __name__ == "__main__":
    sys.exit(program.run(action))
