"""The phrases to teach: how they sound, and what makes one impossible to hear."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from jaxspeech.data.keywords.hparams import SILENCE_FOLDERS, UNKNOWN
from jaxspeech.errors import UserError
from jaxspeech.models.phrase_matcher import chain
from jaxspeech.teaching import near_misses, voices
from jaxspeech.text import phones
from jaxspeech.text.reading import normalise

LONGEST_SECONDS = 3
_MOST_PHONES = 40
"""Nobody says more than these in that time."""
_SHORT, _PAUSES = 4, (6, 6)
"""A phrase of so few phones is part of many words, so it counts only between pauses of so many frames."""
_CONSONANTS_ALONE = re.compile(r"\b[b-df-hj-np-tv-xz]{5,}\b", re.IGNORECASE)


class Phrase(NamedTuple):
    """A `label` as it was typed, and the ways to say it in IPA. The detector follows the first."""

    label: str
    sounds: tuple[str, ...]

    @property
    def phones(self) -> list[int]:
        return phones.numbers(self.sounds[0])

    @property
    def is_short(self) -> bool:
        return len(self.phones) <= _SHORT

    @property
    def chain(self) -> list[int]:
        return chain(self.phones, _PAUSES if self.is_short else (0, 0))


def labels_of(typed: str | Sequence[str]) -> list[str]:
    """Refuses what needs no pronunciation to be refused."""
    labels = [typed] if isinstance(typed, str) else list(typed)
    if not labels or not all(isinstance(label, str) for label in labels):
        raise UserError('name the phrases to teach, as in "hey computer"')
    for label in labels:
        if not label.strip():
            raise UserError('a phrase is empty; write what will be said, as in "hey computer"')
        if label in (*SILENCE_FOLDERS, UNKNOWN):
            raise UserError(
                f"{label!r} is the label of what is no phrase; write it as {label.strip('_').title()!r}"
            )
    return list(map(normalise, labels))


def pronounced(label: str) -> Phrase:
    """The phrase as English speakers read it."""
    text = " ".join(label.replace("_", " ").split())
    for character in text:
        kind, name = unicodedata.category(character)[0], unicodedata.name(character, "")
        if not (character.isascii() or kind in "PMZ" or name.startswith("LATIN")):
            raise UserError(
                f"cannot pronounce {character!r} in {label!r}; spell the phrase as it sounds in English"
            )
    if found := _CONSONANTS_ALONE.search(text):
        raise UserError(
            f"cannot pronounce {found[0]!r}, which has no vowel; if letters are meant, put spaces between"
        )
    sounds = (
        "".join(x for x in voices.pronounce(text, accent) if unicodedata.category(x)[0] != "P")
        for accent in voices.ACCENTS
    )
    phrase = Phrase(label, tuple(" ".join(each.split()) for each in sounds))
    if not any(map(str.isalnum, text)) or not any(x.is_vowel for x in phones.split(phrase.sounds[0])):
        raise UserError(f"cannot pronounce {label!r}; write it in letters, as it sounds")
    if len(phrase.phones) < 2:
        raise UserError(f"{label!r} is a single sound, which all speech is full of; choose a longer phrase")
    if len(phrase.phones) > _MOST_PHONES:
        raise too_long(label)
    return phrase


def too_long(label: str) -> UserError:
    return UserError(
        f"{label!r} is too long: a phrase may last {LONGEST_SECONDS} seconds; choose a few of its words"
    )


def check_distinct(every: Sequence[Phrase]) -> None:
    """Refuses two phrases of which one would fire for the other."""
    for a, b in itertools.permutations(every, 2):
        if len(a.phones) == len(b.phones) and near_misses.holds(a.phones, b.phones):
            alike = "the same" if a.phones == b.phones else "too alike to be told apart"
            raise UserError(f"{a.label!r} and {b.label!r} sound {alike}; keep one of them, or change one")
        if not b.is_short and near_misses.holds(a.phones, b.phones):
            raise UserError(
                f"{b.label!r} is part of {a.label!r}, and would fire in its place; change one of them"
            )
