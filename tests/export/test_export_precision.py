import re

import jax
import pytest

from tests import tiny


@pytest.mark.parametrize("model", [name for name in tiny.RECIPES if name != "whisper"])
def test_every_exported_product_is_in_full_float32(model, trained, tmp_path):
    """A CPU ignores precision, so this reads the programs. `None` undoes the tests' own setting."""
    run = trained(model)
    with jax.default_matmul_precision(None):
        run.export("stablehlo", tmp_path)
    paths = list(tmp_path.glob("*.stablehlo"))
    assert paths
    for path in paths:
        text = jax.export.deserialize(bytearray(path.read_bytes())).mlir_module()
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert products
        assert [line for line in products if line.count("HIGHEST") != 2] == []
