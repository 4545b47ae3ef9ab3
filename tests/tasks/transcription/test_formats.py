"""Transcripts, read back by real parsers."""

import html
import io
import json

import av
import pytest
import srt
import webvtt

from jaxspeech import Transcript, UserError
from jaxspeech.tasks.transcription import scoring, segmenting
from jaxspeech.tasks.transcription.transcript import Segment, Word

AWKWARD = [
    "a <b>bold</b> claim & <script>x</script>",
    r"{\an8}up {y:i}there C:\new",
    "00:00:01,000 --> 00:00:02,000",
    "12",
    'AT&amp;T says "日本語" is fine, and this line is long enough that it has to be wrapped',
]
TRANSCRIPT = Transcript(
    "é.wav",
    " ".join(AWKWARD),
    "en",
    [
        Segment(1799.9996 * n, 1799.9996 * n + 1.5, text, "en", 0, [Word(0, 1, text)])
        for n, text in enumerate(AWKWARD)
    ],
)


def visible(text):
    return " ".join(text.replace("\u2060", "").split())


def test_srt():
    cues = list(srt.parse(TRANSCRIPT.format("srt")))
    assert [visible(cue.content) for cue in cues] == AWKWARD
    assert [cue.index for cue in cues] == [1, 2, 3, 4, 5]
    assert [cue.start.total_seconds() for cue in cues] == pytest.approx(
        [1799.9996 * n for n in range(5)], abs=1e-3
    )


def test_vtt():
    cues = webvtt.from_string(TRANSCRIPT.format("vtt"))
    assert [visible(html.unescape(cue.text)) for cue in cues] == AWKWARD
    assert (cues[1].start, cues[4].end) == ("00:30:00.000", "02:00:01.498")


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_ffmpeg_finds_no_style_in_the_words(format):
    with av.open(io.BytesIO(TRANSCRIPT.format(format).encode())) as container:
        events = [x.ass.decode() for packet in container.demux() if packet.size for x in packet.decode()]
    assert len(events) == len(AWKWARD)
    assert "bold" in events[0] and r"{\b1}" not in events[0] and r"{\an8}" not in events[1]


def test_json_and_text_are_one_line():
    (line,) = TRANSCRIPT.format("json").splitlines()
    found = json.loads(line)
    assert list(found) == ["file", "text", "language", "segments"]
    assert found["segments"][0]["words"] == [{"start": 0, "end": 1, "text": AWKWARD[0]}]
    assert TRANSCRIPT.format("text") == TRANSCRIPT.text + "\n"


def test_no_speech_is_still_a_valid_file(tmp_path):
    Transcript("quiet.wav", "", None, []).save(tmp_path / "quiet.VTT")
    assert not webvtt.read(tmp_path / "quiet.VTT").captions
    with pytest.raises(UserError, match=r"unknown suffix '\.doc'"):
        TRANSCRIPT.save(tmp_path / "a.doc")


def texts(sentence, seconds=0.3):
    words = [Word(n * seconds, (n + 1) * seconds, f" {word}") for n, word in enumerate(sentence.split())]
    return [segment.text for segment in segmenting.segments(words, "en", 0)]


def test_segments_are_sentences_of_a_length_that_suits_a_subtitle():
    assert texts('Mr. J. Smith left. "Why?" she asked.') == ["Mr. J. Smith left.", '"Why?"', "she asked."]
    first, second = (
        "when the long winter was at last over and done with,",
        "they all went down to the sea again",
    )
    assert texts(f"{first} {second}") == [first, second]
    assert texts("one two three four", seconds=3) == ["one two", "three four"]


def test_error_rates_ignore_case_punctuation_and_the_spelling_of_numbers():
    same = scoring.error_rates(["mister gray paid twenty dollars"], ["Mr. Grey paid $20."], ["en"])
    assert same == {"wer": 0, "cer": 0, "words": 4}
    assert scoring.error_rates(["Guten Tag!", "ja"], ["guten Tage", "Ja."], ["de", "de"])["wer"] == 1 / 3
    assert scoring.error_rates(["किताब"], ["कताब"], ["hi"])["wer"] == 1  # They differ only in a vowel sign.
