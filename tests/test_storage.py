import concurrent.futures

import pytest

from jaxspeech import storage


def test_a_failed_build_leaves_no_cache():
    def fail(folder):
        (folder / "half").write_text("x")
        raise KeyError

    with pytest.raises(KeyError):
        storage.cached("test-v1", "failure", fail)
    folder = storage.cached("test-v1", "failure", lambda folder: (folder / "whole").write_text("x"))
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_builders_at_once_build_once():
    built = []
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: storage.cached("test-v1", "race", built.append), range(4)))
    assert len(built) == len(folders) == 1


def test_a_bucket_stays_a_bucket():
    assert str(storage.absolute("gs://bucket/run")) == "gs://bucket/run"
