"""The `keywords` problem: labels, the mix of classes in a batch, and the evaluation sets."""

from __future__ import annotations

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.audio import clips
from jaxspeech.audio.augment import AugmentHParams
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.batches import SPLITS, Assets, Batch, BatchHParams, Split, pad_rows
from jaxspeech.errors import UserError, abridged, unknown_name
from jaxspeech.hparams import Group, HParams, hparam
from jaxspeech.problems import order
from jaxspeech.problems.base import Problem, batch_source
from jaxspeech.problems.keywords import layouts, splits
from jaxspeech.problems.keywords.background import Background
from jaxspeech.text.reading import normalise

if TYPE_CHECKING:
    import grain

log = logging.getLogger(__name__)

SILENCE, UNKNOWN = "silence", "unknown"
_SILENCE_FOLDERS = (layouts.NOISE, "_silence_", SILENCE)


@dataclasses.dataclass(frozen=True)
class KeywordHParams(Group):
    """The `keywords` problem."""

    words: tuple[str, ...] = hparam(
        (), "The keywords; `silence` and `unknown` follow. If empty, each folder is a class."
    )
    other_classes: bool = hparam(
        True, "Whether `words` is followed by `silence` and `unknown`; if not, other folders are left out."
    )
    require_words: bool = hparam(True, "Refuse a word with no training clips; if not, warn.")
    silence_share: float = hparam(0.1, "Share of training rows that are `silence`.", least=0, below=1)
    unknown_share: float = hparam(0.2, "Share of training rows that are `unknown`.", least=0, below=1)
    balance_unknown: bool = hparam(True, "Draw each other word equally often, however many clips it has.")
    reversed_share: float = hparam(
        0.0, "Share of `unknown` rows that are a keyword played backwards.", least=0, most=1
    )
    synthesised_noise_share: float = hparam(
        0.5, "Share of noise that is synthesised and not recorded.", least=0, most=1
    )
    vary_silence_level: bool = hparam(True, "Play `silence` at any level; if not, as recorded.")
    long_clips: Literal["loudest", "random"] = hparam(
        "loudest", "Which window of a long recording to train on."
    )
    unknown_per_keyword: float | None = hparam(
        None, "`unknown` clips evaluated for each keyword clip; all, if unset.", least=0
    )

    def validate(self) -> None:
        for word, count in collections.Counter(map(normalise, self.words)).items():
            if count > 1 or not word:
                raise UserError(
                    f"hparam 'words' lists {word!r} twice" if word else "hparam 'words' has an empty word"
                )
            if self.has_other_classes and word in (*_SILENCE_FOLDERS, UNKNOWN):
                raise UserError(f"leave {word!r} out of 'words': silence and unknown are always added")
        if self.silence_share + self.unknown_share >= 1:
            raise UserError(
                "silence_share and unknown_share leave no room for keywords; keep their sum below 1"
            )

    @property
    def has_other_classes(self) -> bool:
        return bool(self.words) and self.other_classes

    @property
    def labels(self) -> list[str]:
        return [normalise(word) for word in self.words] + [SILENCE, UNKNOWN] * self.has_other_classes


