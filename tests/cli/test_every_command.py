"""Every model and task, the examples' too, through every command and schedule that applies to it."""

import csv
import json
import pathlib
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxspeech
from jaxspeech.cli.main import COMMANDS
from jaxspeech.compat.t2t_schedules import SCHEDULES
from jaxspeech.recipes.catalogue import MODELS
from jaxspeech.runs.folder import RunFolder
from jaxspeech.training.state import flatten
from tests import tiny

SERVE = pathlib.Path(__file__).parents[2] / "examples" / "serve.py"


class Case:
    """A copy of a finished run, on one device."""

    def __init__(self, name, trained, cli, data_dir, folder):
        self.name, self.cli, self.data_dir, self.folder = name, cli, data_dir, folder
        self.original, self.recipe = trained(name), (tiny.RECIPES | tiny.VARIANTS)[name]
        self.run = shutil.copytree(pathlib.Path(self.original.path), folder / "run")
        self.valid_losses = tiny.losses(self.original, "valid")
        self.inputs = {
            "text_words": [data_dir.with_name("val.en")],
            "translate": [data_dir / "val.de"],
        }.get(self.recipe.problem) or sorted(data_dir.rglob("*.wav"))[:5]

    def command(self, *arguments):
        done = self.cli(*arguments, *self.recipe.own_code)
        assert done.status == 0, done.err
        return done.out

    def schedule(self, name, *flags):
        where = [f"--data_dir={self.data_dir}", f"--output_dir={self.run}", "--worker_gpu=1"]
        recipe = [flag for flag in self.recipe.flags if SCHEDULES[name].trains or "warm_start" not in flag]
        return self.command("train", *recipe, *where, f"--schedule={name}", *flags)

    def forget_the_last_steps(self):
        shutil.rmtree(self.run / "checkpoints" / str(tiny.STEPS))

    def splits(self, after):
        return [
            (row["step"], row["split"]) for row in jaxspeech.load(self.run).history() if row["step"] > after
        ]


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


def training(case):
    """the schedules test, train, train_eval_and_decode, train_and_evaluate and continuous_train_and_eval"""
    case.forget_the_last_steps()
    case.schedule("test")
    assert case.splits(4) == [(5, "train"), (5, "valid")]
    case.schedule("train")
    assert case.splits(5) == [(6, "train"), (7, "train"), (8, "train")]
    assert tiny.losses(jaxspeech.load(case.run)) == tiny.losses(case.original)
    assert "--schedule=train\n" in (case.run / "flags.txt").read_text()
    assert "--schedule=train\n" in (case.run / "flags_t2t.txt").read_text()
    assert json.loads((case.run / "hparams.json").read_text())["save_every"] == 4
    if case.name != "ctc":  # Its problem has no examples that stand alone.
        assert case.schedule("train_eval_and_decode", "--decode_hparams=num_samples=2")
    assert SCHEDULES["continuous_train_and_eval"] == SCHEDULES["train_and_evaluate"]


def evaluating(case):
    """the schedules evaluate, evaluate_on_train_data, continuous_eval and continuous_eval_on_train_data"""
    found = rows(case.schedule("continuous_eval"))
    assert [row["step"] for row in found] == [4, 8]
    assert [row["loss"] for row in found] == pytest.approx(case.valid_losses, rel=1e-5)
    assert not case.schedule("continuous_eval")
    assert rows(case.schedule("evaluate", "--eval_steps=1"))[0]["split"] == "valid"
    assert rows(case.schedule("evaluate_on_train_data", "--eval_steps=1"))[0]["split"] == "train"
    (newest,) = rows(
        case.schedule("continuous_eval_on_train_data", "--eval_steps=1", "--eval_throttle_seconds=9")
    )
    assert (newest["step"], newest["split"]) == (8, "train")


