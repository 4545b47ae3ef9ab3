"""The whole state of training as one pytree, and its flat form in a checkpoint."""

from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import numpy as np

from jaxspeech.errors import UserError, abridged


@flax.struct.dataclass
class TrainState:
    """Everything that the next step depends on, besides the seed.

    Attributes:
      step: Updates made so far.
      variables: The model's Flax collections.
      optimizer: The optax state.
      carry: The task's recurrent state, a row for each row of the batch.
      average: A moving average of `variables`, if one is kept.
      feedback: What steers the choice of batches, if anything does.
    """

    step: Any
    variables: Any
    optimizer: Any
    carry: Any
    average: Any = None
    feedback: Any = None

    @property
    def served(self) -> Any:
        """The variables that are evaluated and used."""
        return self.variables if self.average is None else self.average


def parameter_count(variables: Any) -> int:
    """Trainable values, of arrays or of their shapes."""
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten(tree: Any) -> dict[str, Any]:
    """Arrays by dotted name. Empty ones are left out, as Orbax cannot store them."""
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def unflatten(arrays: Mapping[str, np.ndarray], like: Any) -> Any:
    """The inverse of `flatten`. Refuses arrays that are missing, left over or of another shape."""

    def take(path: Any, wanted: Any) -> np.ndarray:
        name = name_of(path)
        if not wanted.size:
            return np.zeros(wanted.shape, wanted.dtype)
        if name not in arrays:
            raise UserError(f"these hparams need the array {name}, which the checkpoint lacks")
        if arrays[name].shape != wanted.shape:
            raise UserError(
                f"{name} has shape {arrays[name].shape} in the checkpoint, "
                f"but these hparams need {wanted.shape}"
            )
        return arrays[name].astype(wanted.dtype, copy=False)

    tree = jax.tree.map_with_path(take, like)
    if unused := sorted(arrays.keys() - flatten(like).keys()):
        raise UserError(f"these hparams have no place for the checkpoint's {abridged(unused, 3)}")
    return tree
