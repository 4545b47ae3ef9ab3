"""Mixed precision, for any function and with no code in it.

The function is traced, and each product and convolution in the trace gets bfloat16 operands and a
float32 result. All else stays float32. Applied to a function that takes a gradient, this reaches
both passes, hand-written ones too; casts in a model would leave the backward products in float32.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxspeech.hparams import Group, hparam
from jaxspeech.ops import rows_product

T = TypeVar("T")
Precision = Literal["float32", "bfloat16"]

_PRODUCTS = (core.primitives.dot_general_p, core.primitives.conv_general_dilated_p)
_UNSPECIFIED = (None, (jax.lax.Precision.DEFAULT,) * 2)


@dataclasses.dataclass(frozen=True)
class PrecisionHParams(Group):
    """Arithmetic in training and evaluation."""

    precision: Literal["auto", "float32", "bfloat16"] = hparam(
        "auto",
        "Of the products' operands. `auto` is bfloat16 where the hardware gains by it.",
        may_change=True,
    )


def computed_in(precision: Precision, function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with its products in `precision`. Apply it outside `jax.grad` and inside `jax.jit`.

    A product that asks for `precision="highest"`, or is under that `jax.default_matmul_precision`,
    stays float32.
    """

    def call(*arguments: Any, **options: Any) -> T:
        bound = functools.partial(function, *arguments, **options)
        with jax.default_matmul_precision(precision):
            if precision == "float32":
                return bound()
            traced, shapes = jax.make_jaxpr(bound, return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(_narrowed(traced))())

    return call


def as_operand(x: jax.Array) -> jax.Array:
    """`x` as a product would take it here. For rounding once before a loop, or before a kernel."""
    return x.astype(jnp.bfloat16) if jax.config.values["jax_default_matmul_precision"] == "bfloat16" else x


def _narrowed(part: Any) -> Any:
    """A jaxpr, or a parameter of an equation, which may hold jaxprs: a loop's body, or branches."""
    if type(part) is tuple:
        return tuple(map(_narrowed, part))
    if isinstance(part, core.Jaxpr):
        return part.replace(eqns=[new for equation in part.eqns for new in _rewritten(equation)])
    if isinstance(part, core.ClosedJaxpr):
        return part.replace(jaxpr=_narrowed(part.jaxpr))
    return part


def _rewritten(equation: Any) -> list[Any]:
    if equation.primitive.name == "pallas_call":  # A kernel takes its operands through `as_operand`.
        return [equation]
    if equation.primitive not in _PRODUCTS:
        return [equation.replace(params={name: _narrowed(x) for name, x in equation.params.items()})]
    if equation.params["precision"] not in _UNSPECIFIED or equation.outvars[0].aval.dtype != jnp.float32:
        return [equation]
    narrow = jnp.dtype(jnp.bfloat16)
    operands = [core.Var(x.aval.update(dtype=narrow, weak_type=False)) for x in equation.invars]
    casts = [
        equation.replace(
            primitive=core.primitives.convert_element_type_p,
            invars=[wide],
            outvars=[operand],
            params={"new_dtype": narrow, "weak_type": False, "sharding": None},
        )
        for wide, operand in zip(equation.invars, operands, strict=True)
    ]
    params = {**equation.params, "preferred_element_type": jnp.dtype(jnp.float32)}
    primitive = rows_product.primitive if rows_product.stands_for(equation) else equation.primitive
    return [*casts, equation.replace(primitive=primitive, invars=operands, params=params)]
