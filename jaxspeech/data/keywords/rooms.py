"""The user's recordings of the places where a detector will be used: their noises, talkers and echoes."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from jaxspeech import pretrained, storage
from jaxspeech.audio import clips
from jaxspeech.audio.augment import RESPONSE_SECONDS, AugmentHParams
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.data.keywords.draws import Draws
from jaxspeech.data.ragged import Spans
from jaxspeech.data.recordings import layouts
from jaxspeech.data.recordings.corpus import Corpus
from jaxspeech.errors import UserError, abridged

_MEASURED_SHARE = 0.6
"""Of the rooms, if the user has given any. The rest are synthesised, for variety."""


@dataclasses.dataclass(frozen=True)
class RoomHParams(Group):
    """Folders of recordings for augmentation. They are used in training alone."""

    noises: tuple[str, ...] = hparam(
        (), "Noise for `noise_prob` and `silence`, besides the data's own.", may_change=True, is_path=True
    )
    talkers: tuple[str, ...] = hparam(
        (),
        "Speech for `talker_prob`. By default the negatives, or else synthesised speech.",
        may_change=True,
        is_path=True,
    )
    rooms: tuple[str, ...] = hparam(
        (), "Impulse responses for `reverb_prob`, besides synthesised ones.", may_change=True, is_path=True
    )

    def check(self, changes: AugmentHParams) -> None:
        for name, chance in (("talkers", "talker_prob"), ("rooms", "reverb_prob")):
            if getattr(self, name) and not getattr(changes, chance):
                raise UserError(
                    f"{name} would not be used, as {chance} is 0; give that too, such as {chance}=0.3"
                )


class Rooms:
    """Reads those folders. `speech` stands in for the talkers if none are given.

    Attributes:
      noises: The recordings of noise.
      corpora: Every folder that the hparams name.
    """

    def __init__(self, hparams: RoomHParams, changes: AugmentHParams, rate: int, speech: Spans) -> None:
        def read(folders: Sequence[storage.PathLike]) -> list[Corpus]:
            return [layouts.load(storage.absolute(folder), rate, labelled=False) for folder in folders]

        def spans(corpora: Sequence[Corpus]) -> Spans:
            return Spans.join([corpus.audio.spans for corpus in corpora])

        noises, talkers, rooms = read(hparams.noises), read(hparams.talkers), read(hparams.rooms)
        self.noises, self.corpora = spans(noises), [*noises, *talkers, *rooms]
        self._talkers = (
            spans(talkers) or speech or spans(read([pretrained.SPEECH] * bool(changes.talker_prob)))
        )
        self._bounds = np.cumsum(self._talkers.lengths)
        for corpus in rooms:
            if silent := [
                name for name, x in zip(corpus.names, corpus.audio.spans, strict=True) if not x.any()
            ]:
                raise UserError(f"these impulse responses are silent: {abridged(silent)}; remove them")
        self._responses = responses(spans(rooms), rate) if rooms else np.empty((0, 0))

    def talkers(self, draws: Draws, length: int) -> np.ndarray:
        """For each example, a window of speech. Every second of it is as likely."""
        chosen = self._talkers[np.searchsorted(self._bounds, draws.integers(self._bounds[-1]), "right")]
        return chosen.windows(draws.integers(np.maximum(chosen.lengths - length, 0) + 1), length)

    def responses(self, draws: Draws) -> np.ndarray:
        """For each example, a measured response; or zeros, which stand for a synthesised one."""
        return (
            self._responses[draws.integers(len(self._responses))]
            * (draws.uniform() < _MEASURED_SHARE)[:, None]
        )


def responses(recordings: Iterable[np.ndarray], rate: int) -> np.ndarray:
    """A matrix of them, each from a millisecond before its direct sound, so that it delays nothing."""

    def trimmed(samples: np.ndarray) -> np.ndarray:
        size = np.abs(samples.astype(np.int32))
        first = max(int(np.argmax(size >= size.max() / 2)) - rate // 1000, 0)
        return clips.window(samples, first, int(RESPONSE_SECONDS * rate))

    return np.stack(list(map(trimmed, recordings)))
