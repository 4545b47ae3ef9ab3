"""Predicting the text of a window of speech."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio import augment
from jaxspeech.audio.augment import MaskHParams
from jaxspeech.audio.whisper_window import FRAME_STEP, whisper_features
from jaxspeech.config.hparams import Group, HParams, hparam
from jaxspeech.data.batches import Assets, BatchHParams
from jaxspeech.data.transcripts.hparams import SpeechHParams, window_of
from jaxspeech.errors import UserError
from jaxspeech.models.protocols import SpeechModel
from jaxspeech.parallel import hardware
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks import base
from jaxspeech.tasks.base import Outcome, Showing, SmoothingHParams, Task, Variables
from jaxspeech.tasks.distillation import distilled
from jaxspeech.tasks.serving import Serving, Weights
from jaxspeech.tasks.transcription import export, report
from jaxspeech.tasks.transcription.options import TranscribeOptions
from jaxspeech.tasks.transcription.predictor import Transcriber
from jaxspeech.tasks.transcription.reader import Reader
from jaxspeech.text.page import Html
from jaxspeech.text.whisper_tokens import WhisperTokenizer


@dataclasses.dataclass(frozen=True)
class LoraHParams(Group):
    """LoRA."""

    lora_rank: int = hparam(
        0, "If not 0, train only an update of this rank to each dense layer.", least=0, most=1024
    )


class Transcription(Task):
    """Transcribes speech. The loss is the mean over the tokens of the language, the text and its end."""

    groups = (BatchHParams, SpeechHParams, MaskHParams, LoraHParams, SmoothingHParams)
    unit = "tokens"
    needs = SpeechModel
    shares_assets = False  # The student has its own start. Whisper's vocabularies differ in their sizes.
    metrics = {"loss": "min"}
    decoded_metrics = {"wer": "min", "cer": "min"}

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., Any]) -> None:
        self.hparams, self.assets, self._sizes = hparams, assets, window_of(hparams)
        self.model = make_model(hparams[LoraHParams].lora_rank)

    @functools.cached_property
    def tokenizer(self) -> WhisperTokenizer:
        return WhisperTokenizer(self.assets)

    def features(self, waveform: jax.Array) -> jax.Array:
        """The model's input, from floats of the shape (batch, time) that have been padded to its window."""
        return whisper_features(waveform, self._sizes.num_mel_bins)

    def init(self, key: jax.Array) -> Variables:
        features = jnp.zeros((1, 2, self._sizes.num_mel_bins))
        return self.model.init(key, features, jnp.zeros((1, 1), jnp.int32), train=False)

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        rows = self.hparams[BatchHParams].batch_size
        audio, text = (rows, self._sizes.window_samples), (rows, self._sizes.max_target_positions)
        sound = base.shapes(samples=(audio, np.int16), length=((rows,), np.int32))
        return sound | base.shapes(
            previous=(text, np.int32), targets=(text, np.int32), weight=(text, np.float32)
        )

    def loss(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array | None
    ) -> tuple[jax.Array, Outcome]:
        features, weight = self.features(batch["samples"] / 32768), batch["weight"]
        if key is not None:
            key, mask_key = jax.random.split(key)
            masks, frames = self.hparams[MaskHParams], batch["length"] // FRAME_STEP
            features = augment.mask_features(features[..., None], masks, frames, key=mask_key)[..., 0]
        model = self.model.bind(variables, rngs=None if key is None else {"dropout": key})
        outputs = model(features, batch["previous"], train=key is not None)
        smoothing = self.hparams[SmoothingHParams].label_smoothing
        total, losses = base.token_losses(model, outputs, batch["targets"], weight, smoothing)
        sums = {"loss": losses.sum(), "count": weight.sum(), "examples": weight.any(1).sum()}
        if "teacher" in batch:
            total = distilled(total, model.logits(outputs), batch)
        return total / jnp.maximum(sums["count"], 1), Outcome(sums)

    def teacher_logits(
        self, teacher: Self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[jax.Array, None]:
        model, samples = teacher.model.bind(variables), batch["samples"][:, : teacher._sizes.window_samples]
        if samples.shape != batch["samples"].shape:
            raise UserError("the teacher hears a shorter window than this run; choose another teacher")
        return model.logits(model(teacher.features(samples / 32768), batch["previous"], train=False)), None

    def adopt(self, fresh: Variables, source: Variables, assets: Assets) -> Variables:
        return self.model.adopt(fresh, source)

    def weights(self, variables: Variables) -> Weights:
        return export.weights(
            self.model.published(variables), self._sizes, self.hparams[SpeechHParams], self.assets
        )

    def serving(self, variables: Variables) -> Serving:
        raise UserError("Whisper exports as a folder that transformers loads; give the format safetensors")

    def report(self, shown: Showing) -> Html:
        return report.section(shown)

    def predictor(self, variables: Variables, devices: Devices) -> Transcriber:
        @functools.cache
        def rounded(precision: str) -> Variables:
            """Once, since each step of decoding reads every weight."""
            return jax.tree.map(lambda x: x.astype(precision) if x.ndim > 1 else x, variables)

        def make_reader(task: str, options: TranscribeOptions) -> Reader:
            usual = "bfloat16" if hardware.gains_from_bfloat16(devices.first) else "float32"
            precision: Any = usual if options.precision == "auto" else options.precision
            model, own = self.computing_in(precision).model, (self.tokenizer, self._sizes, task, options)
            return Reader(model, rounded(precision), devices, precision, *own)

        return Transcriber(make_reader, self.hparams[SpeechHParams], self._sizes.max_source_positions)