class Keywords(Problem):
    """Batches hold `audio` (int16), `label` and `weight`; in training also `noise`, if it is mixed in."""

    groups = (KeywordHParams, ClipHParams, AugmentHParams, BatchHParams)

    def __init__(self, hparams: HParams, data_dir: epath.Path, assets: Assets | None = None) -> None:
        self._hparams = hparams
        self._own = hparams[KeywordHParams]
        self._clip = hparams[ClipHParams]
        self._data_dir = data_dir
        corpus = layouts.load(data_dir, self._clip.sample_rate)
        self._audio, self.recordings = corpus.audio, corpus.recordings
        noise_folders = _SILENCE_FOLDERS if self._own.has_other_classes else (layouts.NOISE,)
        self._noise = [self._audio[i] for i, r in enumerate(self.recordings) if r.word in noise_folders]
        self._folders = sorted({r.word for r in self.recordings} - set(noise_folders))
        self._labels: list[str] = assets["labels"] if assets else self._own.labels or self._folders
        if self._own.words and self._own.labels != self._labels:
            raise UserError(f"the run's labels are {abridged(self._labels, 12)}, which 'words' cannot change")
        self.assets = {"labels": self._labels}

        self._label_ids = self._label_folders()
        spoken = [i for i, r in enumerate(self.recordings) if r.word in self._label_ids]
        labels = [self._labels[self._label(i)] for i in spoken]
        division = splits.divide([self.recordings[i] for i in spoken], labels, corpus.held_out)
        self.members = {
            split: [i for i, own in zip(spoken, division.splits, strict=True) if own == split]
            for split in SPLITS
        }
        """Each split's positions in `recordings`."""
        self.protocol = f"{len(self._labels)}_classes/{division.method}"
        self.fingerprint = storage.digest(
            self._audio.fingerprint, [r.name for r in self.recordings], self.members
        )
        sizes = ", ".join(f"{len(members)} {split}" for split, members in self.members.items())
        log.info("clips: %s; split %s", sizes, division.explanation)
        self._background = functools.cache(
            lambda split: Background(self._noise, split, self._clip, self._own.synthesised_noise_share)
        )

    def _label_folders(self) -> dict[str, int]:
        ids = {word: self._labels.index(word) for word in self._folders if word in self._labels}
        strangers = [word for word in self._folders if word not in ids]
        if self._own.has_other_classes:
            return ids | dict.fromkeys(strangers, self._labels.index(UNKNOWN))
        if strangers and not self._own.words:
            raise UserError(
                f"{self._data_dir} has folders that are not among the run's labels: {abridged(strangers)}"
            )
        return ids

    def _label(self, index: int) -> int:
        return self._label_ids[self.recordings[index].word]

    def _keywords_and_others(self, split: Split) -> tuple[list[int], list[int]]:
        unknown = self._labels.index(UNKNOWN) if self._own.has_other_classes else None
        members = self.members[split]
        return [i for i in members if self._label(i) != unknown], [
            i for i in members if self._label(i) == unknown
        ]

    def _check_trainable(self, keywords: Sequence[int]) -> None:
        trained = {self.recordings[i].word for i in keywords}
        missing = [
            word
            for word in self._labels[: -2 if self._own.has_other_classes else None]
            if word not in trained
        ]
        if missing and (self._own.require_words or not trained):
            if missing[0] in self._folders:
                raise UserError(
                    f"every clip of {missing[0]!r} in {self._data_dir} is held out; add some to train on"
                )
            hint = unknown_name("word", missing[0], self._folders)
            raise UserError(f"{self._data_dir} has no clips of {abridged(map(repr, missing))}: {hint}")
        if missing:
            log.warning("no training clips of %s", abridged(missing, 12))
        if len(self._labels) < 2:
            raise UserError(
                f"{self._data_dir} has only {self._labels[0]!r}; add another word's folder, or set "
                f"words=[{self._labels[0]}] to tell it from silence and unknown"
            )

    def train_batches(self, seed: int) -> grain.MapDataset[Batch]:
        own, size = self._own, self._hparams[BatchHParams].batch_size
        keywords, others = self._keywords_and_others("train")
        self._check_trainable(keywords)
        silence, unknown = (own.silence_share, own.unknown_share) if own.has_other_classes else (0, 0)
        mixes_noise = self._hparams[AugmentHParams].noise_prob > 0
        if (silence or mixes_noise) and not self._noise:
            log.info("there is no %s folder, so all noise is synthesised", layouts.NOISE)
        if unknown and not others:
            log.info("there are no other words, so `unknown` is learnt from keywords played backwards")
        forwards, backwards = (
            order.Epochs(np.array(keywords), seed, way) for way in ("forwards", "backwards")
        )
        other_word = self._other_words(others, seed)
        last = len(self._labels) - 1

        def make(step: int) -> Batch:
            rng = order.generator(seed, "batch", step)
            rest, spoken = order.divide(range(step * size, (step + 1) * size), silence + unknown)
            silent, strange = order.divide(rest, silence / (silence + unknown or 1))
            turned, other = order.divide(strange, own.reversed_share if others else 1)
            rows = [(self.clip(forwards[p], rng), self._label(forwards[p])) for p in spoken]
            rows += [(self._silence("train", rng), last - 1) for _ in silent]
            rows += [(self.clip(backwards[p], rng)[::-1], last) for p in turned]
            rows += [(self.clip(other_word(p), rng), last) for p in other]
            batch = _stack(rows, size)
            if mixes_noise:
                batch["noise"] = np.stack([self._background("train").draw(rng) for _ in rows])
            return batch

        return batch_source(make)

    def _other_words(self, others: Sequence[int], seed: int) -> Callable[[int], int]:
        """Maps a position in the stream of unknown words to a recording. The words take turns."""
        groups = collections.defaultdict(list)
        for index in others:
            groups[self.recordings[index].word if self._own.balance_unknown else ""].append(index)
        streams = [order.Epochs(np.array(group), seed, f"unknown {word}") for word, group in groups.items()]
        return lambda position: streams[position % len(streams)][position // len(streams)]

    def eval_batches(self, split: Split) -> grain.MapDataset[Batch]:
        size = self._hparams.for_evaluation()[BatchHParams].batch_size
        keywords, others = self._keywords_and_others(split)
        if self._own.unknown_per_keyword is not None:
            wanted = math.ceil(round(len(keywords) * self._own.unknown_per_keyword, 6))
            others = sorted(order.generator(0, split).permutation(others)[:wanted].tolist())
        spoken = sorted(keywords + others)
        count = len(spoken) + (math.ceil(len(keywords) / 10) if self._own.has_other_classes else 0)
        # A fixed shuffle makes the first batches a fair sample, for when evaluation is capped.
        places = order.generator(0, split).permutation(count)

        def example(place: int) -> tuple[np.ndarray, int]:
            if place < len(spoken):
                return self.clip(spoken[place]), self._label(spoken[place])
            return self._silence(split, order.generator(0, split, place)), self._labels.index(SILENCE)

        return batch_source(
            lambda i: _stack([example(p) for p in places[i * size : (i + 1) * size]], size),
            math.ceil(count / size),
        )

    def clip(self, index: int, rng: np.random.Generator | None = None) -> np.ndarray:
        """A recording at the model's length. `rng` is given in training."""
        samples, length = self._audio[index], self._clip.clip_samples
        if rng is not None and self._own.long_clips == "random" and len(samples) > length:
            return clips.window(samples, int(rng.integers(len(samples) - length + 1)), length)
        return clips.fit(samples, length)

    def _silence(self, split: Split, rng: np.random.Generator) -> np.ndarray:
        background = self._background(split)
        return background.draw_at_any_level(rng) if self._own.vary_silence_level else background.draw(rng)


def _stack(rows: Sequence[tuple[np.ndarray, int]], size: int) -> dict[str, np.ndarray]:
    audio, labels = zip(*rows, strict=True)
    batch = {
        "audio": np.stack(audio),
        "label": np.array(labels, np.int32),
        "weight": np.ones(len(rows), np.float32),
    }
    return {name: pad_rows(array, size) for name, array in batch.items()}
