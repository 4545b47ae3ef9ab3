import functools

import jax
import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.models.transformer_xl import (
    ClassifierHParams,
    TransformerXL,
    TransformerXLClassifier,
    TransformerXLHParams,
)

TOKENS = np.random.default_rng(0).integers(20, size=(2, 24))
SMALL = {
    "n_layer": 2,
    "d_model": 8,
    "n_head": 2,
    "d_head": 3,
    "d_inner": 8,
    "init_std": 0.4,
    "zero_memory": False,
}


def build(**hparams):
    model = TransformerXL(TransformerXLHParams(**SMALL | hparams), 20)
    variables = jax.jit(model.init)(jax.random.key(0), TOKENS, model.initial_memory(2))
    return model, variables, jax.jit(functools.partial(model.apply, variables))


@pytest.mark.parametrize("pre_norm", [False, True])
def test_segments_of_any_real_length_equal_one_pass(pre_norm):
    model, _, read = build(mem_len=24, pre_norm=pre_norm)
    whole, _ = read(TOKENS, model.initial_memory(2))
    memory, done = model.initial_memory(2), np.zeros(2, int)
    for counts in np.array([[6, 2], [0, 6], [3, 5], [6, 6]]):
        hidden, memory = read(
            np.stack([TOKENS[row, done[row] : done[row] + 6] for row in (0, 1)]), memory, counts
        )
        for row in (0, 1):
            np.testing.assert_allclose(
                hidden[row, : counts[row]], whole[row, done[row] : done[row] + counts[row]], atol=1e-5
            )
        done += counts


@pytest.mark.parametrize(
    "hparams", [{"zero_memory": True, "untie_r": True, "clamp_len": 3}, {"pre_norm": True}]
)
def test_the_cache_equals_one_pass_as_its_ring_wraps(hparams):
    model, variables, read = build(mem_len=5, same_length=True, **hparams)
    whole, _ = read(TOKENS, model.initial_memory(2))
    extend = jax.jit(functools.partial(model.apply, variables, method="extend"))
    padded = np.stack([TOKENS[0], np.roll(TOKENS[1], 3)])
    cache, parts = model.apply(variables, np.array([0, 3]), 5, 4, method="initial_cache"), []
    for part in np.split(padded, [4, 8, *range(9, 24)], axis=1):
        hidden, cache = extend(part, cache)
        parts.append(hidden)
    cached = np.concatenate(parts, axis=1)
    np.testing.assert_allclose(cached[0], whole[0], atol=1e-5)
    np.testing.assert_allclose(cached[1, 3:], whole[1, :-3], atol=1e-5)


def test_the_uniform_initialiser():
    table = build(init="uniform", init_range=0.1, d_embed=6)[1]["params"]["vocabulary"]
    assert all(0.08 < abs(table[name]).max() <= 0.1 for name in ("table_0", "projection_0"))


@pytest.mark.parametrize("rate", ["dropout", "dropatt"])
def test_each_dropout_acts_in_training(rate):
    model, variables, read = build(**{"dropout": 0, "dropatt": 0, rate: 0.5})
    train = jax.jit(functools.partial(model.apply, train=True, rngs={"dropout": jax.random.key(0)}))
    assert not np.allclose(
        train(variables, TOKENS, model.initial_memory(2))[0],
        read(TOKENS, model.initial_memory(2))[0],
        atol=0.01,
    )


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"d_model": 7}, "even"),
        ({"div_val": 2}, "needs cutoffs"),
        ({"cutoffs": (5, 5)}, "must rise"),
        ({"cutoffs": (5, 20)}, "beyond the vocabulary of 20"),
        ({"cutoffs": (2, 4), "div_val": 3}, "no width"),
    ],
)
def test_sizes_that_cannot_work_are_refused(hparams, message):
    with pytest.raises(UserError, match=message):
        build(**hparams)


def test_unset_cutoffs_suit_the_vocabulary():
    bounds = TransformerXLHParams(cutoffs=None).bounds
    assert (bounds(3000), bounds(33_278)) == ((0, 3000), (0, 2000, 10_000, 33_278))


def test_scanning_and_rematerialising_change_no_gradient():
    def gradient(**hparams):
        model = TransformerXL(TransformerXLHParams(**SMALL | hparams, mem_len=4), 20)

        def loss(variables):
            rngs = {"dropout": jax.random.key(1)}
            hidden, memory = model.apply(variables, TOKENS, model.initial_memory(2), train=True, rngs=rngs)
            return (hidden[..., 0] ** 2).sum(), memory

        return jax.jit(jax.grad(loss, has_aux=True))(variables)

    variables = build()[1]
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    jax.tree.map(close, gradient(scan_layers=False), gradient(scan_layers=True, remat=True))


def test_the_classifier_reads_segments_through_its_memory_as_in_one_pass():
    x = np.random.default_rng(0).normal(size=(2, 45, 1, 2)).astype(np.float32)

    def model(**hparams):
        return TransformerXLClassifier(ClassifierHParams(**SMALL, patch=2, **hparams), 3)

    variables = jax.jit(model().init)(jax.random.key(0), x)
    whole, segments, forgetful = (
        jax.jit(model(tgt_len=length, mem_len=memory).apply)(variables, x)
        for length, memory in [(23, 0), (5, 20), (5, 0)]
    )
    np.testing.assert_allclose(segments, whole, atol=1e-5)
    assert not np.allclose(forgetful, whole, atol=1e-2)
