"""A sweep's trials: choosing, running, pruning and storing them."""

import dataclasses
import json
import logging
from typing import Any

import optuna
from etils import epath
from optuna import TrialPruned
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FixedTrial, FrozenTrial, TrialState

from jaxspeech import storage
from jaxspeech.config.hparams import spell
from jaxspeech.config.ranges import RangedHParams
from jaxspeech.data.batches import is_evaluation
from jaxspeech.errors import DivergedError, UserError, abridged
from jaxspeech.runs.config import Config
from jaxspeech.runs.folder import RunFolder
from jaxspeech.training import metrics

log = logging.getLogger(__name__)

FORMAT = 1
_FILE, _TRIAL = "sweep.json", "trial_"
BEST = "best"
"""The folder in which the printed command repeats the best trial."""
_UNPRUNED_TRIALS = 3


@dataclasses.dataclass
class Trial:
    """`state` is `running`, `complete`, `pruned` or `failed`. `value` is the best that its metric reached."""

    number: int
    hparams: dict[str, Any]
    draws: dict[str, Any] = dataclasses.field(repr=False)
    state: str = "running"
    value: float | None = None
    error: str | None = None
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list, repr=False)


def check_place(path: epath.Path) -> None:
    """Refuses a run's folder, and a sweep with a link that leads out of it."""
    storage.check_contained(path, lambda name: name in (_FILE, BEST) or name.startswith(_TRIAL))
    if RunFolder(path).holds_run():
        raise UserError(f"{path} holds a run; a sweep needs a folder of its own")


def first_trial(path: epath.Path) -> Config | None:
    """The configuration of the first run of the sweep in `path`, if there is one."""
    trials = sorted(x for x in path.iterdir() if x.name.startswith(_TRIAL)) if (path / _FILE).exists() else []
    runs = (RunFolder(each) for each in trials if (each / "config.json").exists())
    return next((Config.from_json(run.read_config()) for run in runs), None)


def earlier_hparams(path: epath.Path, first: Config | None, config: Config) -> dict[str, Any]:
    """The values that the sweep in `path` began with, where the same hparams set now gives others."""
    if first and (first.problem, first.hparams_set) == (config.problem, config.hparams_set):
        match storage.read_json(path / _FILE):
            case {"settings": dict(settings)}:
                then, now = first.hparams.identity(), config.hparams.identity()
                changed = (name for name in now if then[name] != now[name])
                return {name: then[name] for name in changed if settings.get(name) != spell(now[name])}
    return {}


class Study:
    """The trials, stored in `sweep.json`. optuna is given them afresh each time, so resuming is exact."""

    def __init__(
        self, path: epath.Path, config: Config, ranges: RangedHParams, data: str | None, start: str | None
    ) -> None:
        """`config` is what the trials have in common, and `data` is the fingerprint of their data."""
        self.path, self._file, self._ranges, self._seed = path, path / _FILE, ranges, config.random_seed
        self.metric, minimizes = config.stopping.best_metric, config.stopping.minimizes
        self.sign, steps = 1 if minimizes else -1, config.hparams.values()["train_steps"]
        settings = {**config.identity(), "data": data, "ranges": ranges.described, "train_steps": steps}
        settings |= {"metric": self.metric, "minimize": minimizes, "warm_start_from": start}
        self._settings = {name: spell(value) for name, value in settings.items()}
        try:
            self.trials = self._read_trials() if self._file.exists() else []
        except UserError:
            raise
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{self._file} is damaged ({error}); choose another output_dir") from None

    def _read_trials(self) -> list[Trial]:
        """A trial's hparams must follow from its draws, so the file can bring in no value of its own."""
        stored = storage.read_json(self._file)
        if stored["format"] > FORMAT:
            raise UserError(f"{self._file} has a newer format; upgrade jaxspeech")
        fixed = {name: x for name, x in stored["settings"].items() if name not in self._ranges.names}
        if changed := abridged(name for name, x in fixed.items() if self._settings.get(name) != x):
            raise UserError(f"{self.path} holds a sweep that differs in {changed}; choose another output_dir")
        trials = [Trial(**trial) for trial in stored["trials"]]
        for number, trial in enumerate(trials):
            drawn = self._ranges.suggest(FixedTrial({name: x for name, (x, _) in trial.draws.items()}))
            if json.dumps([trial.number, trial.hparams]) != json.dumps([number, drawn]):
                raise ValueError(f"trial {number} is not as it was drawn")
        return trials

    def place(self, trial: Trial) -> epath.Path:
        return self.path / f"{_TRIAL}{trial.number:03d}"

    def next_trial(self, count: int) -> Trial | None:
        if self.trials and self.trials[-1].state == "running":
            return self.trials[-1]
        if len(self.trials) >= count:
            return None
        asked = self._optuna().ask()
        hparams = self._ranges.suggest(asked)
        draws = {k: (asked.params[k], distribution_to_json(kind)) for k, kind in asked.distributions.items()}
        self.trials.append(Trial(len(self.trials), hparams, draws))
        self._save()
        return self.trials[-1]

    def run(self, trial: Trial, start: Any, prune: bool) -> None:
        """Trains the trial, whose `Training` comes from `start()`, and stores how it ended."""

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
        except storage.UnwritableError:  # The trial is not at fault, and goes on when the sweep resumes.
            raise
        except (UserError, DivergedError) as error:
            trial.state = "failed"
            trial.error = str(error).partition(",")[0] if isinstance(error, DivergedError) else str(error)
            log.warning("trial %d failed: %s", trial.number, trial.error)
        trial.curve = self._curve(trial)
        trial.value = (min if self.sign > 0 else max)((value for _, value in trial.curve), default=None)
        self._save()

    def _curve(self, trial: Trial, *newest: metrics.Row) -> list[tuple[int, float]]:
        rows = [*metrics.read(RunFolder(self.place(trial)).metrics), *newest]
        return list({row["step"]: row[self.metric] for row in rows if is_evaluation(row)}.items())

    def _optuna(self) -> optuna.Study:
        """A study of the ended trials. A failed one counts as pruned, so the search avoids its values."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = (self._seed + len(self.trials)) % 2**32
        study = optuna.create_study(
            direction="minimize" if self.sign > 0 else "maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS),
        )
        study.add_trials(_for_optuna(trial) for trial in self.trials if trial.state != "running")
        return study

    def _save(self) -> None:
        trials = list(map(vars, self.trials))
        storage.write_json(self._file, {"format": FORMAT, "settings": self._settings, "trials": trials})


def _for_optuna(trial: Trial) -> FrozenTrial:
    return optuna.create_trial(
        state=TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED,
        value=trial.value if trial.state == "complete" else None,
        params={name: value for name, (value, _) in trial.draws.items()},
        distributions={name: json_to_distribution(kind) for name, (_, kind) in trial.draws.items()},
        intermediate_values=dict(trial.curve),
    )
