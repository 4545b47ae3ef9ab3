import os
import pathlib

import numpy as np

from tests.tiny import BUNDLED

GOLDEN = pathlib.Path(os.environ.get("JAXSPEECH_GOLDEN") or BUNDLED)


def assert_close(actual, expected, tolerance, name=""):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)
