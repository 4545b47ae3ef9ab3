"""The smallest useful run of each model. Tests that hold for every model go through `RECIPES`."""

import pathlib
from typing import NamedTuple

import numpy as np

import jaxspeech
from jaxspeech import storage
from jaxspeech.config.hparams import spell
from jaxspeech.parallel.devices import first_devices
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.run import opened
from tests import whisper_files

BUNDLED = pathlib.Path(__file__).parent / "golden"
EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"
STEPS = 8
RHYTHM = {"log_every": 1, "save_every": 4, "eval_every": 4}


def whisper():
    """The folder of a tiny published Whisper. Copy it before changing it."""
    return pathlib.Path(storage.cached("test-whisper-v1", whisper_files.SIZES, whisper_files.write))


class Recipe(NamedTuple):
    problem: str
    hparams: dict
    model: str | None = None
    usr_dir: pathlib.Path | None = None

    @property
    def start(self):
        """What it is fine-tuned from, if anything."""
        return whisper() if self.problem == "transcribe" else None

    def make_problem(self, data_dir):
        assets = self.start and opened(jaxspeech.load(self.start)).assets
        return configure(self.problem, self.model, hparams=self.hparams, data_dir=data_dir).make_problem(
            assets
        )

    @property
    def flags(self):
        hparams = ",".join(f"{name}={spell(value)}" for name, value in self.hparams.items())
        return [
            f"--problem={self.problem}",
            f"--hparams={hparams}",
            *[f"--model={self.model}"] * bool(self.model),
            *[f"--warm_start_from={self.start}"] * bool(self.start),
            *self.own_code,
        ]

    @property
    def own_code(self):
        return [f"--usr_dir={self.usr_dir}"] if self.usr_dir else []


# No batch size divides by 8, so that runs on 8 devices have weightless rows.
RECIPES = {
    "keyword_cnn": Recipe(
        "keywords",
        RHYTHM
        | {
            "words": ["rise", "fall"],
            "channels": [8, 8],
            "hidden_size": 8,
            "mel_bands": 9,
            "batch_size": 10,
            "keep_prob": 0.7,
            "stand_in_negatives": False,
        },
        "keyword_cnn",
    ),
    "transformer_xl": Recipe(
        "text_words",
        RHYTHM
        | {
            "n_layer": 1,
            "d_model": 16,
            "n_head": 2,
            "d_head": 4,
            "d_inner": 16,
            "tgt_len": 12,
            "mem_len": 9,
            "batch_size": 5,
            "dropatt": 0.1,
            "cutoffs": [4, 8],
            "div_val": 2,
        },
    ),
    "seq2seq": Recipe(
        "translate",
        RHYTHM
        | {
            "source": "de",
            "target": "en",
            "vocab_size": 40,
            "batch_size": 10,
            "length_buckets": 2,
            "encoder_cell_num_units": 8,
            "decoder_cell_num_units": 8,
            "decoder_num_layers": 2,
            "encoder_embedding_size": 6,
            "decoder_embedding_size": 6,
        },
    ),
    "transformer": Recipe(
        "translate",
        RHYTHM
        | {"source": "de", "target": "en", "vocab_size": 40, "batch_size": 10, "length_buckets": 1}
        | {
            "hidden_size": 8,
            "filter_size": 8,
            "num_heads": 2,
            "num_encoder_layers": 1,
            "num_decoder_layers": 1,
        }
        | {"attention_dropout": 0.1, "relu_dropout": 0.1, "optimizer": "adamw"},
        "transformer",
    ),
    "whisper": Recipe(
        "transcribe",
        RHYTHM
        | whisper_files.SIZES
        | {"language": "en", "batch_size": 3, "learning_rate": 1e-2, "noise_share": 0.2},
    ),
}
_LAYER = {"n_layer": 1, "d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8, "tgt_len": 16, "mem_len": 8}
_LAYER |= RHYTHM | {"batch_size": 3, "optimizer": "adamw"}
VARIANTS = {
    "bc_resnet": Recipe(
        "keywords",
        RHYTHM
        | {
            "words": ["rise", "fall"],
            "tau": 0.25,
            "blocks": [1, 1, 1, 1],
            "batch_size": 10,
            "stand_in_negatives": False,
            "optimizer": "momentum",  # Muon on matrices this small magnifies rounding.
        },
        "bc_resnet",
    ),
    "causal_conv": Recipe(
        "keywords",
        RHYTHM
        | {"words": ["rise", "fall"], "front_channels": 2, "width": 8, "dilations": [1, 2], "batch_size": 10}
        | {"context_ms": 300, "talker_prob": 0.5, "stand_in_negatives": False, "optimizer": "adamw"},
        "causal_conv",
    ),
    "waveforms": Recipe("waveforms", _LAYER),
    "segments": Recipe(
        "keywords", _LAYER | {"features": "raw", "dropped_rate": 10, "sr": 8}, "transformer_xl"
    ),
    "gru": Recipe(
        "text_words",
        RHYTHM | {"width": 8, "tgt_len": 12, "batch_size": 5},
        "gru",
        EXAMPLES / "gru_language_model.py",
    ),
    "ctc": Recipe("digits", RHYTHM | {"batch_size": 3}, None, EXAMPLES / "ctc_digits.py"),
}
"""The models on their other tasks, one that compiles too slowly for every test, and the examples'."""
BUILT_IN = {name: recipe for name, recipe in (RECIPES | VARIANTS).items() if not recipe.usr_dir}

GERMAN = "null eins zwei drei vier fünf sechs sieben acht neun".split()
ENGLISH = "zero one two three four five six seven eight nine".split()


def write_numbers(folder, sizes):
    """Parallel text: a few digits, spelt out in German and in English."""
    rng = np.random.default_rng(0)
    for name, size in sizes.items():
        rows = [rng.integers(10, size=rng.integers(1, 6)) for _ in range(size)]
        for suffix, words in (("de", GERMAN), ("en", ENGLISH)):
            text = "".join(" ".join(words[digit] for digit in row) + "\n" for row in rows)
            (folder / f"{name}.{suffix}").write_text(text, encoding="utf-8")


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def one_device():
    return first_devices(1)


def losses(run, split="train"):
    return [row["loss"] for row in run.history() if row["split"] == split]


def contents(folder):
    """Every file below a folder, to show that nothing there was touched."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip(path):
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 1
    path.write_bytes(raw)


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def empty(path):
    path.write_bytes(b"")


DAMAGES = [flip, zero, empty, pathlib.Path.unlink]
"""What a bad disk, a power cut or a clean-up does to a file."""
