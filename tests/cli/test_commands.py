import csv
import io
import json
import re
import shutil

import pytest

from jaxspeech.cli.main import COMMANDS
from tests import inventory, tiny


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_no_other_flags(command, cli):
    done = cli(command, "--help")
    assert done.status == 0
    assert f"jaxspeech {command}" in done.out
    assert "--logtostderr" not in done.out


def test_help_shows_the_common_flags_first_and_the_hosts_last(cli):
    text = cli("train", "--help").out
    order = ["Common flags:", "--problem ", "--usr_dir", "Tensor2Tensor's flags", "--sync", "Several hosts:"]
    assert sorted(order, key=text.index) == order


def test_help_shows_every_flag_and_whatever_trains_or_opens_a_run_takes_the_users_code():
    for name, program in inventory.programs().items():
        assert {f"--{flag}" for flag in program.flags} <= set(program.help().split())
        if name != "jaxspeech download":
            assert program.spellings("usr_dir") == ["--usr_dir", "--t2t_usr_dir"], name


def test_train_logs_to_standard_error_and_evaluate_prints_json(cli, clips, tmp_path):
    done = cli(
        "train",
        *tiny.RECIPES["keyword_cnn"].flags,
        f"--data-dir={clips}",
        "--output-dir",
        tmp_path,
        "--train-steps=2",
    )
    assert (done.status, done.out) == (0, "")
    assert re.search(r"step 2 train: loss .* clips/s, .* left", done.err)
    assert b"train/loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
    scores = json.loads(cli("evaluate", f"--run={tmp_path}", "--split=test").out)
    assert {
        "step",
        "split",
        "examples",
        "loss",
        "accuracy",
        "mean_class_accuracy",
        "protocol",
    } <= scores.keys()


def test_predict_labels_what_it_can_and_names_the_rest(cli, trained, clips, tmp_path):
    run, odd = trained("keyword_cnn"), tmp_path / "deep" / 'a, "é".WAV'
    odd.parent.mkdir()
    shutil.copy(clips / "rise" / "voice000_nohash_0.wav", odd)
    (tmp_path / "broken.wav").write_text("no audio")
    (tmp_path / ".DS_Store").write_text("stray")
    done = cli("predict", f"--run={run.path}", tmp_path, tmp_path / "absent.wav")
    (expected,) = run.predict(odd)
    header, (fname, label, probability) = csv.reader(io.StringIO(done.out))
    assert (header, fname, label) == (["fname", "label", "probability"], str(odd), expected.label)
    assert re.fullmatch(r"\d\.\d{6}", probability)
    assert float(probability) == pytest.approx(expected.probability, abs=2e-6)
    assert done.status == 2
    assert "broken.wav" in done.err
    assert "absent.wav" in done.err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--hparams=lerning_rate=1", "did you mean 'learning_rate'"),
        ("--hparams=words=[rise,fell]", "no clips of 'fell'.*did you mean 'fall'"),
        ("--model=bc_resnet --hparams=mel_bands=4", "takes 40 bands"),
        ("--model=keyword_cnn --hparams=mel_bands=4", "too small"),
        ("--problem=keyword", "did you mean 'keywords'"),
        ("--model=keyword_cn", "did you mean 'keyword_cnn'"),
        ("--train_step=1", "did you mean '--train_steps'"),
        ("--train_steps=many", "train_steps"),
        ("--mesh=data=3,model=5", "does not match"),
        ("--data_dir={empty}", "has no clips"),
        ("--data_dir={empty}/absent", "does not exist"),
        ("--data_dir={corrupt}", r"rise/bad\.wav"),
        ("stray", "unexpected argument"),
    ],
)
def test_a_mistake_gives_status_2_before_anything_is_written(flag, message, cli, clips, tmp_path):
    (tmp_path / "empty").mkdir()
    (shutil.copytree(clips, tmp_path / "corrupt") / "rise" / "bad.wav").write_bytes(b"RIFFjunk")
    flags = [each.format(empty=tmp_path / "empty", corrupt=tmp_path / "corrupt") for each in flag.split()]
    done = cli(
        "train", "--problem=keywords", f"--data_dir={clips}", f"--output_dir={tmp_path / 'run'}", *flags
    )
    assert done.status == 2
    assert re.search(message, done.err)
    assert not (tmp_path / "run").exists()


def test_a_misspelt_command_and_a_missing_run(cli, tmp_path):
    assert "did you mean 'train'" in cli("trian").err
    assert "is not a run" in cli("evaluate", f"--run={tmp_path}").err
    assert "--run must be given" in cli("predict").err


def test_list_shows_the_registry(cli):
    assert "speech_commands_12" in cli("list").out
    assert "optimizer=nesterov" in cli("list", "keyword_cnn_kaggle").out
