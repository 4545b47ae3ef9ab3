"""A keyword detector that takes audio in pieces of any size."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxspeech.audio import clips, conversion
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.decoding.detection import NOTHING
from jaxspeech.decoding.listeners import Heard, Listener, State
from jaxspeech.errors import UserError, unknown_name
from jaxspeech.ops import cpu, forms
from jaxspeech.ops.per_device import platform
from jaxspeech.text.reading import normalise

Thresholds = float | Mapping[str, float] | None
_BEFORE_WINDOW = 0.3
"""A word may begin this many seconds before the last window, since the detector fires a little late."""


@dataclasses.dataclass(frozen=True)
class Detection:
    """A keyword that was heard.

    Attributes:
      time: The seconds from the start of the stream at which the detector fired.
      channel: Where it was heard first, counting from 0 through all the tracks of a file.
      start: The seconds at which the word began.
      end: Those at which it ended, or `time` if it had not ended yet.
    """

    time: float
    label: str
    score: float
    channel: int = 0
    start: float = 0.0
    end: float = 0.0


def thresholds_of(
    labels: Sequence[str], stored: float, given: Thresholds, words: Sequence[str] | None
) -> tuple[float, ...]:
    """A threshold for each label, which is infinite for those that are not listened for."""
    keywords = [label for label in labels if label not in (SILENCE, UNKNOWN)]
    chosen = (
        keywords if words is None else [normalise(x) for x in ([words] if isinstance(words, str) else words)]
    )
    if not chosen:
        raise UserError(f"words is empty; choose from: {', '.join(keywords)}")
    by_word = (
        given if isinstance(given, Mapping) else dict.fromkeys(chosen, stored if given is None else given)
    )
    by_word = {normalise(word): value for word, value in by_word.items()}
    for word in (*chosen, *by_word):
        if word not in keywords:
            raise unknown_name("word", word, keywords)
        if word not in chosen:
            raise UserError(f"{word!r} has a threshold, but is not among the words to listen for")
        if not 0 < by_word.get(word, stored) <= 1:
            raise UserError(f"the threshold must be above 0 and at most 1, not {by_word[word]}")
    return tuple(by_word.get(label, stored) if label in chosen else math.inf for label in labels)


class Detector:
    """Hears keywords in a stream of audio that arrives in pieces of any size. Get one from `Run.detector`.

    Use `listen` for a whole stream, or `feed` and `finish` as audio arrives. Each channel is heard on its
    own, on one device. `initial_state` and `step` do the same as pure functions, for use under `jax.jit`.

    >>> import jaxspeech
    >>> detector = jaxspeech.load("pretrained").detector(threshold=0.9)
    >>> detector.feed(np.zeros(detector.sample_rate, np.int16)) + detector.finish()  # Silence has no words.
    []

    Attributes:
      sample_rate: The rate that the audio must have, in Hz.
      thresholds: For each word that it listens for, the lowest score that counts.
      threshold: The lowest of those.
      hop: The number of samples that `step` takes.
      labels: The name of each label number that `step` gives.
    """

    def __init__(
        self, listener: Listener, classify: Callable[..., Any], variables: Any, labels: Sequence[str]
    ) -> None:
        """`classify(variables, ...)` is the listener's model. It is kept, so it must hold no weights."""
        self._listener, self.labels = listener, list(labels)
        self.thresholds = {x: own for x, own in zip(labels, listener.thresholds, strict=True) if own <= 1}
        self.threshold = min(self.thresholds.values())
        self.sample_rate, self.hop = listener.timing.rate, listener.timing.hop
        self.portable_step = functools.partial(_step, listener, classify, variables)
        cpu_forms = tuple(cpu.forms_for(platform()).items())
        self._step = functools.partial(_step_here, cpu_forms, listener, classify, jax.device_put(variables))
        self.reset()

    def initial_state(self, streams: int = 1) -> State:
        """The state that `step` starts from, for this many streams at once."""
        return self._listener.initial_state(streams)

    def step(self, state: State, chunk: jax.Array | np.ndarray) -> tuple[State, Heard]:
        """Hears the next `hop` samples of each stream. It is pure, so it can be scanned or compiled.

        Args:
          state: From `initial_state`, or from the step before.
          chunk: Floats from -1 to 1, of the shape (streams, hop).

        Returns:
          The next state, and each stream's `label`, which is -1 if nothing fires, and `score`. For a taught
          phrase `ago` has the seconds since its start and since its end.
        """
        if chunk.shape != (wanted := (len(state.age), self.hop)) or chunk.dtype.kind != "f":
            raise UserError(
                f"a step takes floats of the shape {wanted}, not {chunk.dtype} of {chunk.shape}; "
                "`feed` takes any amount"
            )
        return self._step(state, chunk)

    def reset(self) -> None:
        """Forgets the stream."""
        self._start(channels=1)

    def _start(self, channels: int) -> None:
        self._state, self._hops = self.initial_state(channels), 0
        self._held = np.zeros((0, channels), np.int16)
        self._last = np.zeros(
            (self._listener.timing.window + int(_BEFORE_WINDOW * self.sample_rate), channels), np.int16
        )
        self._reported_until: dict[int, int] = {}

    def feed(self, samples: np.ndarray) -> list[Detection]:
        """The keywords heard in the next samples: int16 or floats, of shape (time,) or (time, channels)."""
        given = conversion.to_int16(conversion.to_float(np.asarray(samples)))
        if not len(given):
            return []
        if (channels := given.shape[1]) != (before := self._held.shape[1]):
            if self._hops or len(self._held):
                raise UserError(f"the stream had {before} channel(s), and now has {channels}; call reset()")
            self._start(channels)
        held = np.concatenate([self._held, given])
        whole = len(held) // self.hop * self.hop
        heard: list[Detection] = []
        for chunk in held[:whole].reshape(-1, self.hop, channels):
            self._state, outcome = self._step(self._state, chunk.T / np.float32(32768))
            self._hops, self._last = self._hops + 1, np.concatenate([self._last[self.hop :], chunk])
            heard += self._new_events(outcome)
        self._held = held[whole:].copy()
        return heard

    def _new_events(self, outcome: Heard) -> Iterator[Detection]:
        """A word that fires in several channels within the refractory time is one event."""
        labels, scores = np.asarray(outcome.label), np.asarray(outcome.score)
        for channel in np.argsort(-scores.round(5), kind="stable").tolist():
            label = int(labels[channel])
            if label != NOTHING and self._hops >= self._reported_until.get(label, 0):
                self._reported_until[label] = self._hops + max(self._listener.timing.refractory, 1)
                time = self._hops * self.hop / self.sample_rate
                start, end = (round(max(time - float(x), 0), 3) for x in self._ago(outcome, channel))
                yield Detection(time, self.labels[label], float(scores[channel]), channel, start, end)

    def _ago(self, outcome: Heard, channel: int) -> np.ndarray:
        """The word's place, from the model if that tells it, and otherwise from the level of the sound."""
        if outcome.ago is not None:
            return np.asarray(outcome.ago)[channel]
        last = self._last[-self._hops * self.hop :, channel]
        return (len(last) - np.array(clips.last_sound(last, self.sample_rate))) / self.sample_rate

    def finish(self) -> list[Detection]:
        """Ends the stream, and gives any keyword at its very end. The detector can then start another."""
        count = self._hops * self.hop + len(self._held)
        heard = self.feed(np.zeros((self._listener.timing.padding(count), self._held.shape[1]), np.int16))
        self.reset()
        length = count / self.sample_rate
        return [
            dataclasses.replace(
                x, time=min(x.time, length), start=min(x.start, length), end=min(x.end, length)
            )
            for x in heard
        ]

    def listen(self, chunks: Iterable[np.ndarray]) -> Iterator[Detection]:
        """Starts a new stream of `chunks`, as `feed` takes them, and yields each keyword once it is heard."""
        self.reset()
        for chunk in chunks:
            yield from self.feed(chunk)
        yield from self.finish()


def _step(listener: Listener, classify: Any, variables: Any, state: State, chunk: Any) -> tuple[State, Heard]:
    with jax.default_matmul_precision("float32"):
        return listener.step(functools.partial(classify, variables), state, chunk)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _step_here(cpu_forms: Any, *arguments: Any) -> tuple[State, Heard]:
    """`_step` with the ops that suit this device. Detectors of one model share the compiled program."""
    with forms.using(dict(cpu_forms)):
        return _step(*arguments)
