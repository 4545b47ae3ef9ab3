import contextlib
import json

import numpy as np
import pytest
from etils import epath

from jaxspeech import UserError, console, storage
from jaxspeech.training.checkpoint_writer import CheckpointWriter
from jaxspeech.training.checkpoints import Checkpoints, DamagedCheckpointError
from jaxspeech.training.stopping import Score
from tests import tiny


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


def test_arrays_may_change_as_soon_as_saving_returns(tmp_path):
    array = np.ones(10**6, np.float32)
    with contextlib.closing(CheckpointWriter(epath.Path(tmp_path))) as writer:
        writer.save(1, {"w": array})
        array[:] = 0
    assert writer.read(1)["w"].all()


def test_no_damage_to_any_file_gives_other_values(tmp_path):
    checkpoints, rng = write(tmp_path, [None, None]), np.random.default_rng(0)
    for path, intact in tiny.contents(tmp_path / "2").items():
        flipped = [bytearray(intact) for _ in range(4 * bool(intact))]
        for raw in flipped:
            raw[rng.integers(len(raw))] ^= 1 << rng.integers(8)
        for content in (*flipped, intact[: len(intact) // 2], None):
            path.unlink() if content is None else path.write_bytes(content)
            with contextlib.suppress(DamagedCheckpointError):
                np.testing.assert_array_equal(checkpoints.read(2)["w"], [2, 2, 2])
        path.write_bytes(intact)


def test_pruning_spares_what_it_cannot_judge_and_choosing_says_so(tmp_path, capsys):
    console.show_logs()
    write(tmp_path, [1.0, None])
    (tmp_path / "1" / "record" / "metadata").write_text("")
    (tmp_path / "2" / "score.json").write_text("[")
    (tmp_path / "007").mkdir()
    with contextlib.closing(CheckpointWriter(epath.Path(tmp_path))) as writer:
        writer.save(3, {"w": np.ones(3)}, Score("loss", 2.0))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["007", "1", "3"]
    assert writer.choose(None) == 3
    assert "step 1 is damaged" in capsys.readouterr().err
