"""The demo's data: seven words in sixty synthesised voices, which ship in the package."""

import functools

import numpy as np
from etils import epath

from jaxspeech import pretrained, storage
from jaxspeech.audio import files
from jaxspeech.audio.sound import Sound
from jaxspeech.audio.synthesis import RATE

KEYWORDS, OTHER_WORDS = ("lights", "music", "door"), ("hello", "thanks", "window", "morning")
VOICES = 60
_HELD_OUT = {"validation_list.txt": range(43, 51), "testing_list.txt": range(51, 59)}


def _name(word: str, voice: int) -> str:
    return f"{word}/voice{voice:02d}_nohash_0.wav"


@functools.cache
def _seconds(word: str) -> np.ndarray:
    """A row for each voice."""
    return files.read(pretrained.DEMO / f"{word}.opus", RATE)[: VOICES * RATE, 0].reshape(VOICES, RATE)


def write_clips(folder: epath.Path) -> None:
    """Writes a clip of each word for all voices but the last. Files that exist are kept."""
    for word in (*KEYWORDS, *OTHER_WORDS):
        storage.make_folder(folder / word)
        for voice, samples in enumerate(_seconds(word)[:-1]):
            if not (path := folder / _name(word, voice)).exists():
                Sound(samples, RATE).save(path)
    for name, voices in _HELD_OUT.items():
        if not (folder / name).exists():
            storage.write_atomically(folder / name, "".join(f"{_name(KEYWORDS[0], n)}\n" for n in voices))


def recording() -> tuple[list[str], Sound]:
    """Some words, and the last voice saying them with pauses."""
    words = [word for pair in zip(OTHER_WORDS, KEYWORDS, strict=False) for word in pair]
    return words, Sound(np.pad([_seconds(word)[-1] for word in words], ((0, 0), (4000, 4000))).ravel(), RATE)
