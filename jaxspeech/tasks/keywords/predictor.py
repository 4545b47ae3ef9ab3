"""Labelling audio files and arrays with a trained classifier."""

import csv
import dataclasses
import functools
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxspeech.audio import clips
from jaxspeech.config.hparams import Overrides
from jaxspeech.data.base import Problem
from jaxspeech.data.batches import Split
from jaxspeech.data.keywords.problem import Keywords
from jaxspeech.decoding.detection import DetectionHParams, Trace
from jaxspeech.decoding.listeners import Listener, State
from jaxspeech.ops.padding import pad_rows
from jaxspeech.parallel.devices import Devices
from jaxspeech.tasks.audio_inputs import AudioPredictor
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.keywords.stream_scores import Streams
from jaxspeech.tasks.keywords.word_search import WordSearch

_WINDOWS, _HOPS = 16, 80
_FORMULA_STARTS = tuple("=+-@＝＋－＠")  # noqa: RUF001


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The likeliest label of one clip. `fname` is None for an array."""

    fname: str | None
    label: str
    probability: float
    probabilities: dict[str, float] = dataclasses.field(repr=False)


class Labeller(AudioPredictor):
    """The predictor of a `Classification` task."""

    def __init__(self, task: Any, variables: Variables, devices: Devices) -> None:
        self._variables, self._devices, self._labels = variables, devices, task.labels
        self._task, self._timing = task, task.hearing.timing
        self._wanted_per_hour = task.hparams[DetectionHParams].false_alarms_per_hour
        self._probabilities = devices.cached_jit(_probabilities, task.logits)
        search = WordSearch(self._classify_windows, task.labels, task.clip, task.hearing.search_hop)
        super().__init__(task.clip.sample_rate, search)

    def streams(self, problem: Problem | None, split: Split) -> Streams | None:
        """What scores detection on the split, or None if it has no negatives."""
        if not (isinstance(problem, Keywords) and problem.negatives.recordings[split]):
            return None
        return Streams(self.trace, problem, self._labels, self.rate)

    def score(
        self, problem: Problem, split: Split, max_batches: int | None, options: Overrides
    ) -> dict[str, Any]:
        scores, streams = super().score(problem, split, max_batches, options), self.streams(problem, split)
        most = max_batches and max_batches * _WINDOWS
        return scores | (streams.scores(split, self._task.threshold, most) if streams else {})

    def calibrate(self, problem: Problem) -> dict[str, Any]:
        streams = self.streams(problem, "valid")
        return {"threshold": streams.threshold(self._wanted_per_hour)} if streams else {}

    def trace(self, samples: np.ndarray) -> Trace:
        timing = self._timing
        padded = np.pad(samples, (0, timing.padding(len(samples))))
        if self._task.hearing.is_streaming:
            return Trace(self._classify_hops(padded), timing, self._task.is_keyword)
        windows = sliding_window_view(np.pad(padded, (timing.window - timing.hop, 0)), timing.window)
        return Trace(self._classify_windows(windows[:: timing.hop]), timing, self._task.is_keyword)

    def _classify_hops(self, samples: np.ndarray) -> np.ndarray:
        """A streaming model's probabilities after each hop."""
        listener, size = self._task.listener((1.0,) * len(self._labels)), _HOPS * self._timing.hop
        hear, found = self._devices.cached_jit(_hear, listener, self._task.hear), []
        state = self._devices.put_rows(listener.initial_state(1))
        for start in range(0, len(samples), size):
            chunk = self._devices.put_rows(clips.window(samples, start, size)[None])
            state, probabilities = hear(self._variables, state, chunk)
            found.append(self._devices.fetch(probabilities)[0])
        return np.concatenate(found)[: len(samples) // self._timing.hop]

    def _classify_windows(self, windows: np.ndarray) -> np.ndarray:
        starts = range(0, len(windows), _WINDOWS)
        return np.concatenate([self._classify(windows[i : i + _WINDOWS], _WINDOWS) for i in starts])

    def _classify(self, audio: np.ndarray, rows: int) -> np.ndarray:
        placed = self._devices.put_rows(pad_rows(audio, rows))
        return self._devices.fetch(self._probabilities(self._variables, placed))[: len(audio)]

    def _predict_batch(self, names: Sequence[Any], audio: Sequence[np.ndarray], rows: int) -> Iterable[Any]:
        for name, row in zip(names, self._classify(np.stack(audio), rows), strict=True):
            every = dict(zip(self._labels, row.tolist(), strict=True))
            yield Labelled(name, self._labels[row.argmax()], float(row.max()), every)

    def _as_lines(self, results: Iterable[Labelled]) -> Iterator[str]:
        yield csv_line("fname", "label", "probability")
        for result in results:
            yield csv_line(result.fname, result.label, f"{result.probability:.6f}")


def _probabilities(logits: Callable[..., jax.Array], variables: Variables, audio: jax.Array) -> jax.Array:
    return jax.nn.softmax(logits(variables, audio))


def _hear(listener: Listener, model: Any, variables: Variables, state: State, audio: jax.Array) -> Any:
    state, scored = listener.hear(functools.partial(model, variables), state, audio / 32768)
    return state, jax.nn.softmax(scored.logits)


def csv_line(path: str | None, *fields: str) -> str:
    """A path and other fields, quoted as CSV needs, without a line ending.

    So that a spreadsheet runs no cell as a formula, a path like one gets `./` in front, and a field `'`.
    """

    def as_text(cell: str, prefix: str) -> str:
        return prefix + cell if cell.lstrip().startswith(_FORMULA_STARTS) else cell

    line = io.StringIO()
    csv.writer(line).writerow([as_text(path or "", "./"), *(as_text(field, "'") for field in fields)])
    return line.getvalue().removesuffix("\r\n")
