import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech.devices import Devices
from jaxspeech.ops.precision import computed_in
from jaxspeech.recipes.configuring import configure
from tests import tiny

ROUNDS_TO_ONE = np.float32(1 + 2**-10)


def test_operands_are_rounded_in_both_passes_and_sums_are_not():
    def loss(kernel, x):
        return ROUNDS_TO_ONE * jax.lax.map(jax.jit(lambda row: row @ kernel), x).sum()

    arrays = np.full((301, 1), ROUNDS_TO_ONE), np.full((3, 301), ROUNDS_TO_ONE)
    value, (kernel, x) = jax.jit(computed_in("bfloat16", jax.value_and_grad(loss, (0, 1))))(*arrays)
    assert value == ROUNDS_TO_ONE * 903  # bfloat16 has no 301.
    np.testing.assert_array_equal(kernel, np.full((301, 1), 3, np.float32), strict=True)
    np.testing.assert_array_equal(x, np.ones((3, 301), np.float32), strict=True)


@pytest.mark.parametrize(("policy", "asked"), [("bfloat16", "highest"), ("float32", None)])
def test_a_product_can_stay_float32(policy, asked):
    x = np.full((1, 1), ROUNDS_TO_ONE)
    assert computed_in(policy, jnp.matmul)(x, x, precision=asked) == x * x


def equations(jaxpr):
    yield from jaxpr.eqns
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from equations(inner)


_BC_RESNET = tiny.Recipe("keywords", {"words": ["a", "b"], "tau": 1, "blocks": [1, 1, 1, 1]}, "bc_resnet")
_PRODUCTS = {"dot_general", "conv_general_dilated", "rows_product"}


@pytest.mark.parametrize("recipe", [*tiny.RECIPES.values(), _BC_RESNET], ids=lambda x: x.model or x.problem)
def test_a_step_has_bfloat16_in_its_products_and_nowhere_else(recipe):
    config = configure(
        recipe.problem, recipe.model, hparams=recipe.hparams | {"precision": "bfloat16", "optimizer": "sgd"}
    )
    traced = config.make_trainer(config.stand_in_assets(), Devices(tiny.one_device())).trace()
    narrow = set()
    for equation in equations(traced.jaxpr.jaxpr):
        name, types = equation.primitive.name, {x.aval.dtype.name for x in equation.invars}
        if name in _PRODUCTS and "float32" in types:
            assert config.model != "transformer_xl", "none of its products asks for float32"
            assert equation.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2
        elif "bfloat16" in types and not any(jax.extend.core.jaxprs_in_params(equation.params)):
            narrow.add(name)
    assert "dot_general" in narrow
    moves = {"transpose", "reshape", "pad", "slice", "concatenate", "broadcast_in_dim", "apart"}
    assert narrow <= {*_PRODUCTS, "convert_element_type", *moves}


def test_a_kernels_gradient_is_that_of_the_rounded_operands():
    x, kernel, upstream = (np.random.default_rng(0).random(s, np.float32) for s in ((7, 3), (3, 5), (7, 5)))
    found = jax.jit(computed_in("bfloat16", jax.grad(lambda w: (jnp.matmul(x, w) * upstream).sum())))(kernel)
    x, upstream = (each.astype(jnp.bfloat16).astype(np.float32) for each in (x, upstream))
    np.testing.assert_allclose(found, x.T @ upstream, rtol=1e-6)
