"""Training with a module, an optimiser and frozen parts of one's own, and callbacks."""

import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxspeech
from jaxspeech import extend
from jaxspeech.recipes.catalogue import MODELS
from jaxspeech.training.state import flatten
from tests import tiny

LINES = [" ".join(tiny.ENGLISH[(n * k) % 10] for k in range(1, 6)) + f" {n}" for n in range(200)]
SMALL = {"tgt_len": 8, "batch_size": 4, "log_every": 2, "save_every": 4}


class Bigram(nn.Module):
    size: int
    width: int = 8

    def setup(self):
        self.layers, self.head = nn.Embed(self.size, self.width), nn.Dense(self.size)

    def initial_memory(self, rows):
        return jnp.zeros((rows, 1))

    def __call__(self, tokens, memory, counts, *, train):
        return self.layers(tokens), memory

    def log_probs(self, hidden):
        return jax.nn.log_softmax(self.head(hidden))


class Pooled(nn.Module):
    """An encoder-decoder whose decoder sees the mean of the source."""

    source_size: int
    target_size: int
    attends = False

    def setup(self):
        self.source, self.target = nn.Embed(self.source_size, 8), nn.Embed(self.target_size, 8)
        self.head = nn.Dense(self.target_size)

    def encode(self, source):
        real = (source > 0)[..., None]
        return self.source(source) * real / real.sum(1, keepdims=True).clip(1), jnp.zeros(
            (source.shape[0], 1)
        )

    def __call__(self, source, previous, *, train):
        return self.encode(source)[0].sum(1, keepdims=True) + self.target(previous)

    def logits(self, outputs):
        return self.head(jnp.tanh(outputs))

    def step(self, encoded, state, previous):
        return state, self.logits(encoded.sum(1) + self.target(previous)), 0 * encoded[..., 0]


def train(folder, model=Bigram, hparams=None, **options):
    options = {"problem": "text_chars", "data": LINES, "train_steps": 4, "mesh": tiny.one_device()} | options
    return jaxspeech.train(model=model, output_dir=folder, hparams=SMALL | (hparams or {}), **options)


def test_a_module_reopens_in_another_process_only_when_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxspeech.runs.configuring.USER_FOLDERS", [])  # Other tests may have loaded one.
    run = train(tmp_path, functools.partial(Bigram, width=5))
    assert run.variables["params"]["layers"]["embedding"].shape[1] == 5
    monkeypatch.delitem(MODELS, "Bigram")
    with pytest.raises(jaxspeech.UserError, match="give `load` the module as `model`"):
        jaxspeech.load(tmp_path)
    again = jaxspeech.load(tmp_path, model=functools.partial(Bigram, width=5), mesh=tiny.one_device())
    assert again.generate("one", length=9) == run.generate("one", length=9)


def test_a_run_keeps_its_module_when_the_name_is_given_to_another(tmp_path):
    narrow, wide = (train(tmp_path / str(n), functools.partial(Bigram, width=n)) for n in (3, 6))
    assert (narrow.model.width, wide.model.width) == (3, 6)


def test_a_parameter_called_layers_decays_like_any_other_matrix(tmp_path):
    hparams = {"optimizer": "sgd", "schedule": "constant", "warmup_steps": 0, "learning_rate": 0.1}
    plain, decayed = (
        train(tmp_path / str(rate), hparams=hparams | {"weight_decay": rate}).variables["params"]["layers"]
        for rate in (0, 5)
    )
    assert np.abs(decayed["embedding"]).sum() < 0.1 * np.abs(plain["embedding"]).sum()


class NoLogProbs(nn.Module):
    size: int

    def __call__(self, tokens):
        return tokens


