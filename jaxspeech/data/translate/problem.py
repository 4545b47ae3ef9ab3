"""The `translate` problem: parallel text, its two vocabularies, and batches of pairs."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.config.hparams import HParams
from jaxspeech.data import in_memory, order, tfds
from jaxspeech.data.base import Batches, Example, FileParts, Problem, batch_source
from jaxspeech.data.batches import Assets, BatchHParams, Split
from jaxspeech.data.ragged import Ragged
from jaxspeech.data.split_files import CorpusHParams
from jaxspeech.data.translate import batching
from jaxspeech.data.translate.batching import PairBatchHParams, Plan
from jaxspeech.data.translate.files import ParallelHParams, cached_lines, locate
from jaxspeech.data.translate.parallel import SIDES
from jaxspeech.data.translate.vocabularies import Text, VocabularyHParams, learn
from jaxspeech.errors import UserError, abridged
from jaxspeech.parallel.rows import Batch, LazyBatch
from jaxspeech.text import sentences
from jaxspeech.text.reading import normalise
from jaxspeech.text.sentences import MAX_TOKENS, UNK, Codec, Subwords, Words
from jaxspeech.text.subwords import BYTE_PIECES

log = logging.getLogger(__name__)

_EVAL_BUCKETS = 3


class Translate(Problem):
    """Pairs of sentences. Batches hold `source`, `previous`, `targets` and `weight`; see `pad_pairs`."""

    groups = (ParallelHParams, CorpusHParams, VocabularyHParams, PairBatchHParams, BatchHParams)

    @classmethod
    def as_files(cls, hparams: HParams, examples: Sequence[Any], split: str | None) -> FileParts:
        own = hparams[ParallelHParams]
        return in_memory.as_json_lines(examples, split, own.source or "source", own.target or "target")

    @classmethod
    def stand_in_assets(cls, hparams: HParams) -> Assets:
        own = hparams[VocabularyHParams]
        size = own.vocab_size + len(BYTE_PIECES) * (own.vocabulary == "subwords")
        words = Words([str(number) for number in range(size)])
        return sentences.to_assets(words, words)

    @classmethod
    def shared_assets(cls, members: Sequence[Self]) -> Assets:
        """One vocabulary for both sides, from each text once."""
        texts = {
            (member.fingerprint, member._sides[side]): member._text(side)._replace(is_source=False)
            for member, side in itertools.product(members, (0, 1))
        }
        codec = learn(list(texts.values()), members[0]._hparams[VocabularyHParams], "shared")
        return sentences.to_assets(codec, codec)

    def __init__(self, hparams: HParams, data_dir: epath.Path, assets: Assets | None = None) -> None:
        self._hparams, self._data_dir = hparams, data_dir
        own = hparams[ParallelHParams]
        self._sides = int(own.swap_sides), int(own.swap_sides == own.copy_source)
        self._is_first_rules = hparams[CorpusHParams].corpus_rules == 1
        folder = data_dir
        if tfds.is_named(data_dir):
            folder = tfds.as_parallel_files(data_dir, own.source, own.target)
        self._lines = {split: cached_lines(own, hparams) for split, own in locate(folder, hparams).items()}
        self._make_splits()
        self._given, self._ids = assets, functools.cache(self._encode)

    def _make_splits(self) -> None:
        """Chooses each split's members among the pairs, and warns of those that training has too."""
        self._members = {split: np.arange(len(lines)) for split, lines in self._lines.items()}
        self.fingerprint = storage.digest({split: lines.fingerprint for split, lines in self._lines.items()})
        self.protocol = "given_splits"
        if "train" in self._lines and "valid" not in self._lines:
            lines = self._lines["train"]
            held = lines.hold_out_by_source() if self._is_first_rules else lines.hold_out()
            self._lines["valid"], self.protocol = self._lines["train"], "held_out_pairs"
            self._members |= {"train": np.flatnonzero(~held), "valid": np.flatnonzero(held)}
            log.info("there are no validation files, so %d training pairs are held out", held.sum())
        for split, members in self._members.items():
            if count := self.overlap(split):
                log.warning(f"{split}: {count} of {len(members)} pairs have a source that training also has")

    def overlap(self, split: Split) -> int | None:
        """The pairs whose source is also in training."""
        if split == "train" or not {"train", split} <= self._members.keys():
            return None
        held_out, trained = (
            self._lines[name].keys[self._sides[0], self._lines[name].has_text(self._members[name])]
            for name in (split, "train")
        )
        return int(np.isin(held_out, trained).sum())

    @functools.cached_property
    def codecs(self) -> tuple[Codec, Codec]:
        """The two vocabularies. They are learnt only when asked for, since a mixture uses a shared one."""
        own = self._hparams[VocabularyHParams]
        learnt = (learn([self._text(side)], own, SIDES[side]) for side in (0, 1))
        given = self._given or (own.shared_vocabulary and self.shared_assets([self]))
        source, target = sentences.from_assets(given) if given else learnt
        sizes = ", ".join(f"{len(members):,} {split}" for split, members in self._members.items())
        log.info("pairs: %s; vocabularies of %d and %d", sizes, len(source.tokens), len(target.tokens))
        return source, target

    @functools.cached_property
    def assets(self) -> Assets:  # type: ignore[override]
        return sentences.to_assets(*self.codecs)

    def _require_training(self) -> None:
        if "train" not in self._lines:
            raise UserError(f"{self._data_dir} has no training files; their names need the word train")

    def _text(self, side: int) -> Text:
        self._require_training()
        return Text(self._lines["train"], self._sides[side], self._members["train"], self._is_plain(side))

    def _is_plain(self, side: int) -> bool:
        return side == 0 and not self._is_first_rules

    def _encode(self, split: Split, side: int) -> Ragged:
        lines, codec = self._lines[split], self.codecs[side]
        vocabulary = storage.sha256(repr(codec.to_asset()).encode())
        key = lines.fingerprint, self._sides[side], self._is_plain(side), vocabulary
        texts = lines.side(self._sides[side])
        texts = map(codec.as_source, texts) if self._is_plain(side) else texts
        rows = (np.array(codec.encode(text), np.int32) for text in texts)
        return Ragged.cached("sentences-v1", key, rows, np.int32)

    def _usable(self, split: Split, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that are kept, and the widths that each needs. The log names the others."""
        members = self._members[split]
        lengths = np.stack([self._ids(split, side).lengths[members] for side in (0, 1)], axis=1)
        empty = lengths.min(1) == 0
        long = ~empty & (lengths.max(1) > longest)
        kept = ~(empty | long)
        if not kept.all():
            log.warning(
                f"{split}: dropped {(~kept).sum()} of {len(members)} pairs: {empty.sum()} with an empty "
                f"side, {long.sum()} longer than {longest} tokens (numbers {abridged(members[~kept] + 1)})"
            )
        if not kept.any():
            raise UserError(
                f"the {split} split of {self._data_dir} has no pair with 1 to {longest} tokens on both sides"
            )
        return members[kept], lengths[kept] + [[0, 1]]

    def load(self, split: Split, plan: Plan) -> Batch:
        def load(rows: Sequence[int]) -> Batch:
            pairs = [plan.pairs[row] for row in rows if row < len(plan.pairs)]
            sources, targets = ([self._ids(split, side)[pair] for pair in pairs] for side in (0, 1))
            return batching.pad_pairs(sources, targets, (len(rows), *plan.shape[1:]))

        return LazyBatch(plan.shape[0], load)

    @functools.cached_property
    def train_plans(self) -> list[Plan]:
        """The groups of training pairs that `batching.deal` cuts into each epoch's batches."""
        self._require_training()
        own, rows = self._hparams[PairBatchHParams], self._hparams[BatchHParams].batch_size
        pairs, widths = self._usable("train", own.max_length or MAX_TOKENS)
        if own.batching == "sorted":
            plans = batching.sorted_plans(pairs, widths, rows, own.length_buckets)
        else:
            plans = batching.bucket_plans(pairs, widths, rows, own)
        shapes = [plan.shape for plan in batching.deal(plans, np.random.default_rng(0))]
        padding = 1 - widths.sum() / sum(size * (source + target) for size, source, target in shapes)
        unknown = [_percent_unknown(self._ids("train", side).values) for side in (0, 1)]
        log.info(
            f"an epoch has {len(shapes)} batches in {len(set(shapes))} shapes, each compiled once, and "
            f"{padding:.1%} padding; {unknown[0]:.1f}% of source and {unknown[1]:.1f}% of target tokens "
            "are unknown"
        )
        for side, codec in enumerate(self.codecs):
            if unknown[side] and isinstance(codec, Subwords):
                lines = self._lines["train"].side(self._sides[side])
                unseen = dict.fromkeys(repr(each) for line in lines for each in codec.unseen(line))
                log.warning("the %s text has %s, %s", SIDES[side], abridged(unseen), codec.on_unseen)
        return plans

    @property
    def steps_per_epoch(self) -> int:
        return sum(-(-len(plan.pairs) // plan.shape[0]) for plan in self.train_plans)

    def train_batches(self, seed: int) -> Batches:
        plans, steps = self.train_plans, self.steps_per_epoch
        epoch = functools.lru_cache(2)(lambda n: batching.deal(plans, order.generator(seed, "epoch", n)))
        return batch_source(lambda step: self.load("train", epoch(step // steps)[step % steps]))

    def _eval_plans(self, split: Split) -> list[Plan]:
        """A split's batches in a fixed shuffle, so that the first few are a fair sample."""
        rows = self._hparams.for_evaluation()[BatchHParams].batch_size
        plans = batching.sorted_plans(*self._usable(split, MAX_TOKENS), rows, _EVAL_BUCKETS)
        return [plans[index] for index in order.generator(0, split).permutation(len(plans))]

    def eval_batches(self, split: Split) -> Batches:
        plans = self._eval_plans(split) if len(self._members.get(split, ())) else []
        return batch_source(lambda index: self.load(split, plans[index]), len(plans))

    def references(self, split: Split, max_batches: int | None = None) -> tuple[list[str], list[str]]:
        """Source and target lines: the whole split's, or those of its first batches."""
        pairs = self._members[split]
        if max_batches:
            pairs = np.sort(np.concatenate([plan.pairs for plan in self._eval_plans(split)[:max_batches]]))
        sources, targets = (self._lines[split].side(side, pairs) for side in self._sides)
        return list(sources), list(map(normalise, targets))

    def examples(self, split: Split) -> Iterator[Example]:
        pairs = zip(*self.references(split), strict=True) if split in self._members else ()
        return (Example(f"pair {number}", *pair) for number, pair in enumerate(pairs, 1))


def _percent_unknown(ids: np.ndarray) -> float:
    blocks = np.array_split(ids, len(ids) // 2**20 + 1)
    return 100 * sum(int(np.count_nonzero(block == UNK)) for block in blocks) / len(ids)
