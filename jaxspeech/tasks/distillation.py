"""Learning from another model's probabilities as well as from the targets (Hinton et al., 2015)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.errors import UserError
from jaxspeech.ops.shapes import Array, Float
from jaxspeech.parallel.rows import Batch


@dataclasses.dataclass(frozen=True)
class DistillationHParams(Group):
    """Distillation, which `--distill_from` turns on."""

    distill_weight: float = hparam(0.5, "The teacher's share of the loss.", above=0, most=1)
    distill_temperature: float = hparam(2.0, "Both models' logits are divided by it.", above=0)


class Taught(NamedTuple):
    """What the step adds to a batch, as `teacher`."""

    logits: Float[Array, "... K"]
    hparams: DistillationHParams


def distilled(total: jax.Array, logits: Float[Array, "... K"], batch: Batch) -> jax.Array:
    """Blends a sum of losses with the divergence of the logits from those of the batch's `teacher`.

    It is (1 - w) total + w T^2 sum(weight KL(softmax(teacher / T), softmax(logits / T))), for the hparams
    `distill_weight` and `distill_temperature`. The factor T^2 keeps the gradient's size whatever T is.
    """
    teacher, own = batch["teacher"]
    if teacher.shape != logits.shape:
        raise UserError(f"the teacher's logits have the shape {teacher.shape}, and ours {logits.shape}")
    wanted, found = (
        jax.nn.log_softmax(x.astype(jnp.float32) / own.distill_temperature) for x in (teacher, logits)
    )
    terms = jnp.where(wanted > -jnp.inf, jnp.exp(wanted) * (wanted - found), 0)
    divergence = own.distill_temperature**2 * (batch["weight"] * terms.sum(-1)).sum()
    return (1 - own.distill_weight) * total + own.distill_weight * divergence
