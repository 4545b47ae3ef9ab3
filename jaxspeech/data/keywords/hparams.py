"""The labels of the `keywords` problem, and the mix of classes in its batches."""

import collections
import dataclasses
from typing import Literal

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.data.recordings.corpus import NOISE
from jaxspeech.errors import UserError
from jaxspeech.text.reading import normalise

SILENCE, UNKNOWN = "silence", "unknown"
SILENCE_FOLDERS = (NOISE, "_silence_", SILENCE)

SilenceLevel = Literal["any", "recorded", "scaled"]


@dataclasses.dataclass(frozen=True)
class KeywordHParams(Group):
    """The `keywords` problem."""

    words: tuple[str, ...] = hparam(
        (), "The keywords; `silence` and `unknown` follow. If empty, each folder is a class."
    )
    other_classes: bool = hparam(
        True, "Whether `words` is followed by `silence` and `unknown`; if not, other folders are left out."
    )
    require_words: bool = hparam(True, "Refuse a word with no training clips; if not, warn.")
    silence_share: float = hparam(0.1, "Share of training examples that are `silence`.", least=0, below=1)
    unknown_share: float = hparam(0.2, "Share of training examples that are `unknown`.", least=0, below=1)
    balance_words: bool = hparam(False, "Draw each keyword equally often, however many clips it has.")
    balance_unknown: bool = hparam(True, "Draw each other word equally often, however many clips it has.")
    reversed_share: float = hparam(0.0, "Share of `unknown` that is a reversed keyword.", least=0, most=1)
    cut_share: float = hparam(
        0.0,
        "Share of `unknown` that is a keyword of which less than half is in the window, "
        "and of `silence` that starts or stops abruptly.",
        least=0,
        most=1,
    )
    synthesised_noise_share: float = hparam(0.5, "Share of noise that is synthesised.", least=0, most=1)
    silence_level: SilenceLevel = hparam(
        "any", "The level of `silence`. `scaled` is the recorded one times a uniform number from 0 to 1."
    )
    long_clips: Literal["speech", "loudest", "first", "random"] = hparam(
        "loudest",
        "Which window of a long recording to use. `speech` is `loudest` where nothing is said, "
        "and so is `random` in evaluation.",
    )
    centre_words: bool = hparam(False, "Train on each word in the middle of the window, before any shift.")
    unknown_per_keyword: float | None = hparam(
        None, "`unknown` clips evaluated for each keyword clip; all, if unset.", least=0
    )
    sample_unknown_once: bool = hparam(False, "Let `unknown_per_keyword` limit the training clips too.")

    def validate(self) -> None:
        for word, count in collections.Counter(map(normalise, self.words)).items():
            if count > 1 or not word:
                fault = f"lists {word!r} twice" if word else "has an empty word"
                raise UserError(f"hparam 'words' {fault}")
            if self.has_other_classes and word in (*SILENCE_FOLDERS, UNKNOWN):
                raise UserError(f"leave {word!r} out of 'words': silence and unknown are always added")
        if self.reversed_share + self.cut_share > 1:
            raise UserError("reversed_share and cut_share are shares of `unknown`; keep their sum within 1")
        if self.silence_share + self.unknown_share >= 1:
            raise UserError("silence_share and unknown_share leave no room for keywords; lower their sum")

    @property
    def has_other_classes(self) -> bool:
        return bool(self.words) and self.other_classes

    @property
    def labels(self) -> list[str]:
        return [normalise(word) for word in self.words] + [SILENCE, UNKNOWN] * self.has_other_classes
