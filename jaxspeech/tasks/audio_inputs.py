"""The audio that a predictor is given: files, folders and arrays."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxspeech.audio import files
from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam

Clip = tuple[str | None, np.ndarray]
"""A file's name, or None for an array, and its int16 samples."""


@dataclasses.dataclass(frozen=True)
class AudioOptions(Group):
    """Runs that take audio."""

    batch_size: int = hparam(64, "Clips taken at once.", least=1)
    sample_rate: int | None = hparam(None, "Rate of arrays given in Python, if not the model's.", least=1)


def given(inputs: Any, rate: int, options: AudioOptions) -> Iterator[Clip]:
    """A path or an array, or several. Folders are searched, and an unusable input raises."""
    single = isinstance(inputs, str | os.PathLike) or hasattr(inputs, "shape")
    for item in [inputs] if single else inputs:
        if isinstance(item, str | os.PathLike):
            yield from ((name, files.read(name, rate)) for name in files.search(os.fspath(item)))
        else:
            yield None, files.from_array(np.asarray(item), options.sample_rate or rate, rate)


class Files:
    """The readable clips of a command line's paths. Once they are read, `failures` has the others."""

    def __init__(self, paths: Sequence[str], rate: int, options: AudioOptions) -> None:
        if options.sample_rate:
            raise UserError("decode hparam 'sample_rate' is for arrays in Python; a file tells its own rate")
        if not paths:
            raise UserError("name the audio files or folders to read")
        self._paths, self._rate = paths, rate
        self.failures: list[UserError] = []

    def __iter__(self) -> Iterator[Clip]:
        for path in self._paths:
            for name in self._attempt(files.search, path) or ():
                if (samples := self._attempt(files.read, name, self._rate)) is not None:
                    yield name, samples

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except UserError as error:
            self.failures.append(error)
            return None
