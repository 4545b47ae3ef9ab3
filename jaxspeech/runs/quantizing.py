"""Scoring a keyword run's rounded export against the run, before it is written."""

import itertools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxspeech import pretrained
from jaxspeech.audio import files
from jaxspeech.errors import UserError, unknown_name
from jaxspeech.export.writing import Loaded, Rounding
from jaxspeech.ops.padding import pad_rows
from jaxspeech.runs.opened import Opened
from jaxspeech.storage import PathLike
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.keywords.task import Classification
from jaxspeech.tasks.text_inputs import groups

log = logging.getLogger(__name__)

_MOST_CLIPS, _STAND_INS, _ROWS = 2000, 60, 16
_MOST_LOSS, _LEAST_AGREEMENT = 0.01, 0.9


def rounding(
    run: Opened, variables: Variables, quantize: str, format: str, data_dir: PathLike | None
) -> Rounding:
    """Reads the validation clips. A run that comes without data is compared on synthesised speech."""
    if quantize != "int8":
        raise unknown_name("way to quantize", quantize, ["int8"])
    if format != "onnx" or not isinstance(run.task, Classification):
        raise UserError("int8 is for a keyword run in the format onnx")
    task, truths = run.task, list[int]()
    if data_dir or run.config.data_dir:
        examples = itertools.islice(
            next(iter(run.problem(data_dir).parts.values())).examples("valid"), _MOST_CLIPS
        )
        pairs = [(example.input, task.labels.index(example.reference)) for example in examples]
        if not pairs:
            raise UserError(f"{data_dir or run.config.data_dir} has no valid split to score the export on")
        audio, truths = np.stack([clip for clip, _ in pairs]), [label for _, label in pairs]
    else:
        log.warning("the run has no data, so int8 is only compared on synthesised speech; give a data_dir")
        speech = files.read(pretrained.SPEECH / "synthesised_0.opus", task.clip.sample_rate)[:, 0]
        audio = np.resize(speech, (_STAND_INS, task.clip.clip_samples))

    def labels(logits: Callable[[np.ndarray], Any]) -> np.ndarray:
        found = [logits(pad_rows(np.stack(batch), _ROWS)) for batch in groups(audio, _ROWS)]
        return np.concatenate(found).argmax(1)[: len(audio)]

    def score(loaded: Loaded) -> Mapping[str, Any]:
        exact = labels(lambda x: jax.jit(task.logits)(variables, x))
        rounded = labels(lambda x: loaded["classify"](waveform=x / np.float32(32768))["logits"])
        scores = {"clips": len(audio), "agreement": float(np.mean(exact == rounded))}
        told = f"int8 gives the run's own label for {scores['agreement']:.1%} of {len(audio)} clips"
        lost = 0
        if truths:
            scores |= {"accuracy": np.mean(rounded == truths), "float_accuracy": np.mean(exact == truths)}
            told += (
                f", and has an accuracy of {scores['accuracy']:.1%} against {scores['float_accuracy']:.1%}"
            )
            lost = np.sum(exact == truths) - np.sum(rounded == truths)
        if scores["agreement"] < _LEAST_AGREEMENT or lost > max(_MOST_LOSS * len(audio), 1):
            raise UserError(f"{told}. That is too far off, so nothing was written; export without quantize")
        log.info("%s", told)
        return scores

    return Rounding(jax.tree.leaves(variables["params"]), score)
