"""Long recordings that hold no keyword, and other sounds that a detector must let pass."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from etils import epath

from jaxspeech import pretrained, storage
from jaxspeech.audio import clips, files
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.batches import SPLITS, Split
from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam
from jaxspeech.problems.recordings import layouts, splits
from jaxspeech.problems.recordings.corpus import NEGATIVES, Corpus
from jaxspeech.problems.split_files import split_of

log = logging.getLogger(__name__)

_STARTS_IN_A_CLIP = 100


@dataclasses.dataclass(frozen=True)
class NegativeHParams(Group):
    """Negatives: long speech or noise without the keywords, which is cut into examples of `unknown`."""

    negatives: tuple[str, ...] = hparam(
        (), f"Folders of them, besides those in the data's `{NEGATIVES}`.", may_change=True
    )
    stand_in_negatives: bool = hparam(
        False, "If there are none, use the 12 minutes of synthesised English that ship in the package."
    )
    negative_share: float = hparam(
        0.2, "Their share of the training rows, if there are any.", least=0, below=1
    )
    fragment_share: float = hparam(
        0.0, "Share of those rows in which only a word's length is left audible.", least=0, most=1
    )
    mined_share: float = hparam(
        0.0,
        "Share of those rows that repeat the model's false alarms, in a run of one problem.",
        least=0,
        most=1,
    )
    mine_every: int = hparam(50, "Steps between renewals of those false alarms.", least=1)

    def validate(self) -> None:
        if self.fragment_share + self.mined_share > 1:
            raise UserError(
                "fragment_share and mined_share are shares of the negatives; keep their sum within 1"
            )


class Negatives:
    """A window of the training recordings is named by one number, its cut. Each folder gets as many draws.

    Attributes:
      recordings: Each split's. No stretch of audio is in two splits.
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
        self.fingerprint = [(c.audio.fingerprint, [r.name for r in c.recordings]) for c in corpora]
        divided = list(map(_divide, corpora))
        self.recordings = {split: [x for own in divided for x in own[split]] for split in SPLITS}
        cuts = [max(len(x) - self._length, 0) // self._step + 1 for x in self.recordings["train"]]
        self._firsts = np.cumsum([0, *cuts])
        self._folders = np.unique(self._firsts[np.cumsum([0, *(len(own["train"]) for own in divided)])])
        if corpora:
            minutes = {
                split: sum(map(len, own)) / clip.sample_rate / 60 for split, own in self.recordings.items()
            }
            log.info(
                "minutes of negatives: %s", ", ".join(f"{minutes[split]:.1f} {split}" for split in SPLITS)
            )

    def draw(self, rng: np.random.Generator) -> int:
        folder = rng.integers(len(self._folders) - 1)
        return int(rng.integers(self._folders[folder], self._folders[folder + 1]))

    def window(self, cut: int) -> np.ndarray:
        index = np.searchsorted(self._firsts, cut, "right") - 1
        start = (cut - self._firsts[index]) * self._step
        return clips.window(self.recordings["train"][index], start, self._length)


def _own_folders(data_dir: epath.Path) -> list[epath.Path]:
    """The data's folder of negatives; or each one in it, if it has nothing but folders that name no split."""
    if not data_dir.is_dir() or not (folder := layouts.audio_root(data_dir) / NEGATIVES).is_dir():
        return []
    inner = sorted(child for child in folder.iterdir() if not files.is_stray(child.name))
    return (
        inner if inner and all(child.is_dir() and not split_of(child.name) for child in inner) else [folder]
    )


def _divide(corpus: Corpus) -> dict[Split, list[np.ndarray]]:
    """Folders named for splits decide. Otherwise a fifth is for validation, and a tenth for testing.

    With `train` and `test` alone, validation is taken from `train`.
    """
    ranked = sorted(
        range(len(corpus.recordings)), key=lambda i: splits.hash_percent(corpus.recordings[i].name)
    )
    named = {recording.split for recording in corpus.recordings}
    parts = {
        split: [corpus.audio[i] for i in ranked if (corpus.recordings[i].split or "train") == split]
        for split in SPLITS
    }
    if None in named:
        parts["train"], parts["test"] = _hold_out(parts["train"], 0.1)
    if None in named or named == {"train", "test"}:
        parts["train"], parts["valid"] = _hold_out(parts["train"], 0.2)
    return parts


def _hold_out(recordings: Sequence[np.ndarray], share: float) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Whole files, which keeps voices apart, if there are enough; or else the end of each."""
    if len(recordings) >= 4:
        count = max(round(share * len(recordings)), 1)
        return list(recordings[count:]), list(recordings[:count])
    pairs = [np.split(x, [round((1 - share) * len(x))]) for x in recordings]
    return [kept for kept, _ in pairs], [held for _, held in pairs if len(held)]


def cut_off(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A word as it enters or leaves the window, with less than half of it inside."""
    start, stop = clips.extent(clip)
    inside = int(rng.uniform(0.1, 0.4) * (stop - start))
    return clips.delayed(clip, len(clip) - start - inside if rng.random() < 0.5 else inside - stop)


def fragment(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fades all but a word's length, which makes a word of no language in a real voice."""
    place = np.linspace(0, 1, len(window), dtype=np.float32)
    inside = rng.uniform(0.12, 0.32) - np.abs(place - rng.uniform(0.3, 0.7))
    return (window * np.clip(inside / rng.uniform(0.02, 0.1), 0, 1)).astype(np.int16)
