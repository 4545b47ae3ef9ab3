import re

import pytest

from tests import processes


def check(out):
    assert float(re.search(r"^accuracy: (\S+)$", out, re.MULTILINE)[1]) >= 0.9
    assert "jaxspeech train --problem=keywords" in out


def test_the_demo_learns_with_a_small_network(cli, shrink):
    shrink({"channels": [8, 16], "hidden_size": 32, "batch_size": 16, "frame_step": 400, "save_every": 400})
    check(cli("demo").out)


@pytest.mark.slow
def test_the_demo_learns_as_it_is():
    check(processes.finish(processes.start("demo", **processes.OPTIMISED), timeout=600))
