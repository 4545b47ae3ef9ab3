import json
import shutil

import numpy as np
import soundfile

from experiments import kaggle_keywords
from jaxspeech.audio import synthesis
from tests.data.test_keywords import write_arrays
from tests.tiny import BUNDLED


def test_folders_with_an_old_checkpoint_in_the_job_folder(cli, clips, tmp_path):
    for ours, theirs in {"rise": "yes", "fall": "no", "dip": "cat"}.items():
        shutil.copytree(clips / ours, tmp_path / "train" / "audio" / theirs)
    (tmp_path / "train" / "validation_list.txt").write_text("yes/voice003_nohash_0.wav\n")
    (tmp_path / "test" / "audio").mkdir(parents=True)
    for name, length in (("clip_b.wav", 16_000), ("clip_a.wav", 5000)):
        soundfile.write(tmp_path / "test" / "audio" / name, synthesis.say("rise", 50, 0)[:length], 16_000)
    job = tmp_path / "job"
    job.mkdir()
    for path in (BUNDLED / "speech" / "cnn_ckpt").iterdir():
        shutil.copyfile(path, job / path.name)
    flags = ["--train-steps=2", "--train-steps-per-iteration=1", "--eval-steps=2", "--hparams=batch_size=4"]
    done = cli(kaggle_keywords, f"--indir={tmp_path}", f"--job-dir={job}", *flags)
    assert done.status == 0
    assert "imported step 0" in done.err
    assert (json.loads(done.out)["step"], json.loads(done.out)["examples"]) == (2, 4)
    lines = (job / "submission.csv").read_bytes().split(b"\n")
    assert [line.partition(b",")[0] for line in lines] == [b"fname", b"clip_a.wav", b"clip_b.wav", b""]


def test_arrays(cli, tmp_path):
    write_arrays(tmp_path)
    np.save(tmp_path / "wav-test.npy", np.ones((2, 16_000), np.int16))
    (tmp_path / "files-test.csv").write_text("file\ntest/audio/z.wav\ntest\\audio\\y.wav\n")
    flags = ["--train-steps=1", "--hparams=batch_size=4,channels=[2]"]
    assert cli(kaggle_keywords, f"--indir={tmp_path}", f"--job-dir={tmp_path / 'job'}", *flags).status == 0
    lines = (tmp_path / "job" / "submission.csv").read_text().splitlines()
    assert [line.partition(",")[0] for line in lines] == ["fname", "y.wav", "z.wav"]
