"""Giving each clip a label."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxspeech.audio import augment, features
from jaxspeech.audio.augment import AugmentHParams, MaskHParams
from jaxspeech.audio.clips import ClipHParams, ContextHParams
from jaxspeech.audio.features import FeatureHParams
from jaxspeech.audio.sequences import SequenceHParams, Shaper
from jaxspeech.config.hparams import Group, HParams, hparam
from jaxspeech.data.batches import Assets, BatchHParams
from jaxspeech.data.keywords import mining
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.data.keywords.negatives import NegativeHParams
from jaxspeech.data.keywords.rooms import RoomHParams
from jaxspeech.decoding.detection import DEFAULT_THRESHOLD, DetectionHParams
from jaxspeech.decoding.listeners import Listener
from jaxspeech.errors import UserError, abridged
from jaxspeech.models.protocols import Classifier
from jaxspeech.ops.shapes import Array, Float, Int
from jaxspeech.parallel.devices import Devices
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks.base import Outcome, Showing, SmoothingHParams, Sums, Task, Variables, shapes
from jaxspeech.tasks.distillation import distilled
from jaxspeech.tasks.keywords.detector import Detector, Thresholds, thresholds_of
from jaxspeech.tasks.keywords.export import serve
from jaxspeech.tasks.keywords.hearing import hearing_for
from jaxspeech.tasks.keywords.predictor import Labeller
from jaxspeech.tasks.keywords.verdicts import Verdict
from jaxspeech.tasks.serving import Serving
from jaxspeech.text.page import Html


@dataclasses.dataclass(frozen=True)
class PriorHParams(Group):
    """How common `unknown` is taken to be. Training batches hold more of it than real audio does."""

    unknown_penalty: float = hparam(0.0, "Prediction subtracts it from `unknown`'s logit.", may_change=True)


class Classification(Task):
    """Labels clips. Features and augmentation run inside the step, so the host only copies int16 samples."""

    shaping = (ClipHParams, FeatureHParams, SequenceHParams)
    _training = (ContextHParams, AugmentHParams, RoomHParams, MaskHParams, SmoothingHParams, NegativeHParams)
    groups = (*shaping, *_training, PriorHParams, DetectionHParams, BatchHParams)
    unit = "clips"
    needs = Classifier
    shares_assets = False  # Each model has its own features, and labels are matched by name.
    metrics = {"loss": "min", "accuracy": "max", "mean_class_accuracy": "max"}

    def __init__(self, hparams: HParams, assets: Assets, make_model: Callable[..., nn.Module]) -> None:
        self.hparams, self.clip = hparams, hparams[ClipHParams]
        self.labels: list[str] = assets["labels"]
        self._shape = Shaper(hparams[SequenceHParams], assets.get("statistics"))
        self.model, self._make_model = make_model(len(self.labels)), make_model
        self.threshold: float = assets.get("calibration", {}).get("threshold", DEFAULT_THRESHOLD)
        self.is_keyword = np.array([label not in (SILENCE, UNKNOWN) for label in self.labels])
        self.verdicts = [Verdict(**stored) for stored in assets.get("teaching", ())]
        self.hearing = hearing_for(self.model, hparams, self.labels)
        self.listener = functools.cache(self._listener)  # A compiled detection step is kept for each.

    def init(self, key: jax.Array) -> Variables:
        outputs, variables = self._init(self.model, key)
        self.hearing.check(outputs)
        return variables

    def _init(self, model: nn.Module, key: jax.Array) -> tuple[Any, Variables]:
        x = self.features(jnp.zeros((1, self.clip.clip_samples)))
        return model.init_with_output(key, x, None, train=False)

    def batch_shapes(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        rows, samples = self.hparams[BatchHParams].batch_size, self.clip.clip_samples
        changes, rate = self.hparams[AugmentHParams], self.clip.sample_rate
        length = samples + sum(self.hparams[ContextHParams].margins(rate))
        batch = shapes(audio=((rows, length), "int16"), label=((rows,), "int32"), weight=((rows,), "float32"))
        if self.hparams[ContextHParams].context_ms:
            batch |= shapes(unscored=((rows,), "int32"))
        if changes.noise_prob:
            batch["noise"] = batch["audio"]
        if changes.talker_prob:
            batch["talker"] = batch["audio"]
        if self.hparams[RoomHParams].rooms:
            batch |= shapes(room=((rows, int(augment.RESPONSE_SECONDS * rate)), "int16"))
        if self.hparams[NegativeHParams].mined_share:
            batch |= shapes(cut=((rows, 2), np.int32))
        if self.hparams[SequenceHParams].dropped_rate:
            batch |= shapes(observed=((rows, self.hparams[FeatureHParams].steps(samples)), bool))
        return batch

    def features(self, waveform: Float[Array, "B L"], observed: Any = None) -> Float[Array, "B T F C"]:
        """The model's input for clips. `observed` marks the time steps that are not dropped."""
        tail = self.hparams[ContextHParams].margins(self.clip.sample_rate)[1]
        return self._features(jnp.pad(waveform, ((0, 0), (0, tail))) if tail else waveform, observed)

    def _features(self, waveform: Float[Array, "B L"], observed: Any) -> Float[Array, "B T F C"]:
        x = features.compute(
            self.hearing.padded(waveform), self.hparams[FeatureHParams], self.clip.sample_rate
        )
        return self._shape(x, observed)

    def logits(self, variables: Variables, audio: Int[Array, "B L"], observed: Any = None) -> Array:
        return self.infer(variables, self.features(audio / 32768, observed))

    def infer(self, variables: Variables, x: Float[Array, "B T F C"]) -> Float[Array, "B K"]:
        return self._with_prior(self.hearing.of_clip(self.model.apply(variables, x, None, train=False)))

    def _with_prior(self, logits: Float[Array, "... K"]) -> Float[Array, "... K"]:
        if penalty := self.hparams[PriorHParams].unknown_penalty:
            penalties = np.array([penalty * (label == UNKNOWN) for label in self.labels], np.float32)
            return logits - np.expand_dims(penalties, list(range(logits.ndim - 1)))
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
            outputs, changed = self.model.apply(
                variables, x, weight, train=True, rngs=rngs, mutable=["batch_stats"]
            )
            logits = self.hearing.of_clip(outputs, batch.get("unscored"))
        smoothing = self.hparams[SmoothingHParams].label_smoothing
        sums = metric_sums(logits, batch["label"], weight)
        if "cut" in batch:
            sums = {**sums, **mining.by_row(logits, batch, self.hparams[BatchHParams].batch_size)}
        uniform = -(weight * jax.nn.log_softmax(logits).mean(-1)).sum()
        total = (1 - smoothing) * sums["loss"] + smoothing * uniform
        if "teacher" in batch:
            total = distilled(total, logits, batch)
        total += self.hearing.further_loss(logits, batch["label"], weight)
        return total / jnp.maximum(sums["count"], 1), Outcome(sums, None, changed)

    def teacher_logits(
        self, teacher: Self, variables: Variables, carry: Any, batch: Batch, *, key: jax.Array
    ) -> tuple[jax.Array, None]:
        """The teacher hears the augmented sound, without SpecAugment."""
        if sorted(teacher.labels) != sorted(self.labels):
            raise UserError(
                f"the teacher's labels are {abridged(teacher.labels, 12)}, "
                f"but this run's are {abridged(self.labels, 12)}; give it the same words"
            )
        if teacher.clip.sample_rate != self.clip.sample_rate:
            raise UserError(f"the teacher needs the hparam sample_rate={teacher.clip.sample_rate}")
        waveform = self._augmented(batch, jax.random.split(key)[0])[0]
        if not teacher.hearing.is_streaming:
            if teacher.clip != self.clip or "unscored" in batch:
                raise UserError(
                    f"the teacher needs context_ms=0 and clip_samples={teacher.clip.clip_samples}"
                )
            waveform = waveform[:, : self.clip.clip_samples]
        outputs = teacher.model.apply(variables, teacher._features(waveform, None), None, train=False)
        logits = teacher.hearing.of_clip(outputs, batch.get("unscored"))
        return logits[:, np.array([teacher.labels.index(label) for label in self.labels])], None

    def initial_feedback(self) -> Any:
        return mining.empty() if self.hparams[NegativeHParams].mined_share else None

    def observe(self, feedback: Any, step: jax.Array, batch: Batch, sums: Sums) -> Any:
        if feedback is None or "cut" not in batch:  # A user's own problem has no negatives to mine.
            return feedback
        return mining.update(feedback, sums, (step + 1) % self.hparams[NegativeHParams].mine_every == 0)

    def _augmented(self, batch: Batch, key: jax.Array) -> tuple[Float[Array, "B L"], jax.Array]:
        """The waveform, and the key for SpecAugment."""
        hparams, (waveform_key, mask_key) = self.hparams[AugmentHParams], jax.random.split(key)
        around = {name: batch[name] / 32768 for name in ("noise", "talker", "room") if name in batch}
        waveform = augment.change_waveform(
            batch["audio"] / 32768, hparams, self.clip.sample_rate, key=waveform_key, **around
        )
        return waveform, mask_key

    def _augmented_features(self, batch: Batch, key: jax.Array) -> Float[Array, "B T F C"]:
        waveform, mask_key = self._augmented(batch, key)
        x = self._features(waveform, batch.get("observed"))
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

    def _listener(self, thresholds: tuple[float, ...]) -> Listener:
        return self.hearing.listener(thresholds, self._shape)

    def detector(
        self, variables: Variables, threshold: Thresholds = None, words: Sequence[str] | None = None
    ) -> Detector:
        if self.is_keyword.all():
            raise UserError(
                "this run has no label silence or unknown, so it would hear a keyword in everything; "
                "train with the hparam words=[...]"
            )
        thresholds = thresholds_of(self.labels, self.threshold, threshold, words)
        return Detector(self.listener(thresholds), self.hear, variables, self.labels)

    def hear(self, variables: Variables, x: Float[Array, "B T F C"], *streamed: Any) -> Any:
        """The model as a `Listener` calls it: on a window, or on a stream's next frames."""
        if not streamed:
            return self.infer(variables, self._shape(x))
        spotted, memory = self.model.apply(variables, self._shape(x), streamed[0], method="stream")
        scored = self.hearing.of_hops(spotted, streamed[1])
        return scored._replace(logits=self._with_prior(scored.logits)), memory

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
