"""From the words of windows to segments: joining windows that overlap, and dividing words into sentences."""

import itertools
import re
from collections.abc import Iterator, Sequence

from jaxspeech.tasks.transcription.transcript import Segment, Word

_SAME_TIME = 0.4
_LONG_PAUSE, _MOST_SECONDS, _MOST_CHARACTERS = 1.5, 8.0, 84
_ENDS_SENTENCE = re.compile(r"[.?!\u3002\uff01\uff1f\u061f\u0964][\"'\u201d\u00bb)]*$")
_ABBREVIATION = re.compile(r"\s*(Mrs?|Ms|Dr|St|Prof|vs|[A-HJ-Z]|(\w\.)+\w)\.")


def joined(earlier: Sequence[Word], later: Sequence[Word], start: float, stop: float) -> list[Word]:
    """The words of two windows that both heard the seconds from `start` to `stop`, each word once.

    Either window may have garbled a word at its edge. So they change over at the word nearest the middle
    that both have at the same time, or else at the middle.
    """
    middle = (start + stop) / 2
    shared = [
        (abs(_middle(a) - middle) + 10 * abs(_middle(a) - _middle(b)), i, j)
        for (i, a), (j, b) in itertools.product(enumerate(earlier), enumerate(later))
        if abs(_middle(a) - _middle(b)) < _SAME_TIME and _letters(a) == _letters(b)
    ]
    if shared:
        _, i, j = min(shared)
        return [*earlier[:i], later[j]._replace(text=earlier[i].text), *later[j + 1 :]]
    before, after = [x for x in earlier if _middle(x) < middle], [x for x in later if _middle(x) >= middle]
    if not any(_middle(x) < stop for x in later):  # Only one of them made anything out there.
        return [*earlier, *later]
    return [*before, *after] if any(_middle(x) >= start for x in earlier) else [*earlier, *later]


def segments(words: Sequence[Word], language: str, channel: int) -> Iterator[Segment]:
    """A segment for each sentence, or several for a long one. The words still have their leading spaces."""
    ends = [n for n in range(1, len(words)) if _divides(words[n - 1], words[n])]
    for first, stop in itertools.pairwise([0, *ends, len(words)] if words else []):
        for own in _short_parts(words[first:stop]):
            text, bare = "".join(x.text for x in own).strip(), [x._replace(text=x.text.strip()) for x in own]
            yield Segment(own[0].start, own[-1].end, text, language, channel, bare)


def in_order(words: Sequence[Word], start: float) -> list[Word]:
    """The words with times that never run backwards from `start`, and that last at least 10 ms."""
    ordered = []
    for word in words:
        first = round(max(word.start, start), 2)
        start = round(max(word.end, first + 0.01), 2)
        ordered.append(Word(first, start, word.text))
    return ordered


def _divides(before: Word, after: Word) -> bool:
    ends_sentence = _ENDS_SENTENCE.search(before.text) and not _ABBREVIATION.fullmatch(before.text)
    return bool(ends_sentence) or after.start - before.end > _LONG_PAUSE


def _short_parts(words: Sequence[Word]) -> list[Sequence[Word]]:
    """Divides a long sentence near its middle, at a pause or a comma if there is one."""
    fits = (
        sum(len(x.text) for x in words) <= _MOST_CHARACTERS
        and words[-1].end - words[0].start <= _MOST_SECONDS
    )
    if fits or len(words) == 1:
        return [words]

    def merit(n: int) -> float:
        pause, has_mark = words[n].start - words[n - 1].end, not words[n - 1].text[-1].isalnum()
        return min(pause, 0.5) + 0.4 * has_mark - 2 * abs(n / len(words) - 0.5)

    cut = max(range(1, len(words)), key=merit)
    return _short_parts(words[:cut]) + _short_parts(words[cut:])


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _letters(word: Word) -> str:
    return "".join(filter(str.isalnum, word.text)).casefold()
