"""Training batches with other talkers, measured rooms and context."""

import numpy as np
import pytest

from jaxspeech import UserError
from jaxspeech.audio.sound import Sound
from jaxspeech.runs.configuring import configure


def problem(clips, **hparams):
    own = {"words": ["rise", "fall"], "batch_size": 64, "stand_in_negatives": False}
    return configure("keywords", "causal_conv", hparams=own | hparams, data_dir=clips).make_problem()


def save(path, samples):
    Sound(np.int16(samples), 16_000).save(path)
    return [str(path)]


def test_the_users_talkers_rooms_and_noises_reach_the_batch_and_the_fingerprint(clips, tmp_path):
    given = {
        "talkers": save(tmp_path / "talk.wav", np.full(50_000, 7)),
        "rooms": save(tmp_path / "room.wav", np.r_[np.zeros(900), 9000, np.zeros(99), 3000]),
        "noises": save(tmp_path / "hum.wav", np.full(50_000, 11)),
    }
    chances = {"talker_prob": 0.5, "reverb_prob": 0.5, "synthesised_noise_share": 0}
    own = problem(clips, **given, **chances)
    batch = dict(own.train_batches(0)[0])
    np.testing.assert_array_equal(batch["talker"][:, -1], 7 * (batch["label"] != 2))  # Silence stays silent.
    assert (batch["noise"] == 11).all()
    assert {tuple(np.flatnonzero(row)) for row in batch["room"]} == {(), (16, 116)}
    assert own.fingerprint != problem(clips, **chances).fingerprint


def test_context_leaves_the_clips_as_they_are_and_keeps_an_earlier_word_away_from_them(clips):
    plain, longer = (dict(problem(clips, tail_ms=0, context_ms=ms).train_batches(0)[0]) for ms in (0, 1500))
    np.testing.assert_array_equal(longer["audio"][:, 24_000:], plain["audio"])
    before = longer["audio"][longer["label"] != 2, :24_000]
    assert 0.05 < before.any(1).mean() < 0.5 and not before[:, -6400:].any()


def test_folders_that_would_not_be_used_and_silent_rooms_are_refused(clips, tmp_path):
    silent = save(tmp_path / "room.wav", np.zeros(99))
    with pytest.raises(UserError, match="talker_prob is 0"):
        problem(clips, talkers=silent)
    with pytest.raises(UserError, match=r"silent: room\.wav"):
        problem(clips, rooms=silent, reverb_prob=0.5)
