"""Scoring recordings that the recogniser has heard against chains of phones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxspeech.models.phone_recogniser import Phones
from jaxspeech.models.phrase_matcher import BLANK, UNUSED, Matcher
from jaxspeech.ops.padding import pad_rows, round_up

_FRAMES, _ROWS, _STATES = 512, 16, 16


class Chains(NamedTuple):
    """The variables of each stage's `Matcher`."""

    quick: Any
    careful: Any


def untaught(chains: Sequence[Sequence[int]], width: int) -> dict[str, Any]:
    """A `Matcher`'s variables for these chains, with which it goes by the recogniser alone."""
    shape = len(chains), round_up(max(map(len, chains)), _STATES)  # Few shapes are compiled.
    padded = np.array([[UNUSED] * (shape[1] - len(chain)) + list(chain) for chain in chains], np.int32)
    params = {"kernel": np.zeros((width, *shape), np.float32)}
    params |= {name: np.zeros(shape, np.float32) for name in ("slope", "bias")}
    return {"params": params | {"bar": np.zeros(len(chains), np.float32)}, "constants": {"chains": padded}}


def joined(parts: Sequence[Chains]) -> Chains:
    """The chains of all the parts, padded to the longest."""
    states = max(matcher_for(part.quick).states for part in parts)

    def join(*arrays: np.ndarray) -> np.ndarray:
        if arrays[0].ndim == 1:
            return np.concatenate(arrays)
        filling = UNUSED if arrays[0].dtype.kind == "i" else 0
        widths = ([(0, 0)] * (x.ndim - 1) + [(states - x.shape[-1], 0)] for x in arrays)
        return np.concatenate(
            [np.pad(*pair, constant_values=filling) for pair in zip(arrays, widths, strict=True)], axis=-2
        )

    return jax.tree.map(join, *parts)


def one_of(whole: Chains, index: int) -> Chains:
    return jax.tree.map(lambda x: np.take(x, [index], axis=max(x.ndim - 2, 0)), whole)


def lowered(variables: Any, amount: float) -> Any:
    """With every score less by `amount`."""
    return {
        **variables,
        "params": {**variables["params"], "bar": variables["params"]["bar"] - np.float32(amount)},
    }


def matcher_for(variables: Any) -> Matcher:
    return Matcher(*variables["constants"]["chains"].shape)


def padded(heard: Phones, frames: int) -> Phones:
    """With silence at its end, up to so many frames."""
    logits, features = (np.pad(x, ((0, frames - len(x)), (0, 0))) for x in heard)
    logits[len(heard.logits) :, BLANK] = 50
    return Phones(logits, features)


def trace(variables: Any, heard: Phones) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of a recording and each chain, the score and length of the path that ends there."""
    count, matcher = len(heard.logits), matcher_for(variables)
    whole, memory, parts = padded(heard, round_up(count, _FRAMES)), matcher.initial_memory(1), []
    for first in range(0, count, _FRAMES):
        *found, memory = _match(
            matcher, variables, Phones(*(x[None, first : first + _FRAMES] for x in whole)), memory
        )
        parts.append(found)
    scores, lengths = np.concatenate(parts, axis=2)[:, 0, :count]
    return scores, lengths.astype(int)


def best_scores(variables: Any, recordings: Sequence[Phones]) -> np.ndarray:
    """Each recording's highest score for each chain."""
    matcher, found = matcher_for(variables), [np.empty((0, len(variables["params"]["bar"])))]
    frames = round_up(max((len(x.logits) for x in recordings), default=1), 32)
    for first in range(0, len(recordings), _ROWS):
        batch = stacked(recordings[first : first + _ROWS], frames)
        scores = _match(
            matcher, variables, Phones(*(pad_rows(x, _ROWS) for x in batch)), matcher.initial_memory(_ROWS)
        )[0]
        found.append(np.max(np.asarray(scores), axis=1))
    return np.concatenate(found)[: len(recordings)]


def stacked(recordings: Sequence[Phones], frames: int) -> Phones:
    return Phones(*map(np.stack, zip(*(padded(x, frames) for x in recordings), strict=True)))


_match = jax.jit(Matcher.apply, static_argnums=0)
