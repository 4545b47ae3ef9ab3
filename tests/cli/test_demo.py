import re

import pytest

from jaxspeech.data import demo
from tests import processes


def check(out, picture):
    assert float(re.search(r"^accuracy: (\S+)$", out, re.MULTILINE)[1]) >= 0.9
    assert re.findall(r"^heard '(\w+)'", out, re.MULTILINE) == list(demo.KEYWORDS)
    assert "jaxspeech train --problem=keywords" in out
    assert out.rstrip().endswith(str(picture)) and picture.read_bytes().startswith(b"\x89PNG")


def test_the_demo_learns_with_a_small_network_and_leaves_only_its_picture(cli, shrink, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shrink({"channels": [8, 16, 32, 64], "hidden_size": 64, "batch_size": 24, "save_every": 400})
    check(cli("demo").out, *tmp_path.iterdir())


@pytest.mark.slow
def test_the_demo_learns_as_it_is(tmp_path):
    process = processes.start("demo", f"--output_dir={tmp_path}", **processes.OPTIMISED)
    check(processes.finish(process, timeout=600), tmp_path / "jaxspeech_demo.png")
