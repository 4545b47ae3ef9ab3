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
from jaxspeech.teaching.other_sound import Part, Suspect
from jaxspeech.teaching.phrases import Phrase
from jaxspeech.teaching.scenes import CUT_SHORT, WHOLE, Heard, Stage

T = TypeVar("T")

_SAID, _NEAR_MISSES, _TAKES, _HALVES, _REAL_WORDS, _RIVALS = 160, 320, 480, 120, 96, 24
_ACCENTED = 0.4
"""The share of the phrase's synthesised clips that get an accent."""
_HELD_OUT = 4
"""One clip in so many is held out."""
_SHORTEST_WINDOW, _WINDOW_STEP, _ROOM = 2 * SAMPLE_RATE, 6400, 0.7


class Spoken(NamedTuple):
    """Synthesised clips of a phrase, of its near misses, and of the run's other phrases that are like it."""

    said: list[np.ndarray]
    near_misses: list[np.ndarray]
    rivals: list[np.ndarray]


class Examples(NamedTuple):
    """Scenes of the clips in `Spoken`, of the user's `takes`, and of `halves` of those."""

    said: Heard
    near_misses: Heard
    rivals: Heard
    takes: Heard
    halves: Heard
    take_count: int


def speak(phrase: Phrase, others: Sequence[Phrase], effort: float, rng: np.random.Generator) -> Spoken:
    """`others` are the run's other phrases. `effort` is the share of the usual number of clips."""
    ways = _repeated([phrase.sounds[0], *phrase.sounds], _SAID * effort)
    said = _say([near_misses.accented(x, rng) if rng.random() < _ACCENTED else x for x in ways], rng)
    if np.median(_seconds(said)) > phrases.LONGEST_SECONDS:
        raise phrases.too_long(phrase.label)
    real = lexicon.alike(phrase.sounds[0], round(_REAL_WORDS * effort))
    missed = [x for x in real if near_misses.is_clear_of(x, phrase.sounds)]
    missed += itertools.islice(near_misses.draw(phrase.sounds, rng), round(_NEAR_MISSES * effort))
    most = len(phrase.phones) / 2
    rivals = [x.sounds[0] for x in others if lexicon.distances(phrase.phones, np.array([x.phones])) <= most]
    shuffled = (rng.permutation(texts).tolist() for texts in (missed, _repeated(rivals, _RIVALS)))
    return Spoken(said, *(_say(texts, rng) for texts in shuffled))


def window_for(spoken: Spoken, found: takes.Found) -> int:
    """Enough samples for the phrase when it is said slowly. A shorter window costs less to hear."""
    every = spoken.said, [take.samples for take in found.takes]
    seconds = max(np.quantile(_seconds(own), 0.9) for own in every if own) + _ROOM
    return min(max(round_up(int(seconds * SAMPLE_RATE), _WINDOW_STEP), _SHORTEST_WINDOW), LONGEST_WINDOW)


def examples(
    spoken: Spoken, own: Sequence[takes.Take], stage: Stage, effort: float, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Those to train on, and those to hold out. No clip is in both."""

    def played(is_held: bool) -> Examples:
        def part(every: Sequence[T]) -> list[T]:
            return [x for n, x in enumerate(every, 1) if (n % _HELD_OUT == 0) == is_held]

        real = [take.samples for take in part(own)]
        count = _TAKES * effort * (1 if is_held else _HELD_OUT - 1) / _HELD_OUT
        varied = [_at_another_pitch(x, rng) for x in _repeated(real, count)]
        halves = [] if is_held else [_half(x, rng) for x in varied[: round(_HALVES * effort)]]
        return Examples(
            said=stage.hear(part(spoken.said) * 3, WHOLE),
            near_misses=stage.hear(part(spoken.near_misses) * 2, CUT_SHORT),
            rivals=stage.hear(part(spoken.rivals) * 3, WHOLE),
            takes=stage.hear(varied, WHOLE),
            halves=stage.hear(halves, WHOLE),
            take_count=len(real),
        )

    return played(False), played(True)


def learn(
    phrase: Phrase, trained: Examples, other: Sequence[Part], stage: Stage, rng: np.random.Generator
) -> Chains:
    """Fits the phrase's chain for each stage. The careful one learns from what the quick one lets through."""

    def suspects(quick: Any) -> list[list[Suspect]]:
        """In the shipped speech, and in the user's sound."""
        parts = (other_sound.select(other, held_out=False, own=own) for own in (False, True))
        return [other_sound.suspects(each, quick, stage.window) for each in parts]

    def untaught(heard: list[Phones]) -> Any:
        return matching.untaught([phrase.chain], heard[0].features.shape[1])

    def fit(said: list[Phones], real: list[Phones], *others: tuple[list[Phones], float]) -> Any:
        kinds = [Kind(said, True, 6 if real else 18), Kind(real, True, 14)]
        kinds += [Kind(heard, False, share) for heard, share in others]
        return fitting.fit(untaught(said), kinds, rng)

    shipped, own = ([x.quick for x in each] for each in suspects(untaught(trained.said.quick)))
    quick = fit(trained.said.quick, trained.takes.quick, (shipped, 12), (own, 6))
    shipped, own = (stage.verify([x.window for x in each]) for each in suspects(quick))
    close = (trained.near_misses.careful, 14), (trained.rivals.careful, 8), (trained.halves.careful, 3)
    return Chains(quick, fit(trained.said.careful, trained.takes.careful, (shipped, 12), (own, 6), *close))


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
