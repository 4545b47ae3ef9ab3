import contextlib
import json

import numpy as np
import pytest
from etils import epath

from jaxspeech import UserError, storage
from jaxspeech.training.checkpoint_writer import CheckpointWriter
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.stopping import Score


def write(folder, losses):
    with contextlib.closing(CheckpointWriter(epath.Path(folder), keep=2)) as writer:
        for step, loss in enumerate(losses, 1):
            writer.save(step, {"w": np.full(3, step, np.float32)}, loss and Score("loss", loss))
    return Checkpoints(epath.Path(folder))


def test_the_best_and_the_last_are_kept(tmp_path):
    checkpoints = write(tmp_path, [3.0, 1.0, 2.0, None, 2.5])
    assert checkpoints.steps() == [2, 4, 5]
    assert [checkpoints.choose(step) for step in (None, "best", "latest", "4")] == [2, 2, 5, 4]
    np.testing.assert_array_equal(checkpoints.read(4)["w"], [4, 4, 4])
    with pytest.raises(UserError, match="2, 4, 5"):
        checkpoints.choose(3)


def test_values_that_orbax_reads_happily_still_face_the_checksum(tmp_path):
    checkpoints = write(tmp_path, [None, None])
    (tmp_path / "1" / "record" / "metadata").replace(tmp_path / "2" / "record" / "metadata")
    with pytest.raises(UserError, match="checksum of w"):
        checkpoints.read(2)


def test_a_newer_format_is_not_mistaken_for_damage(tmp_path):
    checkpoints, record = write(tmp_path, [None]), {"format": 99}
    (tmp_path / "1" / "record" / "metadata").write_text(
        json.dumps(record | {"digest": storage.digest(record)})
    )
    with pytest.raises(UserError, match="upgrade"):
        checkpoints.read(1)
