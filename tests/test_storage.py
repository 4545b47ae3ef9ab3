import pathlib
import subprocess
import sys

import pytest

from jaxspeech import storage


def test_a_failed_build_leaves_no_cache():
    def fail(folder):
        (folder / "half").write_text("x")
        raise KeyError

    with pytest.raises(KeyError):
        storage.cached("test-v1", "failure", fail)
    folder = storage.cached("test-v1", "failure", lambda folder: (folder / "whole").write_text("x"))
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


@pytest.mark.parametrize("damage", [pathlib.Path.unlink, lambda path: path.write_text("")])
def test_a_cache_that_has_lost_something_is_built_again(damage, tmp_path):
    builds = []

    def build(folder):
        builds.append(storage.make_folder(folder / "part").joinpath("values").write_text("whole"))

    def values():
        return pathlib.Path(storage.cached("test-v1", str(tmp_path), build), "part", "values")

    assert values() == values()
    damage(values())
    assert (values().read_text(), len(builds)) == ("whole", 2)


def test_two_processes_that_want_one_cache_at_once_build_it_once(tmp_path):
    code = """
import sys, time
from jaxspeech import storage
def build(folder):
    print("built")
    time.sleep(0.5)
    (folder / "whole").write_text("x")
print("ready", flush=True)
sys.stdin.read()
print((storage.cached("test-v1", "race", build) / "whole").read_text())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", code], **pipes) as a,
        subprocess.Popen([sys.executable, "-c", code], **pipes) as b,
    ):
        assert a.stdout.readline() == b.stdout.readline() == "ready\n"
        a.stdin.close()
        b.stdin.close()
        assert sorted([a.stdout.read(), b.stdout.read()]) == ["built\nx\n", "x\n"]


def test_a_bucket_stays_a_bucket():
    assert str(storage.absolute("gs://bucket/run")) == "gs://bucket/run"
