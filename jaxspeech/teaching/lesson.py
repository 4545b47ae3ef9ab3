"""Learning one phrase: its examples, those that are held out to judge it, and its chains."""

import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxspeech.audio import clips
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.models.phone_recogniser import LONGEST_WINDOW, OUTPUT_SAMPLES, Phones
from jaxspeech.ops.padding import round_up
from jaxspeech.teaching import fitting, lexicon, matching, near_misses, other_sound, phrases, takes, voices
from jaxspeech.teaching.fitting import Kind
from jaxspeech.teaching.matching import Chains
from jaxspeech.teaching.other_sound import Part
from jaxspeech.teaching.phrases import Phrase
from jaxspeech.teaching.scenes import CUT_SHORT, WHOLE, Heard, Stage

T = TypeVar("T")

_SAID, _NEAR_MISSES, _TAKES, _HALVES, _REAL_WORDS = 160, 320, 480, 120, 96
_ACCENTED, _HELD_OUT = 0.4, 4
"""That share of the phrase's clips has an accent, and one clip in so many is held out."""
_SHORTEST_WINDOW, _WINDOW_STEP, _ROOM = 2 * SAMPLE_RATE, 6400, 0.7


class Spoken(NamedTuple):
    """Synthesised clips of a phrase, and of what must not pass for it."""

    said: list[np.ndarray]
    near_misses: list[np.ndarray]


class Examples(NamedTuple):
    """Scenes of the clips in `Spoken`, of the user's `takes`, and of `halves` of those."""

    said: Heard
    near_misses: Heard
    takes: Heard
    halves: Heard
    take_count: int


def speak(phrase: Phrase, others: list[Phrase], effort: float, rng: np.random.Generator) -> Spoken:
    """`others` are among the near misses. `effort` is the share of the usual number of clips."""
    ways = _repeated([phrase.sounds[0], *phrase.sounds], _SAID * effort)
    said = _say([near_misses.accented(x, rng) if rng.random() < _ACCENTED else x for x in ways], rng)
    if np.median(_seconds(said)) > phrases.LONGEST_SECONDS:
        raise phrases.too_long(phrase.label)
    made_up = near_misses.draw(phrase.sounds, rng)
    real = [*lexicon.alike(phrase.sounds[0], round(_REAL_WORDS * effort)), *(x.sounds[0] for x in others * 4)]
    missed = [x for x in real if near_misses.is_clear_of(x, phrase.sounds)]
    missed += itertools.islice(made_up, round(_NEAR_MISSES * effort))
    return Spoken(said, _say(rng.permutation(missed).tolist(), rng))


def window_for(spoken: Spoken, found: takes.Found) -> int:
    """Enough samples for the phrase when it is said slowly. A shorter window costs less to hear."""
    seconds = max(
        np.quantile(_seconds(own), 0.9) for own in (spoken.said, [x.samples for x in found.takes]) if own
    )
    return int(
        np.clip(
            round_up(int((seconds + _ROOM) * SAMPLE_RATE), _WINDOW_STEP), _SHORTEST_WINDOW, LONGEST_WINDOW
        )
    )


def examples(
    spoken: Spoken, own: Sequence[takes.Take], stage: Stage, effort: float, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Those to train on, and those to hold out. No clip is in both."""

    def played(is_held: bool) -> Examples:
        def part(every: Sequence[T]) -> list[T]:
            return [x for n, x in enumerate(every, 1) if (n % _HELD_OUT == 0) == is_held]

        real, share = (
            [take.samples for take in part(own)],
            effort * (1 if is_held else _HELD_OUT - 1) / _HELD_OUT,
        )
        varied = [_at_another_pitch(x, rng) for x in _repeated(real, _TAKES * share)]
        halves = [] if is_held else [_half(x, rng) for x in varied[: round(_HALVES * effort)]]
        said, missed = (
            stage.hear(part(spoken.said) * 3, WHOLE),
            stage.hear(part(spoken.near_misses) * 2, CUT_SHORT),
        )
        return Examples(said, missed, stage.hear(varied, WHOLE), stage.hear(halves, WHOLE), len(real))

    return played(False), played(True)


def learn(
    phrase: Phrase, trained: Examples, other: Sequence[Part], stage: Stage, rng: np.random.Generator
) -> Chains:
    """Fits the phrase's chain for each stage. The careful one learns from what the quick one lets through."""
    parts = [other_sound.select(other, held_out=False, own=own) for own in (False, True)]

    def untaught(said: Sequence[Phones]) -> Any:
        return matching.untaught([phrase.chain], said[0].features.shape[1])

    def kinds(said: list[Phones], real: list[Phones], shipped: list[Phones], own: list[Phones]) -> list[Kind]:
        return [
            Kind(said, True, 6 if real else 18),
            Kind(real, True, 14),
            Kind(shipped, False, 12),
            Kind(own, False, 6),
        ]

    first = untaught(trained.said.quick)
    shipped, own = ([x.quick for x in other_sound.suspects(each, first, stage.window)] for each in parts)
    quick = fitting.fit(first, kinds(trained.said.quick, trained.takes.quick, shipped, own), rng)
    shipped, own = (
        stage.verify([x.window for x in other_sound.suspects(each, quick, stage.window)]) for each in parts
    )
    close = [Kind(trained.near_misses.careful, False, 14), Kind(trained.halves.careful, False, 3)]
    every = kinds(trained.said.careful, trained.takes.careful, shipped, own) + close
    return Chains(quick, fitting.fit(untaught(trained.said.careful), every, rng))


def _say(sounds: Sequence[str], rng: np.random.Generator) -> list[np.ndarray]:
    """Each piece of IPA in a random voice and tone, on all cores."""
    chosen = [voices.USUAL[n] for n in rng.integers(len(voices.USUAL), size=len(sounds))]
    texts = [text + rng.choice(list(".!?,")) for text in sounds]
    list(map(voices.load, voices.USUAL))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(voices.say, texts, chosen, rng.spawn(len(sounds))))


def _repeated(items: Sequence[T], count: float) -> list[T]:
    """So many of them in turn, and each at least once."""
    return list(itertools.islice(itertools.cycle(items), max(round(count), len(items))))


def _seconds(sounds: Sequence[np.ndarray]) -> list[float]:
    return [np.ptp(clips.extent(x, 0.002)) / SAMPLE_RATE for x in sounds]


def _at_another_pitch(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return clips.at_speed(samples, round(2 ** rng.uniform(-0.2, 0.2), 2), SAMPLE_RATE)


def _half(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A take's beginning or its end."""
    margin = min(takes.MARGIN * OUTPUT_SAMPLES, len(samples) // 4)
    kept = margin + int((len(samples) - 2 * margin) * rng.uniform(0.35, 0.55))
    return samples[:kept] if rng.random() < 0.5 else samples[-kept:]
