"""Making up what must not fire: parts of a phrase, and phrases that sound like it. All are in IPA."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxspeech.text import phones
from jaxspeech.text.phones import PHONES, STRESS, Phone

_ONSETS = "b d f ɡ h k l m n p ɹ s t v w ʃ tʃ dʒ st sk tɹ kl bɹ fl pl kw".split()  # noqa: RUF001
_VOWELS = "ɑː æ ʌ ɔː aʊ aɪ ɛ ɜː eɪ ɪ iː oʊ uː".split()  # noqa: RUF001
_CODAS = ["", "", "", *"d k l m n ŋ p s t z nd st".split()]
_ALIKE = [
    group.split()
    for group in "p b t d k ɡ ð θ,p b f v θ ð h,m n ŋ l,s z ʃ ʒ θ,l ɹ w,ʃ ʒ tʃ dʒ,"  # noqa: RUF001
    "ɑ ɔ ʌ ə æ aʊ,ɪ i ɛ eɪ ə,ʊ u oʊ ɔ ə,ɚ ə ʌ ɛ ɑ,ɛ æ".split(",")  # noqa: RUF001
]
"""Groups of phones that an accent or some noise can swap. Such a swap still counts as the phrase."""

Edit = Callable[[list[Phone], np.random.Generator], str]


def draw(sounds: Sequence[str], rng: np.random.Generator) -> Iterator[str]:
    """Endless near misses of the first of a phrase's `sounds`, of each kind in turn."""
    said = phones.split(sounds[0])
    for edit in itertools.cycle(_EDITS):
        if is_clear_of(made := edit(said, rng).strip(), sounds):
            yield made


def accented(ipa: str, rng: np.random.Generator) -> str:
    """The phrase itself, with one vowel moved to one of its neighbours, as another accent might have it."""
    said = phones.split(ipa)
    place = rng.choice([place for place, phone in enumerate(said) if phone.is_vowel])
    number, spelling = said[place]
    near = [x for group in _ALIKE if PHONES[number] in group for x in group] or [PHONES[number]]
    marks = "".join(mark for mark in f" {STRESS}" if mark in spelling)
    return _spelt(said[:place]) + marks + str(rng.choice(near)) + _spelt(said[place + 1 :])


def is_clear_of(ipa: str, sounds: Sequence[str]) -> bool:
    """Whether it can be said, and does not sound as if it held the phrase."""
    is_sayable = any(phone.is_vowel for phone in phones.split(ipa))
    return is_sayable and not any(holds(phones.numbers(ipa), phones.numbers(own)) for own in sounds)


def holds(whole: Sequence[int], part: Sequence[int]) -> bool:
    """Whether `part` is in `whole`, with at most one phone swapped for one that sounds alike."""
    for start in range(len(whole) - len(part) + 1):
        changes = [(PHONES[a], PHONES[b]) for a, b in zip(whole[start:], part, strict=False) if a != b]
        if len(changes) < 2 and all(any(a in own and b in own for own in _ALIKE) for a, b in changes):
            return True
    return False


def _spelt(said: Sequence[Phone]) -> str:
    return "".join(phone.spelling for phone in said)


def _syllable(rng: np.random.Generator, stressed: bool = True) -> str:
    return f"{rng.choice(_ONSETS)}{STRESS * stressed}{rng.choice(_VOWELS)}{rng.choice(_CODAS)}"


def _cut(said: list[Phone], rng: np.random.Generator) -> int:
    """A place between two words, or one near the middle."""
    gaps = [place for place, phone in enumerate(said) if place and " " in phone.spelling]
    return rng.choice(gaps) if gaps and rng.random() < 0.6 else round(len(said) * rng.uniform(0.35, 0.72))


def _beginning(said: list[Phone], rng: np.random.Generator) -> str:
    return _spelt(said[: _cut(said, rng)])


def _ending(said: list[Phone], rng: np.random.Generator) -> str:
    return _spelt(said[_cut(said, rng) :])


def _other_ending(said: list[Phone], rng: np.random.Generator) -> str:
    last = max(place for place, phone in enumerate(said) if phone.is_vowel)
    if rng.random() < 0.5:
        return f"{_beginning(said, rng)} {_syllable(rng)}"
    stress = STRESS * (STRESS in said[last].spelling)
    gap = " " * (" " in said[last].spelling)
    return f"{_spelt(said[:last])}{gap}{stress}{rng.choice(_VOWELS)}{rng.choice(_CODAS[3:])}"


def _other_beginning(said: list[Phone], rng: np.random.Generator) -> str:
    return _syllable(rng, rng.random() < 0.5) + _ending(said, rng)


def _stressed(said: list[Phone], rng: np.random.Generator) -> int:
    vowels = [place for place, phone in enumerate(said) if phone.is_vowel]
    return rng.choice([place for place in vowels if STRESS in said[place].spelling] or vowels)


def _rhyme(said: list[Phone], rng: np.random.Generator) -> str:
    """Other consonants before a stressed vowel."""
    first = vowel = _stressed(said, rng)
    while first > max(vowel - 2, 0) and " " not in said[first].spelling and not said[first - 1].is_vowel:
        first -= 1
    before = _spelt(said[:first]) + " " * (" " in said[first].spelling) if rng.random() < 0.75 else ""
    return before + str(rng.choice(_ONSETS)) + _spelt(said[vowel:]).lstrip()


def _other_vowel(said: list[Phone], rng: np.random.Generator) -> str:
    place = _stressed(said, rng)
    vowel = " " * (" " in said[place].spelling) + STRESS + str(rng.choice(_VOWELS))
    return _spelt(said[:place]) + vowel + _spelt(said[place + 1 :])


def _other_words(said: list[Phone], rng: np.random.Generator) -> str:
    return " ".join(
        _syllable(rng) + _syllable(rng, False) * rng.integers(2) for _ in range(rng.integers(1, 3))
    )


_EDITS: list[Edit] = [
    _rhyme,
    _beginning,
    _ending,
    _other_ending,
    _rhyme,
    _other_beginning,
    _other_vowel,
    _other_words,
]
