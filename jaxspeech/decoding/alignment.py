"""When each token was spoken, from the decoder's attention to the audio."""

import numpy as np

from jaxspeech.ops.shapes import Bool, Float, Int

_BEFORE, _AFTER = 25, 35
"""The most frames that a token may reach from the peak of its attention."""


def boundaries(scores: Float[np.ndarray, "T S"]) -> Int[np.ndarray, "T+1"]:
    """Deals the frames out to the tokens in order, so that the sum of their scores is greatest.

    Token t gets the frames from boundary t up to boundary t+1. That is at least one, if there are enough.
    """
    (tokens, frames), least = scores.shape, int(scores.shape[1] >= len(scores))
    totals = np.pad(scores.cumsum(1, dtype=np.float64), ((0, 0), (1, 0)))
    best, entries = np.where(np.arange(frames + 1) == 0, 0, -np.inf), []
    for total in totals:  # best[s] is the greatest sum for the tokens so far, if they end at frame s.
        entries.append(best - total)
        reached = np.maximum.accumulate(entries[-1])
        best = total + np.pad(reached, (least, 0), constant_values=-np.inf)[: frames + 1]
    found = [frames]
    for token in reversed(range(tokens)):
        found.append(int(entries[token][: found[-1] + 1 - least].argmax()))
    return np.array(found[::-1])


def spans(attention: Float[np.ndarray, "T S"], speech: Float[np.ndarray, "S"]) -> Int[np.ndarray, "T 3"]:
    """Each token's first frame, its peak, and the frame after its last. A far frame belongs to no token.

    `speech` is each frame's probability of speech. A token is drawn to the frames that have some.
    """
    trust = 0.1 + speech[None]
    # Some frames draw attention from every token. Only a token's share of a frame tells that it is there.
    shares = attention / (np.linalg.norm(attention, axis=0, keepdims=True) + 1e-9)
    edges = boundaries(shares * trust)
    starts, stops, frames = edges[:-1], edges[1:], np.arange(attention.shape[1])[None]
    is_own = (frames >= starts[:, None]) & (frames < stops[:, None])
    peaks = np.where(stops > starts, np.where(is_own, attention * trust, -1).argmax(1), starts)
    return np.stack([np.maximum(starts, peaks - _BEFORE), peaks, np.minimum(stops, peaks + _AFTER)], axis=1)


def extent(spans: Int[np.ndarray, "T 3"], is_speech: Bool[np.ndarray, "S"]) -> tuple[int, int]:
    """The frames of the word that has these tokens. It reaches from their peaks as far as a pause."""
    first, stop = int(spans[0, 0]), int(spans[-1, 2])
    if not len(spoken := first + np.flatnonzero(is_speech[first:stop])):
        return first, stop
    runs = np.split(spoken, np.flatnonzero(np.diff(spoken) > 1) + 1)
    head, tail = (min(runs, key=lambda run: np.abs(run - peak).min()) for peak in spans[[0, -1], 1])
    return int(head[0]), int(tail[-1]) + 1
