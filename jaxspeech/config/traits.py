"""What a model declares about its parameters and hparams, so that the trainer need not guess from names."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import jax


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Traits:
    """Facts about a model for sharding and optimising it. A module sets them as its class attribute `traits`.

    Every field is optional. Parameters are named by any run of their dotted path, with shell wildcards:
    `"attention.*.kernel"` matches `stack.layers.attention.query.kernel`.

    >>> traits = Traits(axes={"up.kernel": ("embed", "feed_forward")}, stacked=("blocks",))
    >>> traits.axes_of("blocks.up.kernel"), traits.is_stacked("blocks.up.kernel")
    (('embed', 'feed_forward'), True)

    Attributes:
      axes: Names for the last axes of parameters. `heads`, `feed_forward` and `vocabulary` are divided over
        the mesh's `model` axis.
      stacked: Parameters whose first axis counts equal layers, as `nn.scan` makes them.
      matrices: Parameters that the optimiser `muon` orthogonalises. By default those of Flax's own layers.
      tables: Embedding tables, which the optimiser `caffe2_sgd` clips as a group of their own.
      must_divide: Hparams that the size of the mesh's `model` axis must divide.
      width: The hparam that is the model's width, for the `noam` schedule.
      shares_sources: Whether `EncoderDecoder.step` takes one encoded source for all of its hypotheses.
      caches: Whether `EncoderDecoder.encode` also takes the most steps that will follow, to size a cache.
    """

    axes: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    stacked: tuple[str, ...] = ()
    matrices: tuple[str, ...] = ("kernel",)
    tables: tuple[str, ...] = ()
    must_divide: tuple[str, ...] = ()
    width: str | None = None
    shares_sources: bool = False
    caches: bool = False

    def axes_of(self, name: str) -> tuple[str, ...]:
        return next((axes for pattern, axes in self.axes.items() if matches(name, [pattern])), ())

    def is_stacked(self, name: str) -> bool:
        return matches(name, self.stacked)


NO_TRAITS = Traits()


def traits_of(model: Any) -> Traits:
    """Of a module, its class, or a `functools.partial` of its class."""
    return getattr(getattr(model, "func", model), "traits", NO_TRAITS)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(f".{name}.", f"*.{pattern}.*") for pattern in patterns)


def name_of(path: Any) -> str:
    """The dotted name of a place in a pytree."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def map_named(function: Callable[..., Any], *trees: Any) -> Any:
    """`jax.tree.map`, with each leaf's dotted name as the first argument."""
    return jax.tree.map_with_path(lambda path, *leaves: function(name_of(path), *leaves), *trees)
