"""Two processes of two devices each."""

import json
import re
import signal

import numpy as np
import pytest

import jaxspeech
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.run_folder import RunFolder
from tests import processes, slow, tiny
from tests.processes import finish

pytestmark = processes.isolated


def start_two(*arguments, second=()):
    flags = ["--worker_replicas=2", f"--master=127.0.0.1:{processes.free_port()}"]
    return [
        processes.start(*arguments, *flags, f"--worker_id={i}", *second * i, JAX_NUM_CPU_DEVICES="2")
        for i in (0, 1)
    ]


@pytest.mark.parametrize("model", slow.but("keyword_cnn", "seq2seq"))
def test_they_give_the_losses_of_one_device_and_only_one_logs(model, trained, data_dirs, tmp_path):
    """Transformer-XL's hosts are compared with one device in the next test too."""
    flags = [
        *tiny.RECIPES[model].flags,
        f"--data_dir={data_dirs[model]}",
        f"--output_dir={tmp_path}",
        f"--train_steps={tiny.STEPS}",
    ]
    chief, other = map(finish, start_two("train", *flags, "--hp_fully_sharded=true"))
    assert "4 cpu device(s) of 2 hosts" in chief
    assert "step" not in other
    run, one = jaxspeech.load(tmp_path), trained(model)
    for split in ("train", "valid"):
        np.testing.assert_allclose(tiny.losses(run, split), tiny.losses(one, split), rtol=2e-4)
    assert run.history()[-1]["examples"] == one.history()[-1]["examples"]
    if model == "seq2seq":
        chief, other = map(finish, start_two("evaluate", f"--run={tmp_path}"))
        assert json.loads(chief.splitlines()[-1])["chrf"] == pytest.approx(one.evaluate()["chrf"])
        assert "chrf" not in other


def test_a_run_goes_from_two_hosts_to_one_and_back_through_a_signal_and_a_kill(train, data_dirs, tmp_path):
    model, hparams = "transformer_xl", {"schedule": "constant", "warmup_steps": 0, "optimizer": "adamw"}
    flags = [*tiny.RECIPES[model].flags, *(f"--hp_{name}={value}" for name, value in hparams.items())]
    flags += [f"--data_dir={data_dirs[model]}", f"--output_dir={tmp_path}/run", "--train_steps=100000"]
    steps = Checkpoints(RunFolder(tmp_path / "run").checkpoints).steps

    both = start_two("train", *flags)
    processes.wait_until(steps, *both)
    both[1].terminate()
    chief, _ = (finish(process, 128 + signal.SIGTERM) for process in both)
    assert steps()[-1] == int(re.search(r"stopped by SIGTERM, with step (\d+) saved", chief)[1])

    alone = steps()[-1] + 3
    train(model, tmp_path / "run", hparams, train_steps=alone)
    both = start_two("train", *flags)
    processes.wait_until(lambda: steps()[-1] > alone, *both)
    finished = steps()[-1]
    both[1].kill()
    finish(both[1], -signal.SIGKILL)
    assert f"resuming from step {alone}" in finish(both[0], None, timeout=90)
    assert both[0].returncode
    assert steps()[-1] >= finished

    last = steps()[-1] + 2
    disturbed, whole = (train(model, tmp_path / name, hparams, train_steps=last) for name in ("run", "whole"))
    assert tiny.losses(disturbed, "valid")[-1] == pytest.approx(tiny.losses(whole, "valid")[-1], abs=2e-3)


def test_hosts_with_different_hparams_stop_before_they_write(clips, tmp_path):
    flags = [
        "--problem=keywords",
        "--model=keyword_cnn",
        f"--data_dir={clips}",
        f"--output_dir={tmp_path}/run",
    ]
    for process in start_two("train", *flags, second=("--hparams=learning_rate=0.5",)):
        assert "learning_rate is 0.006 on host 0 and 0.5 on host 1" in finish(process, 2)
    assert not (tmp_path / "run").exists()


def test_an_unreachable_coordinator_is_named():
    flags = [
        "--worker_replicas=2",
        "--worker_id=1",
        f"--master=127.0.0.1:{processes.free_port()}",
        "--worker_timeout_secs=1",
    ]
    assert "in vain for the coordinator at 127.0.0.1" in finish(
        processes.start("evaluate", "--run=x", *flags), 2
    )
