"""Synthesises the words that `jaxspeech demo` learns. Each word's file has a second for each voice.

It needs what `synthesise` does.

Example:
  python -m experiments.pretrained.demo_words --output=jaxspeech/pretrained/demo
"""

import sys

import numpy as np
from absl.flags import FlagValues

from experiments.pretrained.babble import save_opus
from experiments.pretrained.synthesise import ENGINES, RATE
from jaxspeech import storage
from jaxspeech.audio import clips
from jaxspeech.cli.program import Program
from jaxspeech.data.demo import KEYWORDS, OTHER_WORDS, VOICES
from jaxspeech.data.order import generator

program = Program(__doc__)
program.string("output", None, "The folder to write.", required=True)


def _second(word: str, voice: int) -> np.ndarray:
    """A voice is an engine's settings, which are drawn from a generator that only its number decides."""
    engine = ENGINES[("piper", "flite", "flite", "espeak")[voice % 4]]
    spoken = clips.fit(np.pad(engine.say(word + ".", generator(0, "demo", voice)), RATE), RATE)
    return (spoken * (12_000 / np.abs(spoken).max())).astype(np.int16)


def action(flags: FlagValues, paths: list[str]) -> None:
    folder = storage.make_folder(storage.absolute(flags.output))
    for word in (*KEYWORDS, *OTHER_WORDS):
        save_opus(
            np.concatenate([_second(word, voice) for voice in range(VOICES)]), str(folder / f"{word}.opus")
        )


if __name__ == "__main__":
    sys.exit(program.run(action))
