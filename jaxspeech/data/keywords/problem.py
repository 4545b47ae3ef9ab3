"""The `keywords` problem: labels, the mix of classes in a batch, and the evaluation sets."""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.audio.augment import AugmentHParams
from jaxspeech.audio.clips import ClipHParams, ContextHParams
from jaxspeech.audio.features import FeatureHParams
from jaxspeech.audio.sequences import SequenceHParams
from jaxspeech.config.hparams import HParams
from jaxspeech.data import in_memory, order
from jaxspeech.data.base import Batches, Example, FileParts, Problem, lazy_batches
from jaxspeech.data.batches import SPLITS, Assets, BatchHParams, Split
from jaxspeech.data.keywords import edits
from jaxspeech.data.keywords.background import Background
from jaxspeech.data.keywords.draws import Generators
from jaxspeech.data.keywords.hparams import SILENCE, SILENCE_FOLDERS, UNKNOWN, KeywordHParams
from jaxspeech.data.keywords.mix import Mix
from jaxspeech.data.keywords.negatives import NegativeHParams, Negatives
from jaxspeech.data.keywords.rooms import RoomHParams, Rooms
from jaxspeech.data.keywords.spoken import Rows, SpokenClips
from jaxspeech.data.ragged import Spans
from jaxspeech.data.recordings import layouts
from jaxspeech.data.recordings.corpus import NOISE, check_spellings
from jaxspeech.data.recordings.selection import Measurements, Selection, SelectionHParams
from jaxspeech.errors import UserError, abridged, unknown_name
from jaxspeech.ops.padding import pad_rows
from jaxspeech.parallel.rows import Batch

log = logging.getLogger(__name__)

_ENOUGH_TO_EVALUATE = 20


