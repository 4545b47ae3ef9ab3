"""A trained run, opened for evaluation and prediction."""

import functools
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
from etils import epath

from jaxspeech import console, storage
from jaxspeech.batches import SPLITS, Split
from jaxspeech.devices import Devices, MeshLike
from jaxspeech.errors import UserError, unknown_name
from jaxspeech.hparams import Overrides
from jaxspeech.recipes.config import Config
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import Predictor, Task, Variables
from jaxspeech.training import metrics, state
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.evaluation import Evaluator
from jaxspeech.training.run_folder import RunFolder

log = logging.getLogger(__name__)


class Run:
    """One checkpoint of a run folder. Get one from `train`, `load` or `import_run`.

    Attributes:
      path: The run folder.
      step: The checkpoint's step.
      hparams: Every hparam by name.
    """

    def __init__(self, path: PathLike, step: int | str | None = None, mesh: MeshLike = None) -> None:
        self._folder = RunFolder(path)
        self._config = Config.from_json(self._folder.read_config())
        self._assets = self._folder.read_assets()
        self._devices = Devices(mesh)
        checkpoints = Checkpoints(self._folder.checkpoints)
        self.path = self._folder.path
        self.step = checkpoints.choose(step)
        self.hparams = self._config.hparams.values()
        self._ensembles: dict[tuple[Run, ...], Predictor] = {}
        self._arrays = jax.device_put(checkpoints.read(self.step, "variables."), self._devices.whole)

    def __repr__(self) -> str:
        return f"<Run of {self._config.model} on {self._config.problem}, step {self.step}, in {self.path}>"

    @functools.cached_property
    def variables(self) -> Variables:
        """The model's Flax collections, on the devices."""
        return self._variables_for(self._task)

    def history(self) -> list[metrics.Row]:
        """The rows of `metrics.jsonl`."""
        return metrics.read(self._folder)

    def evaluate(
        self,
        split: Split = "valid",
        *,
        data_dir: PathLike | None = None,
        hparams: Overrides = None,
        decode_hparams: Overrides = None,
        eval_steps: int | None = None,
    ) -> dict[str, Any]:
        """Scores a whole split, or its first `eval_steps` batches.

        Args:
          data_dir: By default, where the run was trained from.
          hparams: Changes for this evaluation. They must fit the weights.
          decode_hparams: For the metrics that need decoding.
        """
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        if eval_steps is not None and eval_steps < 1:
            raise UserError(f"eval_steps must be at least 1, not {eval_steps}")
        source = data_dir or self._config.data_dir
        if source is None:
            raise UserError(f"{self.path} was imported without data; give a data_dir")
        config = self._config.for_evaluation(hparams)
        task = config.make_task(self._assets)
        variables = self._variables_for(task)
        problem = config.make_problem(source, self._assets)
        if not (data_dir or hparams) and config.data_fingerprint not in (None, problem.fingerprint):
            log.warning("the data in %s has changed since this run was trained", source)
        batches = problem.eval_batches(split)[:eval_steps]
        if not len(batches):
            raise UserError(f"{source} has no {split} split")
        decoded = task.predictor(variables, self._devices).score(problem, split, eval_steps, decode_hparams)
        scores = Evaluator(task, self._devices)(variables, batches)
        protocol = f"{config.problem}/{problem.protocol}"
        return {"step": self.step, "split": split, "protocol": protocol, **scores, **decoded}

    def predict(
        self, inputs: Any, *, decode_hparams: Overrides = None, ensemble: Sequence["Run"] = ()
    ) -> list[Any]:
        """A list with one result for each input; a single input gives a list of one.

        A keyword run takes paths of files or folders, and arrays of samples. Its results have
        `fname`, `label`, `probability` and `probabilities`.

        A language model takes lines, and scores each on its own. Its results have `text`, `tokens`,
        `unknown`, `log_prob`, `loss` and `perplexity`.

        A waveform model takes what a keyword run does. Its results have `fname`, `samples`, `loss` and
        `bits_per_token`.

        A translation run takes sentences. Its results have `text`, and `n_best` with each one's
        `text`, `score`, `tokens` and `attention`. The runs in `ensemble` join in the search.
        """
        return predictor_of(self, ensemble).predict(inputs, decode_hparams)

    def generate(self, prompt: Any = "", *, length: int | None = None, **options: Any) -> list[Any]:
        """Carries each prompt on by `length` tokens. A sample starts with its prompt.

        A language model takes strings and gives strings. A waveform model takes paths or arrays, and
        its results have `samples` (int16), `sample_rate` and `save(path)`.

        Args:
          length: By default 200 tokens, or one second of audio.
          options: `temperature`, `top_k`, `top_p`, `seed`, `num_samples` and `batch_size`.
        """
        if (length or 0) < 0:
            raise UserError(f"length must be at least 0, not {length}")
        return self._predictor.generate(prompt, length, options)

    @functools.cached_property
    def _task(self) -> Task:
        return self._config.for_evaluation().make_task(self._assets)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return self._task.predictor(self.variables, self._devices)

    def _variables_for(self, task: Task) -> Variables:
        shapes = jax.eval_shape(task.init, jax.random.key(0))
        return state.unflatten(self._arrays, {"variables": shapes})["variables"]


def predictor_of(run: Run, ensemble: Sequence[Run] = ()) -> Predictor:
    """What `Run.predict` calls. The command line streams from it."""
    others = tuple(ensemble)
    if others and others not in run._ensembles:
        run._ensembles[others] = run._predictor.joined_with([other._predictor for other in others])
    return run._ensembles[others] if others else run._predictor


def find_checkpoint(path: PathLike) -> tuple[epath.Path, str] | None:
    """The run folder and step, if `path` is a run (its latest) or one of its checkpoints, or links there."""
    place = epath.Path(path if storage.is_remote(path) else os.path.realpath(path))
    if place.parent.name == "checkpoints" and place.name.isdecimal():
        return place.parent.parent, place.name
    return (place, "latest") if place.is_dir() and (place / "config.json").exists() else None


def load(path: PathLike, *, step: int | str | None = None, mesh: MeshLike = None) -> Run:
    """Opens a run folder.

    Args:
      step: A number, `"latest"` or `"best"`. By default the best if there is one, or else the latest.
      mesh: Such as `"data=2,model=4"`. By default every visible device takes a share of the rows.
    """
    console.show_logs()
    return Run(path, step, mesh)
