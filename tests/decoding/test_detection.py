import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxspeech import UserError
from jaxspeech.audio import features
from jaxspeech.audio.clips import ClipHParams
from jaxspeech.audio.features import FeatureHParams
from jaxspeech.decoding.detection import DetectionHParams, Timing, Trace
from jaxspeech.decoding.listeners import WindowListener
from jaxspeech.tasks.keywords.detector import Detector, thresholds_of

RATE, LABELS, IS_KEYWORD = 1000, ["low", "silence", "high"], np.array([True, False, True])
TIMING = Timing(DetectionHParams(refractory_ms=1500), ClipHParams(RATE, RATE))
FRAMES = {"frame_length": 30, "frame_step": 20, "fft_length": 32, "mel_bands": 4}
FEATURES = {
    "shared frames": FeatureHParams(**FRAMES),
    "centred": FeatureHParams(**FRAMES, centred=True),
    "a hop of no whole frames": FeatureHParams(**FRAMES | {"frame_step": 15}),
}


def classify(x):
    """Takes the lowest band for one word and the highest for the other."""
    energy = jnp.exp(x[..., 0]).mean(1)
    return jnp.stack([energy[:, 0], jnp.full(len(x), 3.0), energy[:, -1]], axis=1)


@functools.cache
def detector(kind="shared frames", words=None, **thresholds):
    listener = WindowListener(TIMING, FEATURES[kind], thresholds_of(LABELS, 0.7, thresholds, words))
    return Detector(listener, lambda variables, x: classify(x), {}, LABELS)


def stream(seconds, **words):
    x = np.random.default_rng(0).normal(0, 30, int(seconds * RATE))
    for label, start in words.items():
        tone = 25_000 * np.sin(2 * np.pi * {"low": 90, "high": 390}[label] * np.arange(400) / RATE)
        x[int(start * RATE) : int(start * RATE) + 400] += tone
    return x.astype(np.int16)


AUDIO = stream(6.03, low=1.5, high=4.2)


@pytest.mark.parametrize("kind", FEATURES)
def test_the_step_equals_whole_windows(kind):
    @jax.jit
    def probabilities(windows):
        return jax.nn.softmax(classify(features.compute(windows / 32768, FEATURES[kind], RATE)))

    padded = np.pad(AUDIO, (RATE - TIMING.hop, TIMING.padding(len(AUDIO))))
    windows = np.lib.stride_tricks.sliding_window_view(padded, RATE)[:: TIMING.hop]
    trace = Trace(np.asarray(probabilities(windows)), TIMING, IS_KEYWORD)
    chunks = AUDIO[:6000].reshape(-1, 1, TIMING.hop) / np.float32(32768)
    _, heard = jax.lax.scan(detector(kind).step, detector(kind).initial_state(), chunks)
    np.testing.assert_allclose(heard.score[9:, 0], trace.scores[9:60], atol=1e-5)
    (fired,) = trace.events(np.array([0.7]))
    events = list(detector(kind).listen([AUDIO]))
    assert [event.label for event in events] == ["low", "high"]
    assert [event.time for event in events] == trace.times[fired].tolist()


@settings(max_examples=25)
@given(st.lists(st.integers(0, len(AUDIO)), max_size=30), st.booleans(), st.booleans())
def test_events_do_not_depend_on_the_chunks(cuts, as_floats, in_stereo):
    audio = np.c_[AUDIO, AUDIO[::-1]] if in_stereo else AUDIO
    chunks = np.split(audio / 32768 if as_floats else audio, sorted(cuts))
    assert list(detector().listen(chunks)) == list(detector().listen([audio]))


def test_a_word_in_several_channels_is_one_event_and_words_at_once_are_two():
    audio = np.c_[stream(6, low=1.8, high=4.2), stream(6, low=1.5), stream(6, low=4.2)]
    events = [(int(event.time), event.label, event.channel) for event in detector().listen([audio])]
    assert sorted(events) == [(1, "low", 1), (4, "high", 0), (4, "low", 2)]
    with pytest.raises(UserError, match=r"had 3 channel\(s\), and now has 1"):
        list(detector().listen([audio, AUDIO]))


def test_events_tell_where_the_word_lies():
    places = [(event.start, event.end) for event in detector().listen([AUDIO])]
    times = [event.time for event in detector().listen([AUDIO])]
    np.testing.assert_allclose(places, [(1.5, min(1.9, times[0])), (4.2, min(4.6, times[1]))], atol=0.021)


def test_a_word_that_is_left_out_or_has_a_high_threshold_neither_fires_nor_blocks_the_next():
    def labels(detector):
        return [event.label for event in detector.listen([stream(4, low=1.2, high=1.7) // 2])]

    assert labels(detector()) == ["low"]
    assert labels(detector(words=("high",))) == labels(detector(low=1)) == ["high"]


@pytest.mark.parametrize(
    ("threshold", "words", "cause"),
    [
        (None, ["hihg"], "did you mean 'high'"),
        (None, ["silence"], "unknown word 'silence'"),
        (None, [], "words is empty"),
        ({"low": 0.5}, ["high"], "'low' has a threshold, but is not among"),
        ({"low": 0}, None, "above 0"),
        (float("nan"), None, "above 0"),
    ],
)
def test_bad_words_and_thresholds_are_refused(threshold, words, cause):
    with pytest.raises(UserError, match=cause):
        thresholds_of(LABELS, 0.7, threshold, words)


def test_a_held_sound_fires_once_in_each_refractory_time():
    tone = np.tile(stream(0.4, low=0), 10)
    assert [event.time for event in detector().listen([tone])] == [1, 2.5, 4]


def test_a_reset_detector_has_forgotten_the_word():
    detector().reset()
    assert not detector().feed(stream(0.8, low=0.4))
    detector().reset()
    assert not detector().feed(stream(3))
    assert not list(detector().listen([]))


@pytest.mark.parametrize(("seconds", "start"), [(0.4, 0), (3.05, 2.65)])
def test_a_word_at_either_end_is_heard_within_the_stream(seconds, start):
    (event,) = detector().listen([stream(seconds, high=start)])
    assert start < event.time <= seconds


def test_nan_is_refused_by_feed_and_does_not_poison_a_step():
    with pytest.raises(UserError, match="NaN"):
        detector().feed(np.full(10, np.nan))
    state, heard = detector().step(detector().initial_state(), np.full((1, 100), np.nan, np.float32))
    assert all(np.isfinite(x).all() for x in (*state, heard.score))
    with pytest.raises(UserError, match=r"\(1, 100\)"):
        detector().step(state, np.zeros((1, 7), np.float32))
