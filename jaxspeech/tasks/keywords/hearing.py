"""The two ways in which a classifier hears: a whole window at once, or a stream frame by frame."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio import features
from jaxspeech.audio.clips import ClipHParams, ContextHParams
from jaxspeech.audio.features import FeatureHParams, Waveforms
from jaxspeech.audio.sequences import SequenceHParams
from jaxspeech.config.hparams import HParams
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.decoding.detection import DetectionHParams, Timing
from jaxspeech.decoding.listeners import Listener, Scored, StreamListener, WindowListener
from jaxspeech.errors import UserError
from jaxspeech.models.protocols import Spotted, StreamingClassifier, follows, require_shape
from jaxspeech.ops.shapes import Array, Float, Int


class ByWindow:
    """A model that gives one set of logits for a clip."""

    is_streaming = False

    def __init__(self, model: Any, hparams: HParams, labels: Sequence[str], stride: int = 0) -> None:
        self._model, self._labels, self._features = model, list(labels), hparams[FeatureHParams]
        self.timing = Timing(hparams[DetectionHParams], hparams[ClipHParams], stride)
        self.search_hop = self.timing.hop

    def check(self, outputs: Any) -> None:
        """Refuses what the model gives for one clip, if that has another shape."""
        require_shape(self._model, "logits", outputs, 1, len(self._labels))

    def padded(self, waveform: Waveforms) -> Waveforms:
        """The samples that the features are computed from."""
        return waveform

    def of_clip(self, outputs: Array, unscored: Int[Array, "B"] | None = None) -> Float[Array, "B K"]:
        """A clip's logits, from the model's outputs after its first `unscored` samples."""
        return jnp.asarray(outputs, jnp.float32)

    def further_loss(self, logits: Float[Array, "B K"], label: Int[Array, "B"], weight: Array) -> Any:
        """What is added to the sum of the cross-entropies."""
        return 0

    def listener(self, thresholds: Sequence[float], shape: Callable[[Array], Array]) -> Listener:
        """`shape` turns features into the model's input."""
        return WindowListener(self.timing, self._features, thresholds)


class ByFrame(ByWindow):
    """A `StreamingClassifier`. A label's logit for a clip or a hop is the highest of those of its frames.

    Trained that way, with the max-pooling loss of Sun et al. (2017), the model finds its own moment to fire.
    """

    is_streaming = True

    def __init__(self, model: Any, hparams: HParams, labels: Sequence[str]) -> None:
        own, sequence = hparams[FeatureHParams], hparams[SequenceHParams]
        is_plain = sequence == SequenceHParams(sequence.normalise) and sequence.normalise != "position"
        if own.centred or own.overlap < 0 or not is_plain:
            raise UserError(
                f"{type(model).__name__} hears a stream, so it cannot have centred, a frame_step above "
                "frame_length, normalise=position, dropped_rate, length or sr; choose another model"
            )
        self._stride = model.stride * own.step
        super().__init__(model, hparams, labels, self._stride)
        self.search_hop = max(self.timing.window // 8, 1)  # A word may lie anywhere in its window.

    def check(self, outputs: Any) -> None:
        require_shape(self._model, "logits", outputs, 1, *np.shape(outputs)[1:2], len(self._labels))

    def padded(self, waveform: Waveforms) -> Waveforms:
        """As at the start of a stream, and up to a whole step."""
        return jnp.pad(waveform, ((0, 0), (self._features.overlap, -waveform.shape[1] % self._stride)))

    def of_clip(self, outputs: Array, unscored: Int[Array, "B"] | None = None) -> Float[Array, "B K"]:
        if unscored is not None:
            is_scored = np.arange(outputs.shape[1])[None] >= unscored[:, None] // self._stride
            outputs = jnp.where(is_scored[..., None], outputs, -jnp.inf)
        return self._pooled(outputs)

    def of_hops(self, spotted: Spotted, hops: int) -> Scored:
        """Pools the frames of each hop. A word's place is the one that its best frame gives."""
        rows, _, count = spotted.logits.shape
        frames = spotted.logits.reshape(rows, hops, -1, count)
        if spotted.ago is None:
            return Scored(self._pooled(frames))
        later = np.linspace(self.timing.hop / self.timing.rate, 0, frames.shape[2] + 1, dtype=np.float32)
        ago = spotted.ago.reshape(*frames.shape, 2) + later[None, None, 1:, None, None]
        is_best = frames == frames.max(2, keepdims=True)
        return Scored(self._pooled(frames), jnp.where(is_best[..., None], ago.clip(0), 0).max(2))

    def _pooled(self, frames: Float[Array, "... T K"]) -> Float[Array, "... K"]:
        """`silence` and `unknown` share a logit of 0 between them, by whether anything was said."""
        best = frames.astype(jnp.float32).max(-2)
        if not {SILENCE, UNKNOWN} <= set(self._labels):
            return best
        signs = np.array([(label == UNKNOWN) - (label == SILENCE) for label in self._labels], np.float32)
        signs = np.expand_dims(signs, list(range(best.ndim - 1)))
        said = best[..., self._labels.index(UNKNOWN), None]
        return jnp.where(signs == 0, best, jax.nn.log_sigmoid(signs * said))

    def further_loss(self, logits: Float[Array, "B K"], label: Int[Array, "B"], weight: Array) -> Any:
        """In a keyword's clip the others must stay low too, since in a stream one might fire first."""
        is_keyword = ~np.isin(self._labels, (SILENCE, UNKNOWN))
        if is_keyword.all():
            return 0
        is_rival = is_keyword[None] & (np.arange(len(is_keyword))[None] != label[:, None])
        return (jax.nn.softplus(logits) * is_rival * (weight * jnp.asarray(is_keyword)[label])[:, None]).sum()

    def listener(self, thresholds: Sequence[float], shape: Callable[[Array], Array]) -> Listener:
        def memory() -> Any:
            step = self.padded(jnp.zeros((1, self._stride)))
            return self._model.initial_memory(shape(features.compute(step, self._features, self.timing.rate)))

        return StreamListener(self.timing, self._features, thresholds, jax.eval_shape(memory))


def hearing_for(model: Any, hparams: HParams, labels: Sequence[str]) -> Any:
    if follows(model, StreamingClassifier):
        return ByFrame(model, hparams, labels)
    if hparams[ContextHParams] != ContextHParams():
        raise UserError(
            f"context_ms and tail_ms are for a streaming model, which {type(model).__name__} is not"
        )
    return ByWindow(model, hparams, labels)
