"""teach, from the phrases to the exported detector, in the language of `chords`."""

import json
import pathlib
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxspeech
from jaxspeech.audio.sound import Sound
from jaxspeech.teaching import lexicon, takes
from jaxspeech.teaching.phrases import pronounced
from tests import tiny
from tests.teaching.chords import RATE, recognisers, say

PHRASES = ["Lights on", "hey computer"]


def scene(seconds, **texts):
    """Faint noise, with each text from the given second."""
    samples = np.random.default_rng(0).normal(0, 40, int(seconds * RATE))
    for text, second in texts.items():
        said = say(text.replace("_", " "))
        samples[int(second * RATE) :][: len(said)] += said
    return samples.astype(np.int16)


def write(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    Sound(samples, RATE).save(path)


def labels(run, samples, **options):
    return [event.label for event in run.detector(**options).listen([samples])]


STREAM = scene(14, lights_on=1, pewter=4, hey_computer=7, good_night=10, light=12.5)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("takes")
    write(folder / "lights_on" / "one.wav", scene(5, good_morning=0.2, lights_on=3))
    write(folder / "lights_on" / "three.wav", np.tile(scene(1.2, lights_on=0.2), 3))
    write(folder / "lights_on" / "<b>right.wav", np.c_[np.zeros(2 * RATE, np.int16), scene(2, lights_on=0.5)])
    write(folder / "lights_on" / "empty.wav", scene(1))
    write(folder / "_negatives_" / "alarm.wav", scene(2, tights_on=0.3))
    write(folder / "_background_noise_" / "fan.wav", scene(3) * 20)
    return folder


@pytest.fixture(scope="module")
def run(recordings, tmp_path_factory):
    taught = jaxspeech.teach(PHRASES, data_dir=recordings, output_dir=tmp_path_factory.mktemp("taught"))
    return jaxspeech.load(taught.path, mesh=tiny.one_device())


def test_it_hears_each_phrase_in_time_and_in_place_and_no_part_of_one(run):
    events = list(run.detector().listen([STREAM]))
    assert [event.label for event in events] == PHRASES
    for event, start in zip(events, (1, 7), strict=True):
        end = start + len(say(event.label)) / RATE
        assert (event.start, event.end) == (pytest.approx(start, abs=0.15), pytest.approx(end, abs=0.2))
        assert event.end <= event.time <= end + 0.5


@settings(max_examples=5)
@given(st.lists(st.integers(0, len(STREAM)), max_size=30))
def test_events_do_not_depend_on_the_chunks(run, cuts):
    assert list(run.detector().listen(np.split(STREAM, sorted(cuts)))) == list(
        run.detector().listen([STREAM])
    )


def test_the_verdict_tells_what_was_used_and_what_rests_on_synthesised_speech(run, recordings, tmp_path):
    spoken, spelt = run.task.verdicts
    used = {name.partition("/")[2]: own["used"] for name, own in spoken.files.items()}
    assert {name: len(own) for name, own in used.items()} == {
        "one.wav": 1,
        "three.wav": 3,
        "<b>right.wav": 1,
        "empty.wav": 0,
    }
    np.testing.assert_allclose(used["one.wav"], [[2.85, 4]], atol=0.15)
    assert "empty.wav" in spoken.warnings[0]
    assert (spoken.held_out_takes, spelt.recall, spelt.files) == (1, None, {})
    assert "on synthesised voices" in spelt.as_text()
    page = jaxspeech.report(run, tmp_path / "page.html").read_text()
    assert page.count("outline") == 4 and "&lt;b&gt;right" in page
    assert str(recordings).encode() not in b"".join(tiny.contents(pathlib.Path(run.path)).values())


def test_the_commands_take_it_as_any_keyword_run(run, recordings, cli, tmp_path):
    write(tmp_path / "a.wav", np.c_[scene(14), STREAM])
    done = cli(
        "detect", f"--run={run.path}", "--words=hey computer", "--threshold=hey computer=0.4", tmp_path
    )
    (event,) = map(json.loads, done.out.splitlines())
    assert (event["label"], event["channel"], round(event["start"])) == ("hey computer", 1, 7)
    clips = [scene(2, lights_on=0.5), scene(9, hey_computer=6), scene(2, good_morning=0.2), scene(2)]
    assert [result.label for result in run.predict(clips)] == [*PHRASES, "unknown", "silence"]
    with pytest.raises(jaxspeech.UserError, match="`jaxspeech teach` makes it"):
        jaxspeech.train(
            problem="keywords", data_dir=recordings, warm_start_from=run, output_dir=tmp_path / "b"
        )


def test_the_export_hears_the_same_with_onnxruntime_alone(run, tmp_path):
    run.export("onnx", tmp_path / "served")
    command = [sys.executable, tiny.EXAMPLES / "listen.py", tmp_path / "served"]
    printed = subprocess.run(command, input=STREAM.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    events = list(run.detector().listen([STREAM]))
    assert printed.decode().splitlines() == [
        f"{x.time:.1f} {x.label} ({x.start:.2f} to {x.end:.2f})" for x in events
    ]


def test_the_careful_stage_is_rationed_however_often_the_quick_one_asks(run):
    _, wakes = run.model.bind(run.variables)._ration(
        np.zeros(1, np.float32), np.full((1, 2000), 5, np.float32)
    )
    windows = 2 * 2000 * run.detector().hop / run.hparams["window_samples"]
    assert windows <= wakes.sum() <= windows + 20


def test_keep_adds_to_a_moved_run_and_leaves_its_phrases_as_they_were(run, cli, tmp_path):
    shutil.copytree(run.path, tmp_path / "old")
    done = cli("teach", "stop", f"--keep={tmp_path}/old", f"--output_dir={tmp_path}/new")
    assert done.status == 0 and "only between pauses" in done.err
    shutil.rmtree(tmp_path / "old")
    new = jaxspeech.load(tmp_path / "new", mesh=tiny.one_device())
    assert labels(new, np.r_[STREAM, scene(6, stop=1, unstoppable=3)]) == [*PHRASES, "stop"]
    before, after = (jax.device_get(x.variables["params"]["verifier"]["matcher"]) for x in (run, new))
    np.testing.assert_array_equal(before["kernel"], after["kernel"][:, :2])


def test_takes_that_do_not_sound_as_spelt_decide_the_pronunciation():
    found = takes.find(
        pronounced("my daughter"), {f"{n}": scene(2, shivawn=0.5)[:, None] for n in range(3)}, recognisers()
    )
    assert found.is_respelt and len(found.takes) == 3
    assert lexicon.distances(found.phrase.phones, np.array([pronounced("shivawn").phones])) <= 2


@pytest.mark.parametrize(
    ("phrases", "cause"),
    [
        ([], "name the phrases"),
        ([" "], "a phrase is empty"),
        (["?!"], "cannot pronounce"),
        (["xkcdqz"], "no vowel"),
        (["你好"], "cannot pronounce '你'"),
        (["oh"], "a single sound"),
        (["silence"], "write it as 'Silence'"),
        (["would you be so kind as to turn on all of the lights in the kitchen"], "too long"),
        (["please turn on the lights in the kitchen now"], "too long"),
        (["write now", "right now"], "sound the same"),
        (["hey bat", "hey pat"], "too alike"),
        (["kitchen", "kitchen lights"], "is part of"),
        (["computer", "hey computer"], "'computer' is part of 'hey computer'"),
    ],
)
def test_phrases_that_cannot_be_heard_are_refused(phrases, cause, cli, tmp_path):
    done = cli("teach", *phrases, f"--output_dir={tmp_path}/run")
    assert done.status == 2 and cause in done.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lihgts_on/a.wav", "lihgts_on/ matches no phrase"),
        ("a.wav", "a.wav matches no phrase"),
        ("lights on/a.wav", "are silent"),
    ],
)
def test_recordings_that_cannot_be_used_are_refused(name, cause, tmp_path):
    write(tmp_path / "takes" / name, np.zeros(RATE, np.int16))
    with pytest.raises(jaxspeech.UserError, match=cause):
        jaxspeech.teach("lights on", data_dir=tmp_path / "takes", output_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_detector_that_would_hear_nothing_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxspeech.teaching.voices.say", lambda *_: say("good morning"))
    with pytest.raises(jaxspeech.UserError, match="would seldom be heard"):
        jaxspeech.teach("lights on", output_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_existing_run_and_one_without_words_are_refused(run, trained, tmp_path):
    with pytest.raises(jaxspeech.UserError, match="already holds a run"):
        jaxspeech.teach("good morning", keep=run, output_dir=run.path)
    with pytest.raises(jaxspeech.UserError, match="is a file, or is read-only"):
        jaxspeech.teach("good morning", output_dir=run.path / "config.json" / "run")
    with pytest.raises(jaxspeech.UserError, match="no words to keep"):
        jaxspeech.teach("good morning", keep=trained("seq2seq"), output_dir=tmp_path)
