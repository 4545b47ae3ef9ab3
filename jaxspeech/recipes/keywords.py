"""Keyword spotting. `docs/keywords.md` has each set's command, time and score."""

from jaxspeech.models.keyword_cnn import KeywordCnn, KeywordCnnHParams
from jaxspeech.problems.keywords.problem import Keywords
from jaxspeech.recipes.catalogue import MODELS, PROBLEMS, SETS, ModelEntry, ProblemEntry, SetEntry
from jaxspeech.tasks.classification import Classification

TEN_WORDS = "yes no up down left right on off stop go".split()
ALL_WORDS = (
    "bed cat down five forward go house left marvin no on right sheila tree up visual yes backward "
    "bird dog eight follow four happy learn nine off one seven six stop three two wow zero"
).split()

MODELS.add(
    "keyword_cnn",
    ModelEntry(
        "Four convolutional blocks on a spectrogram.",
        KeywordCnn,
        KeywordCnnHParams,
        (Classification,),
        "keyword_cnn_base",
    ),
)

for name, summary, preset in [
    ("keywords", "Your own clips, in a folder for each word.", {}),
    (
        "speech_commands_12",
        "Speech Commands: ten words, silence and unknown.",
        {"words": TEN_WORDS, "unknown_per_keyword": 0.1},
    ),
    (
        "speech_commands_35",
        "Speech Commands v0.02: all 35 words.",
        {"words": ALL_WORDS, "other_classes": False},
    ),
]:
    PROBLEMS.add(name, ProblemEntry(summary, Keywords, Classification, "keyword_cnn_base", preset))

_BASE = {
    "train_steps": 4500,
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
SETS.add("keyword_cnn_base", SetEntry("Log-mels, augmentation and Muon.", "keyword_cnn", _BASE))

SETS.add(
    "keyword_cnn_kaggle",
    SetEntry(
        "The Kaggle baseline's features, network and optimiser.",
        "keyword_cnn",
        {
            "words": TEN_WORDS,
            "require_words": False,
            "silence_share": 1 / 12,
            "unknown_share": 1 / 12,
            "balance_unknown": False,
            "synthesised_noise_share": 0,
            "vary_silence_level": False,
            "long_clips": "random",
            "features": "amplitude_phase",
            "optimizer": "nesterov",
            "schedule": "exponential",
            "warmup_steps": 0,
            "clip_gradients": 15,
            "train_steps": 10_000,
        },
    ),
)
