"""Nothing is lost, and every stop says why."""

import contextlib
import json
import os
import pathlib
import pwd
import resource
import shutil
import signal
import subprocess
import sys

import pytest

import jaxspeech
from jaxspeech import TrainingError, UserError
from jaxspeech.runs.folder import RunFolder
from jaxspeech.training.checkpoints import Checkpoints
from tests import tiny

MODEL = "keyword_cnn"


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(pathlib.Path(trained(MODEL).path), tmp_path / "a [1]" / "é b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hparams": {"learning_rate": 0.5}}, "learning_rate=0.006, not 0.5"),
        ({"random_seed": 7}, "random_seed=0, not 7"),
    ],
)
def test_another_run_is_never_overwritten(options, message, train, folder):
    before = tiny.contents(folder)
    with pytest.raises(UserError, match=message):
        train(MODEL, folder, **options)
    assert tiny.contents(folder) == before


def test_changed_data_is_refused_and_moved_data_is_not(train, folder, clips, tmp_path, capsys):
    moved = shutil.copytree(clips, tmp_path / "d [2]")
    run = train(MODEL, folder, data_dir=moved, train_steps=12)
    assert [row["step"] for row in run.history() if row["split"] == "train"] == list(range(1, 13))
    assert "train_steps goes from 8 to 12" in capsys.readouterr().err
    (moved / "rise" / "voice001_nohash_0.wav").unlink()
    with pytest.raises(UserError, match="other data"):
        train(MODEL, folder, data_dir=moved, train_steps=16)


@pytest.mark.parametrize("model", [*tiny.RECIPES, "waveforms"])
def test_a_data_folder_is_only_read(model, data_dirs, tmp_path):
    """So it may be read-only. Permissions could not show that, since they do not bind root."""
    recipe, data = (tiny.RECIPES | tiny.VARIANTS)[model], data_dirs[model]
    folder = shutil.copytree(data if data.is_dir() else data.parent, tmp_path / "data")

    def stamps():
        return {path: path.stat().st_ctime_ns for path in (folder, *folder.rglob("*"))}

    before = stamps()
    assert dict(recipe.make_problem(folder if data.is_dir() else folder / data.name).train_batches(0)[0])
    assert stamps() == before


@pytest.mark.parametrize("model", [*tiny.RECIPES, "waveforms"])
def test_data_whose_owner_has_no_name_is_read(model, data_dirs, tmp_path, monkeypatch):
    """As in a container, whose /etc/passwd lacks the users of the host."""
    monkeypatch.setenv("JAXSPEECH_CACHE", str(tmp_path))
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    recipe = (tiny.RECIPES | tiny.VARIANTS)[model]
    assert dict(recipe.make_problem(data_dirs[model]).train_batches(0)[0])


def test_a_checkpoint_is_synced_before_it_gets_its_name(train, folder, monkeypatch):
    synced, new = {}, folder / "checkpoints" / "12"
    monkeypatch.setattr(os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: new.exists()}))
    train(MODEL, folder, train_steps=12)
    assert {synced[path.stat().st_ino] for path in (new / "record").rglob("metadata")} == {False}
    assert {synced[path.stat().st_ino] for path in (new / "arrays").rglob("*")} == {False}
    assert synced[new.parent.stat().st_ino]


def test_a_finished_run_is_left_as_it_is(folder, clips):
    before = tiny.contents(folder)
    jaxspeech.train(problem="keywords", data_dir=clips, output_dir=folder)
    assert tiny.contents(folder) == before


@pytest.mark.parametrize(
    "damage", [tiny.flip, lambda path: path.write_bytes(path.read_bytes()[:100]), pathlib.Path.unlink]
)
def test_a_damaged_checkpoint_is_detected_kept_and_fallen_back_from(damage, train, trained, folder, capsys):
    damage(folder / "checkpoints" / "8" / "arrays" / "variables.params.block_1.kernel" / "0.0.0.0")
    with pytest.raises(UserError, match=r"damaged.* choose from the steps 4"):
        jaxspeech.load(folder, step=8)
    run = train(MODEL, folder)
    assert "falls back to step 4" in capsys.readouterr().err
    assert (folder / "checkpoints" / "8.damaged").exists()
    assert tiny.losses(run) == tiny.losses(trained(MODEL))


