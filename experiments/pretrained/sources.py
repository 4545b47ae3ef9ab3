"""The recordings that the shipped models learn from, and which of them are held out.

The data's folder holds `librispeech`, `speech_commands_large`, `noise/esc10`, `rooms` and `synthesised`.
"""

import collections
from collections.abc import Iterator

from etils import epath

from experiments.pretrained.synthesise import KEPT_OUT
from jaxspeech.audio import folders
from jaxspeech.data.recordings import splits
from jaxspeech.data.recordings.corpus import NOISE
from jaxspeech.data.transcripts import layouts
from jaxspeech.data.transcripts.hparams import TranscriptHParams
from jaxspeech.data.transcripts.layouts import Utterance

_READERS = "valid test train train test valid train test train train".split()
"""The readers of `dev-clean` are dealt to these in turn. Those of the other parts are for training."""
_KITCHEN = "doing_the_dishes.wav"
"""Wake words are scored in this noise, so no model learns from it."""


def read_speech(data: epath.Path) -> Iterator[Utterance]:
    for part in ("train-clean-5", "dev-other", "dev-clean"):
        by_reader = collections.defaultdict(list)
        for utterance in layouts.read(data / "librispeech" / part, TranscriptHParams()):
            by_reader[int(epath.Path(utterance.path).name.partition("-")[0])].append(utterance)
        for index, reader in enumerate(sorted(by_reader)):
            split = _READERS[index % len(_READERS)] if part == "dev-clean" else "train"
            yield from (each._replace(split=split) for each in by_reader[reader])  # type: ignore[arg-type]


def commands(data: epath.Path) -> Iterator[Utterance]:
    for name in folders.find(folder := data / "speech_commands_large"):
        if (word := name.partition("/")[0]) not in (NOISE, *KEPT_OUT):
            yield Utterance(str(folder / name), word, name, splits.official_split(name))


def synthesised(data: epath.Path) -> list[Utterance]:
    listed = layouts.read(data / "synthesised" / "words.csv", TranscriptHParams())
    return [each._replace(split="train") for each in listed]


def noises(data: epath.Path) -> list[epath.Path]:
    places = data / "noise" / "esc10", data / "speech_commands_large" / NOISE
    return [place / name for place in places for name in folders.find(place) if name != _KITCHEN]
