"""Starting or resuming a run."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from jaxspeech import console, storage
from jaxspeech.api.run import Run
from jaxspeech.devices import Devices, MeshLike
from jaxspeech.errors import TrainingError, UserError, abridged
from jaxspeech.hparams import Overrides
from jaxspeech.problems.base import Problem
from jaxspeech.recipes.config import Config, configure
from jaxspeech.storage import PathLike
from jaxspeech.training.checkpoints import CheckpointWriter
from jaxspeech.training.evaluation import Evaluator
from jaxspeech.training.loop import Cadence, Loop, LoopHParams
from jaxspeech.training.metrics import MetricsWriter, Row
from jaxspeech.training.optimizers import OptimizerHParams, make_schedule
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.state import TrainState, parameter_count
from jaxspeech.training.step import Trainer

log = logging.getLogger(__name__)


def train(
    *,
    problem: str,
    data_dir: PathLike,
    output_dir: PathLike,
    model: str | None = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    train_steps: int | None = None,
    random_seed: int | None = None,
    mesh: MeshLike = None,
    on_metrics: Callable[[Row], None] | None = None,
) -> Run:
    """Trains, or resumes if `output_dir` holds the same run. What is not given is then as in that run.

    Args:
      problem: A name from `jaxspeech list`. It has a default model and set.
      hparams: Changes to the set, as a dictionary or in the command line's grammar.
      train_steps: Steps in all. It may grow when a run is resumed.
      mesh: Such as `"data=2,model=4"`. By default every visible device takes a share of the rows.
      on_metrics: Called with each row of `metrics.jsonl` as it is written.

    Returns:
      The run, at its best checkpoint.

    Raises:
      UserError: The options or the data are at fault. Nothing has been written.
      TrainingError: The loss is not finite, or the run folder can no longer be written.
    """
    console.show_logs()
    folder = RunFolder(output_dir)
    stored = _stored_config(folder)
    config = configure(
        problem, model, hparams_set, hparams, train_steps=train_steps, random_seed=random_seed, stored=stored
    )
    devices = Devices(mesh)
    if stored:
        _check_same_run(folder, stored, config)
    data = config.make_problem(data_dir, folder.read_assets() if stored else None)
    if stored and stored.data_fingerprint not in (None, data.fingerprint):
        raise UserError(
            f"{folder.path} holds a run on other data than is now in {data_dir}; choose another output_dir"
        )
    config = dataclasses.replace(
        config, data_dir=str(storage.absolute(data_dir)), data_fingerprint=data.fingerprint
    )

    _fit(config, stored, data, folder, devices, on_metrics)
    return Run(folder.path, mesh=devices.mesh)


def _fit(
    config: Config,
    stored: Config | None,
    data: Problem,
    folder: RunFolder,
    devices: Devices,
    on_metrics: Callable[[Row], None] | None,
) -> None:
    """Builds and traces all that can reveal a mistake, and only then touches the folder."""
    rhythm = config.hparams[LoopHParams]
    batches = data.train_batches(config.random_seed)
    evaluate = _validation(config, data, devices)
    trainer = config.make_trainer(data.assets, devices)
    parameters = parameter_count(trainer.shapes().variables)
    log.info("%s (%s), %s parameters, on %s", config.model, config.hparams_set, f"{parameters:,}", devices)

    with (
        folder.writing(),
        closing(CheckpointWriter(folder.checkpoints, rhythm.keep_checkpoints)) as checkpoints,
    ):
        if stored is None and folder.holds_run():
            raise UserError(f"another process has just started a run in {folder.path}")
        state = _restore_or_init(trainer, checkpoints)
        if int(state.step) >= rhythm.train_steps:
            log.info("the run has reached train_steps=%d; raise it to go on", rhythm.train_steps)
            return
        if stored and state.step:
            _report_new_length(stored, config)
        schedule = make_schedule(config.hparams[OptimizerHParams], rhythm.train_steps)
        try:
            if stored is None:
                folder.write_assets(data.assets)
            folder.write_config(config.to_json())
            with closing(MetricsWriter(folder, int(state.step), on_metrics)) as metrics:
                Loop(trainer, batches, Cadence(rhythm), schedule, evaluate, metrics, checkpoints).run(state)
        except OSError as error:
            raise TrainingError(f"cannot write to {folder.path}, so training stopped: {error}") from error


def _validation(config: Config, data: Problem, devices: Devices) -> Callable[..., dict[str, Any]] | None:
    batches = data.eval_batches("valid")[: config.hparams[LoopHParams].eval_steps]
    if not len(batches):
        log.warning("there is no validation data, so nothing is evaluated and no checkpoint is the best")
        return None
    evaluator = Evaluator(config.for_evaluation().make_task(data.assets), devices)
    return functools.partial(evaluator, batches=batches)


def _restore_or_init(trainer: Trainer, checkpoints: CheckpointWriter) -> TrainState:
    arrays = checkpoints.read_newest()
    if arrays is None:
        return trainer.init()
    state = trainer.from_arrays(arrays)
    log.info("resuming from step %d", state.step)
    return state


def _stored_config(folder: RunFolder) -> Config | None:
    return Config.from_json(folder.read_config()) if folder.holds_run() else None


def _check_same_run(folder: RunFolder, stored: Config, config: Config) -> None:
    """An imported run takes any settings that fit its weights, until it is first trained."""
    imported = stored.data_fingerprint is None and stored.model == config.model
    if not imported and (differences := stored.differences(config)):
        raise UserError(
            f"{folder.path} holds another run, which has {abridged(differences, 4, '; ')}. "
            "Choose another output_dir, or give that run's options to resume it"
        )


def _report_new_length(stored: Config, config: Config) -> None:
    before, now = (each.hparams[LoopHParams].train_steps for each in (stored, config))
    if before != now and config.hparams[OptimizerHParams].ends_with_run:
        log.info(
            "train_steps goes from %d to %d: the learning rate jumps to the schedule of the new length",
            before,
            now,
        )
