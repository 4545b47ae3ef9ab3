"""A trained run, opened for evaluation and prediction."""

import copy
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxspeech import console, pretrained, storage
from jaxspeech.config.hparams import HParams, Overrides
from jaxspeech.data.batches import Split, is_evaluation
from jaxspeech.decoding.detection import DetectionHParams
from jaxspeech.errors import UserError
from jaxspeech.parallel import hosts
from jaxspeech.parallel.devices import MeshLike
from jaxspeech.recipes.catalogue import model_name
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import Opened
from jaxspeech.runs.published import open_run
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import Task, Variables
from jaxspeech.tasks.keywords.detector import Detector, Thresholds
from jaxspeech.tasks.serving import Weights
from jaxspeech.training.metrics import Row
from jaxspeech.training.state import check_fit, flatten, parameter_count

log = logging.getLogger(__name__)


class Run:
    """A trained model: one checkpoint of a run folder. Get one from `train`, `load` or `import_run`.

    >>> run = load("pretrained")
    >>> type(run.model).__name__, sorted(run.variables)
    ('CausalConv', ['params'])
    >>> halved = run.with_variables(jax.tree.map(lambda x: x / 2, run.variables)).save("halved")
    >>> halved.path.name
    'halved'

    Attributes:
      path: The run folder.
      step: The checkpoint's step.
      hparams: Every hparam by name.
      metrics: The figures that can choose its best checkpoint, each with `"min"` or `"max"`.
    """

    def __init__(self, path: PathLike, step: int | str | None = None, mesh: MeshLike = None) -> None:
        self._opened = open_run(path, step, mesh)
        self.path, self.step = self._opened.path, self._opened.step
        self.hparams = self._opened.config.hparams.values()
        self.metrics = self._opened.config.goals

    def __repr__(self) -> str:
        own, metric = self._opened, self.hparams["best_metric"]
        facts = [f"{parameter_count(jax.eval_shape(own.task.init, jax.random.key(0))):,} parameters"]
        facts += [
            f"{row['split']} {metric} {row[metric]:.4g}"
            for row in self.history()
            if own.is_stored and row["step"] == self.step and is_evaluation(row) and metric in row
        ][-1:]
        facts.append("with variables that are not saved" if own.is_changed else f"in {own.name}")
        return f"<Run of {own.config.model} on {own.config.problem}, step {self.step}, {', '.join(facts)}>"

    @property
    def model(self) -> Any:
        """The Flax module, with the hparams of evaluation and in float32. Apply it to `variables`."""
        return self.task.model

    @property
    def task(self) -> Task:
        """What joins the model to its data. For keywords, `task.features(waveform)` is the model's input.

        Runs with equal hparams share it, so do not change it.
        """
        return self._opened.task

    @property
    def variables(self) -> Variables:
        """The model's Flax collections, such as `params`, on the devices."""
        return self._opened.variables

    @property
    def tokenizer(self) -> Any:
        """For a run on text, what has `encode(text)` to give ids and `decode(ids)`. Otherwise None."""
        return self.task.tokenizer

    def with_variables(self, variables: Variables) -> "Run":
        """This run with other variables of the same shapes. Nothing is written until you `save` it."""
        arrays, own = flatten(variables), self._opened
        try:
            check_fit(arrays, own.arrays)
        except UserError as error:
            raise UserError(f"the variables must be shaped like run.variables: {error}") from None
        fetched = {name: np.array(x, own.arrays[name].dtype) for name, x in own.devices.fetch(arrays).items()}
        for name in (name for name, array in fetched.items() if not np.isfinite(array).all()):
            raise UserError(f"{name} has values that are not finite")
        changed = copy.copy(self)
        changed._opened = own.with_arrays(fetched)
        return changed

    def save(self, output_dir: PathLike) -> "Run":
        """Writes these variables as a new run, and opens that. If trained further, its optimiser is fresh."""
        folder = RunFolder(output_dir)
        with hosts.together():
            if hosts.is_chief():
                folder.refuse_existing_run()
                self._opened.save(folder)
        return Run(folder.path, mesh=self._opened.devices.mesh)

    def history(self) -> list[Row]:
        """The rows of `metrics.jsonl`, with those of any evaluation from another process."""
        return self._opened.history()

    def evaluate(
        self,
        split: Split = "valid",
        *,
        data_dir: PathLike | None = None,
        data: Any = None,
        hparams: Overrides = None,
        decode_hparams: Overrides = None,
        eval_steps: int | None = None,
    ) -> dict[str, Any]:
        """Scores a whole split, or its first `eval_steps` batches.

        Args:
          data_dir: By default, where the run was trained from, if the same data is still there.
          data: In place of `data_dir`, examples as `train` takes them. A plain list is scored whole.
          hparams: Changes for this evaluation. They must fit the weights.
          decode_hparams: For the metrics that need decoding.
        """
        scores, _ = self._opened.evaluator(split, hparams, eval_steps, data_dir=data_dir, data=data)
        return scores(self._opened, decode_hparams)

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

        A run of Whisper takes what `transcribe` does, and its results are `Transcript`s.

        In a run of several problems, the decode hparam `problem_idx` chooses one; by default the first.
        """
        predictor, rest = self._opened.predictor(decode_hparams, tuple(map(opened, ensemble)))
        return predictor.predict(inputs, rest)

    def transcribe(self, audio: Any, **options: Any) -> Any:
        """Turns speech into text, with a run of Whisper.

        Args:
          audio: A file of any length, or an array of samples. Or a folder, or a list of files and arrays.
          options: `language`, `task` (`"translate"` writes English), `prompt`, `beam_size`, `find_speech`,
            `batch_size`, `precision`, and the `sample_rate` of arrays.

        Returns:
          A `Transcript`; or for a folder or a list, a list of them.
        """
        transcriber, rest = self._opened.transcriber(options)
        found = transcriber.predict(audio, rest)
        is_file = isinstance(audio, str | os.PathLike) and not storage.as_path(audio).is_dir()
        return found[0] if is_file or hasattr(audio, "shape") else found

    def detector(
        self, threshold: Thresholds = None, *, words: Sequence[str] | None = None, hparams: Overrides = None
    ) -> Detector:
        """Listens for a keyword run's words in a stream.

        Args:
          threshold: The least score that fires, or a dictionary of those for some words. By default the one
            that the run has stored.
          words: Those to listen for. By default all.
          hparams: Changes to `hop_ms`, `smoothing` or `refractory_ms`.
        """
        own = self._opened
        changes = HParams([DetectionHParams()]).resolve(hparams)
        variables = own.task.for_problem(own.on_host(), 0)
        detector = own.task.detector(variables, threshold, words)
        if "false_alarms_per_hour" in changes:
            raise UserError("give false_alarms_per_hour to `train`, which chooses the threshold for it")
        if changes:
            detector = own.make_task(own.config.for_evaluation(changes)).detector(variables, threshold, words)
        least = detector.threshold
        if threshold is None and not own.calibration:
            log.info("the threshold is %g, as the run stores none; `train` chooses one on negatives", least)
        elif threshold is None and (changes or own.calibration.get("step") != self.step):
            log.warning("the threshold %g was chosen for another checkpoint or other hparams", least)
        return detector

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
        predictor, rest = self._opened.predictor(options)
        return predictor.generate(prompt, length, rest)

    def export(
        self,
        format: str,
        output: PathLike,
        *,
        problem_idx: int = 0,
        quantize: str | None = None,
        data_dir: PathLike | None = None,
    ) -> epath.Path:
        """Writes a folder for serving without jaxspeech, having checked what is in it against the run.

        Args:
          format: `stablehlo`, `onnx` or `saved_model` for functions that hold their weights. Or `safetensors`
            for the weights alone, by dotted name, beside the hparams and the labels or vocabulary. For
            Whisper, that is a folder that transformers loads.
          problem_idx: Which of the run's problems, if it has several.
          quantize: `int8` makes a keyword run's ONNX files smaller. They are scored first.
          data_dir: The data to score those on. By default, where the run was trained from.
        """
        from jaxspeech.export.writing import check_available, write, write_weights
        from jaxspeech.runs.quantizing import rounding

        own, config = self._opened, self._opened.config
        variables = own.task.for_problem(own.on_host(), own.check_problem_idx(problem_idx))
        about = {"model": config.model, "problem": list(config.members())[problem_idx], "step": self.step}
        check_available(format)
        if data_dir and not quantize:
            raise UserError("an export needs no data_dir, unless it is to quantize")
        rounded = rounding(own, variables, quantize, format, data_dir) if quantize else None
        if format == "safetensors":
            plain = Weights(flatten(variables), {**own.assets, "hparams": self.hparams})
            return write_weights(own.task.weights(variables) or plain, storage.absolute(output), about)
        return write(own.task.serving(variables), format, storage.absolute(output), about, rounded)


def opened(run: Run) -> Opened:
    """What is behind a run, for the package's own use."""
    return run._opened


