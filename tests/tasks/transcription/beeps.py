"""A language of beeps, and a stand-in for Whisper that reads it with Whisper's faults.

A word is a tone, and its pitch says which. So a test knows every word and its time.
"""

import numpy as np

from jaxspeech.data.transcripts.hparams import SpeechHParams
from jaxspeech.decoding.beam import Hypothesis
from jaxspeech.tasks.transcription.predictor import Transcriber
from jaxspeech.tasks.transcription.reader import Reading

RATE, FRAME, WORD_FRAMES = 16_000, 320, 15
END = 1000


def speak(words, gaps):
    """Samples, and each word's start in seconds. `gaps` are the frames of silence before each word."""
    parts, starts = [], []
    for word, gap in zip(words, gaps, strict=True):
        parts.append(np.zeros(gap * FRAME))
        starts.append(sum(map(len, parts)) / RATE)
        parts.append(0.3 * np.sin(2 * np.pi * 50 * (4 + word) * np.arange(WORD_FRAMES * FRAME) / RATE))
    return np.concatenate(parts), starts


def pitches(samples):
    """Each frame's word, or -1."""
    frames = np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    return np.where(frames.std(1) > 100, np.abs(np.fft.rfft(frames)).argmax(1) - 4, -1)


def find_speech(samples):
    """Like the real one, it bridges the gaps between words."""
    return np.float32(np.convolve(pitches(samples) >= 0, np.ones(7), "same") > 0)


class Reader:
    """It garbles a word that a window has cut. `fault(ids)` may skip words, as None, or give `"loop"`."""

    task, capacity, end = "transcribe", 4, END

    def __init__(self, fault):
        self.tokenizer, self._fault, self.windows = self, fault, []

    def language(self, name):
        return name

    def without_prompt(self):
        return self

    def decode(self, ids):
        return " ".join(f"w{id}" for id in ids if id != END)

    def words(self, ids, language):
        return [(f" w{id}", range(place, place + 1)) for place, id in enumerate(ids)]

    def read(self, windows, languages):
        self.windows += windows
        return [Reading(self._read(pitches(window.samples)), "en", 0.0) for window in windows]

    def _read(self, heard):
        runs = [
            x for x in np.split(np.arange(len(heard)), np.flatnonzero(np.diff(heard)) + 1) if heard[x[0]] >= 0
        ]
        ids = self._fault([int(heard[run[0]]) if len(run) == WORD_FRAMES else 999 for run in runs])
        if ids == "loop":
            return Hypothesis([7, 8] * 40, -1.0, np.ones((80, len(heard))))
        kept = [(id, run) for id, run in zip(ids, runs, strict=True) if id is not None]
        attention = np.full((len(kept) + 1, len(heard)), 1e-3)
        for row, (_, run) in enumerate(kept):
            attention[row, run] = np.bartlett(len(run) + 2)[1:-1]
        attention[-1, -1] = 0.1
        return Hypothesis([*(id for id, _ in kept), END], -1.0, attention)


def transcriber(fault=lambda ids: ids, seconds=10):
    reader = Reader(fault)
    return Transcriber(lambda task, options: reader, SpeechHParams(), 50 * seconds), reader
