"""Finding the phrase in the user's recordings, which may be untrimmed, or hold several takes each."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxspeech.audio import channels, files
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.errors import UserError, abridged
from jaxspeech.models.phone_recogniser import LONGEST_WINDOW, OUTPUT_SAMPLES, Phones
from jaxspeech.models.phrase_matcher import BLANK, chain
from jaxspeech.teaching import matching, phrases
from jaxspeech.teaching.recogniser import Recognisers
from jaxspeech.text.phones import PHONES, STRESS, VOWELS

MARGIN = 6
"""Frames that are kept before a take's first phone and after its last."""
_PADDING, _PAUSE = 15, 12
_LONGEST_FILE, _OUTLINE = 600, 200
_FIRST, _FURTHER = -4.5, -2.5
"""The score for each phone that makes a take of a file's best match, and of any further match."""
_OTHER_SOUND = -3.5
"""If most files score less than this for each phone, the phrase is not said as it is spelt."""


class Take(NamedTuple):
    """`samples` are those of `file` from `start` to `end`, in seconds."""

    file: str
    start: float
    end: float
    samples: np.ndarray


class Found(NamedTuple):
    """The takes, the files as in `Verdict`, and the phrase as it is said in them."""

    takes: list[Take]
    files: dict[str, dict[str, Any]]
    phrase: phrases.Phrase
    is_respelt: bool = False


class _Channel(NamedTuple):
    file: str
    samples: np.ndarray
    heard: Phones


def read(paths: Mapping[str, epath.Path]) -> dict[str, np.ndarray]:
    """Each file's samples, of the shape (time, channels)."""
    return {
        name: np.concatenate(list(files.stream(path, SAMPLE_RATE, _LONGEST_FILE)))
        for name, path in paths.items()
    }


def find(phrase: phrases.Phrase, recordings: Mapping[str, np.ndarray], recognisers: Recognisers) -> Found:
    """A file in which nothing is like the phrase has no take. Refuses recordings that have none at all."""
    if not recordings:
        return Found([], {}, phrase)
    sources = [(name, _padded(x)) for name, samples in recordings.items() for x in _sources(samples)]
    heard = [recognisers.careful_throughout(samples, LONGEST_WINDOW) for _, samples in sources]
    every = [_Channel(*source, own) for source, own in zip(sources, heard, strict=True)]
    if not any(map(_utterances, heard)):
        raise UserError(
            f"the takes of {phrase.label!r} are silent, or have no speech: {abridged(recordings)}"
        )
    spelt, phrase = phrase, _as_said(phrase, every)
    takes = [
        x
        for _, own in itertools.groupby(every, lambda x: x.file)
        for x in _takes_in(list(own), phrase.phones)
    ]
    if not takes:
        raise UserError(
            f"none of these sounds like {phrase.label!r}, or like the others: {abridged(recordings)}"
        )
    described = {
        name: {
            "seconds": len(samples) / SAMPLE_RATE,
            "used": [[x.start, min(x.end, len(samples) / SAMPLE_RATE)] for x in takes if x.file == name],
            "outline": _outline(samples),
        }
        for name, samples in recordings.items()
    }
    return Found(takes, described, phrase, phrase != spelt)


def _sources(samples: np.ndarray) -> list[np.ndarray]:
    return [channels.mixed([samples[:, own]]) for own in channels.by_source(samples)]


def _padded(samples: np.ndarray) -> np.ndarray:
    """At a usual level, and with silence around it."""
    centred = samples - samples.mean()
    level = centred * min(16_000 / max(np.abs(centred).max(), 1), 30)
    margin = _PADDING * OUTPUT_SAMPLES
    return np.pad(level.astype(np.int16), (margin, margin + -len(samples) % OUTPUT_SAMPLES))


def _utterances(heard: Phones) -> list[tuple[int, ...]]:
    """The likeliest phones, divided at pauses. Those without a vowel and one more phone are left out."""
    best = heard.logits.argmax(1)
    frames = np.flatnonzero((best != BLANK) & (np.diff(best, prepend=BLANK) != 0))
    parts = (best[own] for own in np.split(frames, np.flatnonzero(np.diff(frames) > _PAUSE) + 1))
    return [tuple(own.tolist()) for own in parts if len(own) > 1 and own.min() <= len(VOWELS)]


def _as_said(phrase: phrases.Phrase, every: Sequence[_Channel]) -> phrases.Phrase:
    """A name or a foreign word may not sound as it is spelt. Then it takes the phones that fit most files."""
    usual = len(phrase.phones)
    heard = dict.fromkeys(
        x for own in every for x in _utterances(own.heard) if usual / 2 <= len(x) <= 2 * usual
    )
    choices = [phrase.phones, *itertools.islice(heard, 31)]
    variables = matching.untaught(list(map(chain, choices)), every[0].heard.features.shape[1])
    scores = matching.best_scores(variables, [own.heard for own in every])
    firsts = np.unique([own.file for own in every], return_index=True)[1]
    by_file = np.maximum.reduceat(scores, np.sort(firsts)) / np.array([list(map(len, choices))])
    best = int(np.quantile(by_file, 0.3, axis=0).argmax())
    if np.median(by_file[:, 0]) >= _OTHER_SOUND or not best:
        return phrase
    stress = next(place for place, phone in enumerate(choices[best]) if phone <= len(VOWELS))
    spelt = (STRESS * (place == stress) + PHONES[phone] for place, phone in enumerate(choices[best]))
    return phrase._replace(sounds=("".join(spelt),))


def _takes_in(own: Sequence[_Channel], phones: Sequence[int]) -> list[Take]:
    """The best matches in one file's channels that do not overlap."""
    variables = matching.untaught([chain(phones)], own[0].heard.features.shape[1])
    scores, lengths = np.stack([matching.trace(variables, x.heard) for x in own], axis=1)[..., 0]
    takes: list[Take] = []
    while scores.max() >= (_FURTHER if takes else _FIRST) * len(phones):
        channel, last = np.unravel_index(scores.argmax(), scores.shape)
        first, frames = last + 1 - int(lengths[channel, last]), np.arange(scores.shape[1])[None]
        scores[(frames >= first) & (frames + 1 - lengths <= last)] = -np.inf
        limits = _PADDING * OUTPUT_SAMPLES, len(own[channel].samples) - _PADDING * OUTPUT_SAMPLES
        start, stop = np.clip(
            np.array([first - MARGIN, last + MARGIN + 2]) * OUTPUT_SAMPLES, *limits
        ).tolist()
        if stop - start > LONGEST_WINDOW - OUTPUT_SAMPLES * MARGIN:
            raise UserError(
                f"a take in {own[0].file} is too long: a phrase may last {phrases.LONGEST_SECONDS} seconds"
            )
        if stop > start:
            began, ended = ((x - limits[0]) / SAMPLE_RATE for x in (start, stop))
            takes.append(Take(own[0].file, began, ended, own[channel].samples[start:stop]))
    return sorted(takes, key=lambda take: take.start)


def _outline(samples: np.ndarray) -> list[int]:
    """Peaks from 0 to 100, which are enough to draw a recording, and too few to hear it."""
    peaks = np.array([np.abs(x.astype(int)).max(initial=0) for x in np.array_split(samples, _OUTLINE)])
    return (100 * peaks // max(peaks.max(), 1)).tolist()
