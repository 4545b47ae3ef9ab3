import importlib.util
import json
import os
import subprocess
import sys
import types

import jax
import pytest

from experiments.benchmarks import precision, suite
from experiments.benchmarks.workloads import WORKLOADS
from jaxspeech.training.state import parameter_count
from tests import processes


@pytest.mark.parametrize(
    ("workload", "parameters"),
    [
        ("keyword_cnn", 115_358),
        pytest.param("transformer_xl", 18_532_000, marks=pytest.mark.slow),
        pytest.param("seq2seq", 23_799_616, marks=pytest.mark.slow),
    ],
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


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("transformer_xl", 18_532_000),
        ("seq2seq", 23_799_616),
        ("bc_resnet_3", 54_168),
        ("enwik8_base", 41_055_436),
        ("wt103_base", 151_119_838),
    ],
)
def test_a_workload_has_its_published_size_and_its_tasks_batches(name, parameters):
    workload = WORKLOADS[name]
    task = workload.config("float32").make_task(workload.data.assets())
    assert parameter_count(jax.eval_shape(task.init, jax.random.key(0))) == parameters
    if name != "seq2seq":  # Its task's shapes are those of the longest sentences.
        assert jax.eval_shape(lambda batch: batch, workload.batches(1)[0]) == task.batch_shapes()


@pytest.fixture
def children(monkeypatch):
    """Stands in for the suite's processes, with the answers in the dictionary that it gives."""
    costs = {"parameters": 5, "first_step_s": 1.0, "peak_mb": 100}
    answers = {
        "machine": {"platform": "cpu", "kind": "cpu", "cores": 2, "jax": "0", "has_bfloat16": False}
        | {"product_flops": {"float32": 1e11}},
        "step": costs | {"ms": 100, "flops": 4e9},
        "eager": costs | {"ms": 300},
        "compiled": costs | {"ms": 250},
        "end_to_end": {"unit": "clips", "per_s": 95, "bare_per_s": 100},
    }

    def run(command, input, **options):
        job = json.loads(input)
        answer = answers[("eager", "compiled")[job["compile"]] if job else command[2].rpartition(".")[2]]
        answer = answer.pop(0) if isinstance(answer, list) else answer
        failed = isinstance(answer, str)
        return subprocess.CompletedProcess(command, int(failed), json.dumps(answer), answer if failed else "")

    monkeypatch.setattr(suite, "subprocess", types.SimpleNamespace(run=run))
    monkeypatch.setattr(suite, "_has_torch", lambda python: True)
    return answers


def run_suite(capsys, *flags):
    status = suite.program.run(suite.action, ["--workloads=seq2seq", "--steps=1", *flags])
    out, err = capsys.readouterr()
    return status, out, err


def test_the_suite_compares_with_the_faster_peer(children, capsys):
    status, out, _ = run_suite(capsys, "--parts=step,eager,compiled,end_to_end")
    assert status == 0
    assert "| `seq2seq` | float32 | 100.0 | 300.0 | 250.0 | 2.50 | 40% |" in " ".join(out.split())
    assert "| 95 clips | 95% |" in " ".join(out.split())
    assert json.loads(out.splitlines()[-1])["training"][0]["compiled"]["ms"] == 250


@pytest.mark.parametrize("rates", [(1e11, 2e11), (2e11, 1e11)])
def test_a_share_is_of_the_best_product_rate_of_the_run(children, capsys, rates):
    children["machine"] = [children["machine"] | {"product_flops": {"float32": rate}} for rate in rates]
    _, out, _ = run_suite(capsys, "--parts=step")
    assert "200 GFLOP/s" in out
    assert "| 20% |" in " ".join(out.split())


@pytest.mark.parametrize(
    ("compiled", "reason"),
    [("RuntimeError: no compiler\nA hint.", "no compiler"), ({"parameters": 6}, "the two models differ")],
)
def test_a_failed_part_is_named_and_the_rest_are_kept(children, capsys, compiled, reason):
    children["compiled"] = compiled
    status, out, _ = run_suite(capsys, "--parts=step,eager,compiled")
    assert status == 1
    assert "| 300.0 | failed | 3.00 |" in " ".join(out.split())
    assert reason in json.loads(out.splitlines()[-1])["training"][0]["compiled"]["error"]


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--workloads=seq2sq", "did you mean 'seq2seq'"),
        ("--dtypes=float16", "unknown dtype"),
        ("--steps=0", "at least 1"),
        ("--torch_python=absent/python", "is not a program"),
        ("--parts=eager", "has no PyTorch"),
    ],
)
def test_the_suite_refuses_what_it_cannot_do(children, capsys, monkeypatch, flag, said):
    monkeypatch.setattr(suite, "_has_torch", lambda python: False)
    status, out, err = run_suite(capsys, flag)
    assert (status, out) == (2, "")
    assert said in err


@pytest.mark.slow
def test_the_suite_runs(pytestconfig):
    """With PyTorch's side too, if that is installed."""
    parts = "step,end_to_end,inference" + ",eager" * bool(importlib.util.find_spec("torch"))
    flags = ["--workloads=seq2seq", "--dtypes=float32", "--steps=1", f"--parts={parts}"]
    out = subprocess.check_output(
        [sys.executable, "-m", "experiments.benchmarks.suite", *flags],
        cwd=pytestconfig.rootpath,
        env=os.environ | processes.OPTIMISED,
    )
    results = json.loads(out.splitlines()[-1])
    assert results["training"][0]["end_to_end"]["per_s"] > 0
    assert min(results["inference"].values()) > 0


def test_the_precisions_are_compared_seed_by_seed():
    pairs = [{"float32": 1.0, "bfloat16": 1.1}, {"float32": 3.0, "bfloat16": 3.3}]
    expected = {"float32": 2, "bfloat16": 2.2, "difference": 0.1, "standard_error": 0.05}
    assert precision.compare(pairs) == pytest.approx(expected)


def test_the_precision_benchmark_trains_each_seed_both_ways(cli, monkeypatch):
    def train(hparams, random_seed, on_metrics, **options):
        loss = random_seed + int(hparams["tau"]) + (hparams["precision"] == "bfloat16")
        for split, own in [("valid", 9), ("valid", loss), ("train", 9)]:
            on_metrics({"split": split, "loss": own})

    monkeypatch.setattr(precision, "jaxspeech", types.SimpleNamespace(train=train))
    monkeypatch.setattr(precision, "jax", types.SimpleNamespace(clear_caches=lambda: None))
    flags = "--problem=keywords", "--data_dir=clips", "--hp_tau=2", "--random_seed=3"
    *pairs, last = map(json.loads, cli(precision, *flags, "--seeds=2").out.splitlines())
    assert pairs == [{"seed": 3, "float32": 5, "bfloat16": 6}, {"seed": 4, "float32": 6, "bfloat16": 7}]
    assert last["difference"] == pytest.approx(1 / 5.5)
    assert "at least 2" in cli(precision, *flags, "--seeds=1").err
