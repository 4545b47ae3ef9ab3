"""Beam search with a seq2seq model, or with an ensemble of them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.models.seq2seq import Seq2Seq


def search(
    models: Sequence[Seq2Seq],
    hparams: BeamHParams,
    n_best: int,
    attention: bool,
    steps: int,
    variables: Any,
    source: jax.Array,
    limits: jax.Array,
) -> beam.Trace:
    """`variables` has an entry for each model. Their log-probabilities and attention weights are averaged."""
    attending = sum(model.hparams.attention != "none" for model in models)
    members = list(zip(models, variables, strict=True))
    encoded, starts = zip(
        *(model.apply(weights, source, method="encode") for model, weights in members), strict=True
    )

    def advance(encoded: Any, states: Any, tokens: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        parts = zip(members, encoded, states, strict=True)
        states, logits, weights = zip(
            *(model.apply(v, e, s, tokens, method="step") for (model, v), e, s in parts), strict=True
        )
        log_probs = functools.reduce(jnp.add, map(jax.nn.log_softmax, logits)) / len(members)
        return states, log_probs, functools.reduce(jnp.add, weights) / max(attending, 1)

    width = source.shape[1] * attention
    return beam.search(advance, encoded, starts, limits, steps, hparams, n_best=n_best, attention_width=width)
