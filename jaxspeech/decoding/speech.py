"""Decoding windows of speech on the devices: first listening to each, and then writing its text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio.whisper_window import whisper_features
from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams, Controls
from jaxspeech.ops.per_device import over_rows
from jaxspeech.ops.shapes import Array, Bool, Float, Int


class Heard(NamedTuple):
    """Encoded windows, and the probability of each of `Listener.asked` as the first token."""

    source: Any
    first: Float[Array, "B asked"]


class Allowed(NamedTuple):
    """Which tokens may come at any place of a text, and which at its start."""

    anywhere: Bool[np.ndarray, "V"]
    first: Bool[np.ndarray, "V"]


@dataclasses.dataclass(frozen=True)
class Listener:
    """Encodes windows, and reads from the first token whether each has speech, and in what language."""

    model: Any
    bands: int
    start: int
    asked: tuple[int, ...]

    def listen(self, variables: Mapping[str, Any], samples: Int[Array, "B L"]) -> Heard:
        return over_rows(self._listen, shared=1)(variables, samples)

    def _listen(self, variables: Mapping[str, Any], samples: Array) -> Heard:
        model = self.model.bind(variables)
        source = model.encode(whisper_features(samples / 32768, self.bands))
        start = jnp.full((len(samples), 1), self.start)
        outputs, _, _ = model.extend(source, model.initial_cache(len(samples), 1), start)
        return Heard(source, jax.nn.softmax(model.logits(outputs[:, 0]))[:, np.array(self.asked)])


@dataclasses.dataclass(frozen=True)
class Writer:
    """Searches for the text of encoded windows. It records the mean attention of `heads`.

    Those are the pairs of a layer and a head that follow the speech. If none is given, or the model lacks
    one, as a distilled model may, they are all the heads of the later half of its layers.
    """

    model: Any
    hparams: BeamHParams
    steps: int
    end: int
    heads: tuple[tuple[int, ...], ...]
    positions: int

    def write(self, variables: Mapping[str, Any], allowed: Allowed, *rows: Any) -> beam.Trace:
        """`rows` are the source, the tokens that come before each text, and each text's most tokens."""
        return over_rows(self._write, shared=2)(variables, allowed, *rows)

    def _heads(self, weights: Sequence[Array]) -> Sequence[tuple[int, ...]]:
        every = list(np.ndindex(len(weights), weights[0].shape[1]))
        is_usable = self.heads and set(self.heads) <= set(every)
        return self.heads if is_usable else [pair for pair in every if pair[0] >= len(weights) // 2]

    def _write(
        self, variables: Any, allowed: Allowed, source: Any, opening: Int[Array, "B P"], limits: Array
    ) -> beam.Trace:
        def advance(source: Any, state: Any, tokens: Array) -> tuple[Any, Array, Array]:
            model, (cache, is_first) = self.model.bind(variables), state
            outputs, cache, weights = model.extend(source, cache, tokens[:, None])
            mask = jnp.where(is_first[:, None], allowed.first[None], allowed.anywhere[None])
            log_probs = jax.nn.log_softmax(jnp.where(mask, model.logits(outputs[:, 0]), -jnp.inf))
            attention = jnp.stack([weights[layer][:, head, 0] for layer, head in self._heads(weights)])
            return (cache, jnp.zeros_like(is_first)), log_probs, attention.mean(0, jnp.float32)

        model, (rows, length) = self.model.bind(variables), opening.shape
        _, cache, _ = model.extend(source, model.initial_cache(rows, length + self.steps), opening[:, :-1])
        controls = Controls(start=opening[:, -1:], end=self.end, first_proposed=0)
        options: Any = {"attention_width": self.positions, "controls": controls}
        return beam.search(
            advance, source, (cache, jnp.ones(rows, bool)), limits, self.steps, self.hparams, **options
        )
