import pytest

from jaxspeech import UserError
from jaxspeech.recipes import describe
from jaxspeech.recipes.catalogue import MODELS, PROBLEMS, SETS
from jaxspeech.recipes.config import configure


@pytest.mark.parametrize("name", [*PROBLEMS, *MODELS, *SETS])
def test_everything_registered_configures_and_has_the_common_hparams(name):
    text = describe.hparams_of(name)
    assert "  batch_size=" in text
    assert "  learning_rate=" in text


def test_a_default_warm_up_shrinks_and_a_chosen_one_does_not():
    assert configure("keywords", train_steps=20).hparams.values()["warmup_steps"] == 2
    assert (
        configure("keywords", hparams="warmup_steps=15", train_steps=20).hparams.values()[
            "warmup_steps"
        ]
        == 15
    )
    with pytest.raises(UserError, match="less than train_steps"):
        configure("keywords", hparams="warmup_steps=20", train_steps=20)


def test_the_preset_beats_the_set_and_overrides_beat_both():
    values = configure(
        "speech_commands_35", None, "keyword_cnn_kaggle", "clip_gradients=3"
    ).hparams.values()
    assert (len(values["words"]), values["optimizer"], values["clip_gradients"]) == (
        35,
        "nesterov",
        3,
    )


def test_evaluation_refuses_what_it_would_ignore():
    with pytest.raises(UserError, match="only in training"):
        configure("keywords").for_evaluation("learning_rate=1")
