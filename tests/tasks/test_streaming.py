"""A streaming classifier hears a stream hop by hop as it hears the whole."""

import jax
import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.audio import synthesis
from jaxspeech.runs.configuring import configure
from jaxspeech.runs.run import opened


@pytest.mark.parametrize("hop_ms", [50, 140])
def test_each_hops_score_is_that_of_the_whole_recordings_frames(trained, hop_ms):
    run, audio = (
        trained("causal_conv"),
        np.concatenate([synthesis.say(x, 0, 0) for x in ("rise", "dip", "fall")]),
    )
    detector = run.detector(hparams={"hop_ms": hop_ms})
    assert detector.hop == {50: 800, 140: 2400}[hop_ms]
    chunks = audio.reshape(-1, 1, detector.hop) / np.float32(32768)
    scores = jax.lax.scan(detector.step, detector.initial_state(), chunks)[1].score[:, 0]
    frames = run.model.apply(run.variables, run.task.features(audio[None] / 32768))[0, :60]
    whole = run.task._with_prior(run.task.hearing.of_clip(frames.reshape(len(chunks), -1, 4)))
    np.testing.assert_allclose(scores, jax.nn.softmax(whole)[:, :2].max(1), rtol=1e-3)


def test_scoring_many_hops_at_once_gives_the_detectors_scores(trained):
    run, audio = trained("causal_conv"), np.tile(synthesis.say("rise", 0, 0), 10)
    detector = run.detector()
    chunks = audio.reshape(-1, 1, detector.hop) / np.float32(32768)
    scores = jax.lax.scan(detector.step, detector.initial_state(), chunks)[1].score[:, 0]
    np.testing.assert_allclose(opened(run).predictor(None)[0].trace(audio).scores[:100], scores, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "hparams", "cause"),
    [
        ("causal_conv", "centred=true", "hears a stream"),
        ("keyword_cnn", "tail_ms=100", "for a streaming model"),
    ],
)
def test_hparams_of_the_other_way_to_hear_are_refused(model, hparams, cause):
    with pytest.raises(UserError, match=cause):
        configure("keywords", model, hparams=hparams).make_task({"labels": ["a", "b"]})
