"""What a task hands to an exporter."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

BATCH = "batch"


class Function(NamedTuple):
    """A pure function of named arrays, each with the batch first, that holds its weights.

    Attributes:
      example: `example(rng, rows)` makes inputs, which give the shapes and check the artefact.
      free_axis: The name of the second axis of those inputs in which it may have any size.
      searches: Whether it loops for as long as its data decides.
      tolerance: How far an artefact may be from it, relative to its largest output.
    """

    call: Callable[..., Mapping[str, jax.Array]]
    example: Callable[[np.random.Generator, int], dict[str, np.ndarray]]
    free_axis: Mapping[str, str] = {}
    searches: bool = False
    tolerance: float = 1e-3

    def positional(self) -> Callable[..., Mapping[str, jax.Array]]:
        """`call` as it is exported: it takes the inputs in their order, and multiplies in full float32.

        At JAX's default precision, a GPU or TPU would round the factors of each product.
        """
        names = list(self.inputs())

        def call(*arrays: jax.Array) -> Mapping[str, jax.Array]:
            with jax.default_matmul_precision("float32"):
                return self.call(**dict(zip(names, arrays, strict=True)))

        return call

    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        """The inputs, with symbolic sizes."""
        scope = jax.export.SymbolicScope()
        return [
            jax.ShapeDtypeStruct(jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope), dtype)
            for shape, dtype in self.inputs().values()
        ]

    def inputs(self) -> dict[str, tuple[tuple[int | str, ...], np.dtype]]:
        """Each input's shape, with names for the free sizes, and its type."""
        described = {}
        for name, array in self.example(np.random.default_rng(0), 1).items():
            free = [BATCH, self.free_axis[name]] if name in self.free_axis else [BATCH]
            described[name] = (*free, *array.shape[len(free) :]), array.dtype
        return described


class Serving(NamedTuple):
    """`files` are labels or vocabularies, as `bytes` or for JSON. `about` is what else a caller needs.

    A file whose name has a suffix is written under that name, and must be `bytes`.
    `main` is the function that an export to a single file puts in that file.
    """

    functions: Mapping[str, Function]
    files: Mapping[str, Any]
    about: Mapping[str, Any]
    main: str | None = None


class Weights(NamedTuple):
    """Arrays for `model.safetensors`, with its `metadata`. `files` are as in `Serving`."""

    arrays: Mapping[str, Any]
    files: Mapping[str, Any]
    metadata: dict[str, str] | None = None
