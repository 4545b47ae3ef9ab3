"""The words in windows, with Whisper's known faults put right.

It writes words for sound that has none, so a doubtful window needs its own confidence too. It falls into
loops, so such a window is decoded again in halves. And it skips sentences, so speech that got no words is
decoded again on its own.
"""

import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxspeech.audio.whisper_window import POSITION_SAMPLES
from jaxspeech.decoding import alignment
from jaxspeech.decoding.windows import FRAME_RATE, SPEECH, Window
from jaxspeech.tasks.text_inputs import groups
from jaxspeech.tasks.transcription.reader import Language, Reader, Reading
from jaxspeech.tasks.transcription.transcript import Word

_LIKELY, _CERTAIN = 0.95, 0.99
"""A frame's probabilities of speech."""
_MOST_COMPRESSION = 2.4
"""Text that zlib shrinks by more than this is a loop, as in Whisper's paper."""
_SHORTEST_HALVED = 2 * FRAME_RATE
_SKIPPED_FRAMES = FRAME_RATE
_LOOP = re.compile(r"(.+?)\1{2,}.*", re.DOTALL)


class Job(NamedTuple):
    """A window, and its recording's language. `stands_alone` if no other window's language depends on it."""

    window: Window
    language: Language
    stands_alone: bool = True


class Recognised(NamedTuple):
    words: list[Word]
    language: str


def recognise(reader: Reader, jobs: Sequence[Job], *, checks_speech: bool) -> list[Recognised]:
    """Each window's words. With `checks_speech`, they are checked against where it has speech."""
    found, again = [], list[tuple[int, Job]]()
    for index, ((window, *_), reading) in enumerate(zip(jobs, _read(reader, jobs), strict=True)):
        words, parts = _settle(reader, window, reading, checks_speech)
        found.append(Recognised(words, reading.language))
        again += [(index, Job(part, Language(reading.language))) for part in parts]
    if again:
        # A model may take speech that is in its prompt as written already, and skip it again.
        retried = recognise(reader.without_prompt(), [job for _, job in again], checks_speech=checks_speech)
        for (index, _), own in zip(again, retried, strict=True):
            found[index].words.extend(own.words)
    return [Recognised(sorted(words, key=lambda word: word.start), language) for words, language in found]


def _read(reader: Reader, jobs: Sequence[Job]) -> list[Reading]:
    """A batch takes as long as its longest text, so windows of like length go together."""
    order = sorted(range(len(jobs)), key=lambda i: jobs[i].stands_alone * len(jobs[i].window.speech))
    readings: dict[int, Reading] = {}
    for batch in groups(order, reader.capacity):
        windows, languages, _ = zip(*(jobs[i] for i in batch), strict=True)
        readings.update(zip(batch, reader.read(windows, languages), strict=True))
    return [readings[i] for i in range(len(jobs))]


def _settle(
    reader: Reader, window: Window, reading: Reading, checks_speech: bool
) -> tuple[list[Word], list[Window]]:
    """The words to keep of one reading, and the parts of its window to decode again."""
    (ids, _, attention), tokenizer = reading.hypothesis, reader.tokenizer
    has_ended, text = ids[-1] == tokenizer.end, tokenizer.decode(ids).encode()
    is_loop = not has_ended or len(text) > _MOST_COMPRESSION * len(zlib.compress(text))
    if checks_speech and not _has_speech(window, reading, is_loop):
        return [], []
    has_words, can_halve = any(map(str.isalnum, text.decode())), len(window.speech) >= _SHORTEST_HALVED
    if can_halve and (is_loop or (checks_speech and not has_words)):
        return [], window.halves()
    if not has_words:
        return [], []
    ids = ids[:-1] if has_ended else list(map(ord, _LOOP.sub(r"\1", "".join(map(chr, ids)))))
    spans = alignment.spans(attention[: len(ids) + 1, : len(window.speech)], window.speech)
    spelt = tokenizer.words(ids, "en" if reader.task == "translate" else reading.language)
    frames = [alignment.extent(spans[places], window.speech > SPEECH) for _, places in spelt]
    whole_frames = len(window.samples) // POSITION_SAMPLES
    times = (window.start + np.reshape(frames, (-1, 2)).clip(max=whole_frames)) / FRAME_RATE
    words = [Word(start, end, text) for (start, end), (text, _) in zip(times.tolist(), spelt, strict=True)]
    # A translation has its words in another order than the speech, so its gaps tell nothing.
    return words, list(_skipped(window, frames)) if checks_speech and reader.task == "transcribe" else []


def _has_speech(window: Window, reading: Reading, is_loop: bool) -> bool:
    """The less sure the speech finder is, the surer the model must be. A loop's own score means nothing."""
    spoken, certain = ((window.speech > p).sum() / FRAME_RATE for p in (SPEECH, _CERTAIN))
    log_prob = reading.hypothesis.score / len(reading.hypothesis.ids)
    if is_loop or certain >= 2:
        return certain >= min(0.5, spoken / 3)
    if certain >= 0.06:
        return reading.no_speech < 0.4 or log_prob > -1
    return reading.no_speech < 0.3 and log_prob > -0.7


def _skipped(window: Window, words: Sequence[tuple[int, int]]) -> Iterator[Window]:
    """The parts of a window that have a second of speech, and that lie between its words."""
    edges = [0, *itertools.chain(*words), len(window.speech)]
    for first, stop in zip(edges[::2], edges[1::2], strict=True):
        is_part = stop - first < len(window.speech)
        if is_part and (window.speech[first:stop] > _LIKELY).sum() >= _SKIPPED_FRAMES:
            yield window.part(first, stop).trimmed() or window
