"""The speech finder that ships, on synthesised sound."""

import numpy as np
import pytest

from jaxspeech import pretrained
from jaxspeech.audio import channels, files, synthesis
from jaxspeech.decoding import windows
from tests import tiny

WORDS = np.load(tiny.BUNDLED / "speech" / "clips.npz")["clips"][:3]
SENTENCES = channels.mixed(files.stream(pretrained.SPEECH / "synthesised_3.opus", 16_000))[:160_000]
TIME = np.arange(160_000) / 16_000


def found(samples):
    return [
        w
        for x in windows.stretches([np.int16(samples)[:, None]], 500, windows.find_speech)
        for w in x.windows
    ]


def tune():
    notes = 220 * 2 ** (np.repeat(np.random.default_rng(0).integers(12, size=40), 4000) / 12)
    return sum(np.sin(2 * np.pi * k * notes * TIME) / k for k in (1, 2, 3)) * np.exp(-8 * (TIME % 0.25))


@pytest.mark.parametrize(
    "sound",
    [0 * TIME, np.sin(2 * np.pi * 440 * TIME), np.sign(np.sin(2 * np.pi * 50 * TIME)), tune()]
    + [synthesis.noise(np.random.default_rng(seed), len(TIME), 16_000) / 32768 for seed in range(6)],
)
def test_silence_tones_hum_a_tune_and_noise_are_not_speech(sound):
    assert not found(sound * 8000)


@pytest.mark.parametrize("gain", [1, 0.01])
@pytest.mark.parametrize("word", WORDS)
def test_one_word_is_found_and_the_silence_round_it_is_trimmed(word, gain):
    (window,) = found(np.pad(word * gain, 64_000))
    assert 140 <= window.start <= 200 and 230 <= window.start + len(window.speech) <= 310


def test_speech_is_found_under_a_tune_as_loud_as_itself():
    (window,) = found(SENTENCES / 2 + tune() * SENTENCES.std() / tune().std() / 2)
    assert (window.speech > windows.SPEECH).mean() > 0.6


def test_a_brief_doubtful_sound_counts_only_in_a_short_clip(monkeypatch):
    monkeypatch.setattr(windows, "chance_of_speech", lambda x: 0.7 * (np.arange(200) // 10 == 1)[None])
    sound = np.ones(64_000, np.int16)
    assert windows.find_speech(sound).max() <= windows.SPEECH
    assert windows.find_speech(sound * (np.arange(64_000) < 8000)).max() == 0.7
