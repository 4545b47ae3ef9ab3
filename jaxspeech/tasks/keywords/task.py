"""Giving each clip a label."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxspeech.audio import augment, features
from jaxspeech.audio.augment import AugmentHParams, MaskHParams
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.audio.features import FeatureHParams
from jaxspeech.audio.sequences import SequenceHParams, Shaper
from jaxspeech.config.hparams import Group, HParams, hparam
from jaxspeech.data.batches import Assets, BatchHParams
from jaxspeech.data.keywords import mining
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.data.keywords.negatives import NegativeHParams
from jaxspeech.decoding.detection import DEFAULT_THRESHOLD, DetectionHParams, Listener, Timing
from jaxspeech.errors import UserError
from jaxspeech.models.protocols import Classifier, require_shape
from jaxspeech.ops.shapes import Array, Float, Int
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks.base import Outcome, Showing, SmoothingHParams, Sums, Task, Variables, shapes
from jaxspeech.tasks.keywords.detector import Detector
from jaxspeech.tasks.keywords.export import serve
from jaxspeech.tasks.keywords.predictor import Labeller
from jaxspeech.tasks.serving import Serving
from jaxspeech.text.page import Html


@dataclasses.dataclass(frozen=True)
class PriorHParams(Group):
    """How common `unknown` is taken to be. Training batches hold more of it than real audio does."""

    unknown_penalty: float = hparam(0.0, "Prediction subtracts it from `unknown`'s logit.", may_change=True)


class Classification(Task):
    """Labels clips. Features and augmentation run inside the step, so the host only copies int16 samples."""

    shaping = (ClipHParams, FeatureHParams, SequenceHParams)
    _training = (AugmentHParams, MaskHParams, SmoothingHParams, NegativeHParams)
    groups = (*shaping, *_training, PriorHParams, DetectionHParams, BatchHParams)
    unit = "clips"
    needs = Classifier
    metrics = {"loss": "min", "accuracy": "max", "mean_class_accuracy": "max"}

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., nn.Module]) -> None:
        self.hparams, self.clip = hparams, hparams[ClipHParams]
        self.labels: list[str] = assets["labels"]
        self._shape = Shaper(hparams[SequenceHParams], assets.get("statistics"))
        self.model, self._make_model = make_model(len(self.labels)), make_model
        self.threshold: float = assets.get("calibration", {}).get("threshold", DEFAULT_THRESHOLD)
        self.is_keyword = np.array([label not in (SILENCE, UNKNOWN) for label in self.labels])
        self.listener = functools.cache(self._listener)  # A compiled detection step is kept for each.

    def init(self, key: jax.Array) -> Variables:
        logits, variables = self._init(self.model, key)
        require_shape(self.model, "logits", logits, 1, len(self.labels))
        return variables

    def _init(self, model: nn.Module, key: jax.Array) -> tuple[Any, Variables]:
        x = self.features(jnp.zeros((1, self.clip.clip_samples)))
        return model.init_with_output(key, x, None, train=False)

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        rows, samples = self.hparams[BatchHParams].batch_size, self.clip.clip_samples
        batch = shapes(
            audio=((rows, samples), "int16"), label=((rows,), "int32"), weight=((rows,), "float32")
        )
        if self.hparams[AugmentHParams].noise_prob:
            batch["noise"] = batch["audio"]
        if self.hparams[NegativeHParams].mined_share:
            batch |= shapes(cut=((rows, 2), np.int32))
        if self.hparams[SequenceHParams].dropped_rate:
            batch |= shapes(observed=((rows, self.hparams[FeatureHParams].steps(samples)), bool))
        return batch

    def features(self, waveform: Float[Array, "B L"], observed: Any = None) -> Float[Array, "B T F C"]:
        """The model's input. `observed` marks the time steps that are not dropped."""
        x = features.compute(waveform, self.hparams[FeatureHParams], self.clip.sample_rate)
        return self._shape(x, observed)

    def logits(self, variables: Variables, audio: Int[Array, "B L"], observed: Any = None) -> Array:
        return self.infer(variables, self.features(audio / 32768, observed))

    def infer(self, variables: Variables, x: Float[Array, "B T F C"]) -> Float[Array, "B K"]:
        logits = jnp.asarray(self.model.apply(variables, x, None, train=False), jnp.float32)
        if penalty := self.hparams[PriorHParams].unknown_penalty:
            logits -= np.array([[penalty * (label == UNKNOWN) for label in self.labels]], np.float32)
        return logits

    def loss(
        self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array | None
    ) -> tuple[jax.Array, Outcome]:
        weight = batch["weight"]
        if key is None:
            logits, changed = self.logits(variables, batch["audio"], batch.get("observed")), {}
        else:
            augment_key, dropout_key = jax.random.split(key)
            x, rngs = self._augmented_features(batch, augment_key), {"dropout": dropout_key}
            logits, changed = self.model.apply(
                variables, x, weight, train=True, rngs=rngs, mutable=["batch_stats"]
            )
        logits, smoothing = logits.astype(jnp.float32), self.hparams[SmoothingHParams].label_smoothing
        sums = metric_sums(logits, batch["label"], weight)
        if "cut" in batch:
            sums = {**sums, **mining.by_row(logits, batch, self.hparams[BatchHParams].batch_size)}
        uniform = -(weight * jax.nn.log_softmax(logits).mean(-1)).sum()
        total = (1 - smoothing) * sums["loss"] + smoothing * uniform
        return total / jnp.maximum(sums["count"], 1), Outcome(sums, None, changed)

    def initial_feedback(self) -> Any:
        return mining.empty() if self.hparams[NegativeHParams].mined_share else None

    def observe(self, feedback: Any, step: jax.Array, batch: Batch, sums: Sums) -> Any:
        if feedback is None or "cut" not in batch:  # A user's own problem has no negatives to mine.
            return feedback
        return mining.update(feedback, sums, (step + 1) % self.hparams[NegativeHParams].mine_every == 0)

    def _augmented_features(self, batch: Batch, key: jax.Array) -> Float[Array, "B T F C"]:
        hparams, (waveform_key, mask_key) = self.hparams[AugmentHParams], jax.random.split(key)
        waveform = batch["audio"] / 32768
        noise = batch["noise"] / 32768 if hparams.noise_prob else jnp.zeros_like(waveform)
        waveform = augment.change_waveform(waveform, noise, hparams, self.clip.sample_rate, key=waveform_key)
        x = self.features(waveform, batch.get("observed"))
        is_raw = self.hparams[FeatureHParams].features == "raw"
        return x if is_raw else augment.mask_features(x, self.hparams[MaskHParams], key=mask_key)

    def summarise(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """The mean over classes covers those that occur, and the others are named."""
        pairs = list(zip(self.labels, sums["class_correct"], sums["class_count"], strict=True))
        by_class = {label: float(correct / count) for label, correct, count in pairs if count}
        return super().summarise(sums) | {
            "accuracy": float(sums["class_correct"].sum() / sums["count"]),
            "mean_class_accuracy": float(np.mean(list(by_class.values()))),
            "class_accuracy": by_class,
            "absent_classes": [label for label in self.labels if label not in by_class],
        }

    @classmethod
    def inherited(cls, assets: Assets) -> Assets:
        return {name: asset for name, asset in assets.items() if name == "statistics"}

    def adopt(self, fresh: Variables, source: Variables, assets: Assets) -> Variables:
        """Arrays that have an axis of labels are matched by label. A new label keeps its fresh weights."""
        is_other_model = traverse_util.flatten_dict(fresh).keys() != traverse_util.flatten_dict(source).keys()
        if assets["labels"] == self.labels or is_other_model:
            return source
        places = np.array([assets["labels"].index(x) if x in assets["labels"] else -1 for x in self.labels])

        def match(new: Any, old: Any, with_more: Any) -> Array:
            for axis in np.flatnonzero(np.subtract(with_more.shape, new.shape) == 1).tolist():
                taken = jnp.take(old, places.clip(0), axis)
                if taken.shape == new.shape:  # Otherwise the caller refuses the shape.
                    is_known = np.expand_dims(places >= 0, np.delete(range(new.ndim), axis).tolist())
                    return jnp.where(is_known, taken, new)
            return old

        # The axes of labels are those that grow in a model with one more.
        larger = jax.eval_shape(lambda: self._init(self._make_model(len(places) + 1), jax.random.key(0))[1])
        return jax.tree.map(match, fresh, source, larger)

    def serving(self, variables: Variables) -> Serving:
        return serve(self, variables)

    def report(self, shown: Showing) -> Html:
        from jaxspeech.tasks.keywords import report  # It loads Matplotlib.

        return report.section(self, shown)

    def _listener(self, threshold: float) -> Listener:
        timing = Timing(self.hparams[DetectionHParams], self.clip)
        return Listener(timing, self.hparams[FeatureHParams], self.is_keyword, threshold)

    def detector(self, variables: Variables, threshold: float | None = None) -> Detector:
        if self.is_keyword.all():
            raise UserError(
                "this run has no label silence or unknown, so it would hear a keyword in everything; "
                "train with the hparam words=[...]"
            )
        if threshold is not None and not 0 < threshold <= 1:
            raise UserError(f"the threshold must be above 0 and at most 1, not {threshold}")
        return Detector(self.listener(threshold or self.threshold), self._classify, variables, self.labels)

    def _classify(self, variables: Variables, x: Float[Array, "B T F C"]) -> Float[Array, "B K"]:
        return self.infer(variables, self._shape(x))

    def predictor(self, variables: Variables, devices: Devices) -> Labeller:
        return Labeller(self, variables, devices)


def metric_sums(logits: Float[Array, "B K"], label: Int[Array, "B"], weight: Float[Array, "B"]) -> Sums:
    target = jax.nn.one_hot(label, logits.shape[-1]) * weight[:, None]
    return {
        "loss": -(target * jax.nn.log_softmax(logits)).sum(),
        "count": weight.sum(),
        "examples": weight.sum(),
        "class_count": target.sum(0),
        "class_correct": (target * (logits.argmax(-1) == label)[:, None]).sum(0),
    }
