"""Tiny stand-ins for the files that the manual's examples read."""

import re
import shutil

import numpy as np

from jaxspeech.audio import synthesis
from jaxspeech.audio.sound import Sound
from jaxspeech.data import demo
from jaxspeech.recipes.keywords import TEN_WORDS
from tests import tiny
from tests.compat.test_transformer_xl import CHECKPOINT, write_corpus
from tests.teaching import chords

CAFFE2 = tiny.BUNDLED / "seq2seq" / "checkpoint"
AUDIO = re.compile(r"[\w/]+\.(?:wav|flac|m4a|mp3)\b")


def say(number, speaker=0):
    return synthesis.say(list(synthesis.CONTOURS)[number % 5], speaker, number // 5)


def write_words(folder, words, speakers=3):
    for number, word in enumerate(words):
        (folder / word).mkdir(parents=True)
        for speaker in range(speakers):
            Sound(say(number, speaker), 16_000).save(folder / word / f"{speaker}_nohash_0.wav")


def write(folder):
    write_words(folder / "clips", [*TEN_WORDS, "cat"])
    demo.write_clips(folder / "demo_clips")
    write_words(folder / "mine", ["computer"])
    write_words(folder / "read_speech", ["train", "test"], 4)
    write_words(folder / "more_clips", ["any"], 2)
    (folder / "takes" / "hey_computer").mkdir(parents=True)
    Sound(np.tile(np.pad(chords.say("hey computer"), 8000), 4), 16_000).save(
        folder / "takes/hey_computer/1.wav"
    )
    (folder / "recordings").mkdir()
    for number in range(6):
        Sound(say(number)[8000:8200], 16_000).save(folder / "recordings" / f"{number}.wav")
    shutil.copy(folder / "recordings" / "0.wav", folder / "start.wav")

    rows = (f"recordings/{number}.wav,{word}\n" for number, word in enumerate(tiny.ENGLISH[:6]))
    (folder / "calls.csv").write_text("".join(["path,text\n", *rows]))

    (folder / "input.txt").write_text("ROMEO:\nTo be.\nJULIET:\nOr not to be.\n" * 20)
    (folder / "lines.txt").write_text("To be.\n")
    (folder / "multi30k").mkdir()
    tiny.write_numbers(folder / "multi30k", {"train": 60, "val": 4, "test2016": 4})
    (folder / "wikitext-2").mkdir()
    for split in ("train", "valid", "test"):
        shutil.copy(folder / "multi30k" / "train.en", folder / "wikitext-2" / f"wiki.{split}.tokens")

    (folder / "data").mkdir()
    write_corpus(folder / "data")
    for inner in ("old", "old_job", "tf_wt103"):
        (folder / inner).mkdir()
    cnn = tiny.BUNDLED / "speech" / "cnn_ckpt"
    links = {
        "speech_commands": "clips",
        "kaggle": "clips",
        "t2t_data": "multi30k",
        "gathered": "clips",
        "english.txt": "multi30k/val.en",
        "tf_wt103/model": CHECKPOINT,
        "tf_wt103/data": "data",
        "old/model-9": CAFFE2 / "model-39",
        **{f"train.{side}": CAFFE2 / f"train.{side}" for side in ("de", "en")},
        **{f"val.{side}": f"multi30k/val.{side}" for side in ("de", "en")},
        "test.de": CAFFE2 / "eval.de",
        **{f"old_job/{path.name.replace('-0.', '-10000.')}": path for path in cnn.glob("model.*")},
    }
    for name, target in links.items():
        (folder / name).symlink_to(folder / target)


def add_audio(folder, text):
    """A clip under each name of an audio file in `text`. Audio is known by its content, so all are WAV."""
    for name in AUDIO.findall(text):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / "more_clips" / "any" / "0_nohash_0.wav", folder / name)
