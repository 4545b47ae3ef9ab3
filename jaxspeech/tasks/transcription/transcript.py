"""What transcription gives, and the formats that it is written in."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

from jaxspeech import storage
from jaxspeech.errors import unknown_name
from jaxspeech.storage import PathLike
from jaxspeech.text import languages, subtitles

FORMATS = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}
"""Each format's suffix."""


class Word(NamedTuple):
    """A word with its punctuation, and its times in seconds."""

    start: float
    end: float
    text: str


class Segment(NamedTuple):
    """A sentence, or as much of one as suits a subtitle. `channel` is the first of those that had it."""

    start: float
    end: float
    text: str
    language: str
    channel: int
    words: list[Word]


@dataclasses.dataclass(frozen=True)
class Transcript:
    """The speech in one recording.

    >>> hello = Segment(0.5, 1.25, "Hello.", "en", 0, [Word(0.5, 1.25, "Hello.")])
    >>> Transcript("hello.wav", "Hello.", "en", [hello]).format("srt")
    '1\\n00:00:00,500 --> 00:00:01,250\\nHello.\\n\\n'

    Attributes:
      file: The recording's path, or None for an array.
      text: All that was said. It is empty if there is no speech.
      language: The code of the language that was given, or else of the one most spoken, if any was.
      segments: Each has `start` and `end` in seconds, `text`, `language`, `channel` and `words`.
        Each word has `start`, `end` and `text`.
    """

    file: str | None
    text: str
    language: str | None
    segments: list[Segment] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.text

    def format(self, format: str) -> str:
        """The transcript as `text`, `json`, `srt` or `vtt`."""
        pieces = (piece(format, self.segments, index) for index in range(len(self.segments)))
        return "".join([header(format), *pieces, footer(format, self)])

    def save(self, path: PathLike) -> None:
        """Writes a file, in the format of its suffix: `.txt`, `.json`, `.srt` or `.vtt`."""
        file, formats = storage.absolute(path), {suffix: name for name, suffix in FORMATS.items()}
        if file.suffix.lower() not in formats:
            raise unknown_name("suffix", file.suffix, formats)
        content = self.format(formats[file.suffix.lower()]).encode(errors="surrogateescape")
        storage.write_atomically(file, content)


def header(format: str) -> str:
    """What a format has before the first segment. It refuses an unknown one."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    return subtitles.VTT_HEADER * (format == "vtt")


def piece(format: str, segments: Sequence[Segment], index: int) -> str:
    """What a format has for one segment. It does not depend on those that follow."""
    start, end, text, language, *_ = segments[index]
    if format == "text":
        is_spaced = index and not (language in languages.UNSPACED and not text[0].isascii())
        return f" {text}" if is_spaced else text
    if format == "srt":
        return subtitles.srt_cue(index + 1, start, end, text)
    return subtitles.vtt_cue(start, end, text) if format == "vtt" else ""


def footer(format: str, transcript: Transcript) -> str:
    """What a format has after the last segment."""
    if format != "json":
        return "\n" * (format == "text")
    segments = [{**x._asdict(), "words": [word._asdict() for word in x.words]} for x in transcript.segments]
    return json.dumps({**vars(transcript), "segments": segments}, ensure_ascii=False) + "\n"
