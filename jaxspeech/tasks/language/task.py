"""Predicting each next token, with a memory that every row carries from segment to segment."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio.mu_law import MuLawHParams, WaveformCodec
from jaxspeech.config.hparams import Group, HParams
from jaxspeech.data.batches import Assets, BatchHParams
from jaxspeech.data.text.segments import SegmentHParams
from jaxspeech.models.protocols import LanguageModel, OwnLoss, follows, require_shape
from jaxspeech.ops.per_device import where_rows
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks import base
from jaxspeech.tasks.base import AutoregressiveHParams, Outcome, Showing, Task, Variables, shapes
from jaxspeech.tasks.distillation import distilled
from jaxspeech.tasks.language.export import serve
from jaxspeech.tasks.language.predictor import TextPredictor
from jaxspeech.tasks.language.runner import SequenceRunner
from jaxspeech.tasks.language.waveform_predictor import WaveformPredictor
from jaxspeech.tasks.serving import Serving
from jaxspeech.text.page import Html
from jaxspeech.text.tokenizers import TextTokenizer
from jaxspeech.text.vocabulary import from_assets


class NextToken(Task):
    """Each token counts as an example. A sequence starts from a fresh memory if the batch's `reset` says."""

    groups: ClassVar[tuple[type[Group], ...]] = (SegmentHParams, BatchHParams, AutoregressiveHParams)
    unit = "tokens"
    needs = LanguageModel
    metrics = {"loss": "min", "perplexity": "min", "bits_per_token": "min"}
    size: int

    def init(self, key: jax.Array) -> Variables:
        def read(model: Any) -> jax.Array:
            ones = jnp.ones((1, 1), jnp.int32)
            return model.log_probs(model(ones, self.initial_carry(1), ones[0], train=False)[0])

        log_probs, variables = self.model.init_with_output(key, method=read)
        require_shape(self.model, "log_probs", log_probs, 1, 1, self.size)
        return variables

    def initial_carry(self, rows: int) -> Any:
        return self.model.initial_memory(rows)

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        shape = self.hparams[BatchHParams].batch_size, self.hparams[SegmentHParams].tgt_len
        return shapes(inputs=(shape, np.int32), targets=(shape, np.int32), weight=(shape, np.float32))

    def _after_reset(self, memory: Any, batch: Batch) -> Any:
        if "reset" not in batch:
            return memory
        return where_rows(batch["reset"], self.initial_carry(len(batch["reset"])), memory)

    def _own_inputs(self, variables: Variables, memory: Any, batch: Batch) -> jax.Array:
        """A segment carried on greedily from its first token, with a pass over it for each other."""

        def choose(place: jax.Array, inputs: jax.Array) -> jax.Array:
            model = self.model.bind(variables)
            counts = jnp.full(len(inputs), inputs.shape[1])
            hidden, _ = model(inputs, self._after_reset(memory, batch), counts, train=False)
            return inputs.at[:, place + 1].set(model.log_probs(hidden[:, place, None])[:, 0].argmax(-1))

        return jax.lax.fori_loop(0, batch["inputs"].shape[1] - 1, choose, batch["inputs"])

    def _read(
        self, variables: Variables, memory: Any, batch: Batch, key: jax.Array | None
    ) -> tuple[Any, ...]:
        """The bound model, its hidden states, and the next memory."""
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
        counts, memory = jnp.count_nonzero(batch["weight"], axis=1), self._after_reset(memory, batch)
        return model, *model(batch["inputs"], memory, counts, train=key is not None)

    def token_losses(
        self, variables: Variables, memory: Any, batch: Batch, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, Any]:
        """The sum of the losses, its terms, and the next memory."""
        model, hidden, memory = self._read(variables, memory, batch, key)
        return *_losses(model, hidden, batch), memory

    def loss(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array | None
    ) -> tuple[jax.Array, Outcome]:
        model, hidden, memory = self._read(variables, carry, batch, key)
        total, _ = _losses(model, hidden, batch)
        if key is None and self.hparams[AutoregressiveHParams].run_autoregressive:
            inputs = self._own_inputs(variables, carry, batch)
            total, _, _ = self.token_losses(variables, carry, {**batch, "inputs": inputs})
        count = batch["weight"].sum()
        sums = {"loss": total, "count": count, "examples": count}
        if "teacher" in batch:
            total = distilled(total, model.log_probs(hidden), batch)
        return total / jnp.maximum(count, 1), Outcome(sums, memory)

    def teacher_logits(
        self, teacher: Self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[jax.Array, Any]:
        model, hidden, memory = teacher._read(variables, carry, batch, None)
        return model.log_probs(hidden), memory

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        loss = super().summarise(sums)["loss"]
        return {"loss": loss, "perplexity": base.perplexity(loss), "bits_per_token": loss / math.log(2)}


def _losses(model: Any, hidden: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    if follows(model, OwnLoss):
        return model.loss(hidden, batch["targets"], batch["weight"])
    return base.cross_entropy(model.log_probs(hidden), batch["targets"], batch["weight"])


class LanguageModelling(NextToken):
    """The tokens are those of a text."""

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams = hparams
        self._tokeniser, self._vocabulary = from_assets(assets)
        self.size, self.tokenizer = len(self._vocabulary), TextTokenizer(self._tokeniser, self._vocabulary)
        self.model = make_model(self.size)

    def serving(self, variables: Variables) -> Serving:
        about = {"tokeniser": self._tokeniser.rules, "unknown": self._vocabulary.unknown}
        files: dict[str, Any] = {"vocabulary": list(self._vocabulary.tokens)}
        if self._tokeniser.pieces:
            files["subwords"] = self._tokeniser.pieces.model
        return serve(self, variables, files, about)

    def report(self, shown: Showing) -> Html:
        from jaxspeech.tasks.language import report  # It loads Matplotlib.

        return report.texts(shown)

    def predictor(self, variables: Variables, devices: Devices) -> TextPredictor:
        return TextPredictor(SequenceRunner(self, variables, devices), self._tokeniser, self._vocabulary)


class WaveformModelling(NextToken):
    """The tokens are the mu-law codes of a waveform's samples."""

    groups = (*NextToken.groups, *WaveformCodec.groups)
    unit = "samples"
    shaping = (MuLawHParams,)

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams, self._codec = hparams, WaveformCodec(hparams, assets.get("statistics"))
        mu_law = self._codec.mu_law
        self.size = 2**mu_law.bits
        self.model = make_model(self.size)
        if not mu_law.discrete_input and hasattr(self.model, "levels"):
            self.model = self.model.clone(levels=tuple(mu_law.levels.tolist()))

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        batch = super().batch_shapes()
        return {**batch, **shapes(reset=(batch["weight"].shape[:1], bool))}

    def serving(self, variables: Variables) -> Serving:
        codec = self._codec
        about = {"sample_rate": codec.rate_out, "start": codec.mu_law.start}
        return serve(self, variables, {"levels": codec.mu_law.levels[:-1].tolist()}, about)

    def report(self, shown: Showing) -> Html:
        from jaxspeech.tasks.language import report  # It loads Matplotlib.

        return report.sounds(shown)

    def predictor(self, variables: Variables, devices: Devices) -> WaveformPredictor:
        return WaveformPredictor(SequenceRunner(self, variables, devices), self._codec)
