"""Searching a range of hparams with optuna, a run for each trial."""

import contextlib
import dataclasses
import functools
import logging
import shlex
from collections.abc import Iterator
from typing import Any

from etils import epath

from jaxspeech import console, storage
from jaxspeech.api.training import Training
from jaxspeech.devices import MeshLike
from jaxspeech.errors import DivergedError, TrainingError, UserError, abridged
from jaxspeech.hparams import Overrides, spell
from jaxspeech.recipes.catalogue import RANGES
from jaxspeech.recipes.configuring import configure
from jaxspeech.recipes.ranges import RangedHParams
from jaxspeech.storage import PathLike
from jaxspeech.training import metrics
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.stopping import StoppingHParams, is_evaluation

log = logging.getLogger(__name__)

FORMAT = 1
_UNPRUNED_TRIALS = 3


@dataclasses.dataclass
class Trial:
    """`state` is `running`, `complete`, `pruned` or `failed`. `value` is its best figure of the metric."""

    number: int
    hparams: dict[str, Any]
    draws: dict[str, Any] = dataclasses.field(repr=False)
    state: str = "running"
    value: float | None = None
    error: str | None = None
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list, repr=False)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The trials, the best one, its run folder, and the command that repeats it. Printed, it is a table."""

    metric: str
    trials: list[Trial]
    best: Trial
    best_path: epath.Path
    command: str

    def __str__(self) -> str:
        lines = [f"trial  state     {self.metric:>12}  hparams"]
        for trial in self.trials:
            shown = {name: f"{x:.4g}" if isinstance(x, float) else x for name, x in trial.hparams.items()}
            value, note = (
                "-" if trial.value is None else f"{trial.value:.6g}",
                f"  ({trial.error})" * bool(trial.error),
            )
            lines.append(f"{trial.number:5}  {trial.state:8}  {value:>12}  {_spelt(shown)}{note}")
        return "\n".join(
            [
                *lines,
                "",
                f"The best is trial {self.best.number}, in {self.best_path}. To repeat it:",
                self.command,
            ]
        )


def sweep(
    *,
    problem: str,
    data_dir: PathLike,
    output_dir: PathLike,
    hparams_range: str | RangedHParams,
    trials: int = 10,
    prune: bool = True,
    model: str | None = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    train_steps: int | None = None,
    random_seed: int | None = None,
    mesh: MeshLike = None,
) -> Sweep:
    """Searches for the best figure of the hparam `best_metric`. The same call resumes, within a trial too.

    The other arguments are those of `train`. A trial that diverges or is refused is noted, and passed over.

    Args:
      hparams_range: A name from `jaxspeech list`, or the ranges themselves.
      trials: Trials in all. It may grow when a sweep is resumed.
      prune: End a trial that is doing worse than the median of the finished ones did by its step.
    """
    console.show_logs()
    ranges = RANGES[hparams_range] if isinstance(hparams_range, str) else hparams_range
    base = configure(problem, model, hparams_set, hparams, train_steps=train_steps, random_seed=random_seed)
    stopping, values = base.hparams[StoppingHParams], base.hparams.values()
    fixed = base.hparams.resolve(hparams) | ({} if train_steps is None else {"train_steps": train_steps})
    if both := base.hparams.resolve(dict.fromkeys(ranges.names)).keys() & fixed.keys():
        raise UserError(f"{abridged(sorted(both))} is both set and searched")
    if trials < 1 or not ranges.names:
        raise UserError("a sweep needs at least one trial, and one hparam to search")
    data = base.make_problem(data_dir)
    if (
        stopping.eval_split != "valid"
        or values["eval_every"] == 0
        or not any(len(part.eval_batches("valid")) for part in data.parts.values())
    ):
        raise UserError("a sweep needs evaluations on validation data")

    options: dict[str, Any] = {
        "model": base.model,
        "hparams_set": base.hparams_set,
        "random_seed": base.random_seed,
    }
    settings = {**base.identity(), "data": data.fingerprint, "ranges": ranges.described}
    settings |= {
        "train_steps": values["train_steps"],
        "metric": stopping.best_metric,
        "minimize": stopping.minimizes,
    }
    with _Study.at(storage.absolute(output_dir), settings, stopping, base.random_seed) as study:
        while trial := study.next_trial(ranges, trials):
            log.info("trial %d: %s", trial.number, _spelt(trial.hparams))
            start = functools.partial(
                Training,
                problem,
                data_dir,
                study.place(trial),
                mesh=mesh,
                hparams=fixed | trial.hparams,
                **options,
            )
            study.run(trial, start, prune)
    if not (finished := [trial for trial in study.trials if trial.state == "complete"]):
        raise TrainingError(f"no trial finished; the last stopped as: {study.trials[-1].error}")
    best = min(finished, key=lambda trial: study.sign * (trial.value or 0))
    repeated = {name: values[name] for name in fixed} | best.hparams
    flags = {
        "problem": problem,
        "data_dir": storage.absolute(data_dir),
        "output_dir": study.path / "best",
        **options,
    }
    flags |= {"hparams": _spelt(repeated), "t2t_usr_dir": base.usr_dir}
    command = shlex.join(
        ["jaxspeech", "train", *(f"--{name}={x}" for name, x in flags.items() if x is not None)]
    )
    return Sweep(stopping.best_metric, study.trials, best, study.place(best), command)


def _spelt(hparams: dict[str, Any]) -> str:
    return ",".join(f"{name}={spell(value)}" for name, value in hparams.items())


class _Study:
    """`sweep.json` is all of its state. optuna is told the trials afresh each time, so a resume is exact."""

    def __init__(
        self, path: epath.Path, settings: dict[str, Any], stopping: StoppingHParams, seed: int
    ) -> None:
        self.path, self._file, self._stopping, self._seed = path, path / "sweep.json", stopping, seed
        self._settings = {name: spell(value) for name, value in settings.items()}
        self.sign = 1 if stopping.minimizes else -1
        stored: Any = (
            storage.read_json(self._file)
            if self._file.exists()
            else {"settings": self._settings, "trials": []}
        )
        if stored.get("format", FORMAT) > FORMAT:
            raise UserError(f"{self._file} has a newer format; upgrade jaxspeech")
        if changed := [
            name for name, value in stored["settings"].items() if self._settings.get(name) != value
        ]:
            raise UserError(
                f"{path} holds another sweep, which differs in {abridged(changed)}; choose another output_dir"
            )
        self.trials = [Trial(**trial) for trial in stored["trials"]]

    @classmethod
    @contextlib.contextmanager
    def at(cls, path: epath.Path, *arguments: Any) -> Iterator["_Study"]:
        if RunFolder(path).holds_run():
            raise UserError(f"{path} holds a run; a sweep needs a folder of its own")
        with RunFolder(path).writing():
            yield cls(path, *arguments)

    def place(self, trial: Trial) -> epath.Path:
        return self.path / f"trial_{trial.number:03d}"

    def next_trial(self, ranges: RangedHParams, count: int) -> Trial | None:
        from optuna.distributions import distribution_to_json

        if self.trials and self.trials[-1].state == "running":
            return self.trials[-1]
        if len(self.trials) >= count:
            return None
        asked = self._optuna().ask()
        hparams = ranges.suggest(asked)
        draws = {
            name: (asked.params[name], distribution_to_json(kind))
            for name, kind in asked.distributions.items()
        }
        self.trials.append(Trial(len(self.trials), hparams, draws))
        self._save()
        return self.trials[-1]

    def run(self, trial: Trial, start: Any, prune: bool) -> None:
        from optuna import TrialPruned

        def judge(row: metrics.Row) -> None:
            if prune and is_evaluation(row) and row["step"] < training.config.hparams.values()["train_steps"]:
                asked = self._optuna().ask()
                for step, value in self._curve(trial, row):
                    asked.report(value, step)
                if asked.should_prune():
                    raise TrialPruned

        try:
            training = start()
            training.fit(on_metrics=judge)
            trial.state = "complete"
        except TrialPruned:
            trial.state = "pruned"
        except (UserError, DivergedError) as error:
            trial.state, trial.error = (
                "failed",
                str(error).partition(",")[0] if isinstance(error, DivergedError) else str(error),
            )
            log.warning("trial %d failed: %s", trial.number, trial.error)
        trial.curve = self._curve(trial)
        trial.value = min(
            (value for _, value in trial.curve), key=lambda value: self.sign * value, default=None
        )
        self._save()

    def _curve(self, trial: Trial, *newest: metrics.Row) -> list[tuple[int, float]]:
        rows = [*metrics.read(RunFolder(self.place(trial)).metrics), *newest]
        return list(
            {row["step"]: row[self._stopping.best_metric] for row in rows if is_evaluation(row)}.items()
        )

    def _optuna(self) -> Any:
        """A study of the ended trials. A failed one counts as pruned, so that the search avoids its like."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            direction="minimize" if self.sign > 0 else "maximize",
            sampler=optuna.samplers.TPESampler(
                seed=(self._seed + len(self.trials)) % 2**32, n_startup_trials=5
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS),
        )
        for trial in self.trials:
            if trial.state != "running":
                complete = trial.state == "complete"
                ended = optuna.trial.create_trial(
                    state=optuna.trial.TrialState.COMPLETE if complete else optuna.trial.TrialState.PRUNED,
                    value=trial.value if complete else None,
                    params={name: value for name, (value, _) in trial.draws.items()},
                    distributions={
                        name: optuna.distributions.json_to_distribution(kind)
                        for name, (_, kind) in trial.draws.items()
                    },
                    intermediate_values=dict(trial.curve),
                )
                study.add_trial(ended)
        return study

    def _save(self) -> None:
        storage.write_json(
            self._file, {"format": FORMAT, "settings": self._settings, "trials": list(map(vars, self.trials))}
        )
