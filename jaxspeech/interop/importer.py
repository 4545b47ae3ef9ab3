"""What the importers share: reading tensors by name, and fitting them to a model's variables."""

import abc
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from etils import epath

from jaxspeech.batches import Assets
from jaxspeech.errors import UserError, abridged
from jaxspeech.hparams import HParams
from jaxspeech.text.reading import open_bytes

Take = Callable[[str, tuple[int, ...]], np.ndarray]
"""Gives the original's tensor of that name, having checked that it has that shape."""


class Importer(abc.ABC):
    """One original program's checkpoint.

    Attributes:
      faithful_set: The hparams set to use unless the user names one.
      slots: For each field of the optimiser's state, what the original adds to a variable's name.
      tensors: The checkpoint's arrays, by the original's names.
      settings: What an `.npz` file holds as `config`, by the original's names.
      problem: The problem that the run will have.
      hparams: What the checkpoint tells.
    """

    faithful_set: ClassVar[str]
    slots: ClassVar[Mapping[str, str]] = {}
    tensors: dict[str, np.ndarray]
    problem: str
    hparams: dict[str, Any]

    def __init__(self, source: epath.Path, data_dir: epath.Path | None) -> None:
        self.source, self.data_dir = source, data_dir
        self.settings: dict[str, Any] = {}
        if source.suffix != ".npz":
            self.tensors = self.read(source)
            return
        arrays = read_npz(source)
        self.tensors = below(arrays, "weights/")
        try:
            self.settings = dict(json.loads(str(arrays.get("config", "{}"))))
        except (ValueError, TypeError):
            raise UserError(f"the entry `config` of {source} is not a JSON object") from None

    @abc.abstractmethod
    def read(self, source: epath.Path) -> dict[str, np.ndarray]:
        """The tensors of a checkpoint in the original's own format."""

    @abc.abstractmethod
    def assets(self, hparams: HParams) -> Assets:
        """The labels or vocabularies."""

    @abc.abstractmethod
    def fetch(self, path: tuple[str, ...], shape: tuple[int, ...], take: Take) -> np.ndarray:
        """The variable at `path` below its collection, from the original's tensors."""

    def is_weight(self, name: str) -> bool:
        """Whether it would be an error to leave this tensor unused."""
        return "/" in name and not name.endswith(tuple(self.slots.values()))

    @property
    def step(self) -> int:
        return int(self.tensors.get("global_step", 0))

    def shape(self, name: str, rank: int) -> tuple[int, ...]:
        if name not in self.tensors:
            raise UserError(
                f"{self.source} has no tensor {name}; is it this format's checkpoint, with these hparams?"
            )
        if self.tensors[name].ndim != rank:
            raise UserError(
                f"{name} in {self.source} has shape {self.tensors[name].shape}, but needs {rank} axes"
            )
        return self.tensors[name].shape

    def convert(self, like: Any, tensors: Mapping[str, np.ndarray] | None = None) -> Any:
        """Fills `like`, a dictionary of collections, from the checkpoint or from `tensors` named as in it."""
        source, used = self.tensors if tensors is None else tensors, set()

        def take(name: str, shape: tuple[int, ...]) -> np.ndarray:
            if name not in source:
                raise UserError(
                    f"{self.source} has no tensor {name}, which these hparams need with shape {shape}"
                )
            if source[name].shape != shape:
                raise UserError(
                    f"{name} has shape {source[name].shape} in {self.source}, but these hparams need {shape}"
                )
            if not np.isfinite(source[name]).all():
                raise UserError(f"{name} in {self.source} has values that are not finite")
            used.add(name)
            return source[name].astype(np.float32)

        filled = jax.tree.map_with_path(
            lambda path, x: self.fetch(tuple(k.key for k in path[1:]), x.shape, take), like
        )
        if unused := [name for name in source if self.is_weight(name) and name not in used]:
            raise UserError(f"these hparams have no place for {abridged(unused, 3)} of {self.source}")
        return filled

    def optimizer_slots(self, params: Any) -> dict[str, Any]:
        """The optimiser's moments, shaped like `params`, where the checkpoint has them."""
        found = {}
        for field, suffix in self.slots.items():
            if slot := {
                name.removesuffix(suffix): x for name, x in self.tensors.items() if name.endswith(suffix)
            }:
                found[field] = self.convert({"params": params}, slot)["params"]
        return found


def read_npz(path: epath.Path) -> dict[str, np.ndarray]:
    with open_bytes(path) as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError) as error:
            raise UserError(f"{path} is truncated, or not an .npz file of plain arrays: {error}") from None


def below(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, less that start."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