def decoding(case):
    """the schedules decode, continuous_decode, continuous_decode_on_eval_data,
    continuous_decode_on_train_data and continuous_decode_from_file"""
    few, newest = "--decode_hparams=num_samples=2", "--eval_throttle_seconds=9"
    few += ",find_speech=false" * (case.name == "whisper")  # Its recordings are whistles.
    assert case.schedule("decode", few).strip()
    assert case.schedule("continuous_decode_on_train_data", few, newest).strip()
    assert SCHEDULES["continuous_decode"] == SCHEDULES["continuous_decode_on_eval_data"]
    files = [f"--decode_from_file={case.inputs[0]}", f"--decode_to_file={case.folder}/out"]
    case.schedule("continuous_decode_from_file", newest, *files)
    expected = (
        len(case.inputs[0].read_text().splitlines())
        if len(case.inputs) == 1
        else 1 + (case.name not in ("waveforms", "whisper"))
    )
    assert len((case.folder / "out.8").read_text().splitlines()) == expected


def using(case):
    """evaluate, predict, transcribe, detect, generate"""
    flags = f"--run={case.run}", "--step=8"
    assert rows(case.command("evaluate", *flags))[0]["loss"] == pytest.approx(case.valid_losses[-1], rel=1e-5)
    assert len(case.command("predict", *flags, *case.inputs).splitlines()) >= len(case.inputs)
    done = case.cli("transcribe", *flags, *case.recipe.own_code, case.inputs[0])
    assert (done.status, done.out.count("\n")) == ((0, 1) if case.name == "whisper" else (2, 0))
    done = case.cli("detect", *flags, "--threshold=0.001", case.inputs[0])
    detects, events = case.recipe.problem == "keywords", 1 + (case.name == "causal_conv")  # It fires at once.
    assert (done.status, len(rows(done.out))) == ((0, events) if detects else (2, 0))
    done = case.cli("generate", *flags, "--length=3", f"--output={case.folder}/sample.wav")
    generates = case.name in ("transformer_xl", "waveforms", "gru")
    assert (done.status, (case.folder / "sample.wav").exists()) == (0 if generates else 2, generates)


def averaging(case):
    """average"""
    case.command("average", f"--run={case.run}", f"--output_dir={case.folder}/mean")
    first, second, mean = (
        flatten(jaxspeech.load(*place, step=step).variables)
        for *place, step in [(case.run, 4), (case.run, 8), (case.folder / "mean", None)]
    )
    for name, array in mean.items():
        np.testing.assert_allclose(array, (np.asarray(first[name]) + np.asarray(second[name])) / 2, atol=1e-6)
    assert np.isfinite(jaxspeech.load(case.folder / "mean", mesh=tiny.one_device()).evaluate()["loss"])


def reporting(case):
    """report"""
    page = jaxspeech.report(case.original, case.folder / "page.html").read_text()
    wanted = {"translate": 'alt="Attention"', "text_words": "<pre>", "digits": "strings_right"}.get(
        case.recipe.problem, "<audio"
    )
    assert wanted in page
    assert "throughput" in page
    assert "http" not in page.replace("http-equiv", "").partition("base64")[0]


def check_weights(run, folder):
    found, expected = safetensors.numpy.load_file(folder / "model.safetensors"), flatten(run.variables)
    np.testing.assert_equal(found, {name: np.asarray(array) for name, array in expected.items()})
    assert json.loads((folder / "hparams.json").read_text()) == json.loads(json.dumps(run.hparams))
    for name, asset in RunFolder(run.path).read_assets().items():
        if isinstance(asset, bytes):
            assert (folder / f"{name}.model").read_bytes() == asset
        else:
            assert json.loads((folder / f"{name}.json").read_text()) == asset


