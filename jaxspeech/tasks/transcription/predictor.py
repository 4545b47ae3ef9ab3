"""Transcribing recordings of any length, as a stream of segments."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxspeech import console
from jaxspeech.audio import conversion, files, folders
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.config.hparams import HParams, Overrides
from jaxspeech.data.base import Example
from jaxspeech.data.batches import Split
from jaxspeech.data.transcripts.hparams import SpeechHParams
from jaxspeech.decoding import windows
from jaxspeech.decoding.windows import FRAME_RATE, Stretch
from jaxspeech.errors import UserError
from jaxspeech.tasks.predictor import Predictor, all_or_raise
from jaxspeech.tasks.transcription import output, scoring
from jaxspeech.tasks.transcription.draft import Draft
from jaxspeech.tasks.transcription.options import TranscribeOptions
from jaxspeech.tasks.transcription.reader import Language, Reader
from jaxspeech.tasks.transcription.recognising import Job, recognise
from jaxspeech.tasks.transcription.transcript import Transcript

_SORTED_BATCHES = 2
"""Short recordings are read this many batches ahead, and sorted by length."""


class Input(NamedTuple):
    """A recording: a file, or samples. `language` is its own, if it has one."""

    name: str | None
    samples: np.ndarray | None = None
    language: str | None = None

    def blocks(self) -> Iterable[np.ndarray]:
        return files.stream(self.name or "", SAMPLE_RATE) if self.samples is None else [self.samples]

    def seconds(self) -> float:
        if self.samples is None:
            return files.rough_seconds(self.name or "")
        return len(self.samples) / SAMPLE_RATE


@dataclasses.dataclass(eq=False, repr=False)
class Transcriber(Predictor):
    """`make_reader` takes the task and the options, and `frames` is the length of the model's window."""

    make_reader: Callable[[str, TranscribeOptions], Reader]
    _defaults: SpeechHParams
    _frames: int

    def predict(self, inputs: Any, options: Overrides) -> list[Transcript]:
        rate, given = self._options(options)[TranscribeOptions].sample_rate or SAMPLE_RATE, list[Input]()
        for item in [inputs] if isinstance(inputs, str | os.PathLike) or hasattr(inputs, "shape") else inputs:
            if isinstance(item, str | os.PathLike):
                given += map(Input, folders.search(os.fspath(item)))
            else:
                given.append(Input(None, conversion.from_array(np.asarray(item), rate, SAMPLE_RATE)))
        return all_or_raise(self._results(given, options))

    def lines(self, paths: Sequence[str], options: Overrides) -> Iterator[str | UserError]:
        for result in (draft.result for draft in self.from_files(output.recordings(paths), options)):
            if result:
                yield result if isinstance(result, UserError) else result.format("json").removesuffix("\n")

    def from_files(self, names: Sequence[str], options: Overrides) -> Iterator[Draft]:
        """`drafts` for a command line."""
        if self._options(options)[TranscribeOptions].sample_rate:
            raise UserError("decode hparam 'sample_rate' is for arrays in Python; a file tells its own rate")
        return self.drafts(list(map(Input, names)), options)

    def decodes(self, examples: Iterable[Example], options: Overrides) -> Iterator[str]:
        given = [Input(name, samples[:, None]) for name, samples, _ in examples]
        return map(str, self._results(given, options))

    def score(
        self, problem: Any, split: Split, max_batches: int | None, options: Overrides
    ) -> dict[str, Any]:
        """The error rates of the very text that `transcribe` gives, when it is told the language."""
        examples, languages = problem.references(split, max_batches)
        given = [Input(x.name, x.input[:, None], code) for x, code in zip(examples, languages, strict=True)]
        texts = [result.text for result in all_or_raise(self._results(given, options))]
        is_translated = self._options(options)[SpeechHParams].task == "translate"
        written = ["en" if is_translated else code for code in languages]
        return scoring.error_rates([example.reference for example in examples], texts, written)

    def drafts(self, inputs: Sequence[Input], options: Overrides) -> Iterator[Draft]:
        """Each recording in turn, whenever more of it is done. An unusable one has an error as its result."""
        chosen = self._options(options)
        speech, own = chosen[SpeechHParams], chosen[TranscribeOptions]
        reader = self.make_reader(speech.task, own)
        given = speech.language and reader.tokenizer.language(speech.language)
        finder = windows.find_speech if own.find_speech else windows.all_speech
        events = (event for each in inputs for event in self._events(each, given, finder))
        with console.progress("seconds heard", math.ceil(sum(each.seconds() for each in inputs))) as report:
            done = 0
            for group in _groups(events, reader.capacity):
                jobs = [job for _, _, own_jobs in group for job in own_jobs]
                found = iter(recognise(reader, jobs, checks_speech=own.find_speech))
                for draft, event, own_jobs in group:
                    if isinstance(event, Stretch):
                        draft.add(event, {job.window.channel: next(found) for job in own_jobs})
                        report((done + draft.frames) // FRAME_RATE)
                    else:
                        draft.result, done = event or draft.finished(), done + draft.frames
                    yield draft

    def _events(self, given: Input, language: str | None, finder: windows.Finder) -> Iterator["_Event"]:
        draft = Draft(given.name, Language(given.language or language))
        try:
            for stretch in windows.stretches(given.blocks(), self._frames, finder):
                is_whole = stretch.is_whole and len(stretch.windows) == 1
                yield draft, stretch, [Job(window, draft.language, is_whole) for window in stretch.windows]
        except UserError as error:
            yield draft, error, []
        else:
            yield draft, None, []

    def _results(self, inputs: Sequence[Input], options: Overrides) -> Iterator[Transcript | UserError]:
        return (draft.result for draft in self.drafts(inputs, options) if draft.result)

    def _options(self, options: Overrides) -> HParams:
        return HParams([self._defaults, TranscribeOptions()]).replace(options)


_Event = tuple[Draft, Stretch | UserError | None, list[Job]]
"""A stretch of a recording with its windows, or the recording's end: None, or the error that ended it."""


def _groups(events: Iterable[_Event], capacity: int) -> Iterator[list[_Event]]:
    """Events with enough windows to fill batches. The first window goes alone, so that text comes soon."""
    group, room = [], 1
    for event in events:
        group.append(event)
        is_waiting = any(jobs for _, _, jobs in group)
        if is_waiting and isinstance(event[1], Stretch):  # Silence counts too, or it would hold the text up.
            room -= max(sum(1 if job.stands_alone else _SORTED_BATCHES for job in event[2]), 1)
        if room <= 0 or not is_waiting:
            yield group
            group, room = [], _SORTED_BATCHES * capacity if room <= 0 else room
    yield group
