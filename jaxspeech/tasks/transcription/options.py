"""The options of transcription."""

import dataclasses
from typing import Literal

from jaxspeech.config.hparams import Group, hparam


@dataclasses.dataclass(frozen=True)
class TranscribeOptions(Group):
    """Transcription. It also takes the run's `language` and `task`."""

    prompt: str = hparam("", "Text that the model reads before each window: names, terms, or a style.")
    beam_size: int = hparam(1, "Hypotheses kept per step; 1 is greedy.", least=1, most=20)
    find_speech: bool = hparam(True, "Pass over sound that is not speech. Turn it off for singing.")
    batch_size: int = hparam(0, "Windows decoded at once; by default up to 16 a device.", least=0)
    sample_rate: int | None = hparam(None, "Rate of arrays given in Python, if not 16 kHz.", least=1)
    precision: Literal["auto", "float32", "bfloat16"] = hparam(
        "auto", "`auto` is bfloat16 on an accelerator that has it."
    )