def exporting(case, formats=("safetensors", "stablehlo", "onnx")):
    """export"""
    if case.name == "whisper":  # `tests/runs/test_published.py` has the rest.
        case.command("export", f"--run={case.run}", "--format=safetensors", f"--output={case.folder / 'out'}")
        jax.tree.map(
            np.testing.assert_array_equal,
            jaxspeech.load(case.folder / "out").variables,
            case.original.variables,
        )
        return
    for format in ["safetensors"] if case.name == "ctc" else formats:  # Its task has no `serving`.
        case.command("export", f"--run={case.run}", f"--format={format}", f"--output={case.folder / format}")
        if format == "safetensors":
            check_weights(case.original, case.folder / format)
            continue
        if case.name == "waveforms":
            assert len(json.loads((case.folder / format / "levels.json").read_text())) == 256
            continue
        command = [sys.executable, SERVE, case.folder / format, *case.inputs]
        served = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        if case.recipe.problem == "translate":
            options = {"beam_size": 1} if format == "onnx" else {}
            lines = case.inputs[0].read_text().splitlines()
            assert served == [result.text for result in case.original.predict(lines, decode_hparams=options)]
        elif case.recipe.problem == "text_words":
            (case.folder / "text").mkdir(exist_ok=True)
            shutil.copy(case.inputs[0], case.folder / "text" / "test.txt")
            scores = case.original.evaluate("test", data_dir=case.folder / "text", hparams="batch_size=1")
            assert float(served[0]) == pytest.approx(scores["loss"], rel=1e-4)
        else:
            for (label, probability), result in zip(
                csv.reader(served, delimiter=" "), case.original.predict(case.inputs), strict=True
            ):
                assert (label, float(probability)) == (
                    result.label,
                    pytest.approx(result.probability, abs=1e-4),
                )


def sweeping(case):
    """sweep"""
    flags = [
        f"--data_dir={case.data_dir}",
        f"--output_dir={case.folder}/s",
        "--train_steps=1",
        "--worker_gpu=1",
    ]
    out = case.command(
        "train", *case.recipe.flags, *flags, "--hparams_range=basic", "--autotune_max_trials=1"
    )
    assert "    0  complete" in out


CHECKS = [training, evaluating, decoding, using, averaging, reporting, exporting, sweeping]
TABLE = [(name, check) for name in tiny.RECIPES for check in CHECKS]
TABLE += [("waveforms", decoding), ("waveforms", exporting), ("segments", exporting)]
TABLE += [("gru", check) for check in CHECKS]
TABLE += [("causal_conv", check) for check in (training, using, reporting, exporting)]
TABLE += [("ctc", check) for check in CHECKS if check is not decoding]


# A sweep only starts training and reads its metrics. `tests/api` and the manual's commands run sweeps too.
TABLE = [pytest.param(*row, marks=pytest.mark.slow) if row[1] is sweeping else row for row in TABLE]
# BC-ResNet compiles slowly, and its stored runs in `tests/frozen` are resumed and used by default.
TABLE += [pytest.param("bc_resnet", check, marks=pytest.mark.slow) for check in CHECKS]


@pytest.mark.parametrize(("name", "check"), TABLE)
def test_a_model_through_a_command(name, check, trained, cli, data_dirs, tmp_path):
    check(Case(name, trained, cli, data_dirs[name], tmp_path))


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", [name for name in tiny.RECIPES if name != "whisper"])
def test_saved_models(name, trained, cli, data_dirs, tmp_path):
    case = Case(name, trained, cli, data_dirs[name], tmp_path)
    exporting(case, ["saved_model"])
    case.schedule("train", "--export_saved_model")
    assert (case.run / "export" / "saved_model.pb").exists()


def test_the_table_leaves_nothing_out():
    covered = {word.strip(",") for check in CHECKS for word in check.__doc__.split()}
    elsewhere = {"plan", "import", "download", "list", "demo", "teach"}
    assert {*COMMANDS, *SCHEDULES} - covered == elsewhere
    built_in = {
        name
        for name, entry in MODELS.items()
        for use in entry.uses.values()
        if use.module.__module__.startswith("jaxspeech.")
    }
    assert built_in == {
        *tiny.RECIPES,
        "bc_resnet",
        "causal_conv",
        "phrase_spotter",
    }  # `teach` makes the last.
