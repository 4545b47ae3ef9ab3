"""Starting or resuming a run."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import optax

from jaxspeech import console, storage
from jaxspeech.config.hparams import HParams, Overrides, as_mapping
from jaxspeech.errors import UserError, abridged
from jaxspeech.parallel import hosts, sharding
from jaxspeech.parallel.devices import Devices, MeshLike, cache_compilations
from jaxspeech.recipes.catalogue import MODELS, SETS
from jaxspeech.runs import stored_data
from jaxspeech.runs.calibrating import calibrate
from jaxspeech.runs.choosing import choose, remember
from jaxspeech.runs.config import Config
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.distilling import taught_assets, with_teacher
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.run import Run, as_run, opened
from jaxspeech.runs.warm_start import inherited_assets, warm_state
from jaxspeech.storage import PathLike
from jaxspeech.training.callbacks import Callback
from jaxspeech.training.checkpoint_writer import CheckpointWriter
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.evaluation import Evaluator
from jaxspeech.training.feed import Feed
from jaxspeech.training.loop import Cadence, Loop, LoopHParams
from jaxspeech.training.metrics import MetricsWriter, Row
from jaxspeech.training.optimizers import OptimizerHParams
from jaxspeech.training.schedules import ScheduleHParams
from jaxspeech.training.state import TrainState, flatten, parameter_count
from jaxspeech.training.timing import Profiler

log = logging.getLogger(__name__)


def train(
    *,
    problem: str,
    output_dir: PathLike,
    data_dir: PathLike | None = None,
    data: Any = None,
    model: Any = None,
    hparams_set: str | None = None,
    hparams: Overrides = None,
    train_steps: int | None = None,
    random_seed: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    freeze: str | Sequence[str] | None = None,
    mesh: MeshLike = None,
    warm_start_from: Run | PathLike | None = None,
    distill_from: Run | PathLike | None = None,
    callbacks: Callback | Sequence[Callback] = (),
    on_metrics: Callable[[Row], None] | None = None,
) -> Run:
    """Trains a model, or resumes if `output_dir` holds the same run; what is not given is then as before.

    An interrupt (Ctrl-C, a notebook's stop button or SIGTERM) first saves a checkpoint to resume from.

    >>> lines = [f"{n} and {n} make {2 * n}" for n in range(400)]
    >>> small = {"n_layer": 1, "d_model": 16, "d_inner": 16, "tgt_len": 16, "batch_size": 8}
    >>> run = train(problem="text_chars", data=lines, output_dir="sums", hparams=small, train_steps=10)
    >>> run.generate("7 and", length=5)[0][:5]
    '7 and'

    Args:
      problem: The kind of data: a name from `jaxspeech list`, or several as `a-b`.
      output_dir: The run folder.
      data_dir: The data's file or folder.
      data: In place of `data_dir`, a list or a Grain source of examples: strings for a language model,
        `(source, target)` pairs for translation, `(samples, label)` pairs for keywords, or arrays of samples
        for waveforms. It may be a dictionary with such a list for `train`, `valid` and `test`.
      model: A model's name, or your own Flax module or its class. By default the problem's.
      hparams_set: A named set of hparams. By default the problem's, or the model's.
      hparams: Changes to the set, as a dictionary or as text such as `"a=1,b=[x,y]"`.
      train_steps: Steps in all. It may grow when a run is resumed.
      random_seed: Decides the first weights, the batches and dropout. By default 0.
      optimizer: An optax optimiser, used as it is. Give it again to resume.
      freeze: Parts of the model that are not trained, named as in `run.variables["params"]`.
      mesh: Such as `"data=2,model=4"`. By default every visible device takes a share of the batch.
      warm_start_from: A run or checkpoint whose model, weights and vocabulary a new run starts from.
      distill_from: A run of the same task, whose probabilities are learnt too. Give it again to resume.
      callbacks: Functions that get a `Progress` at each logged step. One that returns True stops training.
      on_metrics: Called with each row of `metrics.jsonl` as it is written.

    Returns:
      The run, at its best checkpoint.

    Raises:
      UserError: The options or the data are at fault. Nothing has been written.
      TrainingError: The loss is not finite, or the run folder can no longer be written.
    """
    console.show_logs()
    training = Training(
        problem,
        output_dir,
        data_dir=data_dir,
        data=data,
        model=model,
        hparams_set=hparams_set,
        hparams=_with_arguments(hparams, optimizer, freeze),
        train_steps=train_steps,
        random_seed=random_seed,
        optimizer=optimizer,
        mesh=mesh,
        warm_start_from=warm_start_from,
        distill_from=distill_from,
    )
    training.fit(on_metrics=on_metrics, callbacks=[callbacks] if callable(callbacks) else callbacks)
    return Run(training.folder.path, mesh=training.trainer.devices.mesh)


def _with_arguments(hparams: Overrides, optimizer: Any, freeze: str | Sequence[str] | None) -> dict[str, Any]:
    """The hparams that `optimizer` and `freeze` stand for. Refuses those that they would override."""
    given = dict(as_mapping(hparams))
    if freeze is not None:
        if "freeze" in given:
            raise UserError("freeze is given twice: on its own and among the hparams")
        given["freeze"] = [freeze] if isinstance(freeze, str) else list(freeze)
    if optimizer is not None:
        if not isinstance(optimizer, optax.GradientTransformation):
            raise UserError("optimizer must be an optax optimiser, like optax.sgd(0.1); a name is an hparam")
        replaced = HParams([OptimizerHParams(), ScheduleHParams()]).names()
        if unused := abridged(sorted(given.keys() & replaced)):
            raise UserError(f"your own optimizer is used as it is, so {unused} would have no effect")
        given["optimizer"] = "own"
    return given


class Training:
    """A run that is ready to train. Making one checks the options and the data; only `fit` writes.

    Args:
      options: Those of `configure`.
    """

    def __init__(
        self,
        problem: str,
        output_dir: PathLike,
        *,
        optimizer: optax.GradientTransformation | None = None,
        mesh: MeshLike = None,
        warm_start_from: Run | PathLike | None = None,
        distill_from: Run | PathLike | None = None,
        **options: Any,
    ) -> None:
        cache_compilations()
        self.folder = folder = RunFolder(output_dir)
        with hosts.together():
            self._stored = stored = Config.from_json(folder.read_config()) if folder.holds_run() else None
            has_begun = stored and Checkpoints(folder.checkpoints).steps()
            if warm_start_from and has_begun:
                log.info("the run has checkpoints of its own, so it needs no warm start")
            warm = opened(as_run(warm_start_from)) if warm_start_from and not has_begun else None
            config = configure(problem, stored=stored, warm=warm.config if warm else None, **options)
            if maker := SETS[config.hparams_set].made_by:
                raise UserError(
                    f"{config.model} cannot be trained; `jaxspeech {maker}` makes it, and adds to it"
                )
            teacher = opened(as_run(distill_from)) if distill_from else None
            given = config.hparams.resolve(options.get("hparams"))
            config, devices = with_teacher(config, teacher, stored, given), Devices(mesh)
            sharding.check(devices.mesh, config.traits, config.hparams.values())
        hosts.check_agreement({**config.identity(), **config.for_every_host(), "mesh": str(devices)})
        with hosts.together():
            if stored:
                self._check_same_run(stored, config)
                data = stored_data.read(folder.path, stored, folder.read_assets(), config, given)
            else:
                assets = inherited_assets(warm, config) if warm else None
                data = config.make_problem(taught_assets(teacher, assets) if teacher else assets)
            self._data = data
            if stored and not stored.accepts(data):
                raise UserError(
                    f"{folder.path} holds a run on other data than {config.data_dir} now has; "
                    "choose another folder"
                )
            config = dataclasses.replace(config, data_fingerprint=data.fingerprint, fingerprint_version=2)
            choices = choose(config, devices)
        choices = hosts.gather(choices)[0]  # The chief's, since timings differ between hosts.
        with hosts.together():
            self.config = remember(config, choices, devices)
            taught_by = (teacher.task, teacher.on_host()) if teacher else None
            self.trainer = self.config.make_trainer(data.assets, devices, optimizer, taught_by)
            if config.model in MODELS.own:
                self.trainer.task.check()
            if teacher:
                self.trainer.trace()  # So that a teacher which does not fit is refused before any writing.
            self._feed = Feed(data, config.random_seed, self.trainer)
        hosts.check_agreement({"data": data.fingerprint[:8], "a run in output_dir": bool(stored)})
        self._warm_state = warm_state(warm, self.config, data.assets, self.trainer) if warm else None
        parameters = f"{parameter_count(self.trainer.shapes().variables):,}"
        log.info("%s (%s), %s parameters, on %s", config.model, config.hparams_set, parameters, devices)
        log.info("computing with %s", ", ".join(f"{name}={choice}" for name, choice in choices.items()))

    def fit(
        self,
        *,
        on_metrics: Callable[[Row], None] | None = None,
        callbacks: Sequence[Callback] = (),
        evaluates: bool = True,
        trial: bool = False,
        profile: bool = False,
        show_shardings: bool = False,
        files: Mapping[str, str] = {},
    ) -> None:
        """Trains to the last step, and then chooses a threshold if the problem has one.

        Args:
          trial: Take only one step, and evaluate on one batch.
          files: Further text files for the run folder.
        """
        folder, timing, stopping = self.folder, self.config.hparams[LoopHParams], self.config.stopping
        with folder.reporting_failure(), contextlib.ExitStack() as stack:
            with hosts.together():
                evaluate = self._evaluation(1 if trial else timing.eval_steps) if evaluates else None
                if stopping.early_stopping_steps and not evaluate:
                    raise UserError("early stopping needs evaluations during training, and this run has none")
                if hosts.is_chief():
                    stack.enter_context(folder.writing())
                if self._stored is None and folder.holds_run():
                    raise UserError(f"another process has just started a run in {folder.path}")
            keep = timing.keep_checkpoints, timing.keep_every_hours
            writer = CheckpointWriter(folder.checkpoints, *keep, check_claim=folder.check_claim)
            stack.enter_context(closing(writer))
            state = self._first_state(writer)
            step = int(state.step)
            if show_shardings:
                log.info("%s", sharding.table(flatten(state)))
            if step >= timing.train_steps:
                log.info("the run has reached train_steps=%d; raise it to go on", timing.train_steps)
            else:
                self._write_start(state, writer, files)
                metrics = MetricsWriter(folder.metrics, folder.staged("tensorboard"), step, on_metrics)
                stack.enter_context(closing(metrics))
                cadence, goals = Cadence(timing, step + 1 if trial else None), self.config.goals
                loop = Loop(self.trainer, self._feed, cadence, stopping, evaluate, metrics, writer, goals)
                if profile and hosts.is_chief():
                    loop.after_dispatch = stack.enter_context(closing(Profiler(folder.staged("profile"))))
                loop.run(state, callbacks)
        if self._data.calibrates and not trial:
            with folder.reporting_failure():
                calibrate(folder, self.config, self._data, self.trainer.devices)

    def _evaluation(self, max_batches: int | None) -> Callable[..., dict[str, Any]] | None:
        stopping, trainer = self.config.stopping, self.trainer
        task, split = self.config.for_evaluation().make_task(self._data.assets), stopping.eval_split
        devices = Devices(trainer.devices.mesh, deterministic=trainer.devices.deterministic)
        evaluator = Evaluator(task, self._data, split, max_batches, devices, trainer.precision)
        if not evaluator:
            if split != "valid":
                raise UserError(f"{self.config.data_dir} has no {split} split")
            log.warning("there is no validation data, so nothing is evaluated and no checkpoint is the best")
            return None
        if split == "test":
            log.warning("the best checkpoint is chosen on the test split, so its test score will flatter it")
        metric = stopping.best_metric.rpartition("/")[2]
        return functools.partial(evaluator, decode=metric in task.decoded_metrics)

    def _first_state(self, writer: CheckpointWriter) -> TrainState:
        if arrays := writer.restore_newest(self.trainer.layout):
            log.info("resuming from step %d", arrays["step"])
            self._report_new_length()
            return self.trainer.from_arrays(arrays)
        return self._warm_state or self.trainer.init()

    def _write_start(self, state: TrainState, writer: CheckpointWriter, files: Mapping[str, str]) -> None:
        if hosts.is_chief():
            if self._stored is None:
                self.folder.write_assets(self._data.assets)
            self.folder.write_config(self.config.to_json())
            for name, text in files.items():
                storage.write_atomically(self.folder.path / name, text)
        hosts.gather(None)
        if not all(hosts.gather(self.folder.holds_run())):
            raise UserError(f"not every host sees {self.folder.path}; give a shared folder, or a bucket")
        if state is self._warm_state:
            writer.save(0, self.trainer.to_arrays(state), shapes=flatten(self.trainer.shapes()))
            writer.wait()

    def _check_same_run(self, stored: Config, config: Config) -> None:
        """An imported run takes any settings that fit its weights, until it is first trained."""
        imported = stored.data_fingerprint is None and stored.model == config.model
        if not imported and (differences := stored.differences(config)):
            raise UserError(
                f"{self.folder.path} holds another run, which has {abridged(differences, 4, '; ')}. "
                "Choose another output_dir, or give that run's options to resume it"
            )

    def _report_new_length(self) -> None:
        before = (self._stored or self.config).hparams[LoopHParams].train_steps
        now = self.config.hparams[LoopHParams].train_steps
        if before != now and self.trainer.schedule and self.config.hparams[ScheduleHParams].ends_with_run:
            effect = "the learning rate jumps to the schedule of the new length"
            log.info("train_steps goes from %d to %d: %s", before, now, effect)
