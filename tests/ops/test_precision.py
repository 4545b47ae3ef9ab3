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


@pytest.mark.parametrize("model", tiny.RECIPES)
def test_a_step_has_bfloat16_in_its_products_and_nowhere_else(model):
    recipe = tiny.RECIPES[model]
    config = configure(
        recipe.problem, recipe.model, hparams=recipe.hparams | {"precision": "bfloat16", "optimizer": "sgd"}
    )
    traced = config.make_trainer(config.stand_in_assets(), Devices(tiny.one_device())).trace()
    narrow = set()
    for equation in equations(traced.jaxpr.jaxpr):
        name, types = equation.primitive.name, {x.aval.dtype.name for x in equation.invars}
        if name in ("dot_general", "conv_general_dilated") and "float32" in types:
            assert "features" in config.hparams.values(), "only audio has products that ask for float32"
            assert equation.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2
        elif "bfloat16" in types and not any(jax.extend.core.jaxprs_in_params(equation.params)):
            narrow.add(name)
    assert "dot_general" in narrow
    assert narrow <= {"dot_general", "conv_general_dilated", "convert_element_type", "transpose"}
