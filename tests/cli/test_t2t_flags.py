"""Tensor2Tensor's flags and the registry, with the model and the problem of `docs/extending.md`."""

import json
import pathlib
import re
import shlex
import shutil
import sys
import threading

import jax
import numpy as np
import pytest

import jaxspeech
from experiments import t2t_trainer
from jaxspeech import UserError, pretrained
from jaxspeech.compat import t2t_schedules
from jaxspeech.parallel.devices import Devices
from jaxspeech.runs import watching
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.training.checkpoints import Checkpoints
from tests import slow, tiny


@pytest.fixture
def flags(own_code, tmp_path):
    return [
        f"--t2t_usr_dir={own_code}",
        "--problem=tones",
        "--model=frames",
        "--data_dir=.",
        f"--output_dir={tmp_path}/run",
        "--worker_gpu=1",
    ]


def steps(folder):
    return Checkpoints(RunFolder(folder).checkpoints).steps()


def test_the_documented_model_and_problem_learn(own_code, cli, tmp_path, monkeypatch):
    page = (pathlib.Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    assert all(len(path.read_text().splitlines()) < 40 for path in own_code.glob("*.py"))
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^jaxspeech (.*)", page, re.MULTILINE):
        done = cli(*shlex.split(line.replace("=mine", f"={own_code}")))
    assert json.loads(done.out)["accuracy"] > 0.9
    assert "frames_search" in cli("train", "--registry_help", f"--t2t_usr_dir={own_code}").out


def test_the_documented_problem_trains_under_its_own_default_set(own_code):
    config = configure("tones", hparams="channels=[4],optimizer=sgd")
    problem = config.with_data(".").make_problem()
    trainer = config.make_trainer(problem.assets, Devices(tiny.one_device()))
    jax.eval_shape(trainer.dispatch, trainer.shapes(), *trainer.place([problem.train_batches(0)[0]]))


@pytest.mark.parametrize("model", slow.but("keyword_cnn"))
def test_a_run_that_cannot_learn_stops_early_and_stays_stopped(model, cli, data_dirs, tmp_path):
    flags = [
        *tiny.RECIPES[model].flags,
        f"--data_dir={data_dirs[model]}",
        f"--output_dir={tmp_path}",
        "--hp_learning_rate",
        "0.0",
    ]
    flags[1] = flags[1].replace(",eval_every=4", "")
    flags += [
        "--train_steps=500",
        "--local_eval_frequency=5",
        "--eval_early_stopping_steps=10",
        "--worker_gpu=1",
    ]
    assert "stopping early at step 15: the valid loss has not improved" in cli(t2t_trainer, *flags).err
    assert "stopped early at step 15" in cli(t2t_trainer, *flags).err
    assert steps(tmp_path)[-1] == 15


def test_tensorflows_flags_and_saving_by_time(flags, cli, tmp_path):
    old = [
        "--sync",
        "--ps_replicas=2",
        "--eval_throttle_seconds=600",
        "--dbgprofile",
        "--log_device_placement",
        "--eval_use_test_set",
        "--gpu_order=3 2",
    ]
    timed = [
        "--save_checkpoints_secs=1e-9",
        "--keep_checkpoint_max=1",
        "--keep_checkpoint_every_n_hours=1e-12",
    ]
    done = cli("train", *flags, *old, *timed, "--train_steps=4", "--eval_early_stopping_metric=accuracy")
    assert done.status == 0, done.err
    for told in (
        "--sync has nothing to do",
        "_seconds has nothing to do",
        "--mesh",
        "on each device",
        "step 4 test",
    ):
        assert told in done.err
    assert steps(tmp_path / "run") == [1, 2, 3, 4]
    assert list((tmp_path / "run" / "profile").rglob("*.xplane.pb"))


def test_nan_checking_names_the_op(flags, cli):
    done = cli(
        "train", *flags, "--tfdbg", "--hparams=learning_rate=1e38,shift_ms=0,time_masks=0", "--train_steps=5"
    )
    assert done.status == 1
    assert re.search("NaN checking stopped training: invalid value .* in", done.err)


def test_evaluation_follows_a_trainer_and_chooses_its_best(flags, cli, tmp_path, monkeypatch):
    assert cli("train", *flags, "--schedule=train", "--train_steps=20").status == 0
    run, later = tmp_path / "run", tmp_path / "later"
    assert Checkpoints(RunFolder(run).checkpoints).best() is None
    (run / "checkpoints" / "20").rename(later)
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0.01)
    assert (
        "no new checkpoint" in cli("train", *flags, "--schedule=continuous_eval", "--eval_timeout_mins=0").err
    )
    threading.Timer(0.5, later.rename, [run / "checkpoints" / "20"]).start()
    assert json.loads(cli("train", *flags, "--schedule=continuous_eval").out)["step"] == 20
    assert jaxspeech.load(run, step="best").step == 20
    assert len(tiny.losses(jaxspeech.load(run), "valid")) == 2


