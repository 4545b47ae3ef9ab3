import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxspeech import UserError, audio
from jaxspeech.audio import augment, features
from jaxspeech.audio.augment import AugmentHParams, MaskHParams
from jaxspeech.ops.frames import frames
from tests.tiny import BUNDLED


@settings(max_examples=25)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 30))
def test_frames_equal_a_sliding_window(length, step, extra):
    x = np.arange(2.0 * (length + extra)).reshape(2, -1)
    expected = np.lib.stride_tricks.sliding_window_view(x, length, axis=1)[:, ::step]
    np.testing.assert_array_equal(frames(x, length, step), expected)


def stored_librosa(size, bands):
    return np.load(BUNDLED / "librosa_mel.npz")[f"{size}_{bands}"]


def installed_librosa(size, bands):
    import librosa  # Its first use compiles with Numba, at length.

    return librosa.filters.mel(sr=16_000, n_fft=size, n_mels=bands, htk=True, norm=None)


@pytest.mark.filterwarnings("ignore:Empty filters")
@pytest.mark.parametrize("oracle", [stored_librosa, pytest.param(installed_librosa, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("size", "bands"), [(512, 40), (200, 64)])
def test_mel_filters_agree_with_librosa(size, bands, oracle):
    np.testing.assert_allclose(features.mel_filters(16_000, size, bands), oracle(size, bands).T, atol=1e-6)


@pytest.mark.parametrize("scale", [np.float32(0.5), np.int16(9000)])
def test_silence_is_trimmed_and_split_on(scale):
    waveform = np.repeat([0, 1, 0, 1, 0], 4000).astype(scale.dtype) * scale
    parts, trimmed = audio.split_on_silence(waveform), audio.trim(waveform)
    assert [np.count_nonzero(x) for x in (*parts, trimmed)] == [4000, 4000, 8000]
    assert (len(trimmed), trimmed.dtype) == (pytest.approx(12_000, abs=400), scale.dtype)
    assert (audio.split_on_silence(waveform[:4000]), len(audio.trim(waveform[:4000]))) == ([], 0)
    with pytest.raises(UserError, match=r"\(time,\)"):
        audio.trim(waveform[None])


@pytest.mark.parametrize(("delay", "speed"), [(0, 1), (3, 1), (-4, 1), (2, 0.8), (0, 1.3), (50, 1)])
def test_resampling_is_linear_interpolation_with_zeros_outside(delay, speed):
    x = np.random.default_rng(0).standard_normal(20).astype(np.float32)
    expected = np.interp((np.arange(20) - delay - 10) * speed + 10, np.arange(-1, 21), np.pad(x, 1))
    np.testing.assert_allclose(
        augment.resample(x[None], np.float32([[delay]]), np.float32([[speed]]))[0], expected, atol=1e-5
    )


def test_noise_and_gain_stay_in_their_ranges():
    x, noise = np.random.default_rng(0).normal(0, 0.01, (2, 200, 400)).astype(np.float32)

    def change(**hparams):
        return augment.change_waveform(
            x, AugmentHParams(**hparams), 16_000, key=jax.random.key(0), noise=noise
        )

    np.testing.assert_array_equal(change(), x)
    gain = 20 * np.log10(change(gain_db=6).std(1) / x.std(1))
    assert -6.01 < gain.min() < -5 < 5 < gain.max() < 6.01
    ratio = 20 * np.log10(x.std(1) / (change(noise_prob=1, noise_snr_db=5) - x).std(1))
    assert 4.8 < ratio.min() < 7 < 33 < ratio.max() < 35.2


def test_a_room_adds_a_dying_echo_after_a_click_and_keeps_its_energy():
    click = np.zeros((8, 8000), np.float32)
    click[:, 1000] = 0.5
    heard = augment.change_waveform(click, AugmentHParams(reverb_prob=1), 16_000, key=jax.random.key(0))
    parts = np.split(np.square(np.asarray(heard)), [1000, 1001, 3000], axis=1)
    before, direct, early, late = (part.sum(1) for part in parts)
    assert (before < 1e-6).all()
    assert (early > 0.005).all()
    assert (early > 5 * late).all()
    np.testing.assert_allclose(direct + early + late, 0.25, rtol=0.2)


def test_masks_hide_whole_stripes_up_to_their_width():
    x = np.random.default_rng(0).standard_normal((100, 30, 8, 1)).astype(np.float32)
    hidden = (
        np.asarray(
            augment.mask_features(x, MaskHParams(time_masks=1, time_mask_width=4), key=jax.random.key(0))
        )
        != x
    )
    assert (hidden.all(2) == hidden.any(2)).all()
    assert set(hidden.all(2).sum((1, 2))) == {0, 1, 2, 3, 4}


def test_masks_keep_within_an_examples_length_and_hide_at_most_a_fifth_of_its_frames():
    x, lengths = np.ones((64, 200, 8, 1), np.float32), np.arange(64) * 3
    hparams = MaskHParams(time_masks=2, time_mask_width=40, frequency_masks=1, mask_with="zero")
    hidden = np.asarray(augment.mask_features(x, hparams, lengths, key=jax.random.key(0)))[..., 0] == 0
    assert not (hidden.any(2) & (np.arange(200) >= lengths[:, None])).any()
    assert hidden.all(2).any() and (hidden.all(2).sum(1) <= lengths / 5).all()


def test_a_measured_room_is_used_where_there_is_one():
    click, room = np.zeros((2, 2, 8000), np.float32)
    click[:, 1000], room[0, [0, 700]] = 0.5, (4, 3)
    heard = augment.change_waveform(
        click, AugmentHParams(reverb_prob=1), 16_000, key=jax.random.key(0), room=room
    )
    np.testing.assert_allclose(heard[0], 0.1 * np.roll(room[0], 1000), atol=1e-5)
    assert (np.abs(heard[1]) > 1e-4).sum() > 100


def test_a_talker_is_set_against_the_loudest_half_second():
    x, talker = np.random.default_rng(0).normal(0, 0.01, (2, 200, 2000)).astype(np.float32)
    x[:, :1500] = 0
    changes = AugmentHParams(talker_prob=1, talker_snr_db=10)
    added = augment.change_waveform(x, changes, 1000, key=jax.random.key(0), talker=talker) - x
    ratio = 20 * np.log10(x[:, 1500:].std(1) / added.std(1))
    assert 9.8 < ratio.min() < 11 < 34 < ratio.max() < 35.2


def test_a_microphone_colours_within_its_range_and_may_cut_the_bass():
    click = np.zeros((100, 4000), np.float32)
    click[:, 2000] = 0.1

    def decibels(**hparams):
        heard = augment.change_waveform(click, AugmentHParams(**hparams), 16_000, key=jax.random.key(0))
        return 20 * np.log10(np.abs(np.fft.rfft(heard)) / 0.1 + 1e-9)

    assert 5.5 < np.abs(decibels(colour_db=6)).max() < 6.1
    cut = decibels(highpass_prob=1)
    assert (cut[:, 10] < -20).all()
    np.testing.assert_allclose(cut[:, 300:], 0, atol=0.2)
