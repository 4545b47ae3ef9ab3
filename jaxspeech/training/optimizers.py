"""Optimisers by name, as short optax chains."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.config.traits import NO_TRAITS, Traits, map_named, matches

OptimizerName = Literal["adamw", "muon", "tf_adam", "nesterov", "momentum", "sgd", "caffe2_sgd", "own"]


@dataclasses.dataclass(frozen=True)
class OptimizerHParams(Group):
    """The optimiser."""

    optimizer: OptimizerName = hparam(
        "adamw",
        "`nesterov` is the Kaggle CNN's, `tf_adam` Transformer-XL's, and `caffe2_sgd` seq2seq's. "
        "`own` stands for an optax optimiser given in Python.",
    )
    clip_gradients: float = hparam(
        1.0,
        "Largest global norm of the gradient; 0 for no limit.",
        least=0,
        aliases=("clip", "clip_grad_norm", "max_gradient_norm"),
    )
    weight_decay: float = hparam(0.0, "Decoupled decay of the arrays with two or more axes.", least=0)
    l2: float = hparam(0.0, "This times each parameter is added to its clipped gradient.", least=0)
    momentum: float = hparam(
        0.9, "Momentum, or Adam's first beta.", least=0, below=1, aliases=("optimizer_adam_beta1",)
    )
    adam_beta2: float = hparam(
        0.999, "Adam's second beta.", least=0, below=1, aliases=("optimizer_adam_beta2",)
    )
    adam_epsilon: float = hparam(1e-8, "Adam's epsilon.", above=0, aliases=("optimizer_adam_epsilon",))


@dataclasses.dataclass(frozen=True)
class WeightHParams(Group):
    """The weights, under any optimiser."""

    freeze: tuple[str, ...] = hparam(
        (),
        "Parts of the model that are not trained, such as `encoder`, `stack.layers.attention` or `*.bias`.",
    )
    ema_decay: float = hparam(
        0.0,
        "Decay of a moving average of the weights, which is then what is used; 0 for none.",
        least=0,
        below=1,
    )


@functools.cache
def make_optimizer(
    hparams: OptimizerHParams, dtype: DTypeLike = jnp.float32, traits: Traits = NO_TRAITS
) -> optax.GradientTransformationExtraArgs:
    """Clip, add the L2 term, take the direction, decay the weights, scale by the argument `learning_rate`.

    The links' names are part of the checkpoint format. `dtype` is that of Muon's products.
    """
    adam = hparams.momentum, hparams.adam_beta2, hparams.adam_epsilon
    kind = functools.partial(map_named, lambda name, _: "muon" if matches(name, traits.matrices) else "adam")
    optax_adam = optax.scale_by_adam(*adam)
    direction = {
        "adamw": optax_adam,
        "muon": optax.partition({"muon": scale_by_muon(dtype, traits), "adam": optax_adam}, kind),
        "tf_adam": scale_by_tf_adam(*adam),
        "nesterov": optax.trace(hparams.momentum, nesterov=True),
        "momentum": optax.trace(hparams.momentum),
        "sgd": optax.identity(),
        "caffe2_sgd": optax.identity(),
    }[hparams.optimizer]
    clip = optax.clip_by_global_norm(hparams.clip_gradients)
    if hparams.optimizer == "caffe2_sgd":
        clip = clip_in_two_groups(hparams.clip_gradients, traits)

    def decay(update: jax.Array, param: jax.Array) -> jax.Array:
        return update + hparams.weight_decay * param if param.ndim > 1 else update

    decays = optax.stateless(functools.partial(_by_layer, decay, traits))
    return optax.named_chain(
        ("clip", clip if hparams.clip_gradients else optax.identity()),
        ("l2", optax.add_decayed_weights(hparams.l2) if hparams.l2 else optax.identity()),
        ("direction", direction),
        ("decay", decays if hparams.weight_decay else optax.identity()),
        ("rate", _scale_by_given_rate()),
    )


def _scale_by_given_rate() -> optax.GradientTransformationExtraArgs:
    def update(updates: Any, state: Any, params: Any = None, *, learning_rate: Any, **_: Any) -> Any:
        return optax.scale_by_schedule(lambda _: -learning_rate).update(updates, state)

    return optax.GradientTransformationExtraArgs(optax.scale_by_schedule(jnp.ones_like).init, update)


def clip_in_two_groups(limit: float, traits: Traits) -> optax.GradientTransformationExtraArgs:
    """Caffe2's clipping: the embedding tables by the task's `embedding_norm` if any, the rest by theirs."""

    def update(grads: Any, state: Any, params: Any = None, *, embedding_norm: Any = None, **_: Any) -> Any:
        is_table = map_named(lambda name, _: matches(name, traits.tables), grads)
        pairs = list(zip(jax.tree.leaves(is_table), jax.tree.leaves(grads), strict=True))
        norms = [optax.tree.norm([x for kind, x in pairs if kind == group]) for group in (False, True)]
        norms[True] = norms[True] if embedding_norm is None else embedding_norm
        return jax.tree.map(lambda k, x: limit / jnp.maximum(norms[k], limit) * x, is_table, grads), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def scale_by_tf_adam(b1: float, b2: float, epsilon: float) -> optax.GradientTransformation:
    """TensorFlow's Adam: sqrt(1 - b2^t) / (1 - b1^t) * m / (sqrt(v) + epsilon).

    `optax.scale_by_adam` adds epsilon after the bias correction; this adds it before.
    """

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = state.count + 1
        mu = optax.tree.update_moment(gradients, state.mu, b1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, b2, 2)
        correction = jnp.sqrt(1 - b2**count) / (1 - b1**count)
        updates = jax.tree.map(lambda m, v: correction * m / (jnp.sqrt(v) + epsilon), mu, nu)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def scale_by_muon(dtype: DTypeLike, traits: Traits, momentum: float = 0.95) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024): Nesterov momentum, with each matrix made nearly orthogonal.

    The update has about the root mean square of Adam's (Liu et al., arXiv:2502.16982), so the
    two share a rate. `optax.contrib` has a Muon too, but its state is no stable format.

    The iteration only has to come near, so `dtype` may be bfloat16, which uses tensor cores.
    """

    def orthogonalise(update: jax.Array) -> jax.Array:
        matrix = update.reshape(-1, update.shape[-1])
        tall = matrix.shape[0] > matrix.shape[1]
        x = ((matrix.T if tall else matrix) / (jnp.linalg.norm(matrix) + 1e-12)).astype(dtype)
        for _ in range(5):  # A Newton-Schulz iteration, which drives the singular values towards 1.
            gram = x @ x.T
            x = (3.4445 * jnp.eye(len(x), dtype=dtype) - 4.7750 * gram + 2.0315 * gram @ gram) @ x
        return (x.T if tall else x).reshape(update.shape).astype(update.dtype) * 0.2 * max(x.shape) ** 0.5

    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(lambda updates, _: _by_layer(orthogonalise, traits, updates)),
    )


def _by_layer(function: Callable[..., jax.Array], traits: Traits, *trees: Any) -> Any:
    """`jax.tree.map`, with `function` seeing one layer of a stacked array at a time."""
    return map_named(
        lambda name, *arrays: (jax.vmap(function) if traits.is_stacked(name) else function)(*arrays), *trees
    )
