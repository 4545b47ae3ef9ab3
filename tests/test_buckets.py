"""Data, runs and exports in a bucket of a storage emulator."""

import signal
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests import processes, tiny
from tests.processes import finish

pytestmark = processes.isolated


class Bucket:
    def __init__(self, home):
        self.port = processes.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            **dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), self.url),
            **dict.fromkeys(("FSSPEC_GS_TOKEN", "FSSPEC_GCS_TOKEN"), "anon"),
            **dict.fromkeys(("HOME", "CLOUDSDK_CONFIG"), str(home)),
            "NO_GCE_CHECK": "true",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "1",
            "EPATH_USE_TF": "0",
        }

    def get(self, path=""):
        try:
            with urllib.request.urlopen(f"{self.url}/{path}") as answer:
                return answer.read()
        except urllib.error.URLError:
            return None

    def put(self, name, content):
        request = urllib.request.Request(
            f"{self.url}/upload/storage/v1/b/mine/o?uploadType=media&name={name}",
            content,
            {"Content-Type": "application/octet-stream"},
        )
        urllib.request.urlopen(request).close()

    def start(self, *arguments):
        return processes.start(*arguments, **self.environment)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    bucket = Bucket(tmp_path)
    options = ["--host=127.0.0.1", f"--port={bucket.port}", "--in-memory", "--default-bucket=mine", "--quiet"]
    with subprocess.Popen(
        [sys.executable, "-m", "gcp_storage_emulator", "start", *options], cwd=tmp_path
    ) as server:
        try:
            processes.wait_until(lambda: bucket.get("storage/v1/b/mine"), server)
            yield bucket
        finally:
            server.kill()


def test_train_kill_resume_predict_and_export(bucket, train, clips, tmp_path):
    for path in clips.rglob("*.wav"):
        bucket.put(f"clips/{path.relative_to(clips)}", path.read_bytes())
    flags = [
        "train",
        *tiny.RECIPES["keyword_cnn"].flags,
        "--data_dir=gs://mine/clips",
        "--train_steps=16",
        "--keep_checkpoint_max=1",
    ]
    killed = bucket.start(*flags, "--output_dir=gs://mine/run")
    processes.wait_until(
        lambda: bucket.get("storage/v1/b/mine/o/run%2Fcheckpoints%2F4%2Fcommit_success.txt"), killed
    )
    killed.kill()
    finish(killed, -signal.SIGKILL)
    bucket.put("run/checkpoints/12/record/metadata", b"half a checkpoint")
    assert "resuming from step" in finish(bucket.start(*flags, "--output_dir=gs://mine/run"))
    assert not bucket.get("storage/v1/b/mine/o/run%2Fcheckpoints%2F4%2Frecord%2Fmetadata")
    assert b"events.out.tfevents" in bucket.get("storage/v1/b/mine/o?prefix=run/tensorboard/")

    clip = "rise/voice000_nohash_0.wav"
    (expected,) = train("keyword_cnn", tmp_path / "local", train_steps=16).predict(clips / clip)
    name, label, probability = (
        finish(bucket.start("predict", "--run=gs://mine/run", f"gs://mine/clips/{clip}"))
        .splitlines()[-1]
        .split(",")
    )
    assert (name, label) == (f"gs://mine/clips/{clip}", expected.label)
    assert float(probability) == pytest.approx(expected.probability, abs=1e-4)
    finish(bucket.start("export", "--run=gs://mine/run", "--format=onnx", "--output=gs://mine/served"))
    assert bucket.get("storage/v1/b/mine/o/served%2Fclassify.onnx")


def test_a_bucket_that_cannot_be_written_stops_the_run_before_it_trains(bucket, clips):
    output = finish(
        bucket.start("train", "--problem=keywords", f"--data_dir={clips}", "--output_dir=gs://absent/run"), 2
    )
    assert "cannot write to gs://absent/run" in output
    assert "Traceback" not in output
