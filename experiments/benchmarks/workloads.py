"""The benchmark workloads: each original's default sizes, on random data with no padding."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxspeech.batches import Assets, Batch
from jaxspeech.problems.translate.batching import pad_pairs
from jaxspeech.registry import Registry
from jaxspeech.text import sentences
from jaxspeech.text.vocabulary import Tokeniser, Vocabulary, to_assets


@dataclasses.dataclass(frozen=True)
class Workload:
    problem: str
    hparams_set: str
    hparams: Mapping[str, Any]
    assets: Assets
    make_batch: Callable[[np.random.Generator], Batch]


def _clips(rng: np.random.Generator) -> Batch:
    return {
        "audio": rng.normal(0, 3277, (64, 16_000)).astype(np.int16),
        "label": rng.integers(12, size=64, dtype=np.int32),
        "weight": np.ones(64, np.float32),
    }


def _segments(rng: np.random.Generator) -> Batch:
    inputs, targets = rng.integers(10_000, size=(2, 16, 70), dtype=np.int32)
    return {"inputs": inputs, "targets": targets, "weight": np.ones((16, 70), np.float32)}


def _pairs(rng: np.random.Generator) -> Batch:
    sources, targets = rng.integers(len(sentences.CONTROLS), 8000, (2, 32, 20))
    return pad_pairs(list(sources), list(targets), (32, 20, 21))


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]


WORKLOADS: Registry[Workload] = Registry("workload")
WORKLOADS.add("keyword_cnn", Workload("keywords", "keyword_cnn_kaggle", {}, {"labels": _numbers(12)}, _clips))
WORKLOADS.add(
    "transformer_xl",
    Workload(
        "text_words",
        "transformer_xl_original",
        {"batch_size": 16},
        to_assets(Tokeniser("words", None), Vocabulary(_numbers(10_000))),
        _segments,
    ),
)
_WORDS = sentences.Words(_numbers(8000))
WORKLOADS.add(
    "seq2seq",
    Workload(
        "translate", "seq2seq_caffe2", {"attention": "regular"}, sentences.to_assets(_WORDS, _WORDS), _pairs
    ),
)
