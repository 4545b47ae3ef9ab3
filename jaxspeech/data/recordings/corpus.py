"""What every layout of recordings is read into."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from etils import epath

from jaxspeech import storage
from jaxspeech.audio import folders
from jaxspeech.data.batches import Split
from jaxspeech.data.ragged import Ragged
from jaxspeech.errors import UserError
from jaxspeech.text.reading import normalise

NOISE = "_background_noise_"
NEGATIVES = "_negatives_"
"""A folder of long recordings beside the words. It is read as a corpus of its own."""


class Recording(NamedTuple):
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
        """What stays together in one split: the speaker's clips, or without a speaker this clip alone."""
        return self.speaker or self.name


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Recordings, their samples, and the voices that the data's lists hold out."""

    recordings: Sequence[Recording]
    audio: Ragged
    held_out: Mapping[Split, set[str]] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [recording.name for recording in self.recordings]

    @property
    def is_lossy(self) -> bool:
        return any(os.path.splitext(name)[1].lower() in folders.LOSSY for name in self.names)

    @functools.cached_property
    def originals(self) -> list[int]:
        """For each recording, the position of the first that has the same samples."""

        def find() -> list[int]:
            firsts: dict[bytes, int] = {}
            hashes = (hashlib.sha256(samples.data).digest() for samples in self.audio.spans)
            return [firsts.setdefault(x, i) for i, x in enumerate(hashes)]

        return storage.cached_json("copies-v2", (self.audio.fingerprint, self.audio.lengths.tolist()), find)

    def without_copies(self, indices: Iterable[int]) -> list[int]:
        """These positions, with only one kept of those whose samples are equal."""
        return list({self.originals[index]: index for index in indices}.values())

    def spelt_as(self, words: Sequence[str]) -> Self:
        """Renames each folder that differs from one of `words` only in case, spaces or underscores."""
        plain = {plain_name(word): word for word in words}
        names = {recording.word for recording in self.recordings} - set(words)
        renamed = {name: plain[plain_name(name)] for name in names if plain_name(name) in plain}
        recordings = [r._replace(word=renamed.get(r.word, r.word)) for r in self.recordings]
        return dataclasses.replace(self, recordings=recordings)


def check_spellings(names: Iterable[str], data_dir: epath.Path) -> None:
    """Refuses folders that may be one word or two."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(plain_name(name), name)) != name:
            raise UserError(
                f"{data_dir} has the folders {other!r} and {name!r}, which may be one word or two; "
                "merge them, or list the labels in the hparam words=[...]"
            )


def plain_name(word: str) -> str:
    """What stays of a folder's name or a label if case, spaces and underscores are ignored."""
    return " ".join(normalise(word).casefold().replace("_", " ").split())


def speaker_of(name: str) -> str | None:
    head, mark, _ = name.rpartition("/")[2].partition("_nohash_")
    return head if mark else None