def as_run(run: "Run | PathLike", mesh: MeshLike = None) -> Run:
    """A run itself, a run folder at its best checkpoint, or one of its `checkpoints/<step>`."""
    if isinstance(run, Run):
        return run
    path, step = find_checkpoint(pretrained.resolve(run)) or (run, None)
    return load(path, step=None if step == "latest" else step, mesh=mesh)


def find_checkpoint(path: PathLike) -> tuple[epath.Path, str] | None:
    """The run folder and step, if `path` is a run (its latest) or one of its checkpoints, or links there."""
    named = storage.absolute(path)
    place = named if storage.is_remote(path) else epath.Path(os.path.realpath(named))
    for each in (named, place):  # The name comes first, so that a link inside a run is not followed.
        if each.parent.name == "checkpoints" and each.name.isdecimal():
            return each.parent.parent, each.name
    return (place, "latest") if place.is_dir() and (place / "config.json").exists() else None


def load(path: PathLike, *, step: int | str | None = None, mesh: MeshLike = None, model: Any = None) -> Run:
    """Opens a run, or a trained model as one.

    Args:
      path: A run folder; `"pretrained"`, for the keyword model that ships in the package; a Whisper on the
        Hugging Face Hub, such as `"hf:openai/whisper-tiny"`; or a folder of one that transformers saved.
      step: A number, `"latest"` or `"best"`. By default the best if there is one, or else the latest.
      mesh: Such as `"data=2,model=4"`. By default every visible device takes a share of the rows.
      model: The Flax module that `train` was given, if it was given one in another process.
    """
    console.show_logs()
    if model is not None:
        stored = RunFolder(pretrained.resolve(path)).read_config()
        model_name(model, str(stored.get("problem")), str(stored.get("model")))
    return Run(path, step, mesh)
