"""Searching a range of hparams with optuna, a run for each trial."""

import dataclasses
import functools
import logging
import shlex
from typing import Any

from etils import epath

from jaxspeech import console, storage
from jaxspeech.config.hparams import Overrides, spell
from jaxspeech.config.ranges import RangedHParams
from jaxspeech.errors import TrainingError, UserError, abridged
from jaxspeech.parallel.devices import MeshLike
from jaxspeech.recipes.catalogue import RANGES
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.run import Run, as_run, opened
from jaxspeech.runs.training import Training
from jaxspeech.runs.warm_start import inherited_assets, weights_digest
from jaxspeech.storage import PathLike
from jaxspeech.sweeps.study import BEST, Study, Trial, check_place, earlier_hparams, first_trial

log = logging.getLogger(__name__)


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
            note = f"  ({trial.error})" if trial.error else ""
            value = "-" if trial.value is None else f"{trial.value:.6g}"
            lines.append(f"{trial.number:5}  {trial.state:8}  {value:>12}  {_spelt(shown)}{note}")
        best = f"The best is trial {self.best.number}, in {self.best_path}. To repeat it:"
        return "\n".join([*lines, "", best, self.command])


def sweep(
    *,
    problem: str,
    output_dir: PathLike,
    hparams_range: str | RangedHParams,
    data_dir: PathLike | None = None,
    data: Any = None,
    trials: int = 10,
    prune: bool = True,
    model: Any = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    train_steps: int | None = None,
    random_seed: int | None = None,
    mesh: MeshLike = None,
    warm_start_from: Run | PathLike | None = None,
) -> Sweep:
    """Searches for good hparams with optuna, and trains a run for each trial. The same call resumes.

    Trials are ranked by the validation metric that the hparam `best_metric` names, by default the loss. A
    trial that diverges, or whose hparams are refused, is marked as failed and the search goes on.
    Arguments that are not listed here are as in `train`.

    Args:
      output_dir: The sweep's folder, in which each trial gets a run folder.
      hparams_range: A range's name from `jaxspeech list`, or a `RangedHParams`.
      trials: Trials in all. It may grow when a sweep is resumed.
      prune: End a trial that is doing worse than the median of the finished ones did by its step.

    Returns:
      A `Sweep`, with `trials`, the `best` one, its `best_path`, and the `command` that repeats it.
    """
    console.show_logs()
    ranges = RANGES[hparams_range] if isinstance(hparams_range, str) else hparams_range
    start = as_run(warm_start_from) if warm_start_from else None
    warm = opened(start) if start else None
    check_place(path := storage.absolute(output_dir))
    if (first := first_trial(path)) and first.problem == problem and model in (None, first.model):
        hparams_set = hparams_set or first.hparams_set  # The default may have changed since.
    given: Any = {"train_steps": train_steps, "random_seed": random_seed, "data_dir": data_dir, "data": data}
    base = configure(problem, model, hparams_set, hparams, warm=warm.config if warm else None, **given)
    fixed = base.hparams.resolve(hparams) | ({} if train_steps is None else {"train_steps": train_steps})
    searched = base.hparams.resolve(dict.fromkeys(ranges.names)).keys()
    if both := searched & fixed.keys():
        raise UserError(f"{abridged(sorted(both))} is both set and searched")
    if trials < 1 or not ranges.names:
        raise UserError("a sweep needs at least one trial, and one hparam to search")
    earlier = earlier_hparams(path, first, base)
    kept = {name: value for name, value in earlier.items() if name not in searched and name not in fixed}
    base, fixed = dataclasses.replace(base, hparams=base.hparams.replace(kept)), fixed | kept
    values, examples = (
        base.hparams.values(),
        base.make_problem(inherited_assets(warm, base) if warm else None),
    )
    has_valid = any(len(part.eval_batches("valid")) for part in examples.parts.values())
    if base.stopping.eval_split != "valid" or values["eval_every"] == 0 or not has_valid:
        raise UserError("a sweep needs evaluations on validation data")

    options = {name: getattr(base, name) for name in ("data_dir", "model", "hparams_set", "random_seed")}
    with RunFolder(path).writing():
        study = Study(path, base, ranges, examples.fingerprint, weights_digest(warm) if warm else None)
        while trial := study.next_trial(trials):
            log.info("trial %d: %s", trial.number, _spelt(trial.hparams))
            own = {"mesh": mesh, "warm_start_from": start, "hparams": fixed | trial.hparams, **options}
            study.run(trial, functools.partial(Training, problem, study.place(trial), **own), prune)
    if not (finished := [trial for trial in study.trials if trial.state == "complete"]):
        raise TrainingError(f"no trial finished; the last stopped as: {study.trials[-1].error}")
    best = min(finished, key=lambda trial: study.sign * (trial.value or 0))
    flags = {"problem": problem, "output_dir": path / BEST, **options, "usr_dir": base.usr_dir}
    flags["warm_start_from"] = warm and (
        f"{warm.checkpoints.folder}/{warm.step}" if warm.is_stored else warm.name
    )
    flags["hparams"] = _spelt({name: values[name] for name in fixed} | best.hparams)
    command = shlex.join(f"--{name}={value}" for name, value in flags.items() if value is not None)
    return Sweep(study.metric, study.trials, best, study.place(best), f"jaxspeech train {command}")


def _spelt(hparams: dict[str, Any]) -> str:
    return ",".join(f"{name}={spell(value)}" for name, value in hparams.items())
