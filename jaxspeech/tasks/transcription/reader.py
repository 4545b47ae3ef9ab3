"""Decoding batches of windows on the devices."""

import collections
import copy
import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.audio import clips
from jaxspeech.audio.whisper_window import WindowHParams
from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams, Hypothesis
from jaxspeech.decoding.speech import Allowed, Listener, Writer
from jaxspeech.decoding.windows import FRAME_RATE, SPEECH, Window
from jaxspeech.errors import UserError
from jaxspeech.ops.precision import Precision
from jaxspeech.parallel.devices import Devices
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.transcription.batching import Batching
from jaxspeech.tasks.transcription.options import TranscribeOptions
from jaxspeech.text.whisper_tokens import WhisperTokenizer

_TOKENS_A_SECOND = 40
"""More than anyone says, even in a script that takes three tokens for a character."""
_SURE_LANGUAGE, _ENOUGH_FRAMES = 0.9, 3 * FRAME_RATE


@dataclasses.dataclass
class Language:
    """The language of one recording: the one that was given, or the one that its windows suggest."""

    given: str | None
    _evidence: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def choose(self, probabilities: dict[str, float], frames: int) -> str:
        """The next window's. Only a long and clear one may differ from the recording so far."""
        if self.given:
            return self.given
        self._evidence.update({code: frames * p for code, p in probabilities.items()})
        own = max(probabilities, key=lambda code: probabilities[code])
        is_clear = probabilities[own] > _SURE_LANGUAGE and frames >= _ENOUGH_FRAMES
        return own if is_clear else self._evidence.most_common(1)[0][0]


class Reading(NamedTuple):
    """A window's likeliest text, and the model's own probability that there is no speech in it."""

    hypothesis: Hypothesis
    language: str
    no_speech: float


class Reader:
    """A model on the devices, with the options of one call."""

    def __init__(
        self,
        model: Any,
        variables: Variables,
        devices: Devices,
        precision: Precision,
        tokenizer: WhisperTokenizer,
        sizes: WindowHParams,
        task: str,
        options: TranscribeOptions,
    ) -> None:
        self._variables, self._devices, self._sizes = variables, devices, sizes
        self.tokenizer, self.task = tokenizer, task
        prompt, half = tokenizer.encode(options.prompt), sizes.max_target_positions // 2
        if len(prompt) >= half:
            raise UserError(f"the prompt has {len(prompt)} tokens, but at most {half - 1} fit; shorten it")
        self._prompt = [tokenizer.control("startofprev"), *prompt] if prompt else []
        opening = len(self._prompt) + len(tokenizer.opening(next(iter(tokenizer.languages), "en"), task))
        self._steps = min(half, sizes.max_target_positions - opening)
        asked = tokenizer.no_speech, *tokenizer.languages.values()
        search = BeamHParams(beam_size=options.beam_size, retire_finished=True)
        listener = Listener(model, sizes.num_mel_bins, tokenizer.start, asked)
        heads = tuple(map(tuple, tokenizer.generation.get("alignment_heads") or ()))
        writer = Writer(model, search, self._steps, tokenizer.end, heads, sizes.max_source_positions)
        self._listen = devices.cached_jit(Listener.listen, listener, precision=precision)
        self._write = devices.cached_jit(Writer.write, writer, precision=precision)
        self._allowed = Allowed(*tokenizer.allowed(sizes.vocab_size))
        silence = np.zeros((devices.padded(1), sizes.window_samples), np.int16)
        encoded = self._listen.eval_shape(variables, devices.put_rows(silence)).source
        self._batching = Batching.of(devices, options.batch_size, encoded)
        self.capacity = self._batching.threads * self._batching.size

    def without_prompt(self) -> "Reader":
        plain = copy.copy(self)
        plain._prompt = []
        return plain

    def read(self, windows: Sequence[Window], languages: Sequence[Language]) -> list[Reading]:
        """Up to `capacity` windows. Those of one recording must come in their order."""
        batching, sources, firsts = self._batching, [], []
        with ThreadPoolExecutor(batching.threads) as pool:
            for source, first in pool.map(
                self._hear, (windows[x] for x in batching.for_encoder(len(windows)))
            ):
                sources.append(source)
                firsts.append(first)
            first = np.concatenate(firsts, dtype=np.float64)
            codes = list(map(self._language, windows, languages, first[:, 1:]))
            batches = [
                pool.submit(self._spell, batching.take(sources, len(codes[part])), windows[part], codes[part])
                for part in batching.for_decoder(len(windows))
            ]
            return list(map(Reading, (x for batch in batches for x in batch.result()), codes, first[:, 0]))

    def _hear(self, windows: Sequence[Window]) -> tuple[Any, np.ndarray]:
        samples = [clips.window(window.samples, 0, self._sizes.window_samples) for window in windows]
        source, first = self._listen(self._variables, *self._batching.placed(samples))
        return source, self._devices.fetch(first)

    def _language(self, window: Window, language: Language, scores: np.ndarray) -> str:
        probabilities = dict(zip(self.tokenizer.languages, scores / (scores.sum() + 1e-30), strict=True))
        return language.choose(probabilities or {"en": 1}, int((window.speech > SPEECH).sum()))

    def _spell(self, source: Any, windows: Sequence[Window], codes: Sequence[str]) -> list[Hypothesis]:
        openings = [self._prompt + self.tokenizer.opening(code, self.task) for code in codes]
        limits = [min(self._steps, 16 + _TOKENS_A_SECOND * len(x.speech) // FRAME_RATE) for x in windows]
        rows = self._batching.placed(openings, limits)
        trace = self._devices.fetch(self._write(self._variables, self._allowed, source, *rows))
        return [beam.hypotheses(trace, row, limit, 1)[0] for row, limit in enumerate(limits)]
