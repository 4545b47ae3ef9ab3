"""The kinds of example in a training batch of keywords, and each one's share."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.data import order
from jaxspeech.data.keywords import edits, mining
from jaxspeech.data.keywords.background import Background
from jaxspeech.data.keywords.draws import Draws, Table
from jaxspeech.data.keywords.negatives import Negatives
from jaxspeech.data.keywords.spoken import Rows, SpokenClips
from jaxspeech.data.ragged import Spans

_BLOCK_SAMPLES = 2**21
"""Examples are made about this many samples at a time, so that the arrays stay in the CPU's cache."""

_FOLLOWING_SHARE, _EARLY_SHARE = 0.25, 0.25
"""Of the words that are given a context: those after another keyword, and those near the stream's start."""

Maker = Callable[[np.ndarray, Draws], Rows]
"""Makes the examples at these positions in the endless stream of its kind."""


class _Turns(NamedTuple):
    """An endless stream of recordings, in which the groups take turns."""

    groups: list[order.Epochs]

    def at(self, positions: np.ndarray) -> np.ndarray:
        turns, groups = np.divmod(positions, len(self.groups))
        indices = np.empty_like(positions)
        for group in np.unique(groups):
            indices[groups == group] = self.groups[group][turns[groups == group]]
        return indices


class Mix:
    """Shares a batch out among the kinds of example, and has each kind make its own together.

    Args:
      keywords: The positions of the keywords' recordings in the corpus, in groups that are drawn equally.
      others: The same for `unknown`.
      background: Gives the noise, which is made only if it is needed.
      feedback: The mined false alarms.
    """

    def __init__(
        self,
        spoken: SpokenClips,
        keywords: Mapping[str, np.ndarray],
        others: Mapping[str, np.ndarray],
        background: Callable[[], Background],
        negatives: Negatives,
        seed: int,
        feedback: Any,
    ) -> None:
        self._spoken, self._negatives = spoken, negatives
        self._keywords = np.concatenate(list(keywords.values()))
        self._own, self._background, self._seed = spoken.hparams, background, seed
        self._unknown = len(self._own.labels) - 1  # `silence` is the label before.
        self._forwards = _Turns(
            [order.Epochs(own, seed, f"forwards{word}") for word, own in keywords.items()]
        )
        self._backwards = order.Epochs(self._keywords, seed, "backwards")
        self._words = _Turns([order.Epochs(own, seed, f"unknown {word}") for word, own in others.items()])
        self._alarms = mining.Alarms(feedback)
        self._shares, self._makers = zip(*self._kinds(), strict=True)

    def rows(self, step: int, size: int, places: np.ndarray) -> Rows:
        """The examples at these rising places in a step's batch of `size`. No other audio is read."""
        table = Table.draw(order.generator(self._seed, "rows", step), size)
        dealt = order.deal(range(step * size, (step + 1) * size), self._shares)
        positions = np.concatenate([np.arange(kind.start, kind.stop) for kind in dealt])[places]
        bounds = np.searchsorted(places, np.cumsum([0, *map(len, dealt)]))
        rows = Rows.empty(len(places), self._spoken.length)
        for make, start, stop in zip(self._makers, bounds[:-1], bounds[1:], strict=True):
            for block in self._blocks(start, stop):
                rows.put(block, make(positions[block], table.of_rows(places[block])))
        return rows

    def draws(self, purpose: str, step: int, size: int, places: np.ndarray) -> Table:
        """Further random numbers for the same examples."""
        return Table.draw(order.generator(self._seed, purpose, step), size).of_rows(places)

    def noise(self, draws: Table, count: int, length: int) -> np.ndarray:
        """Background noise that augmentation may add. Beyond a clip's length it is played back and forth."""
        noise = np.empty((count, self._spoken.length), np.int16)
        for block in self._blocks(0, count):
            noise[block] = self._background().draw(draws.of_rows(np.arange(count)[block]))
        return (
            np.pad(noise, ((0, 0), (length - noise.shape[1], 0)), "reflect")
            if length > noise.shape[1]
            else noise
        )

    def in_context(self, rows: Rows, before: int, after: int, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The examples' audio with more on either side, and how many samples at its start are not scored.

        Noise and negatives go on as they were. A word has silence around it, or an earlier keyword, which is
        not scored. Some words come early, since a stream may start with one.
        """
        length, is_cut = self._spoken.length, rows.cut != mining.NO_CUT
        is_silent = (rows.label == self._unknown - 1) & self._own.has_other_classes
        chance, places = draws.uniform(), (before * draws.uniform() ** 2).astype(int)
        places = np.where(chance > 1 - _EARLY_SHARE, places, before)
        audio = Spans.of_rows(rows.audio).windows(-places, before + length + after)
        follows = (chance < _FOLLOWING_SHARE) & ~is_cut & ~is_silent & (before > 0)
        earlier = self._keywords[draws.integers(len(self._keywords))][follows]
        starts = (draws.uniform(1.3, 2) * length).astype(int)[follows] - before
        audio[follows, :before] = Spans.of_rows(self._spoken.for_evaluation(earlier).audio).windows(
            starts, before
        )
        audio[is_silent] = np.pad(rows.audio[is_silent], ((0, 0), (before, after)), "reflect")
        if is_cut.any():
            audio[is_cut] = self._negatives.windows(rows.cut[is_cut], before, after)
        return audio, (follows * before).astype(np.int32)

    def _blocks(self, start: int, stop: int) -> Iterator[slice]:
        rows = max(_BLOCK_SAMPLES // self._spoken.length, 1)
        return (slice(first, min(first + rows, stop)) for first in range(start, stop, rows))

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
            (words, self._other_word if self._words.groups else self._reversed),
            (own.unknown_share * own.reversed_share, self._reversed),
            (own.unknown_share * own.cut_share, self._cut_off),
            (speech * (1 - negative.mined_share - negative.fragment_share), self._negative),
            (speech * negative.mined_share, functools.partial(self._negative, alarms=self._alarms)),
            (speech * negative.fragment_share, self._fragment),
        ]

    def _keyword(self, positions: np.ndarray, draws: Draws) -> Rows:
        return self._spoken.for_training(self._forwards.at(positions), draws)

    def _silent(self, positions: np.ndarray, draws: Draws) -> Rows:
        noise = edits.at_level(self._background().draw(draws), self._own.silence_level, draws)
        noise = edits.abrupt(noise, self._own.cut_share, draws)
        return Rows.of(noise, self._unknown - 1, self._forwards.at(positions))

    def _other_word(self, positions: np.ndarray, draws: Draws) -> Rows:
        return self._spoken.for_training(self._words.at(positions), draws)

    def _reversed(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._spoken.for_training(self._backwards[positions], draws)
        return Rows.of(rows.audio[:, ::-1], self._unknown, rows.mask)

    def _cut_off(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._spoken.for_training(self._keywords[draws.integers(len(self._keywords))], draws)
        return Rows.of(edits.cut_off(rows.audio, draws), self._unknown, rows.mask)

    def _negative(self, positions: np.ndarray, draws: Draws, alarms: mining.Alarms | None = None) -> Rows:
        cuts = (alarms or self._negatives).draw(draws)
        return Rows.of(self._negatives.windows(cuts), self._unknown, self._forwards.at(positions), cuts)

    def _fragment(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._negative(positions, draws)
        return Rows.of(edits.fragment(rows.audio, draws), rows.label, rows.mask)
