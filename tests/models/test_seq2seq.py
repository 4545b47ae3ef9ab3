import functools

import jax
import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.models.seq2seq import Seq2Seq, Seq2SeqHParams

SOURCE, PREVIOUS = np.array([[4, 5, 6], [7, 0, 0]]), np.array([[1, 4, 5, 6], [1, 8, 8, 4]])
SMALL = {
    "encoder_cell_num_units": 6,
    "decoder_cell_num_units": 4,
    "encoder_embedding_size": 3,
    "decoder_embedding_size": 5,
}


def build(**hparams):
    model = Seq2Seq(Seq2SeqHParams(**SMALL | hparams), 9, 9)
    return model, jax.jit(model.init)(jax.random.key(0), SOURCE, PREVIOUS)


def test_step_by_step_equals_the_whole_sequence_with_todays_options():
    model, variables = build(
        attention="dot",
        scale_attention=True,
        tie_embeddings=True,
        scale_embeddings=True,
        use_bidirectional_encoder=True,
        dropout=0.5,
    )
    whole = jax.jit(
        lambda: model.apply(variables, model.apply(variables, SOURCE, PREVIOUS), method="logits")
    )()
    source, state = jax.jit(functools.partial(model.apply, method="encode"))(variables, SOURCE)
    step = jax.jit(functools.partial(model.apply, method="step"))
    for t in range(4):
        state, logits, weights = step(variables, source, state, PREVIOUS[:, t])
        np.testing.assert_allclose(logits, whole[:, t], atol=1e-5)
        assert weights[1].tolist() == [1, 0, 0]


def test_only_the_first_layer_is_halved_and_the_output_bias_starts_at_zero():
    params = build(use_bidirectional_encoder=True)[1]["params"]
    assert {name: layer["recurrent_kernel"].shape[0] for name, layer in params["encoder"].items()} == {
        "forward": 3,
        "backward": 3,
        "layers_1": 6,
    }
    assert not params["output_bias"].any()
    with pytest.raises(UserError, match="even"):
        build(use_bidirectional_encoder=True, encoder_cell_num_units=5)


def test_dropout_acts_in_training():
    model, variables = build(dropout=0.5)
    dropped = jax.jit(functools.partial(model.apply, train=True, rngs={"dropout": jax.random.key(0)}))(
        variables, SOURCE, PREVIOUS
    )
    assert 0.2 < (dropped == 0).mean() < 0.8
