import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import jaxspeech.cli.main as m; m.usage()", "jax"),
        (
            "import jaxspeech.api, experiments.benchmarks.step",
            "grain soundfile av librosa jaxtyping orbax.checkpoint sentencepiece sacrebleu",
        ),
    ],
)
def test_importing_loads_little_and_leaves_logging_alone(code, absent, pytestconfig):
    check = f"""
import logging, sys
{code}
assert not set({absent.split()}) & set(sys.modules), set({absent.split()}) & set(sys.modules)
assert not logging.root.handlers and not logging.getLogger("jaxspeech").handlers
"""
    subprocess.run([sys.executable, "-c", check], check=True, cwd=pytestconfig.rootpath)
