"""What every layout of recordings is read into."""

import dataclasses
from collections.abc import Mapping, Sequence

from jaxspeech.batches import Split
from jaxspeech.ragged import Ragged

NOISE = "_background_noise_"
NEGATIVES = "_negatives_"
"""A folder of long recordings beside the words. It is read as a corpus of its own."""


@dataclasses.dataclass(frozen=True)
class Recording:
    """One file, or one row of an array.

    Attributes:
      name: Its path below the data folder, such as `yes/0a7c2a8d_nohash_0.wav`.
      word: The folder that it is in; empty if there is none.
      speaker: Who spoke it, if the name tells.
      split: Its split, if the layout itself tells.
    """

    name: str
    word: str
    speaker: str | None
    split: Split | None = None

    @property
    def voice(self) -> str:
        """What is held out as a whole: the speaker, or else this clip alone."""
        return self.speaker or self.name


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Recordings, their samples, and the voices that the data's lists hold out."""

    recordings: Sequence[Recording]
    audio: Ragged
    held_out: Mapping[Split, set[str]] = dataclasses.field(default_factory=dict)


def speaker_of(name: str) -> str | None:
    head, mark, _ = name.rpartition("/")[2].partition("_nohash_")
    return head if mark else None
