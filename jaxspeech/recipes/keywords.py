"""Keyword spotting. `docs/keywords.md` has each set's command, time and score."""

from typing import Any

from jaxspeech.data.keywords.problem import Keywords
from jaxspeech.recipes.catalogue import PROBLEMS, SETS, ProblemEntry, SetEntry
from jaxspeech.tasks.keywords.task import Classification

EIGHT_WORDS = "yes no up down left right stop go".split()
TEN_WORDS = "yes no up down left right on off stop go".split()
ALL_WORDS = (
    "bed cat down five forward go house left marvin no on right sheila tree up visual yes backward "
    "bird dog eight follow four happy learn nine off one seven six stop three two wow zero"
).split()

_MODELS = ("bc_resnet", "causal_conv", "keyword_cnn", "phrase_spotter", "transformer_xl")

_S4 = {
    "other_classes": False,
    "require_words": False,
    "long_clips": "first",
    "features": "raw",
    "normalise": "channel",
    "frame_length": 200,
    "frame_step": 100,
    "fft_length": 200,
    "centred": True,
    "mel_bands": 64,
}
_SC10: dict[str, Any] = {"words": TEN_WORDS, "only_seconds": 1, **_S4}
_TWELVE_LABELS: dict[str, Any] = {"words": TEN_WORDS, "unknown_per_keyword": 0.1}
_ALL_LABELS: dict[str, Any] = {"words": ALL_WORDS, "other_classes": False}


def _add_problem(name: str, summary: str, default_set: str = "keyword_cnn_wide", **preset: Any) -> None:
    download = "speech_commands" if preset else None
    PROBLEMS.add(name, ProblemEntry(summary, Keywords, Classification, default_set, preset, download))


def _add_set(name: str, summary: str, values: dict[str, Any], problem: str = "keywords", **rest: str) -> None:
    model = next(model for model in _MODELS if name.startswith(model))
    SETS.add(name, SetEntry(summary, model, problem, values, **rest))


_add_problem("keywords", "Your own clips, in a folder for each word.")
_add_problem("speech_commands_12", "Speech Commands: ten words, silence and unknown.", **_TWELVE_LABELS)
_add_problem("speech_commands_35", "Speech Commands v0.02: all 35 words.", **_ALL_LABELS)
_add_problem("sc10", "S4's ten words of Speech Commands, raw or as MFCC.", "keyword_cnn_base", **_SC10)
_add_problem("sc35", "S4's 35 words.", "keyword_cnn_base", words=ALL_WORDS, **_S4)

_BASE = {
    "train_steps": 4500,
    "long_clips": "speech",
    "optimizer": "muon",
    "schedule": "linear",
    "learning_rate": 6e-3,
    "weight_decay": 0.1,
    "label_smoothing": 0.05,
    "keep_prob": 0.9,
    "batch_norm_decay": 0.95,
    "silence_share": 0.08,
    "unknown_share": 0.18,
    "reversed_share": 0.25,
    "synthesised_noise_share": 0.7,
    "shift_ms": 150,
    "speed_change": 0.15,
    "gain_db": 10,
    "noise_prob": 0.7,
    "time_masks": 2,
    "frequency_masks": 2,
}
_add_set("keyword_cnn_base", "Log-mels, augmentation and Muon.", _BASE)

_WIDE = _BASE | {
    "channels": [24, 48, 96, 160],
    "hidden_size": 160,
    "frame_length": 480,
    "frame_step": 320,
    "train_steps": 5000,
    "weight_decay": 0.2,
    "label_smoothing": 0.1,
    "stand_in_negatives": True,
    "negative_share": 0.05,
    "fragment_share": 0.3,
    "unknown_share": 0.12,
    "silence_share": 0.06,
    "reversed_share": 0.15,
    "speed_change": 0.2,
    "noise_prob": 0.6,
    "noise_snr_db": 8,
    "time_mask_width": 5,
}
_add_set("keyword_cnn_wide", "The best short recipe for clips and streams.", _WIDE)

_STREAMS = {
    **{name: value for name, value in _BASE.items() if name != "keep_prob"},
    "frame_length": 480,
    "frame_step": 320,
    "time_mask_width": 5,
    "batch_size": 32,
    "learning_rate": 1e-2,
    "dropout": 0.05,
    "silence_share": 0.07,
    "unknown_share": 0.24,
    "reversed_share": 0.1,
    "cut_share": 0.15,
    "mined_share": 0.4,
    "fragment_share": 0.2,
    "reverb_prob": 0.25,
    "lowpass_prob": 0.15,
}
_SHORT = _STREAMS | {
    "train_steps": 4800,
    "stand_in_negatives": True,
    "negative_share": 0.07,
    "unknown_share": 0.17,
    "silence_share": 0.06,
    "cut_share": 0.1,
    "reverb_prob": 0,
    "lowpass_prob": 0,
    "dropout": 0,
    "noise_prob": 0.5,
    "time_masks": 1,
    "frequency_masks": 1,
    "unknown_penalty": 0.5,
}
_add_set("bc_resnet_base", "A short recipe for clips and streams.", _SHORT)

_CAUSAL = {name: value for name, value in _SHORT.items() if name != "batch_norm_decay"} | {
    "frame_length": 400,
    "frame_step": 200,
    "tail_ms": 250,
    "label_smoothing": 0,
    "cut_share": 0,
    "smoothing": 1,
    "time_mask_width": 8,
    "learning_rate": 4e-3,
}
_add_set("causal_conv_base", "A short recipe for clips and streams.", _CAUSAL)