class TooNarrow(Bigram):
    def log_probs(self, hidden):
        return super().log_probs(hidden)[..., 1:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"model": NoLogProbs},
            r"(?s)protocol LanguageModel.*initial_memory.*tokens, memory, counts.*log_probs",
        ),
        ({"model": TooNarrow}, "TooNarrow must give log_probs of the shape"),
        ({"model": Pooled}, r"builds the model as Pooled\(\d+\)"),
        ({"model": 3}, "a Flax Linen module"),
        ({"freeze": ["haed"]}, "did you mean 'head'"),
        ({"freeze": ["head", "layers"]}, "nothing would be trained"),
        ({"optimizer": "adam"}, "must be an optax optimiser"),
        ({"optimizer": optax.sgd(1.0), "hparams": {"clip": 2}}, "clip would have no effect"),
        ({"data": None}, "either data_dir"),
        ({"data": "input.txt"}, "as data_dir"),
        ({"data": ["a", 3]}, "example 1 has int"),
        ({"data": {"train": LINES, "dev": LINES}}, "unknown split 'dev'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(jaxspeech.UserError, match=message):
        train(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_optax_optimiser_is_used_as_it_is_and_resumes(tmp_path):
    seen, optimizer = [], optax.lion(0.01)
    options = {"optimizer": optimizer, "hparams": {"log_every": 1}}
    whole = train(
        tmp_path / "a", callbacks=[lambda now: seen.append(now.variables)], train_steps=8, **options
    )
    moved = seen[1]["params"]["head"]["bias"] - seen[0]["params"]["head"]["bias"]
    np.testing.assert_allclose(np.abs(moved), 0.01, rtol=0.01)
    assert not any("learning_rate" in row for row in whole.history())
    train(tmp_path / "b", **options)
    with pytest.raises(jaxspeech.UserError, match="give that to `train` as `optimizer`"):
        train(tmp_path / "b", train_steps=8)
    assert tiny.losses(train(tmp_path / "b", train_steps=8, **options)) == tiny.losses(whole)


def test_frozen_parts_keep_their_weights_and_statistics(train, trained, tmp_path):
    before = flatten(trained("keyword_cnn").variables)
    part = next(name.split(".")[1] for name in before if name.startswith("batch_stats"))
    run = train("keyword_cnn", tmp_path, warm_start_from=trained("keyword_cnn"), freeze=[part], train_steps=2)
    kept = {name for name, array in flatten(run.variables).items() if np.array_equal(array, before[name])}
    assert kept == {name for name in before if name.split(".")[1] == part}
    assert json.loads((tmp_path / "hparams.json").read_text())["freeze"] == [part]


def test_a_callback_sees_progress_and_can_stop_a_run_that_then_resumes(tmp_path):
    seen = []

    def watch(now):
        seen.append((now.step, now.evaluation is not None, now.metrics["split"]))
        return now.step == 6

    train(tmp_path / "a", callbacks=[watch], train_steps=8)
    assert seen == [(2, False, "train"), (4, True, "train"), (6, False, "train")]
    assert jaxspeech.load(tmp_path / "a", step="latest").step == 6
    resumed, whole = (train(tmp_path / name, train_steps=8) for name in "ab")
    assert tiny.losses(resumed) == tiny.losses(whole)


def test_an_encoder_decoder_of_ones_own_translates_and_exports(tmp_path):
    pairs = [(f"{de} {n}", en) for n in range(30) for de, en in zip(tiny.GERMAN, tiny.ENGLISH, strict=True)]
    hparams = {"learning_rate": 0.1, "length_buckets": 1, "unk_threshold": 1, "batching": "shuffled"}
    run = jaxspeech.train(
        problem="translate",
        model=Pooled,
        data=pairs,
        output_dir=tmp_path / "run",
        hparams=hparams,
        train_steps=150,
    )
    assert [str(result) for result in run.predict(["drei 1", "neun 2"])] == ["three", "nine"]
    assert (run.export("stablehlo", tmp_path / "served") / "export.json").exists()


@pytest.mark.parametrize(
    ("metrics", "sums", "message"),
    [
        ({"loss": "min"}, ["loss"], "lack count"),
        ({"loss": "min", "hits": "max"}, ["loss", "count"], "needs the metric 'hits'"),
        ({"loss": "low"}, ["loss", "count"], "'min' or 'max'"),
    ],
)
def test_a_task_whose_sums_do_not_fit_is_refused(metrics, sums, message, tmp_path):
    @extend.register_task("unfit", model=nn.Dense(1))
    class Unfit(extend.Task):
        def init(self, key):
            return self.model.init(key, jnp.zeros((1, 1)))

        def loss(self, variables, carry, batch, *, key):
            return jnp.zeros(()), extend.Outcome(dict.fromkeys(sums, jnp.ones(())))

    Unfit.metrics = metrics
    with pytest.raises(jaxspeech.UserError, match=message):
        jaxspeech.train(problem="unfit", data={"x": np.arange(50.0)[:, None]}, output_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
