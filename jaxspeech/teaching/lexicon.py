"""Real words that sound like a phrase. The words are the whole ones among Whisper's tokens."""

import functools
import re

import numpy as np

from jaxspeech import storage
from jaxspeech.audio import clips
from jaxspeech.storage import hub
from jaxspeech.teaching import voices
from jaxspeech.teaching.recogniser import WHISPER
from jaxspeech.text import phones

_WORD = re.compile("\u0120([A-Z]?[a-z]{3,})")
"""The first character is the tokenizer's space."""
_LONGEST = 14


def words() -> list[str]:
    tokens = storage.read_json(hub.download(WHISPER, "tokenizer.json"))["model"]["vocab"]
    return list(dict.fromkeys(found[1].lower() for found in map(_WORD.fullmatch, tokens) if found))


@functools.cache
def _pronounced() -> tuple[list[str], np.ndarray]:
    sounds = list(dict.fromkeys(map(voices.pronounce, words())))
    return sounds, np.stack([clips.window(np.array(phones.numbers(x), int), 0, _LONGEST) for x in sounds])


def alike(ipa: str, count: int) -> list[str]:
    """Phrases in IPA, in which one word or the whole has given way to one of its nearest real words."""
    said, found = ipa.split(), []
    places = dict.fromkeys([(0, len(said)), *((n, n + 1) for n in range(len(said)))])
    sounds, table = _pronounced()
    for first, stop in places:
        nearest = np.argsort(distances(phones.numbers(" ".join(said[first:stop])), table), kind="stable")
        found += [" ".join([*said[:first], sounds[n], *said[stop:]]) for n in nearest[: count // len(places)]]
    return found


def distances(wanted: list[int], table: np.ndarray) -> np.ndarray:
    """Levenshtein's distance from `wanted` to each row of `table`, which zeros pad on the right."""
    steps = np.arange(table.shape[1] + 1)[None]
    row = np.repeat(steps, len(table), axis=0)
    for done, phone in enumerate(wanted, 1):
        best = np.minimum(row[:, :-1] + (table != phone), row[:, 1:] + 1)
        row = np.minimum.accumulate(np.c_[np.full(len(table), done), best] - steps, axis=1) + steps
    return row[np.arange(len(table)), (table > 0).sum(1)]
