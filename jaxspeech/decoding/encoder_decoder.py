"""Beam search with an encoder-decoder, or with an ensemble of them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.config.hparams import HParams
from jaxspeech.config.traits import traits_of
from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams, Hypothesis
from jaxspeech.models.protocols import EncoderDecoder, require
from jaxspeech.ops.per_device import over_rows
from jaxspeech.ops.shapes import Array, Int
from jaxspeech.parallel.devices import Devices, MeshLike


def beam_search(
    model: Any,
    variables: Mapping[str, Any],
    source: Int[np.ndarray, "B S"],
    *,
    max_steps: int,
    n_best: int = 1,
    mesh: MeshLike = None,
    **options: Any,
) -> list[list[Hypothesis]]:
    """Finds the likeliest translations of each source. Targets start after id 1 and end with id 2.

    >>> from jaxspeech.models import Seq2Seq, Seq2SeqHParams
    >>> model = Seq2Seq(Seq2SeqHParams(encoder_units=[8], decoder_units=[8]), source_size=20, target_size=20)
    >>> source = np.array([[7, 5, 4], [9, 8, 0]])
    >>> variables = jax.jit(model.init)(jax.random.key(0), source, source)
    >>> [len(found) for found in beam_search(model, variables, source, max_steps=6, beam_size=3, n_best=2)]
    [2, 2]

    Args:
      model: A Flax module that follows the protocol `EncoderDecoder`.
      variables: Its collections.
      source: Ids as the model's `encode` takes them.
      max_steps: The most tokens in a translation.
      n_best: The most translations of each source.
      mesh: The devices to divide the sources over. By default all.
      **options: `beam_size`, `alpha`, `word_reward`, `unk_reward` and `retire_finished`.

    Returns:
      For each source its hypotheses, best first, each with `ids`, `score` and `attention`.
    """
    require(model, EncoderDecoder)
    hparams = HParams([BeamHParams(retire_finished=True)]).replace(options)[BeamHParams]
    limits = np.full(len(source), max_steps, np.int32)
    search = Search((model,), hparams, max_steps, n_best, attention=True)
    return search.decode(Devices(mesh), [variables], source, limits)


def attends(model: Any) -> bool:
    return getattr(model, "attends", True)


def encode(model: Any, variables: Mapping[str, Any], source: Array, steps: int) -> tuple[Any, Any]:
    """The encoded source, and a first state that has room for `steps` tokens."""
    return model.apply(variables, source, *[steps] * traits_of(model).caches, method="encode")


@dataclasses.dataclass(frozen=True)
class Search:
    """What a compiled search depends on. The models' log-probabilities and attention weights are averaged."""

    models: tuple[Any, ...]
    hparams: BeamHParams
    steps: int
    n_best: int = 1
    attention: bool = False

    def decode(self, devices: Devices, variables: Any, source: Any, limits: Any) -> list[list[Hypothesis]]:
        """Runs `trace` on the devices, and gives its answers. An example whose limit is 0 has none."""
        compiled = devices.cached_jit(Search._trace_own_rows, self)
        trace = devices.fetch(compiled(variables, *devices.put_rows((source, limits))))
        return [beam.hypotheses(trace, row, limit, self.n_best) for row, limit in enumerate(limits)]

    def _trace_own_rows(self, *arguments: Any) -> beam.Trace:
        return over_rows(self.trace, shared=1)(*arguments)

    def trace(self, variables: Sequence[Any], source: Array, limits: Array) -> beam.Trace:
        """`variables` has an entry for each model."""
        models, attending = self.models, sum(map(attends, self.models))
        members = zip(models, variables, strict=True)
        encodings = [encode(model, weights, source, self.steps) for model, weights in members]
        encoded, starts = zip(*encodings, strict=True)

        def step(model: Any, weights: Any, encoded: Any, state: Any, tokens: Array) -> Any:
            if not traits_of(model).shares_sources:
                encoded = jax.tree.map(lambda x: jnp.repeat(x, self.hparams.beam_size, axis=0), encoded)
            return model.apply(weights, encoded, state, tokens, method="step")

        def advance(encoded: Any, states: Any, tokens: Array) -> tuple[Any, Array, Array]:
            parts = zip(models, variables, encoded, states, strict=True)
            states, logits, weights = zip(*(step(*own, tokens) for own in parts), strict=True)
            log_probs = functools.reduce(jnp.add, map(jax.nn.log_softmax, logits)) / len(models)
            return states, log_probs, functools.reduce(jnp.add, weights) / max(attending, 1)

        kept: Any = {"n_best": self.n_best, "attention_width": source.shape[1] * self.attention}
        return beam.search(advance, encoded, starts, limits, self.steps, self.hparams, **kept)