@pytest.mark.parametrize("schedule", ["continuous_eval", "continuous_decode"])
def test_a_checkpoint_that_the_trainer_has_just_deleted_is_passed_over(schedule, cli, monkeypatch, tmp_path):
    shutil.copytree(pathlib.Path(pretrained.FOLDER), tmp_path / "run")
    monkeypatch.setattr(t2t_schedules, "new_steps", lambda *arguments, **options: iter([1]))
    assert cli("train", f"--output_dir={tmp_path}/run", f"--schedule={schedule}")[:2] == (0, "")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--schedule=trian", "did you mean 'train'"),
        ("--schedule=run_std_server", "no parameter servers"),
        ("--eval_early_stopping_metric=bleu", "has no metric 'bleu'; choose from: loss, accuracy"),
        ("--schedule=train --eval_early_stopping_steps=5", "needs evaluations"),
        ("--eval_run_autoregressive", "run_autoregressive"),
        ("--decode_to_file=x", "no effect"),
        ("--schedule=decode --decode_from_file=x --decode_interactive", "not both"),
        ("--schedule=evaluate --warm_start_from=x", "no effect"),
        ("--generate_data --data_dir=tfds:x", "cannot prepare a TFDS set"),
        ("--hparams_range=basci", "did you mean 'basic'"),
        ("--autotune_max_trials=3", "needs --hparams_range"),
        ("--eval_steps=2 --hparams=eval_steps=3", "given twice"),
        ("--worker_gpu=99", "99 devices"),
        ("--gpu_order=0,0", "each once"),
        ("--worker_id=1", "need --worker_replicas"),
        ("--worker_replicas=2", "--master=HOST:PORT"),
        ("--use_tpu", "only cpu"),
        ("--problems=tones_rev", "for translation"),
        ("--problems=tones-translate", "different kinds"),
        ("--warm_start_from=nowhere", "is not a run"),
    ],
)
def test_mistakes_come_before_training(flag, message, flags, cli, tmp_path):
    done = cli("train", *flags, *flag.split())
    assert (done.status, message in done.err, (tmp_path / "run").exists()) == (2, True, False), done.err


def test_an_export_that_would_fail_is_refused_before_training(flags, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    done = cli("train", *flags, "--export_saved_model")
    assert (done.status, "needs tensorflow" in done.err, (tmp_path / "run").exists()) == (2, True, False)


def test_a_folder_that_fails_to_import_is_named_with_its_line(cli, tmp_path):
    (tmp_path / "__init__.py").write_text("from . import inner")
    (tmp_path / "inner.py").write_text("\nimport no_such_module")
    done = cli("list", f"--t2t_usr_dir={tmp_path}")
    assert done.status == 2
    assert "inner.py, line 2: ModuleNotFoundError" in done.err


def test_generate_data_fetches_only_what_is_missing(cli, tmp_path, monkeypatch, numbers):
    asked = []

    def download(name, folder):
        asked.append(name)
        folder.mkdir()
        shutil.copy(numbers / "val.en", folder / "train.txt")

    monkeypatch.setattr(t2t_schedules.install, "download", download)
    for _ in range(2):
        done = cli(
            "train",
            "--problem=wt2",
            "--generate_data",
            f"--data_dir={tmp_path}/d",
            f"--output_dir={tmp_path}/run",
        )
        assert "fewer than one batch" in done.err
    assert asked == ["wt2"]


def test_a_warm_start_matches_rows_by_label_and_refuses_other_sizes(trained, train, clips, tmp_path):
    source = trained("keyword_cnn")
    options = {
        "problem": "keywords",
        "data_dir": clips,
        "train_steps": 1,
        "warm_start_from": source.path,
        "mesh": tiny.one_device(),
    }
    hparams = {"words": ["peak", "rise"], "learning_rate": 0, "batch_size": 10, "eval_every": 0}
    new = jaxspeech.train(output_dir=tmp_path / "a", hparams=hparams, **options).variables["params"]
    old = source.variables["params"]
    np.testing.assert_array_equal(new["block_1"]["kernel"], old["block_1"]["kernel"])
    np.testing.assert_array_equal(
        new["logits"]["kernel"][:, 1:], old["logits"]["kernel"][:, np.array([0, 2, 3])]
    )
    with pytest.raises(UserError, match=r"cannot warm-start .* shape"):
        jaxspeech.train(output_dir=tmp_path / "b", hparams=hparams | {"hidden_size": 9}, **options)
    with pytest.raises(UserError, match="which is keyword_cnn"):
        train("seq2seq", tmp_path / "b", warm_start_from=source)
    assert not (tmp_path / "b").exists()


def test_a_warm_start_keeps_its_vocabulary(trained, train, numbers, tmp_path):
    source = trained("transformer_xl")
    run = train("transformer_xl", tmp_path, data_dir=numbers / "train.de", warm_start_from=source)
    assert RunFolder(run.path).read_assets() == RunFolder(source.path).read_assets()
