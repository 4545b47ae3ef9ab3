import jax
import numpy as np
import pytest

from jaxspeech.ops import softmax_loss
from jaxspeech.ops.attention.dot_product import plain_attention
from jaxspeech.ops.cpu import attention, products


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_attention_in_blocks_and_its_gradient_equal_the_plain_forms():
    def both(form):
        result, pull = jax.vjp(
            lambda *x: form(*x, None, 0, None), random(1, 2, 500, 4), *random(2, 1, 2, 9, 4)
        )
        return result, pull(result)

    assert "scan" in str(jax.make_jaxpr(lambda: both(attention.attention))())
    found, expected = (
        jax.jit(both, static_argnums=0)(form) for form in (attention.attention, plain_attention)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)


@pytest.mark.parametrize("shape", [(1, 4), (5, 4), (2, 3, 4)])
def test_logits_equal_the_plain_form(shape):
    operands = random(9, 4), random(9), random(*shape)
    np.testing.assert_allclose(jax.jit(products.logits)(*operands), softmax_loss.logits(*operands), atol=1e-5)
