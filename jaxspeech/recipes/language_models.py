"""Language modelling. `docs/language-models.md` has the commands, times and scores."""

from typing import Any

from jaxspeech.models.transformer_xl import TransformerXL, TransformerXLHParams
from jaxspeech.problems.text.problem import Text
from jaxspeech.recipes.catalogue import MODELS, PROBLEMS, SETS, ModelEntry, ProblemEntry, SetEntry
from jaxspeech.tasks.language_modelling import LanguageModelling

_CHARS, _WORDS = "transformer_xl_chars", "transformer_xl_words"

MODELS.add(
    "transformer_xl",
    ModelEntry(
        "A transformer with a memory of earlier segments.",
        TransformerXL,
        TransformerXLHParams,
        (LanguageModelling,),
        _WORDS,
    ),
)


def _add_problem(name: str, summary: str, default_set: str, **preset: Any) -> None:
    if not name.startswith("text_"):
        preset["batching"] = "original"
    preset["corpus"] = name.removeprefix("text_")
    PROBLEMS.add(name, ProblemEntry(summary, Text, LanguageModelling, default_set, preset))


_WT103_CUTOFFS, _LM1B_CUTOFFS = [20_000, 40_000, 200_000], [60_000, 100_000, 640_000]
_add_problem("text_words", "Your own text, as words between spaces.", _WORDS)
_add_problem("text_chars", "Your own text, as characters.", _CHARS)
_add_problem("text_bytes", "Any file, as bytes.", _CHARS)
_add_problem("ptb", "Penn Treebank.", _WORDS)
_add_problem("wt2", "WikiText-2.", _WORDS)
_add_problem("wt103", "WikiText-103.", "wt103_base", cutoffs=_WT103_CUTOFFS)
_add_problem("lm1b", "One Billion Word.", "lm1b_base", cutoffs=_LM1B_CUTOFFS)
_add_problem("enwik8", "enwik8, less its line breaks.", "enwik8_base")
_add_problem("text8", "text8.", "text8_base")


def _add_set(name: str, summary: str, values: dict[str, Any]) -> None:
    SETS.add(name, SetEntry(summary, "transformer_xl", values))


_SMALL = {
    "pre_norm": True,
    "zero_memory": False,
    "batching": "whole",
    "n_layer": 4,
    "d_model": 192,
    "n_head": 3,
    "d_head": 64,
    "d_inner": 576,
    "dropatt": 0,
    "tgt_len": 64,
    "mem_len": 64,
    "batch_size": 48,
    "eval_batch_size": 16,
    "optimizer": "muon",
    "schedule": "linear",
    "adam_beta2": 0.99,
    "warmup_steps": 50,
}
_add_set(
    _CHARS,
    "A small character model for a laptop.",
    _SMALL
    | {"dropout": 0.1, "learning_rate": 6e-3, "weight_decay": 0.2, "train_steps": 4000, "eval_every": 500},
)
_add_set(
    _WORDS,
    "A small word model for a laptop, with clusters to suit the vocabulary.",
    _SMALL
    | {
        "cutoffs": None,
        "dropout": 0.15,
        "learning_rate": 5e-3,
        "weight_decay": 0.2,
        "train_steps": 3600,
        "eval_every": 900,
    },
)

# The model's own defaults are the original's.
_ORIGINAL = {
    "batch_size": 60,
    "optimizer": "tf_adam",
    "learning_rate": 2.5e-4,
    "clip_gradients": 0.25,
    "min_lr_ratio": 0.004,
    "warmup_steps": 0,
    "train_steps": 100_000,
}
_add_set("transformer_xl_original", "The original program's defaults.", _ORIGINAL | {"d_embed": 500})


def _add_published(
    name: str, sizes: tuple[int, ...], length: int, batch: int, evaluation: tuple[int, ...], **others: Any
) -> None:
    values = _ORIGINAL | {"dropatt": 0, "train_steps": 400_000, "eval_every": 4000, "eval_same_length": True}
    values |= dict(zip(("n_layer", "d_model", "n_head", "d_head", "d_inner"), sizes, strict=True))
    values |= dict(
        zip(("eval_tgt_len", "eval_mem_len", "eval_clamp_len", "eval_batch_size"), evaluation, strict=True)
    )
    _add_set(
        name,
        "Transformer-XL as published.",
        values | {"tgt_len": length, "mem_len": length, "batch_size": batch} | others,
    )


def _large(dropout: float, warmup_steps: int, init_std: float) -> dict[str, Any]:
    """The large sets ran on the original's TPU trainer, which has two other defaults."""
    shared = {"dropout": dropout, "dropatt": dropout, "warmup_steps": warmup_steps, "init_std": init_std}
    return shared | {"min_lr_ratio": 0.01, "proj_init_std": init_std}


for _corpus in ("enwik8", "text8"):
    _add_published(f"{_corpus}_base", (12, 512, 8, 64, 2048), 512, 24, (80, 2100, 820, 10))
    _add_published(
        f"{_corpus}_large",
        (24, 1024, 8, 128, 3072),
        768,
        64,
        (128, 3800, 1000, 16),
        **_large(0.15, 4000, 0.02),
    )

_WT103: dict[str, Any] = {"cutoffs": _WT103_CUTOFFS, "untie_r": True, "proj_share_all_but_first": True}
_add_published("wt103_base", (16, 410, 10, 41, 2100), 150, 60, (64, 640, 400, 10), **_WT103)
_add_published(
    "wt103_large",
    (18, 1024, 16, 64, 4096),
    384,
    128,
    (128, 1600, 1000, 16),
    div_val=4,
    train_steps=4_000_000,
    **_WT103,
    **_large(0.2, 16_000, 0.005),
)

_LM1B: dict[str, Any] = {"cutoffs": _LM1B_CUTOFFS, "untie_r": True, "proj_same_dim": False, "div_val": 4}
_add_published("lm1b_base", (18, 1024, 8, 128, 4096), 256, 256, (32, 128, -1, 16), **_LM1B)
_add_published(
    "lm1b_large",
    (24, 1280, 16, 80, 8192),
    32,
    512,
    (32, 128, -1, 16),
    learning_rate=1e-4,
    train_steps=1_200_000,
    **_LM1B,
    **_large(0.05, 30_000, 0.005),
)
