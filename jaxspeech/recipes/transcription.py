"""Fine-tuning Whisper. `docs/fine-tuning.md` has the commands, times and scores."""

from typing import Any

from jaxspeech.data.transcripts.problem import Transcribe
from jaxspeech.recipes.catalogue import PROBLEMS, SETS, ProblemEntry, SetEntry
from jaxspeech.tasks.transcription.task import Transcription

PROBLEMS.add(
    "transcribe",
    ProblemEntry("Recordings with their transcripts.", Transcribe, Transcription, "whisper_base"),
)

_TUNING: dict[str, Any] = {
    "batch_size": 16,
    "train_steps": 1000,
    "schedule": "linear",
    "warmup_steps": 100,
    "adam_beta2": 0.98,
    "adam_epsilon": 1e-6,
    "weight_decay": 0.01,
    "time_masks": 2,
    "time_mask_width": 40,
    "frequency_masks": 2,
    "frequency_mask_width": 10,
    "mask_with": "zero",
    "log_every": 10,
    "eval_every": 250,
    "keep_checkpoints": 2,
}

# A rate is a fortieth of the one that the size was first trained with.
# fmt: off
_SIZES = {
    #          width layers heads  rate
    "tiny":   ( 384,  4,     6,    3.75e-5),
    "base":   ( 512,  6,     8,    2.5e-5),
    "small":  ( 768, 12,    12,    1.25e-5),
    "medium": (1024, 24,    16,    6.25e-6),
    "large":  (1280, 32,    20,    5e-6),
}
# fmt: on
_LARGE = {"num_mel_bins": 128, "vocab_size": 51_866}
for _name, (_width, _layers, _heads, _rate) in _SIZES.items():
    _stack = {"layers": _layers, "attention_heads": _heads, "ffn_dim": 4 * _width}
    _values = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in _stack.items()}
    _values |= {"d_model": _width, **(_LARGE if _name == "large" else {})}
    _entry = SetEntry(
        f"Fine-tunes Whisper {_name}.", "whisper", "transcribe", _TUNING | _values | {"learning_rate": _rate}
    )
    SETS.add(f"whisper_{_name}", _entry)

_LORA = _TUNING | {"lora_rank": 16, "learning_rate": 1e-3}
SETS.add(
    "whisper_lora", SetEntry("Fine-tunes any size of Whisper with LoRA.", "whisper", "transcribe", _LORA)
)


def set_for(width: int) -> str:
    """The hparams set of the size that is nearest to a published model's `d_model`."""
    return "whisper_" + min(_SIZES, key=lambda name: abs(_SIZES[name][0] - width))
