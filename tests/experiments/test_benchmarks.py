import json
import os
import subprocess
import sys

import pytest

from tests import processes


@pytest.mark.parametrize(
    ("workload", "parameters"),
    [("keyword_cnn", 115_358), ("transformer_xl", 18_532_000), ("seq2seq", 23_799_616)],
)
def test_the_step_benchmark_runs_the_full_workload(workload, parameters, pytestconfig):
    command = [sys.executable, "-m", "experiments.benchmarks.step", f"--workload={workload}", "--steps=1"]
    out = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=True,
        cwd=pytestconfig.rootpath,
        env=os.environ | processes.OPTIMISED,
    ).stdout
    result = json.loads(out.splitlines()[-1])
    assert (result["parameters"], result["dtype"]) == (parameters, "float32")
    assert result["ms"] > 0
