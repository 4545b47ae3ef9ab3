import functools
import json
import shlex

import optuna
import pytest

import jaxspeech
from jaxspeech import UserError, storage
from jaxspeech.extend import RangedHParams
from jaxspeech.runs.folder import RunFolder
from jaxspeech.sweeps import sweeping
from jaxspeech.training import metrics
from tests import tiny


def test_every_kind_of_range_and_scale():
    ranges = RangedHParams()
    for scale in (ranges.LINEAR_SCALE, ranges.LOG_SCALE, ranges.REVERSE_LOG_SCALE):
        ranges.set_float(scale, 1, 1000, scale)
    ranges.set_int("whole", 1, 3, length=2)
    ranges.set_discrete("even", [4, 1, 2])
    ranges.set_discrete_float("near", [1.0, 10.0, 100.0], ranges.LOG_SCALE)
    ranges.set_categorical("kind", ["a", (1, 2)])
    ranges.fix_select_params({"fixed": True})
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    draws = [ranges.suggest(study.ask()) for _ in range(101)]
    drawn = {name: [draw[name] for draw in draws] for name in ranges.names}
    assert (
        1
        < sorted(drawn["log"])[50]
        < 100
        < sorted(drawn["linear"])[50]
        < 900
        < sorted(drawn["reverse_log"])[50]
        < 1000
    )
    assert len(set(map(tuple, drawn["whole"]))) == 9
    assert [set(drawn[name]) for name in ("even", "near", "kind", "fixed")] == [
        {1, 2, 4},
        {1, 10, 100},
        {"a", (1, 2)},
        {True},
    ]
    with pytest.raises(UserError, match="above 0"):
        ranges.set_float("x", 0, 1, ranges.LOG_SCALE)


def test_a_diverging_trial_is_passed_over_and_the_printed_command_repeats_the_best(own_code, cli, tmp_path):
    ranges = RangedHParams()
    ranges.set_categorical("learning_rate", [1e38, 0.01])
    options = {
        "problem": "tones",
        "model": "frames",
        "data_dir": ".",
        "train_steps": 3,
        "mesh": tiny.one_device(),
    }
    found = jaxspeech.sweep(output_dir=tmp_path, hparams_range=ranges, trials=3, random_seed=1, **options)
    assert {trial.state for trial in found.trials} == {"failed", "complete"}
    assert "not finite" in str(found)
    assert cli(*shlex.split(found.command)[1:], "--worker_gpu=1").status == 0
    assert tiny.losses(jaxspeech.load(tmp_path / "best"), "valid") == [found.best.value]


class Scripted:
    """Stands in for training: its loss is the distance of its rate from 0.01, at each of three steps."""

    calls = 0
    interrupt_at = None

    def __init__(self, problem, folder, *, hparams, mesh, warm_start_from, **options):
        self.config, self.folder = sweeping.configure(problem, hparams=hparams, **options), RunFolder(folder)

    def fit(self, on_metrics):
        Scripted.calls += 1
        if Scripted.calls == Scripted.interrupt_at:
            raise KeyboardInterrupt
        self.folder.path.mkdir(exist_ok=True)
        loss = abs(self.config.hparams.values()["learning_rate"] - 0.01)
        for step in (1, 2, 3):
            rows = [
                *metrics.read(self.folder.metrics),
                {"step": step, "split": "valid", "examples": 1, "loss": loss},
            ]
            self.folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
            on_metrics(rows[-1])


def test_a_study_prunes_resumes_exactly_and_refuses_another(own_code, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeping, "Training", Scripted)

    def sweep(name, **options):
        return jaxspeech.sweep(
            problem="tones",
            data_dir=".",
            output_dir=tmp_path / name,
            hparams_range="basic",
            trials=12,
            **{"train_steps": 3} | options,
        )

    whole = sweep("whole")
    assert {trial.state for trial in whole.trials} == {"complete", "pruned"}
    assert all(len(trial.curve) == 1 for trial in whole.trials if trial.state == "pruned")
    assert whole.best.value == min(trial.value for trial in whole.trials)
    monkeypatch.setattr(Scripted, "interrupt_at", Scripted.calls + 8)
    with pytest.raises(KeyboardInterrupt):
        sweep("cut")
    assert str(sweep("cut")) == str(whole).replace("whole", "cut")
    with pytest.raises(UserError, match="differs in train_steps"):
        sweep("cut", train_steps=4)
    with pytest.raises(UserError, match="both set and searched"):
        sweep("other", hparams="learning_rate=1")


@pytest.fixture
def scripted(own_code, tmp_path, monkeypatch):
    """A sweep of one trial, which has ended."""
    monkeypatch.setattr(sweeping, "Training", Scripted)
    options = {"problem": "tones", "data_dir": ".", "hparams_range": "basic", "train_steps": 3}
    sweep = functools.partial(jaxspeech.sweep, output_dir=tmp_path / "sweep", **options)
    sweep(trials=1)
    return sweep


@pytest.mark.parametrize("name", ["trial_001", "best", ".sweep.json.partial"])
def test_a_link_that_leads_out_of_a_sweep_is_refused(name, scripted, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "sweep" / name).symlink_to(tmp_path / "mine")
    with pytest.raises(UserError, match=f"{name} is a link"):
        scripted(trials=2)
    assert not list((tmp_path / "mine").iterdir())


@pytest.mark.parametrize(
    "change", [{"hparams": {"negatives": ["/private"]}}, {"number": "../0"}, {"draws": 1}]
)
def test_a_stored_trial_brings_in_no_value_that_was_not_drawn(change, scripted, tmp_path):
    stored = json.loads((path := tmp_path / "sweep" / "sweep.json").read_text())
    stored["trials"][0] |= {"state": "running", **change}
    path.write_text(json.dumps(stored))
    with pytest.raises(UserError, match=r"sweep\.json is damaged"):
        scripted(trials=1)


def test_a_full_disk_stops_a_sweep_and_fails_no_trial(scripted, monkeypatch):
    def fail(self, on_metrics):
        raise storage.UnwritableError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="the disk is full"):
        patch.setattr(Scripted, "fit", fail)
        scripted(trials=2)
    assert [trial.state for trial in scripted(trials=2).trials] == ["complete"] * 2


def test_a_sweep_keeps_its_model_when_the_default_changes(own_code, tmp_path, monkeypatch):
    options = {"problem": "tones", "data_dir": ".", "hparams_range": "basic", "train_steps": 1}
    sweep = functools.partial(
        jaxspeech.sweep, output_dir=tmp_path, trials=1, mesh=tiny.one_device(), **options
    )
    assert sweep(model="frames").command == sweep().command
