"""Learning from a teacher's probabilities."""

import jax
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from jaxspeech import UserError
from jaxspeech.tasks.distillation import DistillationHParams, Taught, distilled
from tests import tiny


def test_the_loss_is_hintons_and_leaves_out_weightless_rows():
    ours, theirs = np.random.default_rng(0).normal(0, 3, (2, 3, 5)).astype(np.float32)
    theirs[0, 0], weight = -np.inf, np.float32([1, 2, 0])
    batch = {"teacher": Taught(theirs, DistillationHParams(0.25, 3)), "weight": weight}
    divergence = rel_entr(softmax(theirs / 3, 1), softmax(ours / 3, 1)).sum(1) @ weight
    value, gradient = jax.value_and_grad(lambda x: distilled(8.0, x, batch))(ours)
    assert value == pytest.approx(6 + 0.25 * 9 * divergence, rel=1e-5)
    assert np.isfinite(gradient).all() and gradient[:2].all() and not gradient[2].any()


_QUIET = {
    "causal_conv": {"time_masks": 0, "frequency_masks": 0, "dropout": 0},
    "transformer_xl": {"dropout": 0, "dropatt": 0},
    "transformer": dict.fromkeys(("layer_prepostprocess_dropout", "attention_dropout", "relu_dropout"), 0),
    "whisper": {"time_masks": 0, "frequency_masks": 0},
}


@pytest.mark.parametrize("name", _QUIET)
def test_a_copy_of_the_teacher_has_nothing_to_learn_from_it(name, trained, train, tmp_path):
    """So both see the same augmented sound, or the same memory, and their outputs are in one order."""
    teacher, hparams = (
        trained(name),
        _QUIET[name] | {"learning_rate": 0, "distill_weight": 1, "eval_every": 0},
    )
    if name == "causal_conv":  # With one keyword there is no loss for its rivals.
        hparams["words"] = ["rise"]
        teacher = train(name, tmp_path / "teacher", {"words": ["rise"], "eval_every": 0}, train_steps=1)
    if name == "transformer_xl":
        hparams["mem_len"] = teacher.task.model.hparams.mem_len
    run = train(name, tmp_path / "run", hparams, train_steps=2, warm_start_from=teacher, distill_from=teacher)
    assert max(row["grad_norm"] for row in run.history()) < 1e-3 < min(tiny.losses(run))


def test_a_student_of_another_model_follows_its_teacher_and_resumes_only_with_it(trained, train, tmp_path):
    teacher, hparams = trained("keyword_cnn"), {"context_ms": 0, "words": ["fall", "rise"], "accumulate": 2}

    def learn(folder, **options):
        return train("causal_conv", tmp_path / folder, hparams, **{"distill_from": teacher} | options)

    learn("parts", callbacks=lambda progress: progress.step == 4)
    with pytest.raises(UserError, match="same distill_from again"):
        learn("parts", distill_from=None)
    with pytest.raises(UserError, match="holds another run, which has teacher="):
        learn("parts", distill_from=trained("causal_conv"))
    resumed, whole = learn("parts"), learn("whole")
    assert tiny.losses(resumed) == tiny.losses(whole)
    assert resumed.evaluate()["examples"]  # Without the teacher.


@pytest.mark.parametrize(
    ("teacher", "hparams", "cause"),
    [
        (None, {"distill_weight": 0.3}, "no effect without distill_from"),
        ("seq2seq", {}, "a run of translate"),
        ("causal_conv", {"words": ["rise", "dip"]}, "give it the same words"),
        ("keyword_cnn", {}, "needs context_ms=0"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_before_any_writing(
    teacher, hparams, cause, trained, train, tmp_path
):
    with pytest.raises(UserError, match=cause):
        train("causal_conv", tmp_path / "run", hparams, distill_from=teacher and trained(teacher))
    assert not (tmp_path / "run").exists()
