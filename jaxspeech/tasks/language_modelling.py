"""Predicting each next token, with a memory that every row carries from segment to segment."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.batches import Assets, Batch, BatchHParams
from jaxspeech.devices import Devices
from jaxspeech.hparams import HParams
from jaxspeech.models.transformer_xl import Memory, TransformerXL
from jaxspeech.problems.text.segments import SegmentHParams
from jaxspeech.tasks.base import Outcome, Task, Variables, perplexity
from jaxspeech.tasks.text_prediction import TextPredictor
from jaxspeech.text.vocabulary import from_assets


class LanguageModelling(Task):
    """An example is a token."""

    groups = (SegmentHParams, BatchHParams)
    unit = "tokens"

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self._hparams = hparams
        self._tokeniser, self._vocabulary = from_assets(assets)
        self.model: TransformerXL = make_model(len(self._vocabulary))

    def init(self, key: jax.Array) -> Variables:
        return self.model.init(key, jnp.zeros((1, 1), jnp.int32), self.initial_carry(1))

    def initial_carry(self, rows: int) -> Memory:
        return self.model.initial_memory(rows)

    def token_losses(
        self, variables: Variables, memory: Memory, batch: Batch, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, Memory]:
        """The sum of the losses, its terms, and the next memory."""
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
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

    def predictor(self, variables: Variables, devices: Devices) -> TextPredictor:
        shape = self._hparams[BatchHParams].batch_size, self._hparams[SegmentHParams].tgt_len
        return TextPredictor(
            self.model, self.token_losses, variables, devices, self._tokeniser, self._vocabulary, shape
        )
