"""The shipped model, as a new user meets it."""

import io
import json
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech import pretrained
from jaxspeech.audio import clips, files
from jaxspeech.recipes.keywords import EIGHT_WORDS
from jaxspeech.runs.configuring import configure
from jaxspeech.tasks.keywords.predictor import Labeller, csv_line
from tests import tiny
from tests.audio.test_decoding import peak_memory, write_tracks
from tests.audio.test_files import forget_size, write_with_ffmpeg

WORDS = ["yes", "left", "stop"]
CLIPS = np.load(tiny.BUNDLED / "speech" / "clips.npz")["clips"][:3]
STREAM = np.pad(CLIPS, ((0, 0), (16_000, 0))).ravel()


@pytest.fixture(scope="module")
def run():
    return jaxspeech.load("pretrained", mesh=tiny.one_device())


@pytest.fixture(scope="module")
def detector(run):
    return run.detector()


def test_it_is_small_and_names_no_place():
    sizes = (
        sum(map(len, tiny.contents(pathlib.Path(x)).values()))
        for x in (pretrained.FOLDER, pretrained.FOLDER.parent)
    )
    assert next(sizes) < 5_000_000 and next(sizes) < 10_000_000
    config = json.loads((pretrained.FOLDER / "config.json").read_text())
    assert not config["data_dir"] and "/" not in json.dumps(config)


def test_its_recipe_is_the_named_set(run):
    """With the changes of the last command in its card."""
    card = (tiny.EXAMPLES.parent / "docs" / "pretrained.md").read_text()
    changes = re.findall(r"train_steps=[\w=.,-]+", card)[-1]
    recipe = configure("keywords", None, "causal_conv_pretrained", changes).hparams.identity()
    assert recipe.items() <= run.hparams.items()


def test_it_labels_synthesised_words(run):
    results = run.predict([*CLIPS, np.zeros(16_000, np.int16)])
    assert [result.label for result in results] == [*WORDS, "silence"]
    assert list(results[0].probabilities) == [*EIGHT_WORDS, "silence", "unknown"]


def test_nothing_fires_out_of_nothing(detector):
    loud = np.random.default_rng(0).integers(-32768, 32768, 24_000).astype(np.int16)
    for audio in (np.zeros(24_000, np.int16), loud, loud[:3000], np.full(24_000, 32767, np.int16)):
        assert not list(detector.listen([audio]))


def test_tones_hum_and_knocks_fire_nothing(detector):
    time = np.arange(24_000) / 16_000
    tones = [np.sin(2 * np.pi * hertz * time) for hertz in (50, 120, 440, 1000, 3000)]
    sounds = [
        x for tone in tones for x in (tone, np.sign(tone), tone * (time < 0.3), tone * np.exp(-25 * time))
    ]
    assert not list(detector.listen([*(np.pad(0.7 * x, 8000) for x in sounds), *[KNOCK, PAUSE] * 3]))


def test_it_hears_words_while_someone_else_talks(detector):
    talk = files.read(pretrained.SPEECH / "synthesised_1.opus", 16_000)[: len(STREAM), 0]
    assert not list(detector.listen([talk]))
    mixed = STREAM / 65_536 + talk * (0.1 * CLIPS.std() / talk.std() / 65_536)
    assert [event.label for event in detector.listen([mixed])] == WORDS


def test_detect_reads_files_and_a_pipe_alike_and_names_what_it_cannot_read(cli, tmp_path, monkeypatch):
    soundfile.write(
        tmp_path / "a.flac", clips.at_speed(STREAM, 1 / 3, 16_000)[:, None] * np.int16([0, 1]), 48_000
    )
    soundfile.write(tmp_path / "b.wav", np.full(999, np.nan), 16_000, "FLOAT")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(STREAM.tobytes() + b"\x01")))
    done = cli("detect", "--run=pretrained", tmp_path, "-")
    events = [json.loads(line) for line in done.out.splitlines()]
    assert [(event["file"], event["label"]) for event in events] == [
        (name, word) for name in (f"{tmp_path}/a.flac", "-") for word in WORDS
    ]
    assert [event["time"] // 2 for event in events[:2]] == [
        pytest.approx(0.5, abs=0.5),
        pytest.approx(1.5, abs=0.5),
    ]
    assert done.status == 2
    assert "b.wav: it has samples that are NaN" in done.err
    assert "middle of a sample" in done.err


def test_a_word_keeps_its_label_however_it_is_saved(run, tmp_path):
    for name, rate, subtype, channels in [
        ("a.wav", 8000, "ALAW", [0, 1]),
        ("b, é c.WAV", 96_000, "PCM_24", [0, 0, 0, 1, 0, 0]),
        ("d.aiff", 22_050, "FLOAT", [1, 0]),
        ("e.mp3", 44_100, None, [0, 1]),
        ("f.flac", 32_000, None, [1]),
        ("g.ogg", 11_025, None, [0, 1]),
        ("h.caf", 48_000, None, [1, -1]),
        ("piped.wav", 44_100, "FLOAT", [0, 1]),
    ]:
        sound = np.pad(clips.at_speed(CLIPS[0], 16_000 / rate, 16_000) / 32768, (2 * rate, 3 * rate))
        soundfile.write(tmp_path / name, sound[:, None] * [channels], rate, subtype)
    forget_size(tmp_path / "piped.wav", bytes(4))
    for name, codec in [("i.m4a", "aac"), ("j.webm", "libopus"), ("k.opus", "libopus")]:
        write_with_ffmpeg(tmp_path / name, codec, np.pad(CLIPS[0], (32_000, 48_000)))
    labels = {result.fname: result.label for result in run.predict(tmp_path)}
    assert labels == {str(path): "yes" for path in tmp_path.iterdir()}


