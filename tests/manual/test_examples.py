"""Each page's commands and Python, run in order as a reader would, but small."""

import io
import pathlib
import re
import runpy
import shutil
import sys

import huggingface_hub
import pytest

import jaxspeech
from jaxspeech.cli import generate, sweep
from tests import tiny
from tests.manual import pages, workspace
from tests.processes import ROOT
from tests.teaching import chords

NOT_RUN = [
    r"^(make|pip|uv|git|cd|export|source|python3 -m venv|\.venv/\S+) ",  # Setting up.
    r"^jaxspeech demo",  # `cli/test_demo.py` runs it.
    r"--microphone",  # `audio/test_microphone.py` runs it.
    r"examples/listen.py",  # `teaching/test_teach.py` runs it.
    r"gs://|--master=|^jaxspeech plan ",  # A cloud, other hosts or libtpu.
    r"^jaxspeech download |tfds:|speech_commands_test",  # Downloads.
    r"experiments.pretrained.|experiments\.benchmarks\.(?!bigram)",  # Their size is their point.
]
ELSEWHERE = ("extending.md", "flags.md")
"""`test_t2t_flags.py` runs the first. The second's examples do not follow from each other."""
SLOW = ("keywords.md", "detection.md", "own-words.md", "teaching.md", "pretrained.md", "released.md")
"""Costly pages whose commands other default tests run too."""

SMALL = {
    **{"train_steps": 3, "save_every": 1, "eval_every": 3, "warmup_steps": 0, "optimizer": "sgd"},
    **{"batch_size": 4, "shift_ms": 0, "speed_change": 0, "time_masks": 0, "frequency_masks": 0},
    **{
        "reverb_prob": 0,
        "stand_in_negatives": False,
        "lowpass_prob": 0,
        "channels": [4],
        "hidden_size": 4,
        "filter_size": 4,
        "num_heads": 2,
        "num_encoder_layers": 1,
        "num_decoder_layers": 1,
        "tau": 0.25,
        "blocks": [1] * 4,
    },
    **{"n_layer": 1, "d_model": 8, "n_head": 1, "d_head": 4, "d_inner": 8, "tgt_len": 8, "mem_len": 8},
    **{"encoder_cell_num_units": 4, "encoder_embedding_size": 4, "encoder_num_layers": 1, "vocab_size": 40},
    **{
        "decoder_cell_num_units": 4,
        "decoder_embedding_size": 4,
        "decoder_num_layers": 1,
        "length_buckets": 1,
    },
}
"""What every set is changed to."""

LIMITS = {"train_steps": 3, "train_batch_size": 2, "eval_batch_size": 2}
"""For flags, whether they are given or have a default."""
SHORT = {generate: ["--length=8"], sweep: ["--trials=1", "--model=keyword_cnn"]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    workspace.write(folder)
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch, own_registries, shrink):
    """The current folder of a reader who has the files, one device, and tiny sets and Whispers."""
    for path in files.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo" / "clips").symlink_to(files / "demo_clips")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file, **options: tiny.whisper() / file)
    shrink(SMALL)
    chords.stand_in(monkeypatch)
    return tmp_path


def limits(command):
    """Flags that shorten a command."""
    program = command.module.program
    program.parse(command.arguments)
    large = [
        name for name in LIMITS if name in program.flags and (program.flags[name].value or 0) > LIMITS[name]
    ]
    return [f"--{name}={LIMITS[name]}" for name in large] + SHORT.get(command.module, [])


def examples(page):
    """Commands, and blocks of Python as text."""
    for language, text in pages.blocks(page):
        if language == "python":
            yield text
        elif language == "sh":
            yield from (each for each in pages.commands(text) if not re.search("|".join(NOT_RUN), each.line))


PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
    for page in [*pages.PAGES, pathlib.Path(__file__).with_name("released.md")]
    if page.name not in ELSEWHERE and any(examples(page))
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, folder, trained, cli, monkeypatch):
    names = {"jaxspeech": jaxspeech}
    for example in examples(page):
        text = example if isinstance(example, str) else example.line
        workspace.add_audio(folder, re.sub(r"--output=\S+", "", text))
        # A page may start from a run that another page made.
        for name in re.findall(r'(?:--run=|load\("|report run )(run|other_run)\b', text):
            if not (folder / name).exists():
                shutil.copytree(pathlib.Path(trained("keyword_cnn").path), folder / name)
        if isinstance(example, str):
            exec(example, names)
        elif example.module:
            piped = workspace.say(0).tobytes() if example.before else b""
            stdin = (folder / example.stdin).read_bytes() if example.stdin else piped
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
            done = cli(example.module, *example.arguments, *limits(example))
            assert done.status == 0, f"{example.line}\n{done.err}"
        else:
            assert example.line.startswith("python examples/"), f"add this to NOT_RUN: {example.line}"
            monkeypatch.setattr(sys, "argv", example.arguments)
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(workspace.say(0).tobytes())))
            runpy.run_path(str(ROOT / example.arguments[0]), run_name="__main__")
