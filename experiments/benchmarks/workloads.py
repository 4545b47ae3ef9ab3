"""The benchmark workloads: each original's default sizes, on random data with no padding."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxspeech.batches import Assets, Batch
from jaxspeech.registry import Registry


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


WORKLOADS: Registry[Workload] = Registry("workload")
WORKLOADS.add(
    "keyword_cnn",
    Workload("keywords", "keyword_cnn_kaggle", {}, {"labels": list("abcdefghijkl")}, _clips),
)
