"""The product that sums over the rows of two bfloat16 matrices, as a kernel's gradient does.

XLA's CPU backend in JAX 0.10 has no bfloat16 kernel for it, and silently widens the operands. It also
folds a plain transpose back into the product. So this primitive stands in for `dot_general`, with the
same parameters, and only a CPU lowers it differently.
"""

import functools
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from jaxspeech.ops.fusion import alone

_dot_general = core.primitives.dot_general_p


def stands_for(equation: Any) -> bool:
    return (
        jax.__version_info__ < (0, 12)
        and equation.primitive is _dot_general
        and equation.params["dimension_numbers"] == (((0,), (0,)), ((), ()))
        and all(x.aval.ndim == 2 for x in equation.invars)
    )


def _transposed_first(left: jax.Array, right: jax.Array, **options: Any) -> jax.Array:
    """The result of a kernel's gradient is transposed next, which cancels the last transpose here."""
    options["dimension_numbers"] = ((1,), (0,)), ((), ())
    return alone(functools.partial(_dot_general.bind, **options), right.T, left).T


primitive = core.Primitive("rows_product")
primitive.def_impl(_dot_general.bind)
primitive.def_effectful_abstract_eval(_dot_general.abstract_eval)
mlir.register_lowering(primitive, mlir.lower_fun(_dot_general.bind, multiple_results=False))
mlir.register_lowering(primitive, mlir.lower_fun(_transposed_first, multiple_results=False), "cpu")
