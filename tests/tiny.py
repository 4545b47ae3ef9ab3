"""The smallest useful run of each model. Tests that hold for every model go through `RECIPES`."""

from typing import NamedTuple

from jaxspeech.devices import first_devices
from jaxspeech.hparams import spell

STEPS = 8
RHYTHM = {"log_every": 1, "save_every": 4}


class Recipe(NamedTuple):
    problem: str
    hparams: dict

    @property
    def flags(self):
        hparams = ",".join(f"{name}={spell(value)}" for name, value in self.hparams.items())
        return [f"--problem={self.problem}", f"--hparams={hparams}"]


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
        },
    ),
}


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
