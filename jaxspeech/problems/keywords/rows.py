"""The kinds of row in a training batch of keywords, and each one's share."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.audio import clips
from jaxspeech.problems import order
from jaxspeech.problems.keywords import mining, negatives
from jaxspeech.problems.keywords.hparams import KeywordHParams
from jaxspeech.problems.keywords.negatives import Negatives


class Row(NamedTuple):
    """`mask` is the recording whose missing steps it has, and `cut` its place among the negatives."""

    audio: np.ndarray
    label: int
    mask: int
    cut: int = mining.NO_CUT


Maker = Callable[[int, np.random.Generator], Row]
"""Makes the row at a position in the stream of its kind."""


class Sources(NamedTuple):
    """What rows are made of. Recordings are named by their positions in the corpus.

    Attributes:
      others: Those of `unknown`, each with its word.
      unknown: The number of that label. `silence` is the one before.
    """

    keywords: Sequence[int]
    others: Mapping[int, str]
    spoken: Callable[[int, np.random.Generator], Row]
    silence: Callable[[np.random.Generator], np.ndarray]
    negatives: Negatives
    unknown: int


class Mix:
    """`feedback` holds the mined false alarms."""

    def __init__(self, sources: Sources, own: KeywordHParams, seed: int, feedback: Any) -> None:
        self._sources, self._own, self._negatives = sources, own, sources.negatives
        self._forwards, self._backwards = (
            order.Epochs(np.array(sources.keywords), seed, way) for way in ("forwards", "backwards")
        )
        groups = collections.defaultdict(list)
        for index, word in sources.others.items():
            groups[word if own.balance_unknown else ""].append(index)
        self._words = [order.Epochs(np.array(own), seed, f"unknown {word}") for word, own in groups.items()]
        self._alarms = mining.Alarms(feedback)
        self._shares, self._makers = zip(*self._kinds(), strict=True)

    def plan(self, rows: range) -> list[tuple[Maker, int]]:
        """For a stretch of all training rows, what makes each and at which position."""
        dealt = zip(self._makers, order.deal(rows, self._shares), strict=True)
        return [(make, position) for make, positions in dealt for position in positions]

    def _kinds(self) -> list[tuple[float, Maker]]:
        own, negative = self._own, self._negatives.hparams
        if not own.has_other_classes:
            return [(1, self._keyword)]
        speech = negative.negative_share * bool(self._negatives.recordings["train"])
        speech /= 1 - speech
        words = own.unknown_share * (1 - own.reversed_share - own.cut_share)
        return [
            (1 - own.silence_share - own.unknown_share, self._keyword),
            (own.silence_share, self._silent),
            (words, self._other_word if self._words else self._reversed),
            (own.unknown_share * own.reversed_share, self._reversed),
            (own.unknown_share * own.cut_share, self._cut_off),
            (speech * (1 - negative.mined_share - negative.fragment_share), self._negative),
            (speech * negative.mined_share, self._mined),
            (speech * negative.fragment_share, self._fragment),
        ]

    def _keyword(self, position: int, rng: np.random.Generator) -> Row:
        return self._sources.spoken(self._forwards[position], rng)

    def _silent(self, position: int, rng: np.random.Generator) -> Row:
        noise = self._sources.silence(rng)
        if self._own.cut_share and rng.random() < self._own.cut_share:
            noise = clips.delayed(noise, int(rng.uniform(-1, 1) * len(noise)))
        return Row(noise, self._sources.unknown - 1, self._forwards[position])

    def _other_word(self, position: int, rng: np.random.Generator) -> Row:
        """The words take turns."""
        turn, word = divmod(position, len(self._words))
        return self._sources.spoken(self._words[word][turn], rng)

    def _reversed(self, position: int, rng: np.random.Generator) -> Row:
        row = self._sources.spoken(self._backwards[position], rng)
        return row._replace(audio=row.audio[::-1], label=self._sources.unknown)

    def _cut_off(self, position: int, rng: np.random.Generator) -> Row:
        keywords = self._sources.keywords
        row = self._sources.spoken(keywords[int(rng.integers(len(keywords)))], rng)
        return row._replace(audio=negatives.cut_off(row.audio, rng), label=self._sources.unknown)

    def _negative(self, position: int, rng: np.random.Generator) -> Row:
        return self._window(position, self._negatives.draw(rng))

    def _mined(self, position: int, rng: np.random.Generator) -> Row:
        return self._window(position, (self._alarms or self._negatives).draw(rng))

    def _fragment(self, position: int, rng: np.random.Generator) -> Row:
        row = self._negative(position, rng)
        return row._replace(audio=negatives.fragment(row.audio, rng), cut=mining.NO_CUT)

    def _window(self, position: int, cut: int) -> Row:
        return Row(self._negatives.window(cut), self._sources.unknown, self._forwards[position], cut)
