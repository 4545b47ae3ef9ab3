"""What the trainer promises for every model."""

import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.training.checkpoints import Checkpoints
from tests import tiny

pytestmark = pytest.mark.parametrize("model", tiny.RECIPES)


def test_eight_devices_with_several_steps_a_dispatch_give_the_losses_of_one(model, train, trained, tmp_path):
    run = train(model, tmp_path, {"log_every": 4, "steps_per_dispatch": 3}, mesh=None)
    one = train(model, tmp_path / "one", {"log_every": 4})
    for split in ("train", "valid"):
        np.testing.assert_allclose(tiny.losses(run, split), tiny.losses(one, split), rtol=2e-4)
    assert tiny.losses(one, "valid") == tiny.losses(trained(model), "valid")


def test_a_run_resumes_on_another_mesh(model, train, trained, tmp_path, capsys):
    shutil.copytree(trained(model).path, tmp_path / "run")
    shutil.rmtree(tmp_path / "run" / "checkpoints" / str(tiny.STEPS))
    run = train(model, tmp_path / "run", mesh="model=2" if jax.device_count() > 1 else None)
    assert "resuming from step 4" in capsys.readouterr().err
    np.testing.assert_allclose(tiny.losses(run), tiny.losses(trained(model)), rtol=2e-4)


def test_a_killed_run_ends_bit_identical_to_an_undisturbed_one(model, data_dirs, tmp_path):
    def start(name):
        command = [sys.executable, "-m", "jaxspeech", "train", *tiny.RECIPES[model].flags, "--train_steps=60"]
        command += [f"--data_dir={data_dirs[model]}", f"--output_dir={tmp_path / name}"]
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"),
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        }
        root = pathlib.Path(jaxspeech.__file__).parents[1]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=root, env=environment)

    assert "finished at step 60" in start("whole").communicate()[1]
    with start("killed") as killed:
        while killed.poll() is None and not Checkpoints(tmp_path / "killed" / "checkpoints").steps():
            time.sleep(0.01)
        killed.kill()
    assert killed.returncode == -signal.SIGKILL
    assert "resuming from step" in start("killed").communicate()[1]

    first, second = (
        Checkpoints(jaxspeech.load(tmp_path / name).path / "checkpoints").read(60)
        for name in ("whole", "killed")
    )
    jax.tree.map(np.testing.assert_array_equal, first, second)
    for split in ("train", "valid"):
        assert tiny.losses(jaxspeech.load(tmp_path / "whole"), split) == tiny.losses(
            jaxspeech.load(tmp_path / "killed"), split
        )


def test_a_moved_run_with_an_awkward_name_evaluates_as_in_training(model, trained, tmp_path, monkeypatch):
    shutil.copytree(trained(model).path, tmp_path / "a [1]" / "é b")
    monkeypatch.chdir(tmp_path)
    scores = jaxspeech.load("a [1]/é b", step="latest").evaluate()
    last = trained(model).history()[-1]
    assert (scores["step"], scores["split"], scores["examples"]) == (tiny.STEPS, "valid", last["examples"])
    assert scores["loss"] == pytest.approx(last["loss"], rel=1e-5)
    assert scores["protocol"].startswith(tiny.RECIPES[model].problem)
