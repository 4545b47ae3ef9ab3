"""A transcript while it grows."""

import collections
import dataclasses
import math

from jaxspeech.decoding.windows import FRAME_RATE, Stretch
from jaxspeech.errors import UserError
from jaxspeech.tasks.transcription import segmenting, transcript
from jaxspeech.tasks.transcription.reader import Language
from jaxspeech.tasks.transcription.recognising import Recognised
from jaxspeech.tasks.transcription.transcript import Segment, Transcript, Word


@dataclasses.dataclass(eq=False)
class Draft:
    """A recording that is being transcribed. `result` is set at its end."""

    name: str | None
    language: Language
    segments: list[Segment] = dataclasses.field(default_factory=list)
    result: Transcript | UserError | None = None
    frames: int = 0
    _held: dict[int, Recognised] = dataclasses.field(default_factory=dict)
    _overlap: tuple[float, float] = 0, 0
    _ends: dict[int, float] = dataclasses.field(default_factory=dict)

    def add(self, stretch: Stretch, found: dict[int, Recognised]) -> None:
        """Takes the words of each channel. Those that the next stretch will hear again are held back."""
        held, self._held, segments = self._held, {}, list[Segment]()
        resumes = stretch.resumes / FRAME_RATE if stretch.resumes < stretch.stop else math.inf
        for channel, (words, language) in (held | found).items():
            if channel in held and channel in found:
                words = segmenting.joined(held[channel].words, words, *self._overlap)
            done = sum(word.end <= resumes for word in words)
            if resumes < math.inf:
                self._held[channel] = Recognised(words[done:], language)
            segments += segmenting.segments(self._in_order(words[:done], channel), language, channel)
        self.segments += sorted(segments)
        self._overlap, self.frames = (resumes, stretch.stop / FRAME_RATE), stretch.stop

    def _in_order(self, words: list[Word], channel: int) -> list[Word]:
        for word in (words := segmenting.in_order(words, self._ends.get(channel, 0)))[-1:]:
            self._ends[channel] = word.end
        return words

    def finished(self) -> Transcript:
        spoken = collections.Counter(x.language for x in self.segments for _ in x.words)
        text = "".join(transcript.piece("text", self.segments, n) for n in range(len(self.segments)))
        language = spoken.most_common(1)[0][0] if spoken else self.language.given
        return Transcript(self.name, text, language, self.segments)