def test_a_loss_that_is_not_finite_stops_before_a_checkpoint(train, tmp_path):
    with pytest.raises(TrainingError, match="not finite"):
        train(MODEL, tmp_path, {"learning_rate": 1e30})
    assert not Checkpoints(tmp_path / "checkpoints").steps()


def test_a_failed_save_stops_the_run(train, tmp_path):
    with pytest.raises(TrainingError, match="cannot save a checkpoint"):
        train(MODEL, tmp_path, on_metrics=lambda row: (tmp_path / "checkpoints").write_text("in the way"))


@contextlib.contextmanager
def no_room_beyond(size):
    """Stands in for a full disk: no file can grow past `size`."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(train, trained, folder):
    shutil.rmtree(folder / "checkpoints" / "8")
    with pytest.raises(TrainingError, match="cannot write"), contextlib.ExitStack() as stack:
        train(MODEL, folder, on_metrics=lambda row: stack.enter_context(no_room_beyond(100)))
    assert not list(folder.glob(".*.partial"))
    assert tiny.losses(train(MODEL, folder)) == tiny.losses(trained(MODEL))


@pytest.mark.parametrize("kind", ["jax.device_put", "np.asarray"])
def test_a_checkpoint_that_does_not_fit_gives_one_message(kind, tmp_path):
    code = f"""
import resource, sys, jax, numpy as np
from etils import epath
from jaxspeech import TrainingError
from jaxspeech.training.checkpoint_writer import CheckpointWriter
arrays = {{str(n): {kind}(np.random.default_rng(n).random(9999, np.float32)) for n in range(60)}}
writer = CheckpointWriter(epath.Path({str(tmp_path)!r}))
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
try:
    writer.save(1, arrays)
    writer.close()
except TrainingError as error:
    sys.exit(error)
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.partition(" in ")[0]) == (1, "cannot save a checkpoint")


def test_a_vanished_folder_stops_the_run(train, folder):
    with pytest.raises(TrainingError, match="cannot write"):
        train(MODEL, folder, train_steps=12, on_metrics=lambda row: shutil.rmtree(folder))


def test_lines_of_metrics_that_an_editor_broke_are_passed_over(trained, folder):
    path = folder / "metrics.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'3\n{"a": 1}\n\xff\n')
    assert jaxspeech.load(folder).history() == trained(MODEL).history()


def test_an_interrupted_average_can_be_made_again(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "write_config", lambda *_: signal.raise_signal(signal.SIGINT))
        jaxspeech.average(folder, tmp_path / "mean")
    assert jaxspeech.average(folder, tmp_path / "mean").step == 8


def test_two_trainers_cannot_share_a_folder(train, folder):
    with RunFolder(folder).writing(), pytest.raises(UserError, match="another process"):
        train(MODEL, folder, train_steps=12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jaxspeech_run_format": 99}, "upgrade"),
        ({"hparams": {"novelty": 1}}, "newer jaxspeech: unknown hparam 'novelty'"),
        ({"problem": 3}, "damaged"),
    ],
)
def test_a_newer_or_damaged_config_is_refused_and_left_as_it_is(change, message, train, folder):
    config = json.loads((folder / "config.json").read_text()) | {"usr_dir": None}  # Other tests load one.
    (folder / "config.json").write_text(json.dumps(config | change))
    before = tiny.contents(folder)
    for use in (jaxspeech.load, lambda folder: train(MODEL, folder, train_steps=12)):
        with pytest.raises(UserError, match=message):
            use(folder)
    assert tiny.contents(folder) == before


def test_another_seed_gives_other_losses(train, trained, tmp_path):
    assert tiny.losses(train(MODEL, tmp_path, random_seed=1))[0] != tiny.losses(trained(MODEL))[0]


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_the_same_call_carries_on_exactly(number, raised, train, trained, tmp_path):
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        train(MODEL, tmp_path, on_metrics=lambda row: row["step"] == 2 and signal.raise_signal(number))
    assert signal.getsignal(number) == handler
    assert Checkpoints(RunFolder(tmp_path).checkpoints).steps() == [3]
    assert tiny.losses(train(MODEL, tmp_path)) == tiny.losses(trained(MODEL))


def test_a_mesh_that_does_not_divide_the_heads_is_refused(train, tmp_path):
    with pytest.raises(UserError, match="model=4, which does not divide n_head=2"):
        train("transformer_xl", tmp_path, mesh="model=4")
