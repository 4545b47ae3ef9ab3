"""The one way to build a run's configuration."""

from typing import Any

from jaxspeech.config.hparams import HParams, Overrides
from jaxspeech.config.traits import traits_of
from jaxspeech.errors import UserError, abridged
from jaxspeech.recipes.catalogue import MODELS, SETS, USER_FOLDERS, first_member, members, model_name, use_of
from jaxspeech.runs.config import Config, default_hparams
from jaxspeech.storage import PathLike
from jaxspeech.training.loop import LoopHParams
from jaxspeech.training.schedules import ScheduleHParams
from jaxspeech.training.stopping import StoppingHParams


def configure(
    problem: str,
    model: Any = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    *,
    train_steps: int | None = None,
    random_seed: int | None = None,
    data_dir: PathLike | None = None,
    data: Any = None,
    stored: Config | None = None,
    warm: Config | None = None,
) -> Config:
    """Builds a configuration from the defaults, the set, the problem's preset, then `hparams`.

    What is not given comes from `stored`, a run to resume. A `warm` start gives the model and its sizes.
    """
    if random_seed is None:
        random_seed = stored.random_seed if stored else 0
    if not 0 <= random_seed < 2**32:
        raise UserError(f"random_seed must be from 0 to {2**32 - 1}, not {random_seed}")
    entry, model = first_member(problem), model and model_name(model, problem)
    if stored and model in (None, stored.model) and entry.task in MODELS[stored.model].uses:
        hparams_set = hparams_set or stored.hparams_set
    is_same_task = warm and entry.task is first_member(warm.problem).task
    if warm and is_same_task and not hparams_set and model in (None, warm.model):
        hparams_set = SETS[warm.hparams_set].fine_tuning or warm.hparams_set
    model, hparams_set = _choose(problem, model, hparams_set)
    defaults, named = default_hparams(problem, model), SETS[hparams_set]
    known, overrides = defaults.values(), defaults.resolve(hparams)
    if foreign := sorted(named.values.keys() - known.keys()):
        raise UserError(
            f"the hparams set {hparams_set!r} is for problems like {named.problem!r}; "
            f"{problem!r} has no {abridged(foreign, 3)}"
        )
    if train_steps is not None:
        if "train_steps" in overrides:
            raise UserError("train_steps is given twice: on its own and among the hparams")
        overrides["train_steps"] = train_steps
    if named.values.get("batch_tokens") and "batch_size" in overrides and "batch_tokens" not in overrides:
        raise UserError(
            f"{hparams_set} counts a batch in tokens, so give batch_tokens={overrides['batch_size']}; "
            "to count pairs with batch_size, also give batch_tokens=none"
        )
    # An override should show in evaluation too, so it displaces what the set replaces it with there.
    displaced = {other: None for name, other in defaults.replacements().items() if name in overrides}
    inherited, resumed = {}, False
    if stored and stored.hparams_set == hparams_set:
        names = known.keys() if stored.problem == problem else known.keys() - entry.preset.keys()
        inherited = {name: value for name, value in stored.hparams.values().items() if name in names}
        resumed = stored.data_fingerprint is not None
    elif warm and warm.model == model:
        inherited = {name: value for name, value in warm.shaping().items() if name in known}
    chosen = defaults.replace(named.values, entry.preset, displaced, inherited, overrides)
    width = traits_of(use_of(model, problem).module).width
    chosen = _fit_schedule(chosen, width, settled=resumed or "warmup_steps" in overrides)
    notes = {"usr_dir": next(iter(USER_FOLDERS), None), "choices": stored.choices if stored else {}}
    config = Config.of(
        problem, model, hparams_set=hparams_set, random_seed=random_seed, hparams=chosen, **notes
    )
    _check(config)
    return config.with_data(data_dir, data=data)


def _choose(problem: str, model: str | None, hparams_set: str | None) -> tuple[str, str]:
    if not hparams_set:
        hparams_set = first_member(problem).default_set
        if model and SETS[hparams_set].model != model:
            hparams_set = use_of(model, problem).default_set
    owner = SETS[hparams_set].model
    if model and MODELS[model] is not MODELS[owner]:
        raise UserError(f"the hparams set {hparams_set!r} is for the model {owner!r}, not {model!r}")
    return owner, hparams_set


def _fit_schedule(hparams: HParams, width: str | None, *, settled: bool) -> HParams:
    """Shrinks a set's warm-up to a tenth of a run that it would fill half of, and gives `noam` its width.

    A warm-up that is `settled`, by the user or by the run being resumed, is only checked.
    """
    rate, steps, values = hparams[ScheduleHParams], hparams[LoopHParams].train_steps, hparams.values()
    if rate.learning_rate_decay_scheme == "noam" and rate.noam_width is None:
        if not width:
            raise UserError("the scheme noam needs the hparam noam_width, as this model names no width")
        hparams = hparams.replace({"noam_width": values[width]})
    if not settled and rate.warmup_steps > steps // 2:
        return hparams.replace({"warmup_steps": steps // 10})
    if rate.ends_with_run and rate.warmup_steps >= steps:
        raise UserError(f"warmup_steps={rate.warmup_steps} must be less than train_steps={steps}")
    return hparams


def _check(config: Config) -> None:
    """Refuses now what would otherwise fail only after some training."""
    values, stopping = config.hparams.values(), config.hparams[StoppingHParams]
    first_member(config.problem).problem.check(config.hparams)
    config.for_evaluation()
    if stopping.best_metric not in config.goals:
        known = ", ".join(config.goals)
        raise UserError(f"{config.problem} has no metric {stopping.best_metric!r}; choose from: {known}")
    if stopping.early_stopping_steps and values["eval_every"] == 0:
        raise UserError("early stopping needs evaluations, but eval_every is 0")
    has_rows = values["batch_size"] >= len(members(config.problem)) and not values.get("batch_tokens")
    if values.get("problem_choice") == "distributed" and not has_rows:
        raise UserError(
            "problem_choice=distributed needs a batch_size with a row for each problem, and no batch_tokens"
        )