_ROOMS = _CAUSAL | {
    "words": EIGHT_WORDS,
    "front_channels": 24,
    "width": 160,
    "dilations": [1, 1, 2, 1, 2, 1, 3, 4],
    "frame_step": 160,
    "context_ms": 1280,
    "tail_ms": 240,
    "hop_ms": 80,
    "long_clips": "loudest",
    "balance_words": True,
    "stand_in_negatives": False,
    "negative_share": 0.3,
    "unknown_share": 0.22,
    "silence_share": 0.09,
    "reversed_share": 0.05,
    "unknown_penalty": 2,
    "synthesised_noise_share": 0.35,
    "shift_ms": 100,
    "speed_change": 0.12,
    "gain_db": 14,
    "noise_prob": 0.6,
    "noise_snr_db": 0,
    "talker_prob": 0.45,
    "talker_snr_db": 4,
    "reverb_prob": 0.25,
    "lowpass_prob": 0.12,
    "highpass_prob": 0.2,
    "colour_db": 5,
    "batch_size": 64,
    "learning_rate": 2e-3,
    "weight_decay": 0.1,
    "train_steps": 7000,
}
_add_set(
    "causal_conv_pretrained",
    "The recipe of the model that ships in the package.",
    _ROOMS,
    fine_tuning="causal_conv_own_words",
)

_FEW_TAKES = {
    "train_steps": 400,
    "save_every": 400,
    "weight_decay": 0,
    "long_clips": "speech",
    "stand_in_negatives": True,
    "centre_words": True,
    "shift_ms": 200,
    "unknown_share": 0.3,
    "silence_share": 0.15,
    "reversed_share": 0.3,
    "cut_share": 0.3,
    "negative_share": 0.5,
    "mine_every": 20,
}
# The takes are the only real speech here, so most of `unknown` is made from them. The model is still too
# ready to take a real voice for the word, and the penalty corrects that.
_GENTLE = {
    "train_steps": 450,
    "save_every": 450,
    "batch_size": 24,
    "learning_rate": 8e-4,
    "warmup_steps": 20,
    "talker_prob": 0.1,
    "unknown_share": 0.45,
    "silence_share": 0.1,
    "negative_share": 0.4,
    "cut_share": 0.5,
    "unknown_penalty": -1.2,
}
_add_set(
    "causal_conv_own_words",
    "Teaches the pretrained model new words, from a few clips.",
    _ROOMS | _FEW_TAKES | _GENTLE | {"words": []},
)

_PRETRAINED = _STREAMS | {
    "words": EIGHT_WORDS,
    "train_steps": 30_000,
    "learning_rate": 6e-3,
    "weight_decay": 0.05,
    "unknown_penalty": 0.75,
    "smoothing": 4,
}
_add_set(
    "bc_resnet_pretrained",
    "A long recipe for the eight words in a stream.",
    _PRETRAINED,
    fine_tuning="bc_resnet_own_words",
)

_OWN_WORDS = _STREAMS | _FEW_TAKES | {"learning_rate": 2e-3}
_add_set("bc_resnet_own_words", "Teaches a run of that recipe new words, from a few clips.", _OWN_WORDS)

_TAUGHT = {
    "features": "raw",
    "clip_samples": 64_000,
    "tail_ms": 600,
    "hop_ms": 160,
    "smoothing": 1,
    "batch_size": 8,
}
_add_set("phrase_spotter_taught", "The runs that `teach` makes.", _TAUGHT, made_by="teach")

_PAPER = {
    "words": sorted(TEN_WORDS),
    "frame_length": 480,
    "centred": True,
    "long_clips": "first",
    "silence_share": 1 / 12,
    "unknown_share": 1 / 12,
    "balance_unknown": False,
    "sample_unknown_once": True,
    "synthesised_noise_share": 0,
    "silence_level": "scaled",
    "augment_prob": 0.8,
    "shift_ms": 100,
    "noise_prob": 1,
    "noise_volume": 0.1,
    "time_mask_width": 19,
    "mask_with": "zero",
    "batch_size": 100,
    "optimizer": "momentum",
    "clip_gradients": 0,
    "l2": 1e-3,
    "learning_rate": 0.1,
    "warmup_steps": 1850,
    "train_steps": 74_000,
}
for _tau, _limit in {1: 0, 1.5: 1, 2: 3, 3: 5, 6: 7, 8: 7}.items():
    _masks = {"time_masks": 2, "frequency_masks": 2, "frequency_mask_width": _limit - 1} if _limit else {}
    _name, _values = f"bc_resnet_{_tau}".replace(".", "_"), _PAPER | _masks | {"tau": _tau}
    _add_set(_name, f"BC-ResNet-{_tau} and its paper's recipe.", _values, "speech_commands_12")

_SEGMENTS = {
    **{name: value for name, value in _BASE.items() if name not in ("keep_prob", "batch_norm_decay")},
    "pre_norm": True,
    "zero_memory": False,
    "n_layer": 3,
    "d_model": 64,
    "n_head": 2,
    "d_head": 32,
    "d_inner": 192,
    "dropatt": 0,
    "tgt_len": 50,
    "mem_len": 50,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "train_steps": 3000,
}
_add_set("transformer_xl_clips", "A small classifier of long sequences.", _SEGMENTS, "sc10")

_KAGGLE = {
    "words": TEN_WORDS,
    "require_words": False,
    "silence_share": 1 / 12,
    "unknown_share": 1 / 12,
    "balance_unknown": False,
    "synthesised_noise_share": 0,
    "silence_level": "recorded",
    "long_clips": "random",
    "features": "amplitude_phase",
    "optimizer": "nesterov",
    "schedule": "exponential",
    "warmup_steps": 0,
    "clip_gradients": 15,
    "precision": "float32",
    "train_steps": 10_000,
}
_add_set("keyword_cnn_kaggle", "The Kaggle baseline's features, network and optimiser.", _KAGGLE)