HUM = (9000 * np.sin(2 * np.pi * 50 * np.arange(16_000) / 16_000)).astype(np.int16)
KNOCK = 30_000 * np.random.default_rng(0).uniform(-1, 1, 4000) * np.exp(-np.arange(4000) / 1000)
KNOCK, PAUSE = KNOCK.astype(np.int16), np.zeros(16_000, np.int16)


def test_the_model_finds_the_word_beside_louder_sounds(run):
    yes = CLIPS[0] // 8
    recordings = [
        np.c_[yes, HUM],
        np.c_[PAUSE, PAUSE, yes, HUM, PAUSE, PAUSE],
        np.c_[yes, -yes],
        np.r_[PAUSE[:8000], yes, PAUSE, KNOCK],
        np.r_[KNOCK, np.tile(PAUSE, 29), yes, PAUSE, KNOCK],
    ]
    assert [result.label for result in run.predict(recordings)] == ["yes"] * 5
    assert run.predict(np.c_[CLIPS[0][::-1] // 8, HUM])[0] == run.predict(CLIPS[0][::-1] // 8)[0]
    assert run.predict(np.r_[PAUSE, KNOCK, PAUSE])[0].label == "silence"


def test_two_callers_are_both_heard_in_channels_and_in_tracks(cli, tmp_path):
    first, second = (
        np.r_[PAUSE, CLIPS[0], PAUSE, PAUSE, PAUSE],
        np.r_[PAUSE, PAUSE, PAUSE, CLIPS[2] // 2, PAUSE],
    )
    soundfile.write(tmp_path / "a.wav", np.c_[first, second], 16_000)
    write_tracks(tmp_path / "b.mp4", "aac", first, second)
    events = map(json.loads, cli("detect", "--run=pretrained", tmp_path).out.splitlines())
    assert [(event["label"], event["channel"]) for event in events] == [("yes", 0), ("stop", 1)] * 2


def test_no_cell_starts_a_formula_and_each_path_still_opens(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("=1+1.wav", "@total.wav", "a=b.wav"):
        soundfile.write(name, CLIPS[0], 16_000)
    lines = cli("predict", "--run=pretrained", "=1+1.wav", "@total.wav", "a=b.wav").out.splitlines()
    assert [line.partition(",")[0] for line in lines] == ["fname", "./=1+1.wav", "./@total.wav", "a=b.wav"]
    assert csv_line("-a.wav", "=A1", "0.5") == "./-a.wav,'=A1,0.5"


def test_predict_holds_no_more_of_a_long_file_than_of_a_short_one(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Labeller, "_classify", lambda self, audio, rows: np.full((len(audio), 10), 0.1))

    def peak(seconds):
        soundfile.write(tmp_path / "a.flac", np.zeros((seconds * 16_000, 2), np.int16), 16_000)
        return peak_memory(lambda: run.predict(tmp_path / "a.flac"))

    assert peak(700) < 1.2 * peak(70)


def test_integer_and_float_arrays_of_one_sound_score_alike(run):
    clip = CLIPS[0]
    first, *others = run.predict([clip, clip / 32768, np.float32(clip / 32768), clip.astype(np.int32) << 16])
    for result in others:
        assert result.probabilities == pytest.approx(first.probabilities, abs=1e-6)
    with pytest.raises(jaxspeech.UserError, match="divide by 32768"):
        run.predict(clip.astype(np.float32))


def test_recall_and_false_alarms_are_counted_on_a_stream(run, tmp_path):
    """One clip is filed under another word, and the negatives say a keyword once in three seconds."""
    for name, clip in zip(["yes/a", "left/b", "no/c"], CLIPS, strict=True):
        (tmp_path / "test" / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / "test" / f"{name}.wav", clip, 16_000)
    (tmp_path / "_negatives_" / "test").mkdir(parents=True)
    soundfile.write(tmp_path / "_negatives_" / "test" / "d.wav", np.pad(CLIPS[0], 16_000), 16_000)
    scores = run.evaluate("test", data_dir=tmp_path)
    assert (scores["stream_keywords"], scores["recall"]) == (3, pytest.approx(2 / 3))
    assert scores["false_alarms_per_hour"] == pytest.approx(1200)


def test_the_exported_detector_hears_the_same(run, detector, tmp_path):
    soundfile.write(tmp_path / "stream.wav", STREAM, 16_000)
    run.export("onnx", tmp_path / "served")
    serve = pathlib.Path(__file__).parents[1] / "examples" / "listen.py"
    command = [sys.executable, serve, tmp_path / "served"]
    printed = subprocess.run(
        command, input=STREAM.tobytes() + bytes(9600), stdout=subprocess.PIPE, check=True
    )
    expected = [
        f"{event.time:.1f} {event.label}" for event in detector.listen([STREAM, np.zeros(4800, np.int16)])
    ]
    assert printed.stdout.decode().splitlines() == expected
    assert len(expected) == len(WORDS)


def test_a_warm_start_from_it_takes_the_set_for_own_words(run):
    warm = jaxspeech.runs.run.opened(run).config
    config = configure("keywords", hparams="words=[hello]", warm=warm)
    assert (config.hparams_set, config.shaping()) == ("causal_conv_own_words", warm.shaping())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"threshold": 1.5}, "at most 1"), ({"hparams": "smothing=2"}, "did you mean")],
)
def test_bad_options_are_refused(run, options, cause):
    with pytest.raises(jaxspeech.UserError, match=cause):
        run.detector(**options)
