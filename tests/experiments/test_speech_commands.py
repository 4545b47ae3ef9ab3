import json

import pytest

from experiments import speech_commands
from jaxspeech.audio import synthesis
from jaxspeech.audio.sound import Sound


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gen --all_classes", "gen cannot go with all_classes"),
        ("--gen --mfcc", "gen cannot go with mfcc"),
        ("--gen --dropped_rate=30", "gen cannot go with dropped_rate"),
        ("--all_classes --dropped_rate=30", "all_classes cannot go with dropped_rate"),
        ("--mfcc --sr=2", "mfcc cannot go with sr"),
        ("--mfcc --length=8000", "mfcc cannot go with length"),
        ("--dropped_rate=100", "below 100"),
        ("--dropped_rate=-1", "at least 0"),
        ("--sr=0", "at least 1"),
        ("--discrete_input", "needs gen"),
        ("--partition=tset", "'tset'; did you mean 'test'"),
        ("--train_steps=3", "needs --output_dir"),
        ("", "jaxspeech download speech_commands --data_dir="),
    ],
)
def test_invalid_options_are_refused_before_the_data_is_looked_for(flags, message, cli):
    status, _, error = cli(speech_commands, "--path=nowhere", *flags.split())
    assert status == 2
    assert message in error


def test_it_prints_shapes_then_trains_and_tests_at_another_rate(cli, tmp_path):
    for word, sound in (("yes", "rise"), ("no", "fall")):
        (tmp_path / word).mkdir()
        for speaker in range(3):
            Sound(synthesis.say(sound, speaker, 0), 16_000).save(tmp_path / word / f"{speaker}_nohash_0.wav")
    flags = [
        f"--path={tmp_path}",
        "--sr=4",
        "--dropped_rate=30",
        f"--output_dir={tmp_path}/run",
        "--train_steps=2",
    ]
    status, out, _ = cli(
        speech_commands, *flags, "--hparams=eval_sr=8,channels=[4],batch_size=8,optimizer=sgd"
    )
    lines = out.splitlines()
    assert status == 0
    assert lines[0].startswith("train: x (2, 4000, 2), y (2,)")
    assert lines[2].startswith("test: x (2, 2000, 2), y (2,)")
    assert json.loads(lines[-1])["examples"] == 2
    assert (tmp_path / "run" / "assets" / "statistics.json").exists()
