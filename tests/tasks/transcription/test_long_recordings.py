"""Nothing invented and nothing lost, shown with a stand-in for the model whose every word is known."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxspeech.decoding import windows
from jaxspeech.tasks.transcription.reader import Language
from tests.tasks.transcription import beeps


@pytest.fixture(scope="module", autouse=True)
def finder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "find_speech", beeps.find_speech)
        yield


def spoken(seed, count, gaps):
    rng = np.random.default_rng(seed)
    words = rng.integers(100, size=count).tolist()
    return words, *beeps.speak(words, rng.choice(gaps, count))


def words_of(transcript, channel=0):
    return [word for segment in transcript.segments if segment.channel == channel for word in segment.words]


def heard(transcript, channel=0):
    return [int(word.text[1:]) for word in words_of(transcript, channel)]


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 150), st.sampled_from([[2, 3, 5], [3, 3, 3, 40], [3, 20, 900]]))
def test_each_word_comes_once_at_its_time_with_or_without_pauses(seed, count, gaps):
    words, samples, starts = spoken(seed, count, gaps)
    transcriber, reader = beeps.transcriber()
    (transcript,) = transcriber.predict(samples, None)
    assert heard(transcript) == words
    np.testing.assert_allclose([word.start for word in words_of(transcript)], starts, atol=0.12)
    assert transcript.text == " ".join(f"w{word}" for word in words)
    assert all(len(window.samples) <= 10 * beeps.RATE for window in reader.windows)
    times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert times == sorted(times)


def test_a_word_that_is_really_repeated_is_kept_as_often_where_windows_overlap():
    samples, _ = beeps.speak([5] * 90, [3] * 90)
    assert heard(beeps.transcriber()[0].predict(samples, None)[0]) == [5] * 90


def test_a_window_that_loops_is_decoded_again():
    words, samples, _ = spoken(0, 60, [12, 20])
    transcriber, _ = beeps.transcriber(lambda ids: "loop" if len(ids) > 6 else ids)
    assert heard(transcriber.predict(samples, None)[0]) == words


def test_a_window_of_speech_that_gets_no_word_at_all_is_decoded_again():
    words, samples, _ = spoken(0, 12, [12, 20])
    transcriber, _ = beeps.transcriber(lambda ids: [None] * len(ids) if len(ids) > 8 else ids)
    assert heard(transcriber.predict(samples, None)[0]) == words


def test_a_loop_that_never_ends_is_written_once():
    (transcript,) = beeps.transcriber(lambda ids: "loop")[0].predict(beeps.speak([1, 2], [3, 3])[0], None)
    assert heard(transcript) == [7, 8]


@pytest.mark.parametrize("skipped", [range(6), range(3, 9), range(6, 12)])
def test_speech_that_the_model_skips_is_decoded_again(skipped):
    words, samples, _ = spoken(1, 12, [12])

    def skip(ids):
        return [None if len(ids) == 12 and place in skipped else id for place, id in enumerate(ids)]

    assert heard(beeps.transcriber(skip)[0].predict(samples, None)[0]) == words


def test_silence_is_never_given_to_the_model():
    transcriber, reader = beeps.transcriber()
    (transcript,) = transcriber.predict(np.zeros(100 * beeps.RATE), None)
    assert (transcript.text, transcript.segments, transcript.language, reader.windows) == ("", [], None, [])


def test_two_sides_of_a_call_are_each_heard_while_both_talk():
    (left, a, _), (right, b, _) = spoken(2, 40, [3, 9, 30]), spoken(3, 40, [4, 11, 23])
    both = np.zeros((max(len(a), len(b)), 2))
    both[: len(a), 0], both[: len(b), 1] = a, b / 10
    (transcript,) = beeps.transcriber()[0].predict(both, None)
    assert (heard(transcript, 0), heard(transcript, 1)) == (left, right)


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (0, 1), (1, 0.1), (0, 0, 1, 0.5)])
def test_one_sound_in_several_channels_is_heard_once(gains):
    words, samples, _ = spoken(4, 40, [3, 30])
    (transcript,) = beeps.transcriber()[0].predict(np.outer(samples, gains), None)
    assert transcript.text == " ".join(f"w{word}" for word in words)


def test_results_keep_the_order_of_their_recordings():
    takes = [spoken(seed, 1 + 7 * seed % 50, [3, 30]) for seed in range(25)]
    found = beeps.transcriber()[0].predict([samples for _, samples, _ in takes], None)
    assert list(map(heard, found)) == [words for words, _, _ in takes]


def test_memory_does_not_grow_with_the_recording():
    minute = np.int16(spoken(0, 100, [3, 30])[1][: 60 * beeps.RATE, None] * 32767)

    def peak(minutes):
        tracemalloc.start()
        blocks = (block.copy() for _ in range(minutes) for block in np.array_split(minute, 20))
        assert sum(len(stretch.windows) for stretch in windows.stretches(blocks, 500, beeps.find_speech))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10) < 1.2 * peak(1)


def test_only_a_long_and_clear_window_changes_a_recordings_language():
    language = Language(None)
    assert language.choose({"de": 0.8, "en": 0.2}, 1000) == "de"
    assert language.choose({"de": 0.3, "en": 0.7}, 1000) == "de"
    assert language.choose({"de": 0.01, "en": 0.99}, 20) == "de"
    assert language.choose({"de": 0.01, "en": 0.99}, 200) == "en"
    assert Language("zh").choose({"de": 1.0}, 1000) == "zh"
