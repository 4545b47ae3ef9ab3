"""Tensor2Tensor's `--schedule`: training, evaluating and decoding, once or as checkpoints appear."""

import contextlib
import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from absl.flags import FlagValues

from jaxspeech import storage
from jaxspeech.compat import t2t_flags
from jaxspeech.config.hparams import Group, HParams, as_mapping, hparam
from jaxspeech.data.batches import Split
from jaxspeech.data.downloads import install
from jaxspeech.errors import UserError, abridged, unknown_name
from jaxspeech.export.writing import check_available
from jaxspeech.parallel import hosts
from jaxspeech.recipes.catalogue import members
from jaxspeech.runs.config import TRAINING_ONLY, Config
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import Opened
from jaxspeech.runs.run import Run
from jaxspeech.runs.training import Training
from jaxspeech.runs.watching import new_steps
from jaxspeech.training import metrics
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.metrics import MetricsWriter

log = logging.getLogger(__name__)


class Schedule(NamedTuple):
    """What a schedule does. One that `watches` waits for new checkpoints. With no `split`, flags choose."""

    trains: bool = False
    evaluates: bool = False
    decodes: bool = False
    watches: bool = False
    split: Split | None = None


SCHEDULES = {
    "train": Schedule(trains=True),
    "train_and_evaluate": Schedule(trains=True, evaluates=True),
    "continuous_train_and_eval": Schedule(trains=True, evaluates=True),
    "train_eval_and_decode": Schedule(trains=True, evaluates=True, decodes=True),
    "test": Schedule(trains=True, evaluates=True),
    "evaluate": Schedule(evaluates=True),
    "evaluate_on_train_data": Schedule(evaluates=True, split="train"),
    "continuous_eval": Schedule(evaluates=True, watches=True),
    "continuous_eval_on_train_data": Schedule(evaluates=True, watches=True, split="train"),
    "decode": Schedule(decodes=True),
    "continuous_decode": Schedule(decodes=True, watches=True),
    "continuous_decode_on_eval_data": Schedule(decodes=True, watches=True),
    "continuous_decode_on_train_data": Schedule(decodes=True, watches=True, split="train"),
    "continuous_decode_from_file": Schedule(decodes=True, watches=True),
}
_FOR_TRAINING = (
    "warm_start_from",
    "distill_from",
    "tfdbg",
    "dbgprofile",
    "log_device_placement",
    "export_saved_model",
)
_FOR_DECODING = ("decode_from_file", "decode_to_file", "decode_interactive")
_FOR_WATCHING = ("eval_throttle_seconds", "eval_timeout_mins")


def choose(flags: FlagValues) -> Schedule:
    """The schedule that the flags name. Refuses the flags that it would ignore."""
    if flags.schedule == "run_std_server":
        raise UserError("there are no parameter servers to run; start every worker with the same schedule")
    if flags.schedule not in SCHEDULES:
        raise unknown_name("schedule", flags.schedule, SCHEDULES)
    schedule = SCHEDULES[flags.schedule]
    unused = _FOR_TRAINING * (not schedule.trains) + _FOR_DECODING * (not schedule.decodes)
    for name in unused + ("decode_hparams",) * (schedule.trains and not schedule.decodes):
        if flags[name].value:
            raise UserError(f"--{name} has no effect under --schedule={flags.schedule}")
    for name in _FOR_WATCHING:
        if flags[name].present and not schedule.watches:  # The original's trainers were given them too.
            log.info("--%s has nothing to do: it is for schedules that wait for checkpoints", name)
    if flags.decode_from_file and flags.decode_interactive:
        raise UserError("give --decode_from_file or --decode_interactive, not both")
    if flags.schedule == "continuous_decode_from_file" and not flags.decode_from_file:
        raise UserError("this schedule needs --decode_from_file")
    if flags.hparams_range:
        for name in _FOR_TRAINING:
            if flags[name].value and name != "warm_start_from":
                raise UserError(f"--{name} cannot go with --hparams_range")
        if flags.schedule not in ("train_and_evaluate", "continuous_train_and_eval"):
            raise UserError(f"--schedule={flags.schedule} cannot go with --hparams_range")
    if flags.export_saved_model:
        check_available("saved_model")
    return schedule


