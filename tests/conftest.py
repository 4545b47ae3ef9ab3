import dataclasses
import gc
import importlib.util
import itertools
import os
import re

import hypothesis
import jax
import pytest
from etils import epath

import jaxspeech
from jaxspeech.audio import synthesis
from jaxspeech.audio.sound import Sound
from jaxspeech.cli.main import main
from jaxspeech.parallel.devices import cache_compilations
from jaxspeech.recipes.catalogue import SETS
from jaxspeech.runs import user_code
from jaxspeech.runs.config import default_hparams
from tests import tiny

# Compiling takes longer than running, here. Settings in the environment reach the tests' subprocesses too.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
if jax.__version_info__ < (0, 11) and not importlib.util.find_spec("tensorflow"):  # Its XLA may lack these.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(200_000, 10, 100)  # Tracing makes so many objects that collecting takes a tenth of the time.

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """Keeps the user's cache out of the tests, and has all their processes compile each program once."""
    base = tmp_path_factory.getbasetemp()
    os.environ["JAXSPEECH_CACHE"] = str(
        (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    )
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    cache_compilations()


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    synthesis.write_keywords(epath.Path(folder), speakers=20)
    return folder


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    tiny.write_numbers(folder, {"train": 400, "val": 20, "test2016": 20})
    return folder


@pytest.fixture(scope="session")
def sounds(tmp_path_factory):
    """Short recordings of different lengths, in no word's folder."""
    folder = tmp_path_factory.mktemp("sounds")
    for n in range(12):
        Sound(synthesis.say("dip", n, 0)[8000 : 8040 + 13 * n], 16_000).save(folder / f"{n}.wav")
    return folder


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Synthesised sounds, in a folder for each of three digits."""
    folder = tmp_path_factory.mktemp("digits")
    for name, word in zip(tiny.ENGLISH, ("rise", "fall", "dip"), strict=False):
        (folder / name).mkdir()
        for speaker in range(10):
            Sound(synthesis.say(word, speaker, 0), 16_000).save(folder / name / f"{speaker}.wav")
    return folder


@pytest.fixture(scope="session")
def transcripts(tmp_path_factory):
    """Synthesised whistles by six speakers, and a table that names their contours."""
    folder, rows = tmp_path_factory.mktemp("transcripts"), ["path,text,speaker"]
    for speaker, word in itertools.product(range(6), ("rise", "fall")):
        Sound(synthesis.say(word, speaker, 0), 16_000).save(folder / f"{word}{speaker}.wav")
        rows.append(f"{word}{speaker}.wav,{word},{speaker}")
    (folder / "metadata.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="session")
def data_dirs(clips, numbers, sounds, digits, transcripts):
    """Data for each entry of `tiny.RECIPES`."""
    return {
        "keyword_cnn": clips,
        "transformer_xl": numbers / "train.en",
        "seq2seq": numbers,
        "transformer": numbers,
        "whisper": transcripts,
        "waveforms": sounds,
        "segments": clips,
        "bc_resnet": clips,
        "causal_conv": clips,
        "gru": numbers / "train.en",
        "ctc": digits,
    }


@pytest.fixture(scope="session")
def train(data_dirs):
    """Trains a tiny model on one device, unless told otherwise."""

    def train(model, output_dir, hparams=None, **options):
        recipe = (tiny.RECIPES | tiny.VARIANTS)[model]
        if recipe.usr_dir:
            user_code.load(str(recipe.usr_dir))
        defaults = {"data_dir": data_dirs[model], "train_steps": tiny.STEPS, "mesh": tiny.one_device()}
        defaults["warm_start_from"] = recipe.start
        hparams = recipe.hparams | (hparams or {})
        return jaxspeech.train(
            problem=recipe.problem,
            model=recipe.model,
            output_dir=output_dir,
            hparams=hparams,
            **defaults | options,
        )

    return train


@pytest.fixture(scope="session")
def trained(train, tmp_path_factory):
    """A finished tiny run of each model, made when first asked for. Copy it before changing it."""
    runs = {}

    def trained(model):
        if model not in runs:
            runs[model] = train(model, tmp_path_factory.mktemp(model))
        return runs[model]

    return trained


@pytest.fixture(scope="session")
def own_code(tmp_path_factory, pytestconfig):
    """The folder that `docs/extending.md` has the reader write, imported."""
    folder, page = (
        tmp_path_factory.mktemp("mine"),
        (pytestconfig.rootpath / "docs" / "extending.md").read_text(),
    )
    for name, code in re.findall(r"`mine/(\w+\.py)`.*?```python\n(.*?)```", page, re.DOTALL):
        (folder / name).write_text(code)
    user_code.load(str(folder))
    return folder


@pytest.fixture
def shrink(monkeypatch):
    """Changes every set, and hides all devices but one, for code that must run as it is written."""

    def shrink(values):
        first = jax.devices()[:1]
        for name in ("devices", "local_devices"):
            monkeypatch.setattr(jax, name, lambda *arguments, **options: first)
        for name, entry in SETS.items():
            known = default_hparams(entry.problem, entry.model).values()
            changed = {**entry.values, **{key: value for key, value in values.items() if key in known}}
            monkeypatch.setitem(SETS, name, dataclasses.replace(entry, values=changed))

    return shrink


@pytest.fixture
def cli(capsys):
    """Runs a command, or a script's module, in this process."""

    def cli(command, *arguments):
        arguments = [str(argument) for argument in arguments]
        capsys.readouterr()
        is_script = not isinstance(command, str)
        status = command.program.run(command.action, arguments) if is_script else main([command, *arguments])
        return tiny.Finished(status, *capsys.readouterr())

    return cli
