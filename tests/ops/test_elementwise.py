import jax
import numpy as np
import pytest

from jaxspeech.ops.dropout import dropout, random_bits
from jaxspeech.ops.elu import elu
from jaxspeech.ops.phase import plain_arctan2, polynomial_arctan2


@pytest.mark.parametrize("arctan2", [plain_arctan2, polynomial_arctan2])
def test_arctan2_is_accurate_and_ignores_the_sign_of_zero(arctan2):
    rng = np.random.default_rng(0)
    y, x = (rng.standard_normal((2, 100_000)) * 10 ** rng.uniform(-3, 3, (2, 100_000))).astype(np.float32)
    np.testing.assert_allclose(arctan2(y, x), np.arctan2(y, x), atol=1e-6)
    np.testing.assert_array_equal(
        arctan2(np.float32([-0.0, -0.0]), np.float32([-0.0, -1])), np.float32([0, np.pi])
    )


def test_elu_and_its_slope_equal_jaxs():
    x = np.float32([-100, -2, -1e-3, 0, 0.5, 200])
    ours, theirs = (jax.vmap(jax.value_and_grad(function))(x) for function in (elu, jax.nn.elu))
    np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_random_bits_are_uniform_and_independent():
    count = 1 << 18
    first, second = (
        np.asarray(random_bits(jax.random.fold_in(jax.random.key(0), i), (count,))) for i in (0, 1)
    )

    def assert_uniform(high, low):
        cells = np.bincount((high >> 28) * 16 + (low >> 28), minlength=256)
        chi_square = ((cells - cells.mean()) ** 2 / cells.mean()).sum()
        assert abs(chi_square - 255) < 5 * np.sqrt(2 * 255)

    assert_uniform(first, second)
    for shift in range(4, 32, 4):
        assert_uniform(first, first << shift)
    for lag in (1, 2, 3, 64, 70, 500, 512, 4096, 65536):
        assert_uniform(first[lag:], first[:-lag])


def test_dropout_keeps_the_mean_and_does_not_depend_on_later_rows():
    key = jax.random.key(1)
    dropped = dropout(np.ones((400, 500)), 0.1, key=key)
    assert abs((dropped == 0).mean() - 0.1) < 0.003
    assert abs(dropped.mean() - 1) < 0.004
    np.testing.assert_array_equal(dropout(np.ones((3, 500)), 0.1, key=key), dropped[:3])
