"""Choosing what a layer keeps for its backward pass.

Left alone, JAX keeps every intermediate value: the float32 insides of each norm and softmax, every
dropout mask, and attention's position scores. All are cheaper to compute again than to store.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

_KEPT = "kept"
_FUSED_ATTENTION = ("dot_product_attention_fwd", "pallas_call")


def keep(arrays: Any) -> Any:
    """The identity. It marks arrays that `keeping_products` must not compute again."""
    return checkpoint_name(arrays, _KEPT)


def _is_fused_attention(primitive: Any, *_: Any, **__: Any) -> bool:
    """These are known by their primitives, as JAX hides the statistics that cuDNN's backward pass needs."""
    return primitive.name.startswith(_FUSED_ATTENTION)


_policies = jax.checkpoint_policies
COSTLY = _policies.save_from_both_policies(
    _policies.dots_with_no_batch_dims_saveable,
    _policies.save_from_both_policies(_policies.save_only_these_names(_KEPT), _is_fused_attention),
)
"""The policy of `keeping_products`, for `nn.remat`."""


def keeping_products(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose gradient keeps its dense layers' products and its attention, and nothing else."""
    return jax.checkpoint(function, policy=COSTLY)
