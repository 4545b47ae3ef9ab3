"""`launch/gcp_tpu.sh`, through the real gcloud. What it sends to a worker is really run."""

import os
import re
import subprocess

import pytest

import jaxspeech
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.run_folder import RunFolder
from tests import processes, tiny
from tests.cloud.stub import Cloud
from tests.processes import finish

pytestmark = [pytest.mark.cloud, processes.isolated]
SCRIPT = processes.ROOT / "launch" / "gcp_tpu.sh"


@pytest.fixture
def cloud(tmp_path):
    (tmp_path / "cloud").mkdir()
    cloud = Cloud(tmp_path / "cloud")
    yield cloud
    cloud.take_away(None)
    cloud.server.shutdown()


def launch(cloud, command, *arguments, **environment):
    line = [SCRIPT, command, "--name=test", "--zone=us-west4-a", "--project=p", "--poll=1", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(line, env=os.environ | cloud.environment | environment, **pipes)


def test_shellcheck():
    subprocess.run(["shellcheck", SCRIPT], check=True)


def test_a_preempted_spot_slice_is_made_again_and_the_run_finishes(cloud, numbers, tmp_path):
    run = tmp_path / """it's a "run" [1]  $HOME `x`"""
    job = [
        "train",
        *tiny.RECIPES["transformer_xl"].flags,
        f"--data_dir={numbers}/train.en",
        f"--output_dir={run}",
        "--train_steps=200",
    ]
    process = launch(cloud, "all", "--type=v5e-8", "--spot", "--shared-disk", "--", *job)
    processes.wait_until(Checkpoints(RunFolder(run).checkpoints).steps, process)
    cloud.take_away()
    output = finish(process, timeout=1200)
    assert "the slice is PREEMPTED; starting again" in output
    assert jaxspeech.load(run, step="latest").step == 200
    assert cloud.events == ["create", "delete"] * 2
    assert (cloud.requests[0]["acceleratorType"], cloud.requests[0]["schedulingConfig"]["spot"]) == (
        "v5litepod-8",
        True,
    )


def test_each_command_on_a_queued_slice(cloud):
    finish(launch(cloud, "create", "--type=v6e-4", "--queued", "--spot"))
    assert cloud.node["runtimeVersion"] == "v2-alpha-tpuv6e"
    (cloud.home / "jaxspeech-src").mkdir()
    (cloud.home / "jaxspeech-env" / "bin").mkdir(parents=True)
    (cloud.home / "jaxspeech-env" / "bin" / "jaxspeech").write_text(
        """#!/bin/sh\nprintf '<%s>' "$@"; exit 3"""
    )
    (cloud.home / "jaxspeech-env" / "bin" / "jaxspeech").chmod(0o755)
    arguments = ["a  b", "it's", '"$x"', "[*]", "", "é\\n\n;&"]
    finish(launch(cloud, "run", "--", *arguments))
    assert {"slice ACTIVE", "job 3"} <= set(finish(launch(cloud, "status")).splitlines())
    assert "".join(f"<{argument}>" for argument in arguments) in finish(launch(cloud, "logs"))
    finish(launch(cloud, "delete"))
    assert cloud.events == ["create", "delete"]


def test_a_failure_still_deletes_the_slice(cloud, tmp_path):
    (tmp_path / "constraints.txt").write_text("uv==0")
    job = ["train", "--output_dir=gs://mine/run"]
    output = finish(
        launch(cloud, "all", "--type=v4-8", "--", *job, PIP_CONSTRAINT=str(tmp_path / "constraints.txt")), 1
    )
    assert re.search(r"ERROR: .*\buv\b", output), output
    assert cloud.events == ["create", "delete"]


def test_another_slice_of_the_same_name_is_left_alone(cloud):
    cloud.make("projects/p/locations/us-west4-a/nodes/test", {})
    assert "did not make" in finish(launch(cloud, "delete"), 2)
    assert "exists already" in finish(
        launch(cloud, "all", "--type=v4-8", "--", "train", "--output_dir=gs://mine/run"), 2
    )
    assert not cloud.events
