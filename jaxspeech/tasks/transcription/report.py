"""What a report shows of a transcription run."""

from jaxspeech.audio.sound import Sound
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.tasks.base import Showing
from jaxspeech.text.page import Html, table

_RECORDINGS = 12


def section(shown: Showing) -> Html:
    chosen = [example for example in shown.examples if len(example.input) <= 30 * SAMPLE_RATE]
    chosen = chosen[:: max(len(chosen) // _RECORDINGS, 1)][:_RECORDINGS]
    results = shown.predictor.predict([example.input for example in chosen], None)
    rows = [
        (Html(Sound(example.input, SAMPLE_RATE).player()), example.reference, result.text, example.name)
        for example, result in zip(chosen, results, strict=True)
    ]
    return table(("recording", "reference", "model", "name"), rows) if rows else Html()
