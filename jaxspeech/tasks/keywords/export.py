"""A keyword model as functions of plain arrays."""

from typing import Any

import jax
import numpy as np

from jaxspeech.audio.features import FeatureHParams
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.keywords.detector import Detector
from jaxspeech.tasks.serving import Function, Serving


def serve(task: Any, variables: Variables) -> Serving:
    """One function labels clips, and one takes a step of detection."""

    def classify(waveform: jax.Array) -> dict[str, jax.Array]:
        logits = task.infer(variables, task.features(waveform))
        return {"logits": logits, "probabilities": jax.nn.softmax(logits)}

    def example(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {"waveform": rng.normal(0, 0.1, (rows, task.clip.clip_samples)).astype(np.float32)}

    # Rounding can turn a phase of +1 into -1, and the network sees that.
    tolerance = 0.05 if task.hparams[FeatureHParams].features == "amplitude_phase" else 1e-3
    functions = {"classify": Function(classify, example, tolerance=tolerance)}
    if not task.is_keyword.all():
        functions = {"detect": _step(task.detector(variables), tolerance), **functions}
    about = {**vars(task.clip), "threshold": task.threshold}
    return Serving(functions, {"labels": task.labels}, about, main="classify")


def _step(detector: Detector, tolerance: float) -> Function:
    """`Detector.step` as a function of plain arrays. An empty part of the state is left out."""
    shapes = {name: x for name, x in detector.initial_state()._asdict().items() if x.size}

    def detect(chunk: jax.Array, **parts: jax.Array) -> dict[str, jax.Array]:
        state = detector.initial_state(chunk.shape[0])._replace(**parts)
        state, heard = detector.portable_step(state, chunk)
        outputs = {name: x for name, x in heard._asdict().items() if x is not None}
        return outputs | {f"next_{name}": getattr(state, name) for name in shapes}

    def example(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        arrays = {}
        for name, x in shapes.items():
            arrays[name] = rng.uniform(0, 2 if x.ndim == 1 else 0.1, (rows, *x.shape[1:])).astype(x.dtype)
        return {"chunk": rng.normal(0, 0.1, (rows, detector.hop)).astype(np.float32)} | arrays

    return Function(detect, example, tolerance=tolerance)
