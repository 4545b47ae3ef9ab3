"""Whisper against transformers, on small random weights."""

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import features, whisper_features
from jaxspeech.decoding.windows import Window
from jaxspeech.runs.run import opened
from jaxspeech.tasks.transcription.options import TranscribeOptions
from jaxspeech.tasks.transcription.reader import Language
from tests import tiny
from tests.parity.golden import assert_close

pytestmark = pytest.mark.parity
GOLDEN = np.load(tiny.BUNDLED / "whisper.npz")
CLIPS = np.load(tiny.BUNDLED / "speech" / "clips.npz")["clips"]


def test_features():
    assert_close(whisper_features(np.pad(CLIPS, ((0, 0), (0, 16_000))) / 32768, 20), GOLDEN["features"], 1e-4)


@pytest.mark.parametrize("bands", [80, 128])
def test_the_mel_filters_are_librosas(bands):
    import librosa

    assert_close(
        features.slaney_filters(16_000, 400, bands).T,
        librosa.filters.mel(sr=16_000, n_fft=400, n_mels=bands),
        1e-7,
    )


def test_logits():
    run = jaxspeech.load(tiny.whisper(), mesh=tiny.one_device())
    outputs = jax.jit(run.model.apply)(run.variables, GOLDEN["features"], GOLDEN["previous"])
    assert_close(run.model.apply(run.variables, outputs, method="logits"), GOLDEN["logits"], 1e-4)


@pytest.mark.parametrize("mesh", [tiny.one_device, lambda: None], ids=["one device", "every device"])
def test_greedy_tokens_from_the_cache_and_detected_languages(mesh):
    run = jaxspeech.load(tiny.whisper(), mesh=mesh())
    reader = opened(run).transcriber(None)[0].make_reader("transcribe", TranscribeOptions())
    windows = [Window(clip, np.ones(50), 0) for clip in CLIPS]
    found = reader.read(windows, [Language("de")] * len(windows))
    assert [each.hypothesis.ids for each in found] == GOLDEN["previous"][:, 4:].tolist()
    detected = reader.read(windows, [Language(None) for _ in windows])
    assert [run.tokenizer.languages[each.language] for each in detected] == GOLDEN["languages"].tolist()
