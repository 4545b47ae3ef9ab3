"""Labelling audio files and arrays with a trained classifier."""

import csv
import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxspeech.audio import clips, files
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.batches import pad_rows, power_of_two
from jaxspeech.devices import Devices
from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, Overrides, hparam
from jaxspeech.tasks.base import Predictor, Variables, decode_options


@dataclasses.dataclass(frozen=True)
class LabelOptions(Group):
    """Keyword runs."""

    batch_size: int = hparam(64, "Clips labelled at once.", least=1)
    sample_rate: int | None = hparam(None, "Rate of arrays given in Python, if not the model's.", least=1)


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The likeliest label of one clip. `fname` is None for an array."""

    fname: str | None
    label: str
    probability: float
    probabilities: dict[str, float] = dataclasses.field(repr=False)


Clip = tuple[str | None, np.ndarray]


class Labeller(Predictor):
    def __init__(
        self,
        logits: Callable[..., jax.Array],
        variables: Variables,
        devices: Devices,
        labels: Sequence[str],
        clip: ClipHParams,
    ) -> None:
        self._probabilities = devices.jit(lambda variables, audio: jax.nn.softmax(logits(variables, audio)))
        self._variables, self._devices, self._labels, self._clip = variables, devices, labels, clip

    def predict(self, inputs: Any, options: Overrides) -> list[Labelled]:
        """Takes a path or an array, or several. Folders are searched."""
        chosen = decode_options(LabelOptions(), options)
        single = isinstance(inputs, str | os.PathLike) or hasattr(inputs, "shape")

        def read() -> Iterator[Clip]:
            rate = self._clip.sample_rate
            for item in [inputs] if single else inputs:
                if isinstance(item, str | os.PathLike):
                    yield from ((name, files.read(name, rate)) for name in _search(os.fspath(item)))
                else:
                    yield None, files.from_array(np.asarray(item), chosen.sample_rate or rate, rate)

        return list(self._label(read(), chosen.batch_size))

    def lines(self, paths: Sequence[str], options: Overrides) -> Iterator[str | UserError]:
        chosen = decode_options(LabelOptions(), options)
        if chosen.sample_rate:
            raise UserError("decode hparam 'sample_rate' is for arrays in Python; a file tells its own rate")
        if not paths:
            raise UserError("name the audio files or folders to label")
        failures: list[UserError] = []

        def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return action(*arguments)
            except UserError as error:
                failures.append(error)
                return None

        names = (name for path in paths for name in attempt(_search, path) or ())
        read = ((name, attempt(files.read, name, self._clip.sample_rate)) for name in names)
        yield csv_line("fname", "label", "probability")
        for result in self._label((clip for clip in read if clip[1] is not None), chosen.batch_size):
            yield csv_line(result.fname, result.label, f"{result.probability:.6f}")
        yield from failures

    def _label(self, recordings: Iterable[Clip], batch_size: int) -> Iterator[Labelled]:
        fitted = ((name, clips.fit(samples, self._clip.clip_samples)) for name, samples in recordings)
        rows = 0
        while batch := list(itertools.islice(fitted, batch_size)):
            names, audio = zip(*batch, strict=True)
            rows = rows or min(batch_size, power_of_two(len(batch)))  # One shape for a call.
            placed = self._devices.put_rows(pad_rows(np.stack(audio), rows))
            for name, row in zip(
                names, np.asarray(self._probabilities(self._variables, placed)), strict=False
            ):
                every = dict(zip(self._labels, row.tolist(), strict=True))
                yield Labelled(name, self._labels[row.argmax()], float(row.max()), every)


def _search(path: str) -> list[str]:
    folder = epath.Path(path)
    if not folder.is_dir():
        return [path]
    found = [os.path.join(path, *file.parts[len(folder.parts) :]) for file in files.find(folder)]
    if not found:
        raise UserError(f"{path} has no audio files")
    return found


def csv_line(*fields: object) -> str:
    """Fields quoted as CSV needs, without a line ending."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
