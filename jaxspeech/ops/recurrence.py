"""A scan over time whose weight gradients are one product each, after the loop.

Differentiating `lax.scan` adds a whole matrix to each kernel's gradient at every step, which costs
more memory traffic than the step itself. Here the loop only records what went into each product
and what came back, and the kernel's gradient is the product of those two stacks.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxspeech.ops import twins
from jaxspeech.ops.fusion import alone
from jaxspeech.ops.precision import as_operand

_FEW_ROWS = 64

Multiply = Callable[[str, jax.Array], jax.Array]
"""`multiply(name, x)` is `x @ kernels[name]`. A step calls it exactly once for each kernel."""

Step = Callable[[Multiply, Any, Any, Any], tuple[Any, Any]]
"""`step(multiply, constants, state, x)` gives `(state, y)`. It closes over no array."""


def multiplier(kernels: Mapping[str, jax.Array]) -> Multiply:
    return lambda name, x: x @ kernels[name]


def plain_scan(
    step: Step, kernels: Mapping[str, jax.Array], constants: Any, state: Any, xs: Any
) -> tuple[Any, Any]:
    return jax.lax.scan(functools.partial(step, multiplier(kernels), constants), state, xs)


_scan = jax.custom_vjp(plain_scan, nondiff_argnums=(0,))


def scan(
    step: Step, kernels: Mapping[str, jax.Array], constants: Any, state: Any, xs: Any
) -> tuple[Any, Any]:
    """`plain_scan` with the faster gradient. `xs` has time first, then rows; all arrays are floats."""
    return (plain_scan if twins.is_plain() else _scan)(step, kernels, constants, state, xs)


@jax.custom_vjp
def _product(x: jax.Array, kernel: jax.Array, transposed: jax.Array) -> jax.Array:
    """Gives x alone a gradient, from a kernel that was transposed outside the loop."""
    return twins.choose(x, kernel, transposed, tuned=_kernel_first, plain=lambda x, kernel, _: x @ kernel)


def _kernel_first(x: jax.Array, kernel: jax.Array, transposed: jax.Array) -> jax.Array:
    """A CPU repacks the second operand at every call, which for few rows costs much of the product."""
    if len(x) > _FEW_ROWS:
        return x @ kernel
    return alone(jnp.transpose, alone(jnp.inner, transposed, x))


_product.defvjp(
    lambda x, kernel, transposed: (_product(x, kernel, transposed), (transposed, kernel)),
    lambda kernels, gradient: (_product(gradient, *kernels), None, None),
)


def _forward(
    step: Step, kernels: Mapping[str, jax.Array], constants: Any, state: Any, xs: Any
) -> tuple[Any, Any]:
    kernels = jax.tree.map(as_operand, kernels)
    transposed = {name: kernel.T for name, kernel in kernels.items()}

    def run(probes: Any, constants: Any, state: Any, xs: Any) -> tuple[Any, Any]:
        def body(state: Any, now: Any) -> tuple[Any, Any]:
            probe, inputs = now[0], {}

            def multiply(name: str, x: jax.Array) -> jax.Array:
                inputs[name] = x
                return _product(x, kernels[name], transposed[name]) + probe[name]

            state, y = step(multiply, constants, state, now[1])
            return state, (y, inputs)

        state, (ys, inputs) = jax.lax.scan(body, state, (probes, xs))
        return (state, ys), inputs

    # The gradient of zeros added to a product is the gradient that reached the product.
    leading = jax.tree.leaves(xs)[0].shape[:2]
    probes = {name: jnp.zeros((*leading, kernel.shape[1])) for name, kernel in kernels.items()}
    result, pull, inputs = jax.vjp(run, probes, constants, state, xs, has_aux=True)
    return result, (pull, inputs)


def _backward(step: Step, saved: Any, gradient: Any) -> tuple[Any, ...]:
    pull, inputs = saved
    probes, *others = pull(gradient)
    return {name: jnp.einsum("tbi,tbo->io", inputs[name], probes[name]) for name in probes}, *others


_scan.defvjp(_forward, _backward)
