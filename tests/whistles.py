"""A keyword data set whose "words" are whistled contours."""

import itertools

import numpy as np
from etils import epath

from jaxspeech.audio.sound import Sound
from jaxspeech.audio.synthesis import noise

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
