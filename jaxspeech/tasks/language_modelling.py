"""Predicting each next token, with a memory that every row carries from segment to segment."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio.waveform_codec import WaveformCodec
from jaxspeech.batches import Assets, Batch, BatchHParams
from jaxspeech.devices import Devices
from jaxspeech.hparams import Group, HParams
from jaxspeech.models.transformer_xl import Memory, TransformerXL
from jaxspeech.ops.per_device import where_rows
from jaxspeech.problems.text.segments import SegmentHParams
from jaxspeech.tasks.base import Outcome, Task, Variables, perplexity
from jaxspeech.tasks.sequence_runner import SequenceRunner
from jaxspeech.tasks.text_prediction import TextPredictor
from jaxspeech.tasks.waveform_prediction import WaveformPredictor
from jaxspeech.text.vocabulary import from_assets


class NextToken(Task):
    """An example is a token. A row whose `reset` is set, if a batch has that, starts from a fresh memory."""

    groups: ClassVar[tuple[type[Group], ...]] = (SegmentHParams, BatchHParams)
    unit = "tokens"
    hparams: HParams
    model: TransformerXL

    def init(self, key: jax.Array) -> Variables:
        return self.model.init(key, jnp.zeros((1, 1), jnp.int32), self.initial_carry(1))

    def initial_carry(self, rows: int) -> Memory:
        return self.model.initial_memory(rows)

    def token_losses(
        self, variables: Variables, memory: Memory, batch: Batch, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, Memory]:
        """The sum of the losses, its terms, and the next memory."""
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
        if "reset" in batch:
            memory = where_rows(batch["reset"], self.initial_carry(len(batch["reset"])), memory)
        counts = jnp.count_nonzero(batch["weight"], axis=1)
        hidden, memory = model(batch["inputs"], memory, counts, train=key is not None)
        return *model.loss(hidden, batch["targets"], batch["weight"]), memory

    def loss(
        self, variables: Variables, carry: Memory, batch: Batch, *, key: jax.Array | None
    ) -> tuple[jax.Array, Outcome]:
        total, _, memory = self.token_losses(variables, carry, batch, key)
        count = batch["weight"].sum()
        return total / count, Outcome({"loss": total, "count": count, "examples": count}, memory)

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        loss = super().summarise(sums)["loss"]
        return {"loss": loss, "perplexity": perplexity(loss), "bits_per_token": loss / math.log(2)}

    def runner(self, variables: Variables, devices: Devices) -> SequenceRunner:
        shape = self.hparams[BatchHParams].batch_size, self.hparams[SegmentHParams].tgt_len
        return SequenceRunner(self.model, self.token_losses, variables, devices, shape)


class LanguageModelling(NextToken):
    """The tokens are those of a text."""

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams = hparams
        self._tokeniser, self._vocabulary = from_assets(assets)
        self.model = make_model(len(self._vocabulary))

    def predictor(self, variables: Variables, devices: Devices) -> TextPredictor:
        return TextPredictor(self.runner(variables, devices), self._tokeniser, self._vocabulary)


class WaveformModelling(NextToken):
    """The tokens are the mu-law codes of a waveform's samples."""

    groups = (*NextToken.groups, *WaveformCodec.groups)
    unit = "samples"

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams, self._codec = hparams, WaveformCodec(hparams, assets.get("statistics"))
        mu_law = self._codec.mu_law
        self.model = make_model(
            2**mu_law.bits, () if mu_law.discrete_input else tuple(mu_law.levels.tolist())
        )

    def predictor(self, variables: Variables, devices: Devices) -> WaveformPredictor:
        return WaveformPredictor(self.runner(variables, devices), self._codec)