class Keywords(Problem):
    """Labelled clips. Batches hold `audio` (int16), `label` and `weight`.

    In training they also have `noise`, `talker` and `room`, if those are used, and `cut`, if negatives are
    mined. With `context_ms` they have `unscored`, and with `dropped_rate` they have `observed`.

    Attributes:
      members: Each split's positions in `recordings`.
    """

    groups = (
        KeywordHParams,
        NegativeHParams,
        SelectionHParams,
        ClipHParams,
        FeatureHParams,
        SequenceHParams,
        ContextHParams,
        AugmentHParams,
        RoomHParams,
        BatchHParams,
    )

    @classmethod
    def check(cls, hparams: HParams) -> None:
        hparams[SequenceHParams].check_features(hparams[FeatureHParams].features)
        hparams[RoomHParams].check(hparams[AugmentHParams])
        if hparams[NegativeHParams].negatives and not hparams[KeywordHParams].has_other_classes:
            raise UserError("negatives are examples of `unknown`, so they need the hparam words=[...]")

    @classmethod
    def stand_in_assets(cls, hparams: HParams) -> Assets:
        labels = hparams[KeywordHParams].labels or [str(number) for number in range(12)]
        return {"labels": labels, "statistics": {"mean": [[[0]]], "std": [[[1]]]}}

    @classmethod
    def shared_assets(cls, members: Sequence[Self]) -> Assets:
        """The labels of all the problems, and the statistics of the first."""
        labels = dict.fromkeys(label for member in members for label in member.assets["labels"])
        return {**members[0].assets, "labels": list(labels)}

    @classmethod
    def as_files(cls, hparams: HParams, examples: Sequence[Any], split: str | None) -> FileParts:
        clips = in_memory.fields(examples, "audio", "label")
        return in_memory.as_audio_files(clips, split, hparams[ClipHParams].sample_rate)

    def __init__(self, hparams: HParams, data_dir: epath.Path, assets: Assets | None = None) -> None:
        self._hparams, self._data_dir = hparams, data_dir
        self._own, self._clip = hparams[KeywordHParams], hparams[ClipHParams]
        rate = self._clip.sample_rate
        known = self._own.labels or (assets or {}).get("labels", [])
        noise_folders = SILENCE_FOLDERS if self._own.has_other_classes else (NOISE,)
        corpus = layouts.load(data_dir, rate).spelt_as([*known, *noise_folders * self._own.has_other_classes])
        self._audio, self.recordings = corpus.audio, corpus.recordings
        self._noise = [i for i, r in enumerate(self.recordings) if r.word in noise_folders]
        self._undivided_noise = corpus.without_copies(i for i in self._noise if not self.recordings[i].split)
        self._folders = sorted({r.word for r in self.recordings} - set(noise_folders))
        if not known:
            check_spellings(self._folders, data_dir)
        own_labels = self._own.labels or self._folders
        run_labels: list[str] = assets.get("labels", own_labels) if assets else own_labels
        self._labels = own_labels if assets and "problems" in assets else run_labels
        if (self._own.words and own_labels != self._labels) or not set(self._labels) <= set(run_labels):
            raise UserError(f"the run's labels are {abridged(run_labels, 12)}, which 'words' cannot change")
        self._run_ids = np.array([run_labels.index(label) for label in self._labels], np.int32)

        self.selection = Selection(corpus, self._label_folders(), hparams[SelectionHParams], rate)
        if not self.selection.order:
            self._check_trainable([])
        self.members = self.selection.members
        self._spoken = SpokenClips(self.selection, self._own, self._clip)
        negative = hparams[NegativeHParams]
        if not self._own.has_other_classes:
            negative = dataclasses.replace(negative, stand_in_negatives=False)
        self.negatives = Negatives(negative, data_dir, self._clip)
        self._rooms = Rooms(hparams[RoomHParams], hparams[AugmentHParams], rate, self.negatives.trained)
        around = [each.audio.fingerprint for each in self._rooms.corpora]
        self.fingerprint = storage.digest(self.selection.fingerprint, self.negatives.fingerprint, *around)
        self.has_lossy_audio = corpus.is_lossy or self.negatives.are_lossy
        if self.negatives.recordings["train"] and negative.mined_share:
            self.feedback_every = negative.mine_every
        self.calibrates = bool(self.negatives.recordings["valid"]) and self._own.has_other_classes
        self.protocol = f"{len(self._labels)}_classes/{self.selection.method}"
        shaping = hparams[FeatureHParams], hparams[SequenceHParams]
        self.measurements = Measurements(self.selection, self._clip.clip_samples, *shaping)
        statistics = (assets or {}).get("statistics") or self.measurements.statistics()
        self.assets = {"labels": run_labels, **({"statistics": statistics} if statistics else {})}
        self.background = functools.cache(self._background)
        self._keywords_and_others = functools.cache(self._divide)

    def _noise_of(self, split: Split) -> Spans:
        return self._audio.spans[[i for i in self._noise if self.recordings[i].split == split]]

    def _background(self, split: Split) -> Background:
        undivided, share = self._audio.spans[self._undivided_noise], self._own.synthesised_noise_share
        own = Spans.join([self._noise_of(split), *([self._rooms.noises] if split == "train" else [])])
        return Background(undivided, own, split, self._clip, share)

    def _label_folders(self) -> dict[str, int]:
        ids = {word: self._labels.index(word) for word in self._folders if word in self._labels}
        strangers = [word for word in self._folders if word not in ids]
        if self._own.has_other_classes:
            return ids | dict.fromkeys(strangers, self._labels.index(UNKNOWN))
        if strangers and not self._own.words:
            raise UserError(f"{self._data_dir} has folders not among the run's labels: {abridged(strangers)}")
        return ids

    def _divide(self, split: Split, *, sampled: bool = False) -> tuple[list[int], list[int]]:
        """A split's recordings of keywords, and those of `unknown`: if `sampled`, `unknown_per_keyword`."""
        unknown = self._labels.index(UNKNOWN) if self._own.has_other_classes else None
        keywords = [i for i in self.members[split] if self.selection.label(i) != unknown]
        others = [i for i in self.members[split] if self.selection.label(i) == unknown]
        if sampled and self._own.unknown_per_keyword is not None:
            wanted = math.ceil(round(len(keywords) * self._own.unknown_per_keyword, 6))
            others = sorted(order.generator(0, split).permutation(others)[:wanted].tolist())
        return keywords, others

    def _check_trainable(self, keywords: Sequence[int]) -> None:
        trained = {self.recordings[i].word for i in keywords}
        words = self._labels[:-2] if self._own.has_other_classes else self._labels
        missing = [word for word in words if word not in trained]
        if missing and (self._own.require_words or not trained):
            if missing[0] in self._folders:
                raise UserError(f"every clip of {missing[0]!r} in {self._data_dir} is held out; add more")
            hint = unknown_name("word", missing[0], self._folders)
            raise UserError(f"{self._data_dir} has no clips of {abridged(map(repr, missing))}: {hint}")
        if missing:
            log.warning("no training clips of %s", abridged(missing, 12))
        if len(self._labels) < 2:
            raise UserError(
                f"{self._data_dir} has only {self._labels[0]!r}; add another word's folder, or set "
                f"words=[{self._labels[0]}] to tell it from silence and unknown"
            )

    def train_batches(self, seed: int) -> Batches:
        keywords, others = self._keywords_and_others("train")
        self._check_trainable(keywords)
        self._spoken.check_fit(keywords)
        if self._own.has_other_classes and self._own.unknown_share and not others:
            log.info("there are no other words, so `unknown` is learnt from keywords played backwards")
        if not (self._noise or self._rooms.noises) and (
            self._own.has_other_classes or self._hparams[AugmentHParams].noise_prob
        ):
            log.info("there is no %s folder, so all noise is synthesised", NOISE)
        if (held := len(self._keywords_and_others("valid")[0])) < _ENOUGH_TO_EVALUATE:
            log.warning(
                f"there is too little to evaluate on: validation has {held} keyword clips, so its scores "
                "say little; try the run on new recordings"
            )
        return self.steered_batches(seed, None)

    def steered_batches(self, seed: int, feedback: Any) -> Batches:
        size, noise = self._hparams[BatchHParams].batch_size, functools.partial(self.background, "train")
        mix = Mix(self._spoken, *self._trained, noise, self.negatives, seed, feedback)
        changes, rooms = self._hparams[AugmentHParams], self._rooms
        margins = self._hparams[ContextHParams].margins(self._clip.sample_rate)

        def load(step: int, numbers: Sequence[int]) -> Batch:
            places, length = np.array(numbers), self._clip.clip_samples + sum(margins)
            rows = mix.rows(step, size, places)
            batch, draws = (
                self._batch(rows),
                functools.partial(mix.draws, step=step, size=size, places=places),
            )
            if any(margins):
                batch["audio"], unscored = mix.in_context(rows, *margins, draws("context"))
                batch |= {"unscored": unscored} if margins[0] else {}
            if changes.noise_prob:
                batch["noise"] = mix.noise(draws("noise"), len(places), length)
            if changes.talker_prob:
                is_silence = np.array(self._labels)[rows.label] == SILENCE
                batch["talker"] = rooms.talkers(draws("talker"), length) * ~is_silence[:, None]
            if self._hparams[RoomHParams].rooms:
                batch["room"] = rooms.responses(draws("room"))
            if self._hparams[NegativeHParams].mined_share:
                batch["cut"] = np.stack([places, rows.cut], axis=1).astype(np.int32)
            return batch

        return lazy_batches(load, size)

    @functools.cached_property
    def _trained(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The training recordings of keywords, and of other words, in groups that are drawn equally."""

        def grouped(indices: list[int], by_word: bool) -> dict[str, np.ndarray]:
            words = collections.defaultdict(list)
            for index in indices:
                words[self.recordings[index].word if by_word else ""].append(index)
            return {word: np.array(own) for word, own in words.items()}

        keywords, others = self._keywords_and_others("train", sampled=self._own.sample_unknown_once)
        return grouped(keywords, self._own.balance_words), grouped(others, self._own.balance_unknown)

    def _held_out(self, split: Split) -> tuple[np.ndarray, int, Callable[[np.ndarray], Rows]]:
        """A split's recordings of words, its count of examples, and a function from numbers to examples.

        Examples of `silence` follow the words. They are the data's own if it has some, or else fixed draws
        from the background, so that scores can be compared.
        """
        keywords, others = self._keywords_and_others(split, sampled=True)
        spoken, length = np.array(sorted(keywords + others), int), self._clip.clip_samples
        noise = self._noise_of(split)
        given = noise[noise.lengths <= length]
        has_silence = self._own.has_other_classes and len(spoken)
        silences = (len(given) or math.ceil(len(keywords) / 10)) if has_silence else 0

        def silence(places: np.ndarray) -> np.ndarray:
            if given:
                return given[places - len(spoken)].windows(0, length)
            draws = Generators([order.generator(0, split, place) for place in places])
            return edits.at_level(self.background(split).draw(draws), self._own.silence_level, draws)

        def read(places: np.ndarray) -> Rows:
            rows, is_spoken = Rows.empty(len(places), length), places < len(spoken)
            rows.put(is_spoken, self._spoken.for_evaluation(spoken[places[is_spoken]]))
            if len(rest := places[~is_spoken]):
                masks = spoken[rest % len(spoken)]
                rows.put(~is_spoken, Rows.of(silence(rest), len(self._labels) - 2, masks))
            return rows

        return spoken, len(spoken) + silences, read

    def eval_batches(self, split: Split) -> Batches:
        size = self._hparams.for_evaluation()[BatchHParams].batch_size
        _, count, read = self._held_out(split)
        # A fixed shuffle makes the first batches a fair sample, for when evaluation is capped.
        places = order.generator(0, split).permutation(count)

        def load(index: int, rows: Sequence[int]) -> Batch:
            own = places[index * size : (index + 1) * size]
            batch = self._batch(read(own[[row for row in rows if row < len(own)]]))
            return {name: pad_rows(array, len(rows)) for name, array in batch.items()}

        return lazy_batches(load, size, math.ceil(count / size))

    def examples(self, split: Split) -> Iterator[Example]:
        spoken, count, read = self._held_out(split)
        for place in range(count):
            (audio,), (label,), (index,), _ = read(np.array([place]))
            name = self.recordings[index].name if place < len(spoken) else f"noise {place}"
            yield Example(name, audio, self._labels[label])

    def overlap(self, split: Split) -> int:
        return self.selection.count_trained(self._held_out(split)[0].tolist())

    def keyword_examples(self, split: Split) -> list[Example]:
        """A split's keywords in a fixed shuffle, so that the first ones are a fair sample."""
        chosen = order.generator(0, split).permutation(self._keywords_and_others(split)[0]).tolist()
        return [Example(self.recordings[i].name, self.clip(i), self.recordings[i].word) for i in chosen]

    def long_takes(self) -> list[tuple[str, np.ndarray, slice]]:
        """The name, the samples and the part in use of each keyword recording that is longer than a clip."""
        takes = sorted(index for split in SPLITS for index in self._keywords_and_others(split)[0])
        long = [index for index in takes if self._audio.lengths[index] > self._clip.clip_samples]
        return [(self.recordings[i].name, self._audio[i], self._spoken.used(i)) for i in long]

    def clip(self, index: int) -> np.ndarray:
        """A recording at the model's length, as evaluation takes it."""
        return self._spoken.for_evaluation(np.array([index])).audio[0]

    def _batch(self, rows: Rows) -> dict[str, np.ndarray]:
        weight = np.ones(len(rows.audio), np.float32)
        batch = {"audio": rows.audio, "label": self._run_ids[rows.label], "weight": weight}
        if (observed := self.measurements.observed(rows.mask)) is not None:
            batch["observed"] = observed
        return batch
