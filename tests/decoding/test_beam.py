import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.text.sentences import EOS, GO, UNK

ROWS, SIZE, LIMITS = 12, 6, np.array([4, 3, 1] * 4)
BIGRAMS = np.asarray(
    jax.nn.log_softmax(2 * np.random.default_rng(0).standard_normal((ROWS, SIZE, SIZE), np.float32))
)


def search(hparams, n_best):
    def advance(sources, row, tokens):
        return row, jnp.asarray(BIGRAMS)[row, tokens], jnp.zeros((len(row), 0))

    # One row at a time, so that each stops as early as it can.
    one = jax.jit(lambda row, limit: beam.search(advance, None, row, limit, 4, hparams, n_best=n_best))
    return [
        beam.hypotheses(one(np.array([row]), LIMITS[row : row + 1]), 0, LIMITS[row], n_best)
        for row in range(ROWS)
    ]


def every_answer(row, hparams):
    for length in range(1, LIMITS[row] + 1):
        for ids in itertools.product(range(EOS, SIZE), repeat=length):
            if EOS not in ids[:-1] and (ids[-1] == EOS or length == LIMITS[row]):
                score = BIGRAMS[row, (GO, *ids[:-1]), ids].sum()
                score += hparams.word_reward * sum(i >= UNK for i in ids) + hparams.unk_reward * ids.count(
                    UNK
                )
                yield score / ((5 + length) / 6) ** hparams.alpha, list(ids)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 2.0},
        {"word_reward": 3.0, "alpha": 0.6},
        {"word_reward": -1.0, "unk_reward": 4.0, "retire_finished": False},
    ],
)
def test_a_beam_wider_than_the_vocabulary_finds_the_true_best_though_it_stops_early(options):
    hparams = BeamHParams(**{"beam_size": 400, "retire_finished": True} | options)
    for row, found in enumerate(search(hparams, n_best=3)):
        expected = sorted(every_answer(row, hparams), reverse=True)[:3]
        np.testing.assert_allclose([h.score for h in found], [score for score, _ in expected], atol=1e-5)
        assert all(
            (pytest.approx(h.score, abs=1e-5), h.ids) in list(every_answer(row, hparams)) for h in found
        )


def test_a_beam_of_one_is_greedy_whatever_the_rewards():
    for row, (found,) in enumerate(search(BeamHParams(beam_size=1, word_reward=5), n_best=1)):
        ids = [GO]
        while ids[-1] != EOS and len(ids) <= LIMITS[row]:
            ids.append(EOS + int(BIGRAMS[row, ids[-1], EOS:].argmax()))
        assert found.ids == ids[1:]
