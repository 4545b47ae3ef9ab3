"""`transcribe`, with a tiny Whisper that has learnt to name two synthesised words."""

import json
import shutil

import numpy as np
import pytest
import srt
import webvtt

import jaxspeech
from jaxspeech.audio.sound import Sound
from tests import tiny

YES, LEFT = np.load(tiny.BUNDLED / "speech" / "clips.npz")["clips"][:2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    hparams = {
        "language": "de",
        "batch_size": 2,
        "learning_rate": 0.02,
        "time_masks": 0,
        "frequency_masks": 0,
    }
    return jaxspeech.train(
        problem="transcribe",
        data={"train": [(YES, "rise"), (LEFT, "fall")], "valid": [(YES, "Rise!"), (LEFT, "rise")]},
        warm_start_from=tiny.whisper(),
        output_dir=tmp_path_factory.mktemp("whisper"),
        hparams=hparams | {"best_metric": "wer"},
        train_steps=150,
        mesh=tiny.one_device(),
    )


@pytest.fixture
def transcribe(run, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in {"talk/a.wav": YES, "talk/b/a.wav": LEFT, "quiet.wav": 0 * YES}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Sound(samples, 16_000).save(name)
    return lambda *arguments: cli("transcribe", f"--run={run.path}", *arguments)


def test_fine_tuning_learns_and_is_scored_on_what_is_transcribed(run):
    assert run.transcribe(YES).text == "rise"
    assert [x.text for x in run.transcribe([LEFT, YES], beam_size=3)] == ["fall", "rise"]
    assert (run.history()[-1]["wer"], run.history()[-1]["words"]) == (0.5, 2)


def test_each_file_has_its_line_even_if_it_is_silent_or_unreadable(transcribe):
    done = transcribe("talk", "quiet.wav", __file__, "absent.wav", "talk/a.wav")
    assert (done.status, done.out) == (2, "rise\nfall\n\n\n\nrise\n")
    assert "test_transcribe.py: it is damaged" in done.err and "cannot read absent.wav" in done.err


def test_json_and_subtitles(transcribe):
    first, quiet = map(json.loads, transcribe("--format=json", "talk/a.wav", "quiet.wav").out.splitlines())
    assert (first["file"], first["text"], first["language"]) == ("talk/a.wav", "rise", "de")
    assert 0 <= first["segments"][0]["start"] < first["segments"][0]["end"] <= 1 and quiet["segments"] == []
    assert [cue.content for cue in srt.parse(transcribe("--format=srt", "talk/a.wav").out)] == ["rise"]
    assert [cue.text for cue in webvtt.from_string(transcribe("--format=vtt", "talk/a.wav").out)] == ["rise"]


def test_an_output_folder_keeps_recordings_apart_and_overwrites_nothing(transcribe, tmp_path):
    assert transcribe("--output_dir=out", "talk")[:2] == (0, "")
    assert [(tmp_path / "out" / name).read_text() for name in ("a.txt", "b/a.txt")] == ["rise\n", "fall\n"]
    assert "would be overwritten" in transcribe("--output_dir=out", "talk").err
    shutil.copy("talk/a.wav", "talk/a.flac")
    assert "to the same file" in transcribe("--output_dir=new", "talk").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the audio files"),
        (["--format=doc", "talk"], "unknown format 'doc'"),
        (["--format=srt", "talk"], "give --output_dir"),
        (["--language=fr", "talk"], "lacks the language 'fr'"),
        (["--language=de", "--decode_hparams=language=en", "talk"], "given twice"),
        ([f"--prompt={'x' * 30}", "talk"], "the prompt has 31 tokens, but at most 19 fit"),
        (["--decode_hparams=beam_size=0", "talk"], "at least 1"),
        (["--step=5", "talk"], "5"),
    ],
)
def test_a_mistake_is_named_before_anything_is_printed(arguments, message, transcribe):
    done = transcribe(*arguments)
    assert (done.status, done.out) == (2, "") and message in done.err
