import re

from tests import processes


def test_the_demo_learns():
    out = processes.finish(processes.start("demo", **processes.OPTIMISED), timeout=600)
    assert float(re.search(r"^accuracy: (\S+)$", out, re.MULTILINE)[1]) >= 0.9
    assert "jaxspeech train --problem=keywords" in out
