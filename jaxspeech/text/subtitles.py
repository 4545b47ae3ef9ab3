"""Subtitles in the formats SRT and WebVTT, in which what was said stays text."""

import html
import re
import textwrap

VTT_HEADER = "WEBVTT\n\n"

_LINE = 42
_MARKUP = re.compile(r"<(?=\S)|\{(?=\\|\w:)|\\(?=[Nnh])|--(?=>)|&(?=#?\w+;)")
"""What players take for the start of a tag, a style, a line break, a time or an entity in SRT."""


def srt_cue(number: int, start: float, end: float, text: str) -> str:
    """SRT has no escapes, so an invisible word joiner breaks up whatever looks like markup."""
    inert = _MARKUP.sub("\\g<0>\u2060", _wrapped(text))
    return f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{inert}\n\n"


def vtt_cue(start: float, end: float, text: str) -> str:
    return f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(_wrapped(text), quote=False)}\n\n"


def _wrapped(text: str) -> str:
    """A long text in two lines of about one length."""
    width = _LINE if len(text) <= _LINE else len(text) // 2 + 4
    first, *rest = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return f"{first}\n{' '.join(rest)}".rstrip()


def _clock(seconds: float, mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{mark}{milliseconds % 1000:03}"
