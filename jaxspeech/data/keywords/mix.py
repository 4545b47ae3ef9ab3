"""The kinds of example in a training batch of keywords, and each one's share."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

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

_FOLLOWING_SHARE = 0.25

Maker = Callable[[np.ndarray, Draws], Rows]
"""Makes the examples at these positions in the endless stream of its kind."""


class Mix:
    """Shares a batch out among the kinds of example, and has each kind make its own together.

    Args:
      keywords: The positions of the keywords' recordings in the corpus.
      others: Those of `unknown`, in groups that are drawn equally often.
      background: Gives the noise, which is made only if it is needed.
      feedback: The mined false alarms.
    """

    def __init__(
        self,
        spoken: SpokenClips,
        keywords: np.ndarray,
        others: Mapping[str, np.ndarray],
        background: Callable[[], Background],
        negatives: Negatives,
        seed: int,
        feedback: Any,
    ) -> None:
        self._spoken, self._keywords, self._negatives = spoken, keywords, negatives
        self._own, self._background, self._seed = spoken.hparams, background, seed
        self._unknown = len(self._own.labels) - 1  # `silence` is the label before.
        self._forwards = order.Epochs(keywords, seed, "forwards")
        self._backwards = order.Epochs(keywords, seed, "backwards")
        self._words = [order.Epochs(own, seed, f"unknown {word}") for word, own in others.items()]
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

    def in_context(self, rows: Rows, before: int, after: int, draws: Draws) -> np.ndarray:
        """The examples' audio with more on either side.

        Noise and negatives go on as they were. A word has silence around it, or an earlier keyword.
        """
        audio, length = np.pad(rows.audio, ((0, 0), (before, after))), self._spoken.length
        earlier = self._spoken.for_evaluation(self._keywords[draws.integers(len(self._keywords))]).audio
        gaps = (draws.uniform(0.4, 1.2) * length).astype(int)
        follows = draws.uniform() < _FOLLOWING_SHARE
        audio[follows, :before] = Spans.of_rows(earlier[follows]).windows(
            length + gaps[follows] - before, before
        )
        if self._own.has_other_classes:
            is_silent = rows.label == self._unknown - 1
            audio[is_silent] = np.pad(rows.audio[is_silent], ((0, 0), (before, after)), "reflect")
        if (is_cut := rows.cut != mining.NO_CUT).any():
            audio[is_cut] = self._negatives.windows(rows.cut[is_cut], before, after)
        return audio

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
            (words, self._other_word if self._words else self._reversed),
            (own.unknown_share * own.reversed_share, self._reversed),
            (own.unknown_share * own.cut_share, self._cut_off),
            (speech * (1 - negative.mined_share - negative.fragment_share), self._negative),
            (speech * negative.mined_share, functools.partial(self._negative, alarms=self._alarms)),
            (speech * negative.fragment_share, self._fragment),
        ]

    def _keyword(self, positions: np.ndarray, draws: Draws) -> Rows:
        return self._spoken.for_training(self._forwards[positions], draws)

    def _silent(self, positions: np.ndarray, draws: Draws) -> Rows:
        noise = edits.at_level(self._background().draw(draws), self._own.silence_level, draws)
        noise = edits.abrupt(noise, self._own.cut_share, draws)
        return Rows.of(noise, self._unknown - 1, self._forwards[positions])

    def _other_word(self, positions: np.ndarray, draws: Draws) -> Rows:
        """The words take turns."""
        turns, words = np.divmod(positions, len(self._words))
        indices = np.empty_like(positions)
        for word in np.unique(words):
            indices[words == word] = self._words[word][turns[words == word]]
        return self._spoken.for_training(indices, draws)

    def _reversed(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._spoken.for_training(self._backwards[positions], draws)
        return Rows.of(rows.audio[:, ::-1], self._unknown, rows.mask)

    def _cut_off(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._spoken.for_training(self._keywords[draws.integers(len(self._keywords))], draws)
        return Rows.of(edits.cut_off(rows.audio, draws), self._unknown, rows.mask)

    def _negative(self, positions: np.ndarray, draws: Draws, alarms: mining.Alarms | None = None) -> Rows:
        cuts = (alarms or self._negatives).draw(draws)
        return Rows.of(self._negatives.windows(cuts), self._unknown, self._forwards[positions], cuts)

    def _fragment(self, positions: np.ndarray, draws: Draws) -> Rows:
        rows = self._negative(positions, draws)
        return Rows.of(edits.fragment(rows.audio, draws), rows.label, rows.mask)
