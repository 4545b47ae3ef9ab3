"""`python -m tests.frozen.runs [MODEL ...]` stores a tiny run of each family, as this version writes it.

An archive holds the data, and a run that has lost its last checkpoint. So its metrics tell what
resuming must give.
"""

import contextlib
import json
import os
import pathlib
import shutil
import sys
import tarfile
import tempfile

import jaxspeech
from jaxspeech.audio import synthesis
from jaxspeech.audio.sound import Sound
from tests import tiny

FOLDER = pathlib.Path(__file__).with_name("stored")
FAMILIES = ("keyword_cnn", "bc_resnet", "causal_conv", "transformer_xl", "seq2seq", "transformer", "whisper")
# Clips padded with exact zeros, Muon on matrices this small, and a high rate would each magnify rounding.
CHANGES = {
    "bc_resnet": {"clip_samples": 1600, "shift_ms": 10, "optimizer": "momentum", "learning_rate": 1e-4},
    "causal_conv": {"clip_samples": 1600, "shift_ms": 10, "optimizer": "momentum", "learning_rate": 1e-4},
}


def write_data(model, folder):
    folder.mkdir()
    if model in ("transformer_xl", "seq2seq", "transformer"):
        tiny.write_numbers(folder, {"train": 60, "val": 12})
        if model == "transformer_xl":
            for split, name in {"train": "train", "val": "valid"}.items():
                (folder / f"{split}.en").rename(folder / f"{name}.txt")
                (folder / f"{split}.de").unlink()
        return
    for word in ("rise", "fall", "dip"):
        (folder / word).mkdir()
        for speaker in range(5):
            Sound(synthesis.say(word, speaker, 0)[7000:8600], 16_000).save(
                folder / word / f"{speaker}_nohash_0.wav"
            )
    if model == "whisper":
        rows = (f"{path.relative_to(folder)},{path.parent.name}\n" for path in sorted(folder.rglob("*.wav")))
        (folder / "metadata.csv").write_text("".join(["path,text\n", *rows]))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def store(model):
    """Works in the current folder."""
    recipe, data, run = (tiny.RECIPES | tiny.VARIANTS)[model], pathlib.Path("data"), pathlib.Path("run")
    write_data(model, data)
    jaxspeech.train(
        problem=recipe.problem,
        model=recipe.model,
        hparams=recipe.hparams | CHANGES.get(model, {}),
        data_dir=data,
        warm_start_from=recipe.start,
        output_dir=run,
        train_steps=tiny.STEPS,
        mesh=tiny.one_device(),
    )
    for name in (f"checkpoints/{tiny.STEPS}", "tensorboard"):
        shutil.rmtree(run / name)
    for marker in run.rglob("commit_success.txt"):  # Orbax notes the path in them, and never reads it.
        marker.write_text("")
    config = json.loads((run / "config.json").read_text()) | {"data_dir": str(data)}
    (run / "config.json").write_text(json.dumps(config))
    assert not any(os.getcwdb() in content for content in tiny.contents(run).values())
    with tarfile.open(FOLDER / f"{model}-{jaxspeech.__version__}.tar.xz", "w:xz") as archive:
        for folder in (data, run):
            archive.add(folder, filter=anonymous)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for model in sys.argv[1:] or FAMILIES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            store(model)
