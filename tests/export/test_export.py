"""An export is data too: neither writing nor serving one leads outside its folder."""

import json
import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from etils import epath

from jaxspeech import UserError, storage
from jaxspeech.export import writing as export
from jaxspeech.tasks.serving import Function, Serving, Weights
from tests import processes, tiny


def write(folder):
    function = Function(lambda x: {"y": jnp.abs(x)}, lambda rng, rows: {"x": np.ones((rows, 2), np.float32)})
    return export.write(
        Serving({"f": function}, {"labels": ["yes", "no"]}, {}), "onnx", epath.Path(folder), {}
    )


def refusals(folder, examples=("serve.py", "listen.py")):
    """What each example that reads an export says of this one."""
    for name in examples:
        command = [sys.executable, processes.ROOT / "examples" / name, folder]
        done = subprocess.run(command, capture_output=True, text=True, input="")
        assert (done.returncode, done.stdout) == (1, "")
        yield done.stderr


@pytest.mark.parametrize("name", ["export.json", "labels.json"])
def test_a_link_in_an_export_is_neither_written_through_nor_served(name, tmp_path):
    write(folder := tmp_path / "served")
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(tmp_path / "private")
    (tmp_path / "private").write_text("mine")
    with pytest.raises(UserError, match=f"{name} is a link"):
        write(folder)
    assert (tmp_path / "private").read_text() == "mine"
    assert all(f"{name} is a link" in told for told in refusals(folder))


def test_a_damaged_export_is_not_served(tmp_path):
    write(tmp_path)
    tiny.flip(tmp_path / "labels.json")
    assert all(re.search(r"labels\.json is .*damaged", told) for told in refusals(tmp_path))


def test_a_manifest_names_no_file_outside(tmp_path):
    write(folder := tmp_path / "served")
    (tmp_path / "private").write_text("mine")
    manifest = json.loads((folder / "export.json").read_text())
    manifest["sha256"]["../private"] = storage.sha256(b"mine")
    (folder / "export.json").write_text(json.dumps(manifest))
    assert all("private is missing" in told for told in refusals(folder, ["serve.py"]))


def test_weights_of_any_type_and_layout_go_to_one_file_with_the_rest_beside_it(tmp_path):
    weights = {
        "a.turned": np.arange(6.0).reshape(2, 3).T,
        "a.half": jnp.ones(2, "bfloat16"),
        "n": np.int32(3),
    }
    export.write_weights(
        Weights(weights, {"pieces": b"\0", "labels": ["a"]}), epath.Path(tmp_path / "w.safetensors"), {}
    )
    found = safetensors.numpy.load_file(tmp_path / "w.safetensors")
    for name, array in weights.items():
        np.testing.assert_array_equal(found[name], np.asarray(array), strict=True)
    listed = json.loads((tmp_path / "w.export.json").read_text())["sha256"]
    assert listed.keys() == {"w.safetensors", "w.pieces.model", "w.labels.json"}
    assert listed == {name: storage.sha256((tmp_path / name).read_bytes()) for name in listed}


def test_weights_that_read_back_differently_are_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(safetensors.numpy, "load_file", lambda path: {"a": np.zeros(2)})
    with pytest.raises(UserError, match="a differs from the run"):
        export.write_weights(Weights({"a": np.ones(2)}, {}), epath.Path(tmp_path), {})
    assert not list(tmp_path.iterdir())


def test_an_export_that_was_killed_can_be_made_again(tmp_path):
    (tmp_path / ".export.json.partial").write_text("{")
    write(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export.json", "f.onnx", "labels.json"]
