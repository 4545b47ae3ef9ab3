"""Lays out the keyword model's data, as links to the recordings, and synthesises tones and knocks.

The output has `clips` to train on, and the folders `talkers`, `noises` and `held_out` for the hparams.

Example:
  python -m experiments.pretrained.gather --sources=data --output=gathered
"""

import pathlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl.flags import FlagValues
from etils import epath

from experiments.pretrained import sources
from experiments.pretrained.finder_sounds import bleep
from jaxspeech.audio import files, folders, synthesis
from jaxspeech.audio.sound import Sound
from jaxspeech.audio.synthesis import RATE
from jaxspeech.cli.program import Program
from jaxspeech.data.order import generator
from jaxspeech.data.recordings.corpus import NEGATIVES, NOISE
from jaxspeech.errors import UserError
from jaxspeech.recipes.keywords import EIGHT_WORDS

_GROUPS = {"common": 6, "commands": 4, "phrases": 2, "bed": 3, "cat": 3, "rare": 6, "digits": 3}
"""Each folder of other words is drawn as often, so a kind gets its weight by being dealt to several."""
_DIGIT_SPEAKERS = {"theo": "valid", "yweweler": "test"}
_SAID_ALONE = {"yes", "no", "stop"}
"""Readers often say these on their own, as a command is said, so sentences with them are no negatives."""
_TONES_AND_KNOCKS = 160
_READ_FOLDERS = 7
"""Folders of negatives are drawn as often too. So synthesised sentences are an eighth of them."""

program = Program(__doc__)
program.string("sources", None, "The data's folder, as `sources` describes it.", required=True)
program.string("output", None, "The folder to make.", required=True)


def _words(data: epath.Path) -> Iterator[tuple[Any, str, Any]]:
    """The split, the kind and the path of each single word."""
    for each in sources.commands(data):
        yield each.split, each.text if each.text in (*EIGHT_WORDS, "bed", "cat") else "rare", each.path
    for each in sources.synthesised(data):
        yield "train", epath.Path(each.path).parent.name, each.path
    for name in folders.find(data / "spoken_digits"):
        speaker = epath.Path(name).name.partition("_")[0]
        yield _DIGIT_SPEAKERS.get(speaker, "train"), "digits", data / "spoken_digits" / name


def _links(data: epath.Path) -> Iterator[tuple[str, Any]]:
    """The folder that each recording goes to."""
    for index, (split, kind, path) in enumerate(_words(data)):
        group = f"_{index % _GROUPS[kind]}" if kind in _GROUPS else ""
        yield f"clips/{split}/{kind}{group}", path
    for index, each in enumerate(sources.read_speech(data)):
        said = set(each.text.lower().split())
        if each.split == "train":
            yield "talkers", each.path
        if each.split == "train" and not said & _SAID_ALONE:
            yield f"clips/{NEGATIVES}/read_{index % _READ_FOLDERS}/train", each.path
        if each.split != "train" and not said & set(EIGHT_WORDS):
            yield f"held_out/{each.split}", each.path
    for part, split in (("train", "valid"), ("test", "test")):
        yield from ((f"held_out/{split}", path) for path in (data / "read_speech" / part).iterdir())
    for path in (data / "synthesised" / "sentences").iterdir():
        yield f"clips/{NEGATIVES}/synthesised/train", path
    yield from (
        ("noises", data / "noise" / "esc10" / name) for name in folders.find(data / "noise" / "esc10")
    )


def _made_noises(data: epath.Path) -> Iterator[Sound]:
    """Tones, knocks, and pieces of the long recordings, since each file is drawn as often."""
    for number in range(_TONES_AND_KNOCKS):
        yield (bleep, _knocks)[number % 2](generator(0, "noises", number))
    for name in folders.find(folder := data / "speech_commands_large" / NOISE):
        samples = files.read(folder / name, RATE)[:, 0]
        yield from (
            Sound(piece, RATE) for piece in np.array_split(samples, max(len(samples) // (3 * RATE), 1))
        )


def _knocks(rng: np.random.Generator) -> Sound:
    """Eight seconds of bursts of noise and low rings that die away, with digital silence between them."""
    time, sound = np.arange(RATE // 2) / RATE, np.zeros(8 * RATE)
    for start in rng.integers(len(sound) - len(time), size=rng.integers(8, 30)):
        ring = np.sin(2 * np.pi * 10 ** rng.uniform(1.8, 3.2) * time) * rng.choice([0, 1, 5])
        burst = synthesis.noise(rng, len(time), RATE) / 32768 + ring
        sound[start : start + len(time)] += (
            burst * np.exp(-time * 10 ** rng.uniform(0.9, 2)) * rng.uniform(0.2, 1)
        )
    return Sound(np.asarray(sound / np.abs(sound).max() * 30_000, np.int16), RATE)


def action(flags: FlagValues, paths: list[str]) -> None:
    output = pathlib.Path(flags.output)
    if output.exists():
        raise UserError(f"{output} exists already; choose another folder")
    links = [(x, pathlib.Path(path).resolve(strict=True)) for x, path in _links(epath.Path(flags.sources))]
    for folder, source in links:
        (output / folder).mkdir(parents=True, exist_ok=True)
        (output / folder / f"{source.stem}_{source.parent.name}{source.suffix}").symlink_to(source)
    for number, sound in enumerate(_made_noises(epath.Path(flags.sources))):
        sound.save(output / "noises" / f"made_{number}.wav")


if __name__ == "__main__":
    sys.exit(program.run(action))