def generate_data(flags: FlagValues) -> None:
    """Downloads each benchmark whose folder is missing or empty. Training then builds the caches."""
    if not (flags.problem and flags.data_dir):
        raise UserError("--generate_data needs --problem and --data_dir")
    if flags.data_dir.startswith(storage.TFDS):
        raise UserError("--generate_data cannot prepare a TFDS set; use `tfds build`, or give a folder")
    entries, root = members(flags.problem), storage.absolute(flags.data_dir)
    are_several = len({entry.download for entry in entries.values()}) > 1
    for name, entry in entries.items():
        folder = root / name if are_several else root
        if entry.download and not (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            install.download(entry.download, folder)


@dataclasses.dataclass(frozen=True)
class Selection(Group):
    """The decoding schedules of `train`."""

    num_samples: int = hparam(-1, "If above 0, decode only this many examples.")
    shards: int = hparam(1, "Divide the examples into this many parts.", least=1)
    shard_id: int = hparam(0, "The part to decode.", least=0)
    delimiter: str = hparam("\n", "What follows each output.")

    def validate(self) -> None:
        if self.shard_id >= self.shards:
            raise UserError(f"shard_id={self.shard_id} must be less than shards={self.shards}")


class Job:
    """One schedule, on one run folder."""

    def __init__(self, flags: FlagValues, schedule: Schedule, mesh: Any) -> None:
        self._flags, self._schedule, self._mesh = flags, schedule, mesh
        self._folder = RunFolder(flags.output_dir)
        self._split: Split = schedule.split or ("test" if flags.eval_use_test_set else "valid")
        self._hparams = t2t_flags.hparams(flags)
        self._recipe = {name: flags[name].value for name in ("model", "hparams_set", "random_seed")}
        self._recipe["hparams"] = self._hparams
        self._options = dict(as_mapping(flags.decode_hparams))
        own = self._options.keys() & vars(Selection()) if schedule.decodes else ()
        selection = {name: self._options.pop(name) for name in own}
        self._selection = HParams([Selection()]).replace(selection)[Selection]

    def run(self) -> int:
        """Returns the exit status."""
        schedule = self._schedule
        if schedule.trains:
            self._train()
        if schedule.decodes:
            return max(map(self._decode, self._runs()), default=0)
        if not schedule.trains:
            self._evaluate()
        return 0

    def _train(self) -> None:
        flags = self._flags
        if flags.decode_from_file and not storage.absolute(flags.decode_from_file).exists():
            raise UserError(f"--decode_from_file={flags.decode_from_file} does not exist")
        options = {name: flags[name].value for name in ("data_dir", "warm_start_from", "distill_from")}
        options |= self._recipe
        training = Training(flags.problem, flags.output_dir, mesh=self._mesh, **options)
        with jax.debug_nans(flags.tfdbg):
            training.fit(
                evaluates=self._schedule.evaluates,
                trial=flags.schedule == "test",
                profile=flags.dbgprofile,
                show_shardings=flags.log_device_placement,
                files=t2t_flags.records(flags),
            )
        if flags.export_saved_model and hosts.is_chief():
            Run(flags.output_dir, mesh=self._mesh).export("saved_model", self._folder.path / "export")

    def _runs(self, after: int = -1) -> Iterator[Opened]:
        """The run at its latest checkpoint, or in a continuous schedule at each after that step."""
        flags, folder = self._flags, self._folder
        if not self._schedule.watches:
            yield Opened(folder.path, "latest", self._mesh)
            return
        if hosts.are_several():
            raise UserError("a continuous schedule runs on one host")
        timeout = 60 * flags.eval_timeout_mins
        for step in new_steps(folder, after=after, timeout=timeout, throttle=flags.eval_throttle_seconds):
            try:
                yield Opened(folder.path, step, self._mesh)
            except UserError:
                if step in Checkpoints(folder.checkpoints).steps():  # Or else the trainer has deleted it.
                    raise

    def _config(self, run: Opened) -> Config:
        """The configuration that the flags give, which must have the run's problem and model."""
        config = configure(self._flags.problem or run.config.problem, stored=run.config, **self._recipe)
        fixed = [told for told in run.config.differences(config) if told.startswith(("problem=", "model="))]
        if fixed:
            raise UserError(f"{self._folder.path} holds another run, which has {abridged(fixed, 2, '; ')}")
        return config

    def _changes(self, run: Opened) -> dict[str, Any]:
        """The hparams in which the flags differ from the run, less those of training."""
        before, now = run.config.hparams.values(), self._config(run).hparams.values()
        return {name: now[name] for name in now if name not in TRAINING_ONLY and now[name] != before[name]}

    def _given_paths(self, run: Opened) -> dict[str, Any]:
        """The hparams among the flags that name files. Unlike the run's own, they need no checking."""
        given = run.config.hparams.resolve(self._hparams)
        return {name: given[name] for name in run.config.hparams.paths() if name in given}

    def _evaluate(self) -> None:
        folder, split, scores = self._folder, self._split, None
        done = [row["step"] for row in metrics.read(folder.evaluations) if row["split"] == split]
        for run in self._runs(max(done, default=-1)):
            changes, flags = self._given_paths(run) | self._changes(run), self._flags
            scores = scores or run.evaluator(split, changes, flags.eval_steps, data_dir=flags.data_dir)[0]
            row = scores(run, self._options)
            print(json.dumps(row), flush=True)
            if self._schedule.watches:
                events = folder.staged("tensorboard/watched")
                with (
                    folder.adding_evaluation(),
                    contextlib.closing(MetricsWriter(folder.evaluations, events, math.inf)) as writer,
                ):
                    writer.write(row, run.config.goals)
                stopping = self._config(run).stopping
                if split == stopping.eval_split:
                    run.checkpoints.add_score(run.step, stopping.score(row))

    def _decode(self, run: Opened) -> int:
        flags, chosen = self._flags, self._selection
        if changes := self._changes(run):
            raise UserError(f"decoding cannot change the run's {abridged(changes)}; see --decode_hparams")
        predictor, options = run.predictor(self._options)
        most = chosen.num_samples if chosen.num_samples > 0 else None
        results: Iterator[str | UserError]
        if flags.decode_from_file or flags.decode_interactive:
            if most or chosen.shards > 1:
                raise UserError("num_samples and shards are for a problem's own data, and not for a file")
            results = predictor.lines([flags.decode_from_file] if flags.decode_from_file else [], options)
        else:
            problem = run.problem(flags.data_dir, given=self._given_paths(run))
            part = list(problem.parts.values())[int(self._options.get("problem_idx", 0))]
            examples = itertools.islice(part.examples(self._split), chosen.shard_id, most, chosen.shards)
            results = predictor.decodes(examples, options)

        status, lines, end = 0, [], chosen.delimiter.replace("\\n", "\n").replace("\\t", "\t")
        for result in results:
            if isinstance(result, UserError):
                log.error("%s", result)
                status = 2
            elif flags.decode_to_file:
                lines.append(result + end)
            else:
                print(result, end=end, flush=True)
        if flags.decode_to_file and hosts.is_chief():
            path = storage.absolute(flags.decode_to_file + f".{run.step}" * self._schedule.watches)
            storage.write_atomically(storage.make_folder(path.parent) / path.name, "".join(lines))
            log.info("wrote the decodes of step %d to %s", run.step, path)
        return status
