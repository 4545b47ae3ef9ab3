"""Synthesises words and short phrases for the phone recognisers, and lists them in `words.csv`.

It needs what `synthesise` does.

Example:
  python -m experiments.pretrained.vocabulary --text=wikitext-2/train.txt --output=data/synthesised
"""

import collections
import sys
from collections.abc import Iterator

import numpy as np
from absl.flags import FlagValues

from experiments.pretrained.synthesise import ENGINES, HOMOPHONES, as_recorded, phrases
from jaxspeech import storage
from jaxspeech.cli.program import Program
from jaxspeech.data.order import generator
from jaxspeech.recipes.keywords import ALL_WORDS, EIGHT_WORDS

KEPT_OUT = set("happy computer smart mirror athena amelia chatterbox floyd scout ziggy".split())
"""They are never synthesised, so that teaching can be measured on them."""
_TAKES = {"flite": 24, "espeak": 12, "piper": 36}

program = Program(__doc__)
program.string("text", None, "English text, from which the words are taken.", required=True)
program.string("output", None, "The folder to write.", required=True)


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


def action(flags: FlagValues, paths: list[str]) -> None:
    text = [phrase for phrase in phrases(flags.text) if not KEPT_OUT & set(phrase.split())]
    output, rows = storage.absolute(flags.output), ["path,text"]
    for name, engine in ENGINES.items():
        rng = generator(0, name)
        for take, (folder, words) in enumerate(list(_texts(text, _TAKES[name], rng))):
            spoken = engine.say(words + str(rng.choice([".", "!", "?"])), rng)
            storage.make_folder(output / folder)
            as_recorded(spoken, rng).save(output / (path := f"{folder}/{name}_nohash_{take}.wav"))
            rows.append(f"{path},{words}")
    storage.write_atomically(output / "words.csv", "\n".join(rows))


if __name__ == "__main__":
    sys.exit(program.run(action))
