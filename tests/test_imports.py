import subprocess
import sys

import pytest

from tests import tiny


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import jaxspeech.cli.main as m; m.usage(); [m.main([c, '--help']) for c in m.COMMANDS]", "jax"),
        (
            "import jaxspeech.runs.training, experiments.benchmarks.step",
            "grain soundfile av librosa jaxtyping orbax.checkpoint sentencepiece sacrebleu "
            "huggingface_hub tokenizers jiwer",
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


def test_the_python_interface_works_where_no_flags_were_parsed(clips, tmp_path, pytestconfig):
    """The process's arguments belong to another program."""
    code = f"""
import jaxspeech
from absl import flags
run = jaxspeech.train(
    problem="keywords",
    model="keyword_cnn",
    data_dir={str(clips)!r},
    output_dir={str(tmp_path)!r},
    hparams={tiny.RECIPES["keyword_cnn"].hparams | {"eval_every": 0, "optimizer": "sgd"}},
    train_steps=1,
)
assert run.predict({str(clips / "rise")!r}) and not flags.FLAGS.is_parsed()
"""
    subprocess.run([sys.executable, "-c", code, "--foreign"], check=True, cwd=pytestconfig.rootpath)
