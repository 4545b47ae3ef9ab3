import jax
import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.parallel.devices import Devices
from jaxspeech.recipes.catalogue import MODELS, PROBLEMS, SETS
from jaxspeech.runs import describe
from jaxspeech.runs.configuring import configure
from tests import tiny


@pytest.mark.parametrize("name", [*PROBLEMS, *MODELS, *SETS])
def test_everything_registered_configures_and_has_the_common_hparams(name):
    text = describe.hparams_of(name)
    assert "  batch_size=" in text
    assert "  learning_rate=" in text


def test_a_default_warm_up_shrinks_and_a_chosen_one_does_not():
    assert configure("keywords", train_steps=20).hparams.values()["warmup_steps"] == 2
    assert (
        configure("keywords", hparams="warmup_steps=15", train_steps=20).hparams.values()["warmup_steps"]
        == 15
    )
    with pytest.raises(UserError, match="less than train_steps"):
        configure("keywords", hparams="warmup_steps=20", train_steps=20)


def test_the_preset_beats_the_set_and_overrides_beat_both():
    values = configure("speech_commands_35", None, "keyword_cnn_kaggle", "clip_gradients=3").hparams.values()
    assert (len(values["words"]), values["optimizer"], values["clip_gradients"]) == (35, "nesterov", 3)


def test_evaluation_refuses_what_it_would_ignore():
    with pytest.raises(UserError, match="only in training"):
        configure("keywords").for_evaluation("learning_rate=1")


def test_an_override_displaces_the_sets_evaluation_value():
    config = configure("enwik8", hparams="mem_len=16,clip=2")
    values = config.for_evaluation().hparams.values()
    assert (values["mem_len"], values["tgt_len"], values["clip_gradients"]) == (16, 80, 2)
    assert configure("enwik8").for_evaluation("mem_len=0").hparams.values()["mem_len"] == 0


def test_a_model_that_cannot_learn_the_problem_is_refused():
    with pytest.raises(UserError, match="use seq2seq"):
        configure("translate", "keyword_cnn")


_BETWEEN = ("whisper_small", "whisper_medium", "bc_resnet_1_5", "bc_resnet_2", "bc_resnet_6")
"""A smaller and a larger set of each are traced by default."""


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x in _BETWEEN)) for x in SETS])
def test_every_set_traces_its_step(name):
    config = configure(SETS[name].problem, None, name)
    trainer = config.make_trainer(config.stand_in_assets(), Devices(tiny.one_device()))
    state, sums = trainer.trace().out_info
    assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, trainer.shapes())
    assert sums["loss"].shape == ()


def test_a_folder_among_the_hparams_may_be_a_path(tmp_path):
    config = configure("keywords", hparams={"words": ["yes"], "negatives": [tmp_path]})
    assert config.hparams.values()["negatives"] == (str(tmp_path),)
