"""Predicting a target sentence from its source."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxspeech.config.hparams import HParams
from jaxspeech.data.batches import Assets, BatchHParams
from jaxspeech.data.translate.batching import PairBatchHParams
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.decoding.encoder_decoder import attends, encode
from jaxspeech.errors import UserError
from jaxspeech.models import protocols
from jaxspeech.models.protocols import EncoderDecoder, ProbedEmbeddings, follows
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks import base
from jaxspeech.tasks.base import AutoregressiveHParams, Outcome, Showing, SmoothingHParams, Task, Variables
from jaxspeech.tasks.distillation import distilled
from jaxspeech.tasks.serving import Serving
from jaxspeech.tasks.translation.export import serve
from jaxspeech.tasks.translation.predictor import Translator
from jaxspeech.text import sentences
from jaxspeech.text.page import Html
from jaxspeech.text.tokenizers import SentenceTokenizer

_PROBLEMS = "problem_embedding"


class Translation(Task):
    """Translates sentences. The summed loss is divided by the batch size, so all tokens weigh the same.

    In a run of several problems, each has a vector that is added to its source tokens' embeddings.
    """

    groups = (BatchHParams, PairBatchHParams, SmoothingHParams, BeamHParams, AutoregressiveHParams)
    unit = "tokens"
    needs = EncoderDecoder
    metrics = {"loss": "min", "perplexity": "min"}
    decoded_metrics = {"bleu": "max", "chrf": "max"}

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams, self._codecs = hparams, sentences.from_assets(assets)
        self._problems: list[str] = assets.get("problems", [])
        self.model = make_model(*(len(codec.tokens) for codec in self._codecs))
        self.tokenizer = SentenceTokenizer(*self._codecs)
        if (
            getattr(self.model, "needs_one_vocabulary", False)
            and len({tuple(x.tokens) for x in self._codecs}) > 1
        ):
            raise UserError(
                "shared_embedding needs one vocabulary for both sides; give shared_vocabulary=true"
            )
        if self._problems:
            protocols.require(self.model, ProbedEmbeddings)

    def init(self, key: jax.Array) -> Variables:
        token = jnp.ones((1, 1), jnp.int32)
        logits, variables = self.model.init_with_output(
            key, method=lambda model: model.logits(model(token, token, train=False))
        )
        protocols.require_shape(self.model, "logits", logits, 1, 1, len(self._codecs[1].tokens))
        if not self._problems:
            return variables
        offsets = 0.3 * jax.random.normal(key, (len(self._problems), self.model.probe_widths()[0]))
        return {**variables, "params": {**variables["params"], _PROBLEMS: offsets}}

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        own = self.hparams[PairBatchHParams]
        width = (own.max_length or 100) + 1
        rows = self.hparams[BatchHParams].batch_size
        shape = max(own.batch_tokens // width, 1) if own.batch_tokens else rows, width
        ids = shape, np.int32
        return base.shapes(source=ids, previous=ids, targets=ids, weight=(shape, np.float32))

    def for_problem(self, variables: Variables, index: int) -> Variables:
        params = dict(variables["params"])
        if _PROBLEMS in params:
            offset = params.pop(_PROBLEMS)[index, None]
            params = self.model.with_source_offset(params, offset)
        return {**variables, "params": params}

    def adopt(self, fresh: Variables, source: Variables, assets: Assets) -> Variables:
        """Of a run of other problems, the first one's weights are taken."""
        if assets.get("problems", []) == self._problems:
            return source
        own = {name: jnp.zeros_like(table) for name, table in fresh["params"].items() if name == _PROBLEMS}
        return {**source, "params": {**self.for_problem(source, 0)["params"], **own}}

    def share(self, part: Batch, whole: Batch) -> float:
        return 1.0

    def _own_previous(self, variables: Variables, batch: Batch) -> jax.Array:
        """GO, and then the likeliest token at each step."""
        source, start = encode(self.model, variables, batch["source"], batch["previous"].shape[1])

        def step(before: Any, _: None) -> tuple[Any, jax.Array]:
            state, logits, _weights = self.model.bind(variables).step(source, *before)
            return (state, logits.argmax(-1)), before[1]

        return jax.lax.scan(step, (start, batch["previous"][:, 0]), length=batch["previous"].shape[1])[1].T

    def loss(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array | None, probes: Any = None
    ) -> tuple[jax.Array, Outcome]:
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
        weight, previous = batch["weight"], batch["previous"]
        if "problem" in batch:
            source, target = probes or (0.0, 0.0)
            probes = source + variables["params"][_PROBLEMS][batch["problem"], None], target
        if key is None and self.hparams[AutoregressiveHParams].run_autoregressive:
            previous = self._own_previous(variables, batch)
        extra = {"probes": probes} if probes else {}
        outputs = model(batch["source"], previous, train=key is not None, **extra)
        smoothing = self.hparams[SmoothingHParams].label_smoothing
        total, losses = base.token_losses(model, outputs, batch["targets"], weight, smoothing)
        size = self.hparams[PairBatchHParams].batch_tokens or self.hparams[BatchHParams].batch_size
        sums = {"loss": losses.sum(), "count": weight.sum(), "examples": weight[:, 0].sum()}
        if "teacher" in batch:
            total = distilled(total, model.logits(outputs), batch)
        return total / size, Outcome(sums)

    def teacher_logits(
        self, teacher: Self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[jax.Array, None]:
        model = teacher.model.bind(variables)
        return model.logits(model(batch["source"], batch["previous"], train=False)), None

    def gradients(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[Any, Mapping[str, jax.Array], Outcome]:
        """Also gives Caffe2's `embedding_norm`, in which each look-up of an id is squared on its own."""
        if not (follows(self.model, ProbedEmbeddings) and self.model.probes_give_table_gradients()):
            return super().gradients(variables, carry, batch, key=key)

        def loss(params: Any, probes: Any) -> tuple[jax.Array, Outcome]:
            return self.loss({**variables, "params": params}, carry, batch, key=key, probes=probes)

        sides = zip((batch["source"], batch["previous"]), self.model.probe_widths(), strict=True)
        zeros = [jnp.zeros((*ids.shape, width)) for ids, width in sides]
        (gradients, look_ups), outcome = jax.grad(loss, (0, 1), has_aux=True)(variables["params"], zeros)
        return gradients, {"embedding_norm": optax.tree.norm(look_ups)}, outcome

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        loss = super().summarise(sums)["loss"]
        return {"tokens": int(sums["count"]), "loss": loss, "perplexity": base.perplexity(loss)}

    def serving(self, variables: Variables) -> Serving:
        return serve(self.model, variables, self._codecs, self.hparams[BeamHParams])

    def report(self, shown: Showing) -> Html:
        from jaxspeech.tasks.translation import report  # It loads Matplotlib.

        return report.section(shown, attends(self.model))

    def predictor(self, variables: Variables, devices: Devices) -> Translator:
        return Translator((self.model,), [variables], devices, self._codecs, self.hparams[BeamHParams])
