"""Utterances with their samples in the cache, and the split that each belongs to."""

import functools
import hashlib
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from jaxspeech import console, storage
from jaxspeech.audio import channels, files
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.data.batches import SPLITS, Split
from jaxspeech.data.ragged import Ragged
from jaxspeech.data.recordings import splits
from jaxspeech.data.recordings.corpus import Corpus, Recording
from jaxspeech.data.transcripts.layouts import Utterance
from jaxspeech.errors import UserError
from jaxspeech.text.reading import open_bytes

log = logging.getLogger(__name__)

_SLACK = 0.1
"""Seconds by which a part may end after its recording, as rounding makes it."""


class Transcripts:
    """Reads every recording once, so that a bad one is found before training.

    Attributes:
      audio: Each utterance's mono samples.
      members: The positions of each split's utterances.
      fingerprint: A hash of the files' bytes, which no decoder changes, and of the texts and splits.
      method: How the splits were made.
    """

    def __init__(self, utterances: Sequence[Utterance], *, hold_out: bool) -> None:
        paths = list(dict.fromkeys(x.path for x in utterances))

        def build(folder: epath.Path) -> None:
            Ragged.write(folder, _decoded(utterances), np.int16)
            storage.write_json(folder / "content.json", storage.digest(list(map(_hash, paths))))

        folder = storage.cached(
            "utterances-v1", (storage.stamps(paths), [(x.path, x.part) for x in utterances]), build
        )
        self.audio, named = Ragged(folder), any(x.split for x in utterances)
        # The hash that holds out speakers reads a name up to `_nohash_`.
        names = [f"{x.speaker or n}_nohash_{n}".replace("/", "_") for n, x in enumerate(utterances)]
        given: list[Split | None] = [
            x.split or ("train" if named else None if hold_out else "valid") for x in utterances
        ]
        recordings = map(Recording, names, [""] * len(names), [x.speaker for x in utterances], given)
        self._corpus = Corpus(list(recordings), self.audio)
        division = splits.divide(self._corpus, dict.fromkeys(range(len(names)), 0))
        self.members = {split: np.flatnonzero(np.array(division.splits) == split) for split in SPLITS}
        self.method, content = division.method, storage.read_json(folder / "content.json")
        self.fingerprint = storage.digest(
            content, [(x.text, x.language, x.part) for x in utterances], division.splits
        )
        sizes = ", ".join(f"{len(own):,} {split}" for split, own in self.members.items())
        hours = self.audio.lengths.sum() / SAMPLE_RATE / 3600
        log.info(
            "%.3g hours of recordings: %s; %s", hours, sizes, _how(utterances, self.members, division.method)
        )

    def overlap(self, split: Split) -> int:
        """How many of a split's recordings have the very samples of one in training."""
        originals = np.array(self._corpus.originals)
        return int(np.isin(originals[self.members[split]], originals[self.members["train"]]).sum())


def _how(utterances: Sequence[Utterance], members: dict[Split, np.ndarray], method: str) -> str:
    if method == "given_splits":
        return "split as the data has it"
    trained = {utterances[n].speaker for n in members["train"]}
    if any(utterances[n].speaker in (None, *trained) for n in members["valid"]):
        return "no column `speaker` keeps speakers apart, so scores may be better than on new voices"
    return "the held-out speakers are not in training"


def _decoded(utterances: Sequence[Utterance]) -> Iterator[np.ndarray]:
    @functools.lru_cache(1)
    def whole(path: str) -> np.ndarray:
        return channels.mixed(files.stream(path, SAMPLE_RATE, files.MAX_SECONDS))

    with console.progress("reading recordings", len(utterances)) as report:
        for number, utterance in enumerate(utterances):
            try:
                samples, (start, end) = whole(utterance.path), utterance.part
            except UserError as error:
                raise UserError(f"{utterance.place}: {error}") from None
            if start >= (seconds := len(samples) / SAMPLE_RATE) or (end or 0) > seconds + _SLACK:
                raise UserError(
                    f"{utterance.place}, names a part beyond the {seconds:.2f} s of {utterance.path}"
                )
            yield samples[int(start * SAMPLE_RATE) : end and round(end * SAMPLE_RATE)]
            report(number)


def _hash(path: str) -> str:
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
