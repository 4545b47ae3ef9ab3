import re
import subprocess
import sys


def test_the_demo_learns(pytestconfig):
    command = [sys.executable, "-m", "jaxspeech", "demo"]
    out = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=pytestconfig.rootpath
    ).stdout
    assert float(re.search(r"^accuracy: (\S+)$", out, re.MULTILINE)[1]) >= 0.9
    assert "jaxspeech train --problem=keywords" in out
