"""Synthesises what the speech finder learns from besides recordings: music, and speech in many languages.

It needs FluidSynth with a General MIDI sound font, eSpeak NG, and the Python package mido.

Example:
  python -m experiments.pretrained.finder_sounds --sound_font=FluidR3_GM.sf2 --output=data
"""

import pathlib
import subprocess
import sys
import tempfile

import numpy as np
from absl.flags import FlagValues

from jaxspeech.audio.sound import Sound
from jaxspeech.audio.synthesis import RATE
from jaxspeech.cli.program import Program

program = Program(__doc__)
program.string("sound_font", None, "A General MIDI sound font.", required=True)
program.string("output", None, "The folder in which to make `music`, `tones` and `languages`.", required=True)

_PIECES, _SECONDS, _UTTERANCES = 500, 8, 500
_LANGUAGES = "ar cmn cs de el en en-us es fa fi fr hi hu id it ko nl pl pt ru sv sw ta tr uk vi yue".split()
_VOICES = "m1 m2 m3 m4 m5 m6 m7 f1 f2 f3 f4 f5 klatt klatt2 whisper whisperf".split()
_SCALE, _DRUMS, _TICKS = np.array([0, 2, 4, 5, 7, 9, 11]), 9, 960


def compose(rng: np.random.Generator, path: str) -> None:
    """Writes a MIDI file in which a few of the 128 instruments, and perhaps drums, wander in one key."""
    import mido

    song, beat, key = mido.MidiFile(), rng.uniform(0.25, 0.7) * _TICKS, rng.integers(12)
    for channel in [*range(rng.integers(1, 5)), *[_DRUMS] * (rng.random() < 0.5)]:
        track, degree, ticks = song.add_track(), rng.integers(18, 45), 0
        track.append(mido.Message("program_change", channel=channel, program=rng.integers(128)))
        chord, pace = [0, 2, 4][: rng.choice([1, 1, 3])], rng.choice([0.5, 1, 1, 3])
        while ticks < _SECONDS * _TICKS:
            degree = np.clip(degree + rng.integers(-3, 4), 14, 52)
            notes = [key + 12 * ((degree + up) // 7) + _SCALE[(degree + up) % 7] for up in chord]
            notes = list(rng.integers(35, 82, 2)) if channel == _DRUMS else notes
            length = int(beat * pace * rng.choice([0.25, 0.5, 0.5, 1, 1, 2]))
            loudness, bend = rng.integers(50, 127) * (rng.random() < 0.9), rng.integers(-4000, 4000)
            track += [mido.Message("note_on", channel=channel, note=x, velocity=loudness) for x in notes]
            for step in range(8):  # The first instrument slides, as a voice does.
                pitch = bend * step // 4 * (channel == 0 and key % 2)
                track.append(mido.Message("pitchwheel", channel=channel, pitch=pitch, time=length // 8))
            track += [mido.Message("note_off", channel=channel, note=x) for x in notes]
            ticks += length
    song.save(path)


def bleep(rng: np.random.Generator) -> Sound:
    """A tune of bare waveforms, as a ring tone, an alarm or an old game has. Its pitch may waver or sweep."""
    time, sound = np.arange(_SECONDS * RATE) / RATE, np.zeros(_SECONDS * RATE)
    for _ in range(rng.integers(1, 5)):
        beat, lowest = 10 ** rng.uniform(-1, 0.3), 2 ** rng.uniform(6, 9.5)
        within, notes = (
            time % beat,
            rng.integers(rng.choice([2, 13, 25]), size=100)[(time / beat).astype(int)],
        )
        wavering = rng.choice([0, 0, 0.3, 4]) * np.sin(2 * np.pi * rng.uniform(0.3, 8) * time)
        hertz = lowest * 2 ** ((notes + wavering + rng.choice([0, 0, 0, -9, 9]) * within / beat) / 12)
        phase, slope = 2 * np.pi * hertz.cumsum() / RATE, rng.uniform(0, 2)
        partials = range(1, rng.choice([2, 4, 6, 9, 20]), rng.choice([1, 1, 2]))
        tone = sum(
            rng.uniform(0.2, 1) * k**-slope * np.sin(k * phase) * (k * hertz < RATE / 2) for k in partials
        )
        swell = np.sin(np.pi * within / beat) ** rng.choice([0, 0, 0.3, 2])
        sound += (
            rng.uniform(0.3, 1)
            * tone
            * swell
            * np.exp(-rng.choice([0, 1, 4]) * within / beat)
            * (within < beat * rng.uniform(0.5, 2))
        )
    return Sound(np.asarray(sound / np.abs(sound).max() * 30_000, np.int16), RATE)


def action(flags: FlagValues, paths: list[str]) -> None:
    rng = np.random.default_rng(0)
    music, tones, spoken = (pathlib.Path(flags.output, name) for name in ("music", "tones", "languages"))
    for folder in (music, tones, spoken):
        folder.mkdir(parents=True, exist_ok=True)
    for number in range(_PIECES):
        with tempfile.NamedTemporaryFile(suffix=".mid") as score:
            compose(rng, score.name)
            options = "-niq", "-r", str(RATE), "-o", "synth.dynamic-sample-loading=1"
            output = "-F", str(music / f"{number}.wav")
            subprocess.run(["fluidsynth", *options, *output, flags.sound_font, score.name], check=True)
    for number in range(_UTTERANCES):  # Each voice reads numbers out in its own language.
        voice = "-v", f"{rng.choice(_LANGUAGES)}+{rng.choice(_VOICES)}"
        manner = "-s", str(rng.integers(120, 220)), "-p", str(rng.integers(20, 90))
        text = ", ".join(str(int(10 ** rng.uniform(0, 6))) for _ in range(3))
        subprocess.run(["espeak-ng", *voice, *manner, "-w", str(spoken / f"{number}.wav"), text], check=True)
    for number in range(_PIECES):
        bleep(np.random.default_rng(number)).save(tones / f"{number}.wav")


if __name__ == "__main__":
    sys.exit(program.run(action))
