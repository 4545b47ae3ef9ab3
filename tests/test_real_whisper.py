"""Whisper tiny from the Hugging Face Hub, on synthesised speech. `make test-hub` runs these."""

import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import synthesis
from jaxspeech.teaching import voices
from tests import tiny

pytestmark = pytest.mark.hub
CLIPS = np.load(tiny.BUNDLED / "speech" / "clips.npz")["clips"][:3]


@pytest.fixture(scope="module")
def run():
    return jaxspeech.load("hf:openai/whisper-tiny", mesh=tiny.one_device())


def test_words_far_apart_in_noise_are_heard_at_their_times_and_nothing_else_is(run):
    samples = synthesis.noise(np.random.default_rng(0), 120 * 16_000, 16_000) // 200
    for second, clip in zip((3, 59, 110), CLIPS, strict=True):
        samples[second * 16_000 :][:16_000] += clip // 2
    transcript = run.transcribe(samples, language="en")
    assert [x.text.lower().strip(".!") for x in transcript.segments] == ["yes", "left", "stop"]
    np.testing.assert_allclose([x.start for x in transcript.segments], [3.3, 59.3, 110.3], atol=0.4)


def test_a_phrase_is_taught_from_its_spelling_and_heard_in_a_voice_that_it_was_not_taught_in(tmp_path):
    detector, rng = jaxspeech.teach("hey computer", output_dir=tmp_path).detector(), np.random.default_rng(0)

    def events(text):
        said = voices.say(voices.pronounce(text, "en"), voices.CORI, rng)
        return len(list(detector.listen([np.pad(said, 16_000)])))

    assert list(map(events, ["Hey computer.", "Hey.", "Computer.", "A good recruiter."])) == [1, 0, 0, 0]
