"""A run folder's parts, read at one checkpoint or written whole."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxspeech import pretrained, storage
from jaxspeech.config.hparams import Overrides, as_mapping
from jaxspeech.data.base import Problem
from jaxspeech.data.batches import SPLITS, Assets, Split
from jaxspeech.errors import UserError, unknown_name
from jaxspeech.parallel import sharding
from jaxspeech.parallel.devices import Devices, MeshLike, cache_compilations
from jaxspeech.parallel.sharding import ShardingHParams
from jaxspeech.runs import stored_data
from jaxspeech.runs.choosing import checked
from jaxspeech.runs.config import Config
from jaxspeech.runs.folder import RunFolder
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import AutoregressiveHParams, Task, Variables
from jaxspeech.tasks.predictor import Predictor
from jaxspeech.tasks.transcription.predictor import Transcriber
from jaxspeech.training import state
from jaxspeech.training.checkpoint_writer import CheckpointWriter
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.evaluation import Evaluator
from jaxspeech.training.metrics import Row, read

Arrays = Mapping[str, np.ndarray]


class Opened:
    """A run at one checkpoint. Its task and predictors are built when first needed.

    One host reads the variables at once, so a trainer may then delete the checkpoint. Several hosts each
    read their shards when they first compute together, and whole arrays only if asked for those.
    """

    is_changed = False

    def __init__(self, path: PathLike, step: int | str | None = None, mesh: MeshLike = None) -> None:
        self.folder = RunFolder(pretrained.resolve(path))
        self.path, self.name = self.folder.path, str(self.folder.path)
        self.config = Config.from_json(self.folder.read_config())
        self.assets = self.folder.read_assets()
        self.calibration = self.folder.read_calibration()
        self._use(mesh)
        self.checkpoints = Checkpoints(self.folder.checkpoints)
        self.step = self.checkpoints.choose(step)
        is_one_host = self.devices.whole.is_fully_addressable
        self._arrays = self.checkpoints.read_served(self.step) if is_one_host else None
        self.is_stored = True

    def _use(self, mesh: MeshLike) -> None:
        cache_compilations()
        self.devices = Devices(mesh)
        sharding.check(self.devices.mesh, self.config.traits, self.config.hparams.values())
        self._predictors: dict[tuple[int, tuple[Opened, ...]], Predictor] = {}

    def history(self) -> list[Row]:
        return sorted(read(self.folder.metrics) + read(self.folder.evaluations), key=lambda row: row["step"])

    @property
    def arrays(self) -> Arrays:
        """The variables to use, by name and whole. A host may ask for them without the others."""
        if self._arrays is None:
            self._arrays = self.checkpoints.read_served(self.step)
        return self._arrays

    def with_arrays(self, arrays: Arrays) -> Opened:
        """The run with other variables. Its threshold was chosen for the old ones, and is dropped."""
        changed = copy.copy(self)
        vars(changed).pop("variables", None)
        vars(changed).pop("task", None)
        changed._arrays, changed._predictors, changed.calibration, changed.is_stored = arrays, {}, {}, False
        changed.is_changed = True
        return changed

    def save(self, folder: RunFolder, others: Mapping[str, Any] = {}) -> None:
        """Writes a run of one checkpoint, with `others` as the rest of its state."""
        arrays = {**others, **{f"variables.{name}": array for name, array in self.arrays.items()}}
        arrays["step"] = np.array(self.step, np.int32)
        write_run(folder, self.config, self.assets, arrays, self.calibration)

    @functools.cached_property
    def task(self) -> Task:
        return self.make_task(checked(self.config.for_evaluation(), self.devices))

    def make_task(self, config: Config) -> Task:
        return config.make_task({**self.assets, "calibration": self.calibration})

    @functools.cached_property
    def variables(self) -> Variables:
        return self._placed(self.task)

    def on_host(self) -> Variables:
        return state.unflatten(self.arrays, shapes_of(self.task))

    def on_mesh(self, task: Task, mesh: Mesh, *, fully_sharded: bool) -> Variables:
        """A new copy of the variables, which must fit `task`. Every host of the mesh must ask at once."""
        shapes = shapes_of(task)
        places = sharding.shardings(shapes, mesh, task.traits, fully_sharded=fully_sharded)
        wanted = state.with_shardings(shapes, places)

        def layout(stored: state.Shapes) -> state.Shapes:
            state.check_fit(stored, wanted)
            return state.flatten(wanted)

        is_whole = Devices(mesh).whole.is_fully_addressable or not self.is_stored
        arrays = self.arrays if is_whole else self.checkpoints.read_served(self.step, layout)
        return jax.tree.map(state.place, state.unflatten(arrays, wanted), wanted)

    def _placed(self, task: Task) -> Variables:
        fully_sharded = self.config.hparams[ShardingHParams].fully_sharded
        return self.on_mesh(task, self.devices.mesh, fully_sharded=fully_sharded)

    def check_problem_idx(self, index: Any) -> int:
        names = list(self.config.members())
        if str(index) not in map(str, range(len(names))):
            choices = ", ".join(f"{number} for {name}" for number, name in enumerate(names))
            raise UserError(f"problem_idx={index} is not among this run's: {choices}")
        return int(index)

    def predictor(
        self, options: Overrides, ensemble: tuple[Opened, ...] = ()
    ) -> tuple[Predictor, dict[str, Any]]:
        """The predictor for the option `problem_idx`, and the other options."""
        rest = dict(as_mapping(options))
        index = self.check_problem_idx(rest.pop("problem_idx", 0))
        if (index, ensemble) not in self._predictors:
            if ensemble:
                own, *others = (each.predictor({"problem_idx": index})[0] for each in (self, *ensemble))
                made = own.joined_with(others)
            else:
                made = self.task.predictor(self.task.for_problem(self.variables, index), self.devices)
            self._predictors[index, ensemble] = made
        return self._predictors[index, ensemble], rest

    def transcriber(self, options: Overrides) -> tuple[Transcriber, dict[str, Any]]:
        """`predictor`, if the run is one of speech to text."""
        predictor, rest = self.predictor(options)
        if not isinstance(predictor, Transcriber):
            raise UserError(
                f"{self.name} is {self.config.model} on {self.config.problem}, which cannot transcribe; "
                "give a run of Whisper, such as hf:openai/whisper-base"
            )
        return predictor, rest

    def problem(self, data_dir: PathLike | None = None, given: Collection[str] = ()) -> Problem:
        """The run's data, by default from where it was trained. `given` names the user's own hparams."""
        config = self.config.for_evaluation().with_data(data_dir)
        return stored_data.read(self.path, self.config, self.assets, config, given)

    def evaluator(
        self, split: Split, hparams: Overrides, eval_steps: int | None, **data: Any
    ) -> tuple[Callable[[Opened, Overrides], dict[str, Any]], Problem]:
        """What scores this run at any of its checkpoints, given decode hparams; and the data that it reads.

        `data` is as for `Config.with_data`. By default the data is where the run was trained from.
        """
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        if eval_steps is not None and eval_steps < 1:
            raise UserError(f"eval_steps must be at least 1, not {eval_steps}")
        config = checked(self.config.for_evaluation(hparams), self.devices).with_data(**data, split=split)
        task, given = self.make_task(config), config.hparams.resolve(hparams)
        problem = stored_data.read(self.path, self.config, self.assets, config, given)
        precision = config.precision(self.devices)
        if not (evaluator := Evaluator(task, problem, split, eval_steps, self.devices, precision)):
            raise UserError(f"{config.data_dir} has no {split} split")
        feeding = config.hparams.find(AutoregressiveHParams)
        own_output = "/autoregressive" if feeding and feeding.run_autoregressive else ""
        described = {"split": split, "protocol": f"{config.problem}/{problem.protocol}{own_output}"}

        def scores(run: Opened, options: Overrides) -> dict[str, Any]:
            figures = evaluator(run._placed(task), decode=True, options=options)
            return {"step": run.step, **described, **figures}

        return scores, problem


@functools.lru_cache(maxsize=16)
def shapes_of(task: Task) -> Variables:
    return jax.eval_shape(lambda: task.init(jax.random.key(0)))


def write_run(
    folder: RunFolder, config: Config, assets: Assets, arrays: Arrays, calibration: Mapping[str, Any] = {}
) -> None:
    """Makes a run that has one checkpoint."""
    with folder.writing_whole():
        folder.write_assets(assets)
        with contextlib.closing(CheckpointWriter(folder.checkpoints, alone=True)) as checkpoints:
            checkpoints.save(int(arrays["step"]), arrays)
        if calibration:
            storage.write_json(folder.calibration, calibration)
        folder.write_config(config.to_json())
