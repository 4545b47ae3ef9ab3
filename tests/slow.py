"""For a costly test of every model, where some models show all that it is about."""

import pytest

from tests import tiny


def but(*models):
    """Parameters for every model. Only `models` run by default, and the others under `make test-slow`."""
    assert set(models) <= set(tiny.RECIPES)
    return [pytest.param(name, marks=() if name in models else pytest.mark.slow) for name in tiny.RECIPES]
