import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.decoding import beam_search
from jaxspeech.models import Transformer, TransformerHParams
from jaxspeech.ops.attention import dot_product
from jaxspeech.runs.configuring import configure
from tests import tiny
from tests.ops import attention_cases

HPARAMS = TransformerHParams(hidden_size=8, filter_size=12, num_heads=2, num_hidden_layers=2)
MODEL = Transformer(HPARAMS, 11, 13)
SOURCE, PREVIOUS = np.array([[7, 5, 4, 9], [8, 6, 0, 0]]), np.array([[1, 9, 6, 4, 12], [1, 3, 3, 7, 5]])


@pytest.fixture(scope="module")
def variables():
    rng, shapes = np.random.default_rng(0), jax.eval_shape(MODEL.init, jax.random.key(0), SOURCE, PREVIOUS)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)


@jax.jit
def whole(variables, source, previous):
    return MODEL.apply(variables, MODEL.apply(variables, source, previous), method="logits")


def by_the_paper(p, source, previous):
    """One pair, with the source in reading order."""

    def norm(x, own):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6) * own["scale"] + own[
            "bias"
        ]

    def embed(table, ids):
        angles = np.outer(np.arange(len(ids)), 10_000 ** -(np.arange(4) / 3))
        return table[ids] * 8**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def attend(own, x, y, mask=1):
        q, k, v = (
            np.split(z @ own[name]["kernel"], 2, 1) for z, name in [(x, "query"), (y, "key"), (y, "value")]
        )
        weights = [np.exp(q[h] @ k[h].T / 2) * mask for h in (0, 1)]
        return (
            np.hstack([w / w.sum(1, keepdims=True) @ v[h] for h, w in enumerate(weights)])
            @ own["output"]["kernel"]
        )

    def stack(own, x, memory=None):
        for layer in (own["layers_0"], own["layers_1"]):
            y = norm(x, layer["attention_norm"])
            x = x + attend(layer["attention"], y, y, 1 if memory is None else np.tri(len(x)))
            if memory is not None:
                x = x + attend(layer["cross_attention"], norm(x, layer["cross_attention_norm"]), memory)
            inner, outer = layer["feed_forward"]["inner"], layer["feed_forward"]["outer"]
            hidden = np.maximum(norm(x, layer["feed_forward_norm"]) @ inner["kernel"] + inner["bias"], 0)
            x = x + hidden @ outer["kernel"] + outer["bias"]
        return norm(x, own["final_norm"])

    memory = stack(p["encoder"], embed(p["source_embedding"], source) + p["source_offset"])
    return stack(p["decoder"], embed(p["target_embedding"], previous), memory) @ p["target_embedding"].T


def test_it_computes_the_papers_formulas_whatever_the_padding(variables):
    for found, source, previous in zip(whole(variables, SOURCE, PREVIOUS), SOURCE, PREVIOUS, strict=True):
        expected = by_the_paper(variables["params"], source[source > 0][::-1], previous)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_search_from_the_cache_gives_the_scores_of_the_whole_pass(variables):
    found = beam_search(
        MODEL, variables, SOURCE, max_steps=20, beam_size=3, n_best=3, word_reward=9, mesh=tiny.one_device()
    )
    for source, hypotheses in zip(SOURCE, found, strict=True):
        assert len(hypotheses[0].ids) > 2 * 4 + 5  # Longer than the cache would be by default.
        for ids, score, attention in hypotheses:
            logits = whole(variables, source[None], np.array([[1, *ids[:-1]]]))[0]
            log_probs = np.asarray(jax.nn.log_softmax(logits))
            assert score == pytest.approx(
                log_probs[np.arange(len(ids)), ids].sum() + 9 * sum(x > 2 for x in ids), abs=1e-3
            )
            np.testing.assert_allclose(attention[:, source > 0].sum(1), 1, atol=1e-5)


def test_remat_changes_no_gradient(variables):
    def gradient(model):
        rngs = {"dropout": jax.random.key(0)}
        return jax.jit(
            jax.grad(lambda x: jnp.sin(model.apply(x, SOURCE, PREVIOUS, train=True, rngs=rngs)).sum())
        )(variables)

    again = gradient(MODEL.clone(hparams=dataclasses.replace(HPARAMS, remat=True)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), gradient(MODEL), again)


@pytest.mark.parametrize(("queries", "keys"), [(32, 10), (33, 7)])
def test_attention_through_cudnns_interface_equals_the_plain_form(queries, keys, monkeypatch):
    attention_cases.stand_in_for_cudnn(monkeypatch)
    rng = np.random.default_rng(0)
    operands = [rng.normal(size=(2, 2, length, 5)).astype(np.float32) for length in (queries, keys, keys)]
    expected = dot_product.plain_attention(*operands, None, 0, None)
    np.testing.assert_allclose(dot_product.flash_attention(*operands), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "sizes", "dropout", "tokens", "factor", "warm_up"),
    [
        ("base", (6, 512, 2048, 8), 0.1, 4096, 2 * 512**-0.5, 8000),
        ("base_single_gpu", (6, 512, 2048, 8), 0.1, 1024, 0.1, 16_000),
        ("big", (6, 1024, 4096, 16), 0.3, 2048, 2 * 1024**-0.5, 8000),
        ("small", (2, 256, 1024, 4), 0.1, 4096, 2 * 256**-0.5, 8000),
        ("tiny", (2, 128, 512, 4), 0.1, 4096, 2 * 128**-0.5, 8000),
    ],
)
def test_the_sets_have_the_values_of_tensor2tensors_final_release(
    name, sizes, dropout, tokens, factor, warm_up
):
    config = configure("translate_ende_wmt32k", "transformer", f"transformer_{name}")
    own, values = config.hparams[TransformerHParams], config.hparams.values()
    assert (*own.depths, own.hidden_size, own.filter_size, own.num_heads) == (sizes[0], *sizes)
    assert (own.layer_prepostprocess_dropout, own.attention_dropout, own.relu_dropout) == (dropout, 0.1, 0.1)
    wanted = {"batch_tokens": tokens, "max_length": 256, "label_smoothing": 0.1, "clip_gradients": 0}
    assert (wanted | {"momentum": 0.9, "adam_beta2": 0.997, "adam_epsilon": 1e-9}).items() <= values.items()
    for step in (1000, warm_up, 100_000):
        rate = factor * min(step / warm_up, 1) * max(step, warm_up) ** -0.5
        assert config.make_schedule()(step - 1) == pytest.approx(rate, rel=1e-5)


def test_the_walkthroughs_command_trains_one_table_for_both_languages(cli, numbers, tmp_path):
    flags = (
        "--problem=translate_ende_wmt32k",
        "--model=transformer",
        "--hparams_set=transformer_base_single_gpu",
    )
    small = "--hparams=hidden_size=8,filter_size=8,num_hidden_layers=1,batch_tokens=64,length_buckets=1"
    where = f"--data_dir={numbers}", f"--output_dir={tmp_path}", "--worker_gpu=1"
    assert cli("train", *flags, small, *where, "--train_steps=2").status == 0
    stored = (tmp_path / "assets" / f"{side}_vocabulary.bin" for side in ("source", "target"))
    assert len({path.read_bytes() for path in stored}) == 1
    assert "give batch_tokens=1024" in cli("train", *flags, "--hparams=batch_size=1024", *where).err


def test_one_table_for_two_vocabularies_is_refused(train, tmp_path):
    with pytest.raises(UserError, match="give shared_vocabulary=true"):
        train("transformer", tmp_path, {"shared_embedding": True})
