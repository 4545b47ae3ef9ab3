"""Predicting a target sentence from its source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxspeech.batches import Assets, Batch, BatchHParams
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.devices import Devices
from jaxspeech.hparams import HParams
from jaxspeech.models.seq2seq import Seq2Seq
from jaxspeech.problems.translate.batching import PairBatchHParams
from jaxspeech.tasks.base import Outcome, SmoothingHParams, Task, Variables, perplexity
from jaxspeech.tasks.translator import Translator
from jaxspeech.text import sentences


class Translation(Task):
    """The summed loss is divided by the configured batch size, so every token weighs the same."""

    groups = (BatchHParams, PairBatchHParams, SmoothingHParams, BeamHParams)
    unit = "tokens"

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self._hparams, self._codecs = hparams, sentences.from_assets(assets)
        self.model: Seq2Seq = make_model(*(len(codec.tokens) for codec in self._codecs))

    def init(self, key: jax.Array) -> Variables:
        token = jnp.ones((1, 1), jnp.int32)
        return self.model.init(key, token, token)

    def loss(
        self,
        variables: Variables,
        carry: Any,
        batch: Batch,
        *,
        key: jax.Array | None,
        probes: Any = (0.0, 0.0),
    ) -> tuple[jax.Array, Outcome]:
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
        weight = batch["weight"]
        outputs = model(batch["source"], batch["previous"], train=key is not None, probes=probes)
        total, losses = model.loss(
            outputs, batch["targets"], weight, self._hparams[SmoothingHParams].label_smoothing
        )
        size = self._hparams[PairBatchHParams].batch_tokens or self._hparams[BatchHParams].batch_size
        return total / size, Outcome(
            {"loss": losses.sum(), "count": weight.sum(), "examples": weight[:, 0].sum()}
        )

    def gradients(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[Any, Mapping[str, jax.Array], Outcome]:
        """Also gives Caffe2's `embedding_norm`, in which repeats of an id are squared apart."""
        hparams = self.model.hparams
        sizes = {"source": hparams.encoder_embedding_size, "previous": hparams.decoder_embedding_size}
        (gradients, look_ups), outcome = jax.grad(
            lambda params, probes: self.loss({"params": params}, carry, batch, key=key, probes=probes),
            (0, 1),
            has_aux=True,
        )(variables["params"], [jnp.zeros((*batch[name].shape, size)) for name, size in sizes.items()])
        if (
            hparams.tie_embeddings or hparams.scale_embeddings
        ):  # The look-ups are then not the tables' whole gradient.
            look_ups = gradients["source_embedding"], gradients["target_embedding"]
        return gradients, {"embedding_norm": optax.tree.norm(look_ups)}, outcome

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        loss = super().summarise(sums)["loss"]
        return {"tokens": int(sums["count"]), "loss": loss, "perplexity": perplexity(loss)}

    def predictor(self, variables: Variables, devices: Devices) -> Translator:
        return Translator([self.model], [variables], devices, self._codecs, self._hparams[BeamHParams])
