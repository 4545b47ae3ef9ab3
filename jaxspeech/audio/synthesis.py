"""Synthesised audio: background noise, and a keyword data set whose "words" are whistled contours."""

import itertools

import numpy as np
from etils import epath

from jaxspeech.audio.sound import Sound

RATE = 16_000
CONTOURS = {
    "rise": (0, 0.5, 1),
    "fall": (1, 0.5, 0),
    "peak": (0, 1, 0),
    "dip": (1, 0, 1),
    "flat": (0.5, 0.5, 0.5),
}
"""Each word's pitch at its start, middle and end, as a share of the speaker's range."""


def say(word: str, speaker: int, take: int) -> np.ndarray:
    """One second of int16. The speaker decides pitch and timbre; the take, timing, level and noise."""
    voice = np.random.default_rng([0, speaker])
    rng = np.random.default_rng([1, speaker, take, list(CONTOURS).index(word)])
    lowest = voice.uniform(150, 400)
    octaves = voice.uniform(0.5, 1)
    harmonics = voice.uniform(0.2, 1, 5)
    length = int(rng.uniform(0.35, 0.7) * RATE)
    contour = np.interp(np.linspace(0, 2, length), (0, rng.uniform(0.8, 1.2), 2), CONTOURS[word])
    phase = 2 * np.pi * np.cumsum(lowest * rng.uniform(0.9, 1.1) * 2 ** (octaves * contour)) / RATE
    tone = sum(level / k * np.sin(k * phase) for k, level in enumerate(harmonics, 1))
    tone = tone * np.hanning(length) ** 0.25
    start = rng.integers(RATE - length)
    sound = np.pad(tone / np.abs(tone).max(), (start, RATE - length - start))
    sound += rng.uniform(0.01, 0.3) * noise(rng, RATE, RATE) / 32768
    return np.round(sound * rng.uniform(0.05, 0.7) * 32767).astype(np.int16)


def write_keywords(folder: epath.Path, speakers: int, takes: int = 1) -> None:
    """Writes `<word>/<speaker>_nohash_<take>.wav`. Files that exist are left as they are."""
    for word in CONTOURS:
        (folder / word).mkdir(parents=True, exist_ok=True)
        for speaker, take in itertools.product(range(speakers), range(takes)):
            if not (path := folder / word / f"voice{speaker:03d}_nohash_{take}.wav").exists():
                Sound(say(word, speaker, take), RATE).save(path)


def noise(rng: np.random.Generator, samples: int, sample_rate: int) -> np.ndarray:
    """int16 noise at full scale, of a random colour and texture: hiss, rumble, hum, or drips."""
    time = np.arange(samples) / sample_rate
    source = rng.standard_normal(samples)
    texture = rng.integers(6)
    if texture == 0:  # Swelling and fading, like a machine or wind.
        depth, hertz, phase = rng.uniform(0.2, 0.9), rng.uniform(0.5, 12), rng.uniform(0, 6)
        source *= 1 + depth * np.sin(2 * np.pi * hertz * time + phase)
    elif texture == 1:  # Hum with harmonics.
        turn = 2 * np.pi * rng.uniform(45, 400)
        hum = sum(rng.random() * np.sin(turn * k * time + rng.uniform(0, 6)) for k in range(1, 7))
        source = source * rng.uniform(0.02, 1) + hum
    elif texture == 2:
        source = source * rng.uniform(0.02, 0.5) + _drips(rng, samples, sample_rate)
    shaped = np.fft.irfft(np.fft.rfft(source) * _colour(rng, samples, sample_rate), samples)
    return np.round(32767 * shaped / np.abs(shaped).max()).astype(np.int16)


def _colour(rng: np.random.Generator, samples: int, sample_rate: int) -> np.ndarray:
    """A gain for each frequency: a slope from brown to blue, often with resonances."""
    octaves = np.log2(np.maximum(np.fft.rfftfreq(samples, 1 / sample_rate), 30) / 30)
    decibels: np.ndarray = rng.choice([0, -3, rng.uniform(-7, 3)]) * octaves
    if rng.random() < 0.6:
        knots = np.linspace(0, octaves[-1], rng.integers(4, 24))
        decibels = decibels + np.interp(octaves, knots, rng.normal(0, 6, len(knots)))
    return 10 ** (decibels / 20)


def _drips(rng: np.random.Generator, samples: int, sample_rate: int) -> np.ndarray:
    """Short damped tones at random times: a few are clicks, and hundreds are running water."""
    time = np.arange(sample_rate // 25) / sample_rate
    sound = np.zeros(samples + len(time))
    for _ in range(1 + int(10 ** rng.uniform(0.3, 2.5) * samples / sample_rate)):
        start, hertz = rng.integers(samples), 10 ** rng.uniform(2.5, 3.8)
        ring = np.sin(2 * np.pi * hertz * time) * np.exp(-time * rng.uniform(100, 1000))
        sound[start : start + len(time)] += rng.exponential(3) * ring
    return sound[:samples]
