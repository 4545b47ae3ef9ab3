"""Training batches with other talkers, measured rooms and context."""

import shutil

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


def test_context_keeps_each_word_whole_and_an_earlier_keyword_out_of_what_is_scored(clips):
    plain, longer = (dict(problem(clips, tail_ms=0, context_ms=ms).train_batches(0)[0]) for ms in (0, 1500))
    words, places = longer["label"] != 2, []
    for clip, row, unscored in zip(
        plain["audio"][words], longer["audio"][words], longer["unscored"][words], strict=True
    ):
        np.testing.assert_array_equal(np.trim_zeros(row[unscored:]), np.trim_zeros(clip))
        assert not row[max(unscored - 4800, 0) : unscored].any()
        places.append(len(np.trim_zeros(row, "b")) - len(np.trim_zeros(clip, "b")))
    assert 0.05 < (longer["unscored"] > 0).mean() < 0.5 and 0.05 < np.mean(np.array(places) < 24_000) < 0.5


def test_balanced_words_take_turns_however_many_clips_they_have(clips, tmp_path):
    uneven = shutil.copytree(clips, tmp_path / "clips")
    for path in sorted((uneven / "fall").iterdir())[5:]:
        path.unlink()
    plain, even = (
        np.bincount(problem(uneven, balance_words=x).train_batches(0)[0]["label"]) for x in (False, True)
    )
    assert abs(even[0] - even[1]) <= 1 and plain[0] > 2 * plain[1]


def test_folders_that_would_not_be_used_and_silent_rooms_are_refused(clips, tmp_path):
    silent = save(tmp_path / "room.wav", np.zeros(99))
    with pytest.raises(UserError, match="talker_prob is 0"):
        problem(clips, talkers=silent)
    with pytest.raises(UserError, match=r"silent: room\.wav"):
        problem(clips, rooms=silent, reverb_prob=0.5)
