"""What problems hand to tasks: batches, and the assets that give their numbers a meaning."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxspeech.hparams import Group, hparam

Batch = Mapping[str, Any]
"""Arrays with rows first. `weight` is 1 for each real row or token; a row of zeros counts for nothing."""

Assets = Mapping[str, Any]
"""Labels and vocabularies by name, each `bytes` or what JSON can hold. A run stores them."""

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")


@dataclasses.dataclass(frozen=True)
class BatchHParams(Group):
    """Batches."""

    batch_size: int = hparam(64, "Examples in a step, over all devices.", least=1)
    eval_batch_size: int | None = hparam(None, "`batch_size` in evaluation.", least=1)


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Appends rows of zeros, up to `rows` in all."""
    if len(array) == rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def power_of_two(count: int) -> int:
    """The least one from `count` up. Sizes rounded so give few shapes to compile."""
    return 1 << max(count - 1, 0).bit_length()
