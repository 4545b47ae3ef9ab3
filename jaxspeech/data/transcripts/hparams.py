"""The hparams of the `transcribe` problem."""

import dataclasses
from typing import Literal

from jaxspeech.audio.whisper_window import WindowHParams
from jaxspeech.config.hparams import Group, HParams, hparam
from jaxspeech.errors import UserError


@dataclasses.dataclass(frozen=True)
class SpeechHParams(Group):
    """What is spoken, and what is written. `--decode_hparams` overrides these."""

    language: str | None = hparam(
        None, "The spoken language, such as de or German. If unset, transcription detects it."
    )
    task: Literal["transcribe", "translate"] = hparam("transcribe", "`translate` writes English.")


@dataclasses.dataclass(frozen=True)
class TranscriptHParams(Group):
    """Recordings with transcripts."""

    audio_column: str | None = hparam(None, "A table's column of paths, if it has no usual name.")
    text_column: str | None = hparam(None, "Its column of transcripts.")
    hold_out: bool = hparam(
        True, "Hold out speakers if the data names no splits. If false, all of it is validation data."
    )
    skip_too_long: bool = hparam(False, "Leave out training examples that do not fit the model's window.")
    empty_is_silence: bool = hparam(False, "Take an empty transcript to mean that nobody speaks.")
    noise_share: float = hparam(
        0.03, "Share of generated noise in training, so that the model still knows it.", least=0, below=1
    )


def window_of(hparams: HParams) -> WindowHParams:
    if sizes := hparams.find(WindowHParams):
        return sizes
    raise UserError("a model for transcribe needs hparams that extend WindowHParams, as Whisper's do")
