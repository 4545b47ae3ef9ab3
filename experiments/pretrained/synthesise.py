"""Synthesises words, phrases and sentences with eSpeak NG, Flite and Piper.

The words and phrases are listed in `words.csv`. The sentences have none of the keywords.
It needs the programs `espeak-ng` and `flite`, and the extra `teach`.

Example:
  python -m experiments.pretrained.synthesise --text=wikitext-2/train.txt --output=data/synthesised
"""

import collections
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from absl.flags import FlagValues
from etils import epath

from jaxspeech import storage
from jaxspeech.audio import files
from jaxspeech.audio.sound import Sound
from jaxspeech.cli.program import Program
from jaxspeech.data.order import generator
from jaxspeech.recipes.keywords import ALL_WORDS, EIGHT_WORDS
from jaxspeech.teaching import voices
from jaxspeech.text.reading import read_lines

RATE = 16_000
KEPT_OUT = set("happy computer smart mirror athena amelia chatterbox floyd scout ziggy".split())
"""They are never synthesised, so that teaching can be measured on them."""

HOMOPHONES = {"know", "noh", "write", "rite", "wright", "goh"}
_ACCENTS = "en-us en-gb en-gb-scotland en-gb-x-rp en-gb-x-gbclan en-029 en-us-nyc".split()
_VARIANTS = "m1 m2 m3 m4 m5 m6 m7 f1 f2 f3 f4 f5 klatt klatt2 klatt3".split()

program = Program(__doc__)
program.string("text", None, "English text, from which sentences and words are taken.", required=True)
program.string("output", None, "The folder to write.", required=True)


class Engine(NamedTuple):
    """`say` speaks in a random voice. `takes` is of each keyword, and `minutes` of sentences."""

    say: Callable[[str, np.random.Generator], np.ndarray]
    takes: int
    minutes: int


def _espeak(text: str, rng: np.random.Generator) -> np.ndarray:
    voice = f"{rng.choice(_ACCENTS)}+{rng.choice(_VARIANTS)}"
    pace, pitch = str(rng.integers(120, 200)), str(rng.integers(25, 75))
    return _spoken_by(["espeak-ng", "-v", voice, "-s", pace, "-p", pitch, text, "-w"])


def _flite(text: str, rng: np.random.Generator) -> np.ndarray:
    voice = str(rng.choice(["awb", "rms", "slt", "kal16"]))
    pitch = rng.uniform(150, 230) if voice == "slt" else rng.uniform(85, 150)
    settings = [f"duration_stretch={rng.uniform(0.85, 1.3)}", f"int_f0_target_mean={pitch}"]
    return _spoken_by(
        ["flite", "-voice", voice, "--setf", settings[0], "--setf", settings[1], "-t", text, "-o"]
    )


def _spoken_by(command: list[str]) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run([*command, file.name], check=True)
        return files.read(file.name, RATE)[:, 0]


def _piper(text: str, rng: np.random.Generator) -> np.ndarray:
    return voices.say(voices.pronounce(text), (voices.LJSPEECH, voices.JOHN)[rng.integers(2)], rng)


ENGINES = {
    "flite": Engine(_flite, 24, 20),
    "espeak": Engine(_espeak, 12, 15),
    "piper": Engine(_piper, 36, 10),
}


def phrases(path: str) -> list[str]:
    """The stretches between punctuation marks that are plain words, none of them a keyword."""
    parts = (part.split() for line in read_lines(path) for part in re.split(r"[.,;:!?]", line.lower()))
    return [
        " ".join(words)
        for words in parts
        if 0 < len(words) <= 12
        and all(word.isascii() and word.isalpha() for word in words)
        and not {*EIGHT_WORDS, *KEPT_OUT} & set(words)
    ]


def _texts(text: list[str], takes: int, rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Folders and texts: the keywords, the other words of Speech Commands, common words, and phrases."""
    counts = collections.Counter(word for phrase in text for word in phrase.split() if len(word) > 1)
    common = [word for word, _ in counts.most_common(8000) if word not in HOMOPHONES]
    short = [word for word in common if len(word) <= 5]
    yield from ((word, word) for word in EIGHT_WORDS * takes)
    others = [word for word in ALL_WORDS if word not in (*EIGHT_WORDS, *KEPT_OUT)]
    yield from (("commands", word) for word in others * (takes // 2))
    yield from (("common", str(word)) for word in rng.choice(short, 30 * takes))
    yield from (("phrases", " ".join(rng.choice(common, rng.integers(1, 4)))) for _ in range(30 * takes))


def as_recorded(samples: np.ndarray, rng: np.random.Generator) -> Sound:
    """At some level, over a faint hiss."""
    scaled = samples * (10 ** rng.uniform(3.3, 4.4) / max(np.abs(samples).max(), 1))
    return Sound((scaled + rng.normal(0, 10 ** rng.uniform(0, 1.5), len(samples))).astype(np.int16), RATE)


def _save(sound: Sound, path: epath.Path) -> None:
    storage.make_folder(path.parent)
    sound.save(path)


def _words(text: list[str], output: epath.Path) -> None:
    rows = ["path,text"]
    for name, engine in ENGINES.items():
        rng = generator(0, name)
        for take, (folder, words) in enumerate(list(_texts(text, engine.takes, rng))):
            spoken = engine.say(words + str(rng.choice([".", "!", "?"])), rng)
            _save(as_recorded(spoken, rng), output / (path := f"{folder}/{name}_nohash_{take}.wav"))
            rows.append(f"{path},{words}")
    storage.write_atomically(output / "words.csv", "\n".join(rows))


def _sentences(text: list[str], output: epath.Path) -> None:
    for name, engine in ENGINES.items():
        rng = generator(1, name)
        for minute in range(engine.minutes):
            speech = np.zeros(0, np.int16)
            while len(speech) < 60 * RATE:
                phrase = text[rng.integers(len(text))] + str(rng.choice([".", ","]))
                speech = np.append(speech, as_recorded(engine.say(phrase, rng), rng).samples)
            _save(Sound(speech, RATE), output / "sentences" / f"{name}_{minute}.wav")


def action(flags: FlagValues, paths: list[str]) -> None:
    text, output = phrases(flags.text), storage.absolute(flags.output)
    _words(text, output)
    _sentences(text, output)


if __name__ == "__main__":
    sys.exit(program.run(action))
