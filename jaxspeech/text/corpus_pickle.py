"""Reads the `cache.pkl` of the original Transformer-XL, without running anything that it names.

Each allowed name maps to an inert stand-in, NumPy's too, and arrays are rebuilt from their bytes.
"""

import dataclasses
import io
import pickle
import pickletools
from typing import Any

import numpy as np
from etils import epath

from jaxspeech.errors import UserError
from jaxspeech.text.reading import open_bytes

DATASETS = ("ptb", "wt2", "wt103", "lm1b", "enwik8", "text8")


@dataclasses.dataclass(frozen=True)
class PickledCorpus:
    """`streams` has the splits that the pickle holds as ids; for lm1b that leaves out `train`."""

    dataset: str
    tokens: list[str]
    streams: dict[str, np.ndarray]


class _Inert:
    """Records how it was made."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """The original's counters and look-up tables are not needed."""


_ALLOWED = {
    *((module, "Corpus") for module in ("__main__", "data_utils")),
    ("vocabulary", "Vocab"),
    ("collections", "Counter"),
    ("collections", "OrderedDict"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *((f"numpy.{core}.multiarray", "_reconstruct") for core in ("core", "_core")),
    ("_codecs", "encode"),  # How Python 3 writes bytes under protocol 2.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _ALLOWED:
            raise UserError(
                f"it names {module}.{name}, which a Transformer-XL corpus has no need of; it was not run"
            )
        return type("Inert", (_Inert,), {})  # A class of its own, since a pickle can alter one.


def read(path: epath.Path) -> PickledCorpus:
    with open_bytes(path) as file:
        content = file.read()
    try:
        _check_sizes(content)
        corpus = _fields(_Unpickler(io.BytesIO(content), encoding="bytes").load())
        tokens = [_text(token) for token in _fields(corpus["vocab"])["idx2sym"]]
        streams = {
            split: _ids(corpus[split])
            for split in ("train", "valid", "test")
            if isinstance(corpus.get(split), _Inert)
        }
        dataset = _text(corpus["dataset"])
        if dataset not in DATASETS:
            raise UserError(f"its data set is {dataset!r}, and not one of {', '.join(DATASETS)}")
        if any(ids.size and not 0 <= ids.min() <= ids.max() < len(tokens) for ids in streams.values()):
            raise UserError("it has ids beyond its vocabulary")
    except UserError as error:
        raise UserError(f"refusing {path}: {error}") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(
            f"{path} is truncated, or not a Transformer-XL corpus ({type(error).__name__}: {error})"
        ) from None
    return PickledCorpus(dataset, tokens, streams)


def _check_sizes(content: bytes) -> None:
    """The unpickler allocates whatever a length or a memo index claims."""
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(content):
            raise ValueError("a size is larger than the file")


def _text(value: Any) -> str:
    if not isinstance(value, bytes | str):
        raise TypeError("a name is not text")
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _fields(instance: _Inert) -> dict[str, Any]:
    return {_text(name): value for name, value in instance.state.items()}


def _ids(array: _Inert) -> np.ndarray:
    _, _, dtype, _, raw = array.state
    code = _text(dtype.state[1]) + _text(dtype.arguments[0])
    if code[1:] not in ("i4", "i8"):
        raise TypeError("token ids are not integers")
    return np.frombuffer(raw.arguments[0].encode("latin-1") if isinstance(raw, _Inert) else raw, code)
