"""Long recordings that hold no keyword, and other sounds that a detector must let pass."""

import dataclasses
import logging

import numpy as np
from etils import epath

from jaxspeech import pretrained, storage
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.audio.folders import is_stray
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.data.batches import SPLITS, Split
from jaxspeech.data.keywords.draws import Draws
from jaxspeech.data.ragged import Spans
from jaxspeech.data.recordings import layouts, splits
from jaxspeech.data.recordings.corpus import NEGATIVES, Corpus
from jaxspeech.data.split_files import split_of
from jaxspeech.errors import UserError

log = logging.getLogger(__name__)

_STARTS_IN_A_CLIP = 100


@dataclasses.dataclass(frozen=True)
class NegativeHParams(Group):
    """Negatives: long speech or noise without the keywords, which is cut into examples of `unknown`."""

    negatives: tuple[str, ...] = hparam(
        (), f"Folders of them, besides those in the data's `{NEGATIVES}`.", may_change=True, is_path=True
    )
    stand_in_negatives: bool = hparam(
        False, "If there are none, use the 12 minutes of synthesised English that ship in the package."
    )
    negative_share: float = hparam(0.2, "Their share of the training examples, if any.", least=0, below=1)
    fragment_share: float = hparam(0.0, "Share of those that are faded to a word's length.", least=0, most=1)
    mined_share: float = hparam(
        0.0, "Share of those that repeat the model's false alarms, in a run of one problem.", least=0, most=1
    )
    mine_every: int = hparam(50, "Steps between renewals of those false alarms.", least=1)

    def validate(self) -> None:
        if self.fragment_share + self.mined_share > 1:
            raise UserError("fragment_share and mined_share divide the negatives; keep their sum within 1")


class Negatives:
    """The negatives of a problem. Each folder of them is drawn from equally often.

    The possible windows of the training recordings are numbered, and a window's number is called its cut.

    Attributes:
      recordings: Each split's. No stretch of audio is in two splits.
      trained: Those for training, as spans.
      are_stand_ins: Whether they are the package's.
    """

    def __init__(self, hparams: NegativeHParams, data_dir: epath.Path, clip: ClipHParams) -> None:
        self.hparams = hparams
        self._length, self._step = clip.clip_samples, max(clip.clip_samples // _STARTS_IN_A_CLIP, 1)
        folders = [*_own_folders(data_dir), *map(storage.absolute, hparams.negatives)]
        self.are_stand_ins = hparams.stand_in_negatives and not folders
        if self.are_stand_ins:
            log.info("there is no %s folder of other speech, so synthesised speech stands in", NEGATIVES)
            folders = [pretrained.SPEECH]
        corpora = [layouts.load(folder, clip.sample_rate, labelled=False) for folder in folders]
        is_known = self.are_stand_ins and clip.sample_rate == 16_000
        self.are_lossy = not is_known and any(corpus.is_lossy for corpus in corpora)
        hashes = [pretrained.SPEECH_FINGERPRINT] if is_known else [c.audio.fingerprint for c in corpora]
        self.fingerprint = [(own, c.names) for own, c in zip(hashes, corpora, strict=True)]
        divided = list(map(_divide, corpora))
        self.recordings = {split: [x for own in divided for x in own[split]] for split in SPLITS}
        self.trained = Spans.join([own["train"] for own in divided])
        cuts = np.maximum(self.trained.lengths - self._length, 0) // self._step + 1
        self._firsts = np.cumsum([0, *cuts])
        self._folders = np.unique(self._firsts[np.cumsum([0, *(len(own["train"]) for own in divided)])])
        if corpora:
            minutes = [sum(map(len, self.recordings[split])) / clip.sample_rate / 60 for split in SPLITS]
            log.info("minutes of negatives: %.1f train, %.1f valid, %.1f test", *minutes)

    def draw(self, draws: Draws) -> np.ndarray:
        """A random cut for each example."""
        folders = draws.integers(len(self._folders) - 1)
        return self._folders[folders] + draws.integers(np.diff(self._folders)[folders])

    def windows(self, cuts: np.ndarray, before: int = 0, after: int = 0) -> np.ndarray:
        """The samples of these cuts, with so many more on either side."""
        indices = np.searchsorted(self._firsts, cuts, "right") - 1
        starts = (cuts - self._firsts[indices]) * self._step
        return self.trained[indices].windows(starts - before, before + self._length + after)


def _own_folders(data_dir: epath.Path) -> list[epath.Path]:
    """The data's folder of negatives; or each one in it, if it has nothing but folders that name no split."""
    if not data_dir.is_dir() or not (folder := layouts.audio_root(data_dir) / NEGATIVES).is_dir():
        return []
    inner = sorted(child for child in folder.iterdir() if not is_stray(child.name))
    is_grouped = inner and all(child.is_dir() and not split_of(child.name) for child in inner)
    return inner if is_grouped else [folder]


def _divide(corpus: Corpus) -> dict[Split, Spans]:
    """Folders named for splits decide. Otherwise a fifth is for validation, and a tenth for testing.

    With `train` and `test` alone, validation is taken from `train`.
    """
    ranked = sorted(enumerate(corpus.recordings), key=lambda pair: splits.hash_percent(pair[1].name))
    named = {recording.split for recording in corpus.recordings}
    members = {split: [i for i, each in ranked if (each.split or "train") == split] for split in SPLITS}
    parts = {split: corpus.audio.spans[corpus.without_copies(own)] for split, own in members.items()}
    if None in named:
        parts["train"], parts["test"] = _hold_out(parts["train"], 0.1)
    if None in named or named == {"train", "test"}:
        parts["train"], parts["valid"] = _hold_out(parts["train"], 0.2)
    return parts


def _hold_out(recordings: Spans, share: float) -> tuple[Spans, Spans]:
    """The kept and the held-out audio. Whole files are held out if there are enough, or else their ends."""
    if len(recordings) >= 4:
        count = max(round(share * len(recordings)), 1)
        return recordings[count:], recordings[:count]
    kept = np.round((1 - share) * recordings.lengths).astype(int)
    held = recordings.trimmed(kept, recordings.lengths)
    return recordings.trimmed(0, kept), held[held.lengths > 0]
