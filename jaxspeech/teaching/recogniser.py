"""The phone recognisers as teaching uses them. The careful one is Whisper tiny's encoder, adapted."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from safetensors.numpy import load_file

from jaxspeech import pretrained
from jaxspeech.audio import clips
from jaxspeech.audio.whisper_window import POSITION_SAMPLES
from jaxspeech.models.phone_recogniser import (
    LONGEST_WINDOW,
    OUTPUT_SAMPLES,
    CarefulRecogniser,
    Phones,
    QuickRecogniser,
    RecogniserHParams,
)
from jaxspeech.models.transformer.layers import merge_lora
from jaxspeech.ops.padding import pad_rows
from jaxspeech.runs.published import Published

WHISPER = "hf:openai/whisper-tiny"
_BLOCK, _ROWS = 500 * OUTPUT_SAMPLES, 8


def whisper_encoder() -> dict[str, np.ndarray]:
    """The encoder's variables, by their dotted names in `CarefulRecogniser`."""
    arrays = {name: x for name, x in Published(WHISPER).arrays.items() if ".encoder." in name}
    positions = "constants.encoder.positions"
    return arrays | {positions: arrays[positions][: LONGEST_WINDOW // POSITION_SAMPLES]}


class Recognisers:
    """Both, with their variables, which stay as they are. They take int16, and give NumPy's arrays."""

    def __init__(self, hparams: RecogniserHParams, quick: Any, careful: Any) -> None:
        self.hparams, self.variables = hparams, jax.device_put({"quick": quick, "careful": careful})

    def quick(self, recordings: Sequence[np.ndarray]) -> list[Phones]:
        """They are heard in turn, as one stream. Each makes a whole number of outputs."""
        if not recordings:
            return []
        model, samples = QuickRecogniser(self.hparams), np.concatenate(recordings)
        memory, parts = model.initial_memory(1), []
        for start in range(0, len(samples), _BLOCK):
            heard, memory = _apply(
                model, self.variables["quick"], clips.window(samples, start, _BLOCK)[None], memory
            )
            parts.append(heard)
        bounds = np.cumsum([len(x) // OUTPUT_SAMPLES for x in recordings])
        split = (np.split(np.concatenate(x, axis=1)[0], bounds)[:-1] for x in zip(*parts, strict=True))
        return [Phones(*own) for own in zip(*split, strict=True)]

    def careful(self, windows: Sequence[np.ndarray]) -> list[Phones]:
        """They have one length, and each is heard on its own."""
        model, found = CarefulRecogniser(self.hparams), list[Phones]()
        for first in range(0, len(windows), _ROWS):
            heard = _apply(
                model, self.variables["careful"], pad_rows(np.stack(windows[first : first + _ROWS]), _ROWS)
            )
            found += map(Phones, *jax.device_get(heard))
        return found[: len(windows)]

    def careful_throughout(self, samples: np.ndarray, window: int) -> Phones:
        """The outputs for a recording of any length, each from the middle of a window."""
        edge = window // OUTPUT_SAMPLES // 6
        step, count = window - 2 * edge * OUTPUT_SAMPLES, len(samples) // OUTPUT_SAMPLES
        padded = np.pad(samples, (edge * OUTPUT_SAMPLES, 0))
        heard = self.careful([clips.window(padded, start, window) for start in range(0, len(samples), step)])
        return Phones(
            *(np.concatenate([x[edge:-edge] for x in own])[:count] for own in zip(*heard, strict=True))
        )


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: Any, variables: Any, audio: jax.Array, *memory: Any) -> Any:
    with jax.default_matmul_precision("float32"):
        return model.apply(variables, audio / 32768, *memory)


def load() -> Recognisers:
    """Those that ship. Whisper is downloaded on the first call."""

    def variables(name: str, base: dict[str, np.ndarray]) -> Any:
        shipped = {
            key: x.astype(np.float32)
            for key, x in load_file(pretrained.PHONES / f"{name}.safetensors").items()
        }
        return merge_lora(traverse_util.unflatten_dict(base | shipped, sep="."))

    return Recognisers(RecogniserHParams(), variables("quick", {}), variables("careful", whisper_encoder()))
