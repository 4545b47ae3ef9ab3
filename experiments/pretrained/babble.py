"""Synthesises the speech that ships in the package: common words in a random order, in many voices.

It stands in for negatives when a user has none. It needs what `synthesise` does.

Example:
  python -m experiments.pretrained.babble --text=wikitext-2/train.txt --output=jaxspeech/pretrained/speech
"""

import collections
import sys

import av
import numpy as np
from absl.flags import FlagValues

from experiments.pretrained.synthesise import ENGINES, HOMOPHONES, RATE, as_recorded, phrases
from jaxspeech import storage
from jaxspeech.cli.program import Program
from jaxspeech.data.order import generator
from jaxspeech.recipes.keywords import ALL_WORDS

_MINUTES, _BITS_A_SECOND = 12, 14_000

program = Program(__doc__)
program.string("text", None, "English text, in which words are counted.", required=True)
program.string("output", None, "The folder to write.", required=True)


def save_opus(samples: np.ndarray, path: str) -> None:
    with av.open(path, "w", "ogg") as container:
        stream = container.add_stream("libopus", RATE, layout="mono", bit_rate=_BITS_A_SECOND)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def action(flags: FlagValues, paths: list[str]) -> None:
    counts = collections.Counter(word for phrase in phrases(flags.text) for word in phrase.split())
    kept = [(word, n) for word, n in counts.most_common(3000) if word not in {*ALL_WORDS, *HOMOPHONES}]
    words, weights = [word for word, _ in kept], np.sqrt([n for _, n in kept])
    rng, folder = generator(0, "babble"), storage.make_folder(storage.absolute(flags.output))
    for minute in range(_MINUTES):
        speech = np.zeros(0, np.int16)
        while len(speech) < 60 * RATE:
            count = 1 if rng.random() < 0.5 else rng.integers(3, 10)
            text = " ".join(rng.choice(words, count, p=weights / weights.sum())) + str(rng.choice([".", "?"]))
            engine = ENGINES[str(rng.choice(["piper", "piper", "flite", "flite", "espeak"]))]
            speech = np.append(speech, as_recorded(engine.say(text, rng), rng).samples)
        save_opus(speech, str(folder / f"synthesised_{minute}.opus"))


if __name__ == "__main__":
    sys.exit(program.run(action))
