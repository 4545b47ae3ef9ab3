"""The speech sounds of English, or *phones*, and reading them from eSpeak NG's phonetic alphabet (IPA)."""

import re
from typing import NamedTuple

VOWELS = "ɑ æ ʌ ə ɔ aʊ aɪ ɛ ɚ eɪ ɪ i oʊ ɔɪ ʊ u".split()  # noqa: RUF001
CONSONANTS = "b tʃ d ð f ɡ h dʒ k l m n ŋ p ɹ s ʃ t θ v w j z ʒ".split()  # noqa: RUF001
PHONES = ("", *VOWELS, *CONSONANTS)
"""By number. The first is CTC's blank, which stands for no new phone."""
STRESS = "ˈ"  # noqa: RUF001
"""The mark before a stressed vowel."""

_VARIANTS = dict(
    pair.split("=")
    for pair in "ɐ=ə ᵻ=ɪ ɜ=ɚ ɒ=ɑ a=æ o=ɔ e=ɛ əʊ=oʊ ɾ=t ʔ=t r=ɹ x=k ɬ=l ç=h g=ɡ y=u".split()  # noqa: RUF001
)
_NUMBERS = {symbol: PHONES.index(_VARIANTS.get(symbol, symbol)) for symbol in (*PHONES[1:], *_VARIANTS)}
_SYMBOL = "|".join(sorted(_NUMBERS, key=len, reverse=True))
_SOUND = re.compile(f"(?:(?!{_SYMBOL}).)*({_SYMBOL})ː?", re.DOTALL)  # noqa: RUF001


class Phone(NamedTuple):
    """A phone's number, and its `spelling` in IPA with any space or stress mark before it."""

    number: int
    spelling: str

    @property
    def is_vowel(self) -> bool:
        return self.number <= len(VOWELS)


def split(ipa: str) -> list[Phone]:
    """The phones of some IPA. Variants that English does not tell apart get one number.

    >>> [PHONES[phone.number] for phone in split("wˈɔːɾɚ")]
    ['w', 'ɔ', 't', 'ɚ']
    """  # noqa: RUF002
    return [Phone(_NUMBERS[found[1]], found[0]) for found in _SOUND.finditer(ipa)]


def numbers(ipa: str) -> list[int]:
    return [phone.number for phone in split(ipa)]
