"""A detector's pure step over explicit state: for models of whole windows, and for streaming models."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.audio import features
from jaxspeech.audio.features import FeatureHParams, Features
from jaxspeech.decoding.detection import NOTHING, Timing, best_label, fire
from jaxspeech.ops.shapes import Array, Float, Int


class State(NamedTuple):
    """What a detector keeps between hops. It is all zeros at the start of a stream.

    Attributes:
      samples: The recent samples that the next features need.
      frames: What is kept of earlier frames: a window's features, or a streaming model's memory.
      recent: The last hops' probabilities.
      age: Hops so far, up to the first that may fire.
      wait: Hops until an event is allowed again.
    """

    samples: Float[Array, "B L"]
    frames: Float[Array, "B ..."]
    recent: Float[Array, "B S K"]
    age: Int[Array, "B"]
    wait: Int[Array, "B"]


class Heard(NamedTuple):
    """The outcome of a hop.

    Attributes:
      label: The keyword that fires, or -1.
      score: The best keyword's, whether it fires or not.
      ago: The seconds from that word's start, and from its end, to the hop's end; if the model tells them.
    """

    label: Int[Array, "B"]
    score: Float[Array, "B"]
    ago: Float[Array, "B 2"] | None = None


class Scored(NamedTuple):
    """What a model makes of each of N hops. `ago` is as in `Heard`."""

    logits: Float[Array, "B N K"]
    ago: Float[Array, "B N K 2"] | None = None


class Listener(abc.ABC):
    """The step, for B streams at once. A label whose threshold is infinite is never heard."""

    def __init__(self, timing: Timing, own: FeatureHParams, thresholds: Sequence[float]) -> None:
        self.timing, self._features, self.thresholds = timing, own, tuple(thresholds)

    @abc.abstractmethod
    def _kept(self) -> tuple[int, tuple[int, ...]]:
        """The number of `State.samples`, and the shape of one stream's `State.frames`."""

    @abc.abstractmethod
    def hear(
        self, model: Callable[..., Any], state: State, chunk: Float[Array, "B L"]
    ) -> tuple[State, Scored]:
        """The state with new `samples` and `frames`, and the model's outputs."""

    def initial_state(self, rows: int) -> State:
        (samples, frames), (age, wait) = self._kept(), jnp.zeros((2, rows), jnp.int32)
        recent = jnp.zeros((rows, self.timing.smoothing, len(self.thresholds)))
        return State(jnp.zeros((rows, samples)), jnp.zeros((rows, *frames)), recent, age, wait)

    def step(
        self, model: Callable[..., Any], state: State, chunk: Float[Array, "B hop"]
    ) -> tuple[State, Heard]:
        """A sample that is not finite counts as 0."""
        state, scored = self.hear(model, state, jnp.where(abs(chunk) < np.inf, chunk, 0))
        recent = jnp.concatenate([state.recent[:, 1:], jax.nn.softmax(scored.logits)], axis=1)
        thresholds = np.array([self.thresholds], np.float32)
        scores = jnp.where(np.isfinite(thresholds), recent.mean(1), -1)
        is_high = scores >= thresholds
        label = best_label(jnp.where(is_high, scores, scores - 2))
        is_best = label[:, None] == np.arange(len(self.thresholds), dtype=np.int32)[None]
        age = jnp.minimum(state.age + 1, self.timing.first)
        wait, fires = fire(state.wait, (age == self.timing.first) & ((1.0 * is_high).max(1) > 0), self.timing)
        ago = None if scored.ago is None else (scored.ago[:, 0] * is_best[..., None]).sum(1)
        heard = Heard(jnp.where(fires, label, NOTHING), (scores * is_best).sum(1), ago)
        return state._replace(recent=recent, age=age, wait=wait), heard

    def _compute(self, samples: Float[Array, "B L"]) -> Features:
        return features.compute(samples, self._features, self.timing.rate)


class WindowListener(Listener):
    """`model` maps the newest window's features to logits. Frames that windows share are computed once."""

    @property
    def _shared_frames(self) -> int:
        """A window's frames; or 0, if they depend on where it starts."""
        own = self._features
        shares = own.features != "raw" and not own.centred and own.frame_step <= own.frame_length
        return own.steps(self.timing.window) if shares and not self.timing.hop % own.frame_step else 0

    def _kept(self) -> tuple[int, tuple[int, ...]]:
        frame = jax.eval_shape(self._compute, jnp.zeros((1, self.timing.window))).shape[2:]
        used = self._shared_frames * self._features.frame_step or self.timing.hop
        return self.timing.window - used, (self._shared_frames, *frame)

    def hear(
        self, model: Callable[..., Any], state: State, chunk: Float[Array, "B hop"]
    ) -> tuple[State, Scored]:
        samples = jnp.concatenate([state.samples, chunk], axis=1)
        window, frames = self._compute(samples), state.frames
        if self._shared_frames:
            silence = self._compute(jnp.zeros((1, self._features.frame_length)))
            before = jnp.where(state.age[:, None, None, None] > 0, frames, silence)
            window = frames = jnp.concatenate([before, window], axis=1)[:, -self._shared_frames :]
        return state._replace(samples=samples[:, self.timing.hop :], frames=frames), Scored(
            model(window)[:, None]
        )


class StreamListener(Listener):
    """`model(features, memory, hops)` gives `Scored` and the next memory. It can hear many hops at once.

    Args:
      memory: The shapes of the model's memory for one stream. The state holds it as one flat array.
    """

    def __init__(self, timing: Timing, own: FeatureHParams, thresholds: Sequence[float], memory: Any) -> None:
        super().__init__(timing, own, thresholds)
        self._parts, self._tree = jax.tree.flatten(memory)

    def _kept(self) -> tuple[int, tuple[int, ...]]:
        return self._features.overlap, (sum(math.prod(part.shape) for part in self._parts),)

    def hear(
        self, model: Callable[..., Any], state: State, chunk: Float[Array, "B L"]
    ) -> tuple[State, Scored]:
        samples, (rows, length) = jnp.concatenate([state.samples, chunk], axis=1), chunk.shape
        flat = jnp.split(
            state.frames, np.cumsum([math.prod(part.shape) for part in self._parts[:-1]], dtype=int), axis=1
        )
        parts = [x.reshape(rows, *part.shape[1:]) for x, part in zip(flat, self._parts, strict=True)]
        scored, memory = model(
            self._compute(samples), jax.tree.unflatten(self._tree, parts), length // self.timing.hop
        )
        frames = jnp.concatenate([x.reshape(rows, -1) for x in jax.tree.leaves(memory)], axis=1)
        return state._replace(samples=samples[:, length:], frames=frames), scored
