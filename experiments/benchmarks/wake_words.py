"""Scores a wake word in noise, and prints JSON.

The takes are put in a fixed random order. The first 20 are for teaching, and the rest are played six seconds
apart, in noise that is 10 dB below each one's loudest half second. A hit is an event in a take's six seconds.
For `halves`, each take is cut in two, and each part is played as a take. Hold it to one core with `taskset`.

Example:
  python -m experiments.benchmarks.wake_words --run=run --takes=computer --noise=dishes.wav \\
      --negatives=read_speech --rhymes=rhymes
"""

import hashlib
import json
import pathlib
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from absl.flags import FlagValues

import jaxspeech
from jaxspeech.audio import channels, clips, conversion, files, folders
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.cli.program import Program

_TAUGHT, _SLOT, _LEVEL, _CUT_TAKES = 20, 6, 0.05, 40

program = Program(__doc__)
program.string("run", None, "A run that detects one phrase.", required=True)
program.string("takes", None, "A folder of takes of it, by many people.", required=True)
program.string("noise", None, "A recording of noise.", required=True)
program.define("list", "negatives", [], "Folders of speech without the phrase.")
program.string("rhymes", None, "A folder of phrases that sound like it.")


def read(path: Any) -> np.ndarray:
    return channels.mixed(files.stream(path, SAMPLE_RATE)) / np.float32(32768)


def loudest_rms(samples: np.ndarray) -> float:
    """That of the loudest half second."""
    energy, half = np.cumsum(samples.astype(float) ** 2), SAMPLE_RATE // 2
    return float((energy[half:] - energy[:-half]).max() / half) ** 0.5


def in_noise(takes: Iterable[np.ndarray], noise: np.ndarray) -> Iterator[np.ndarray]:
    """Six seconds for each take, which starts after one."""
    faint, size = noise * (_LEVEL / 10**0.5 / noise.std()), _SLOT * SAMPLE_RATE
    for number, take in enumerate(takes):
        slot = clips.window(np.pad(take[: 4 * SAMPLE_RATE], (SAMPLE_RATE, 0)), 0, size)
        behind = faint.take(np.arange(size) + number * size, mode="wrap")
        yield conversion.to_int16(slot * (_LEVEL / loudest_rms(slot)) + behind)


def hits(detector: jaxspeech.Detector, takes: Sequence[np.ndarray], noise: np.ndarray) -> dict[int, Any]:
    """The first event for each take that has one."""
    events = list(detector.listen(in_noise(takes, noise)))
    return {int(event.time // _SLOT): event for event in reversed(events) if event.time < _SLOT * len(takes)}


def action(flags: FlagValues, paths: list[str]) -> None:
    detector, noise = jaxspeech.load(flags.run).detector(), read(flags.noise)
    ordered = sorted(
        folders.search(flags.takes), key=lambda x: hashlib.sha1(pathlib.Path(x).stem.encode()).digest()
    )
    takes = list(map(read, ordered[_TAUGHT:]))
    heard, spans = hits(detector, takes, noise), [np.array(clips.extent(x, 0.01)) for x in takes]
    errors = [
        np.array([x.start, x.end, x.time]) - _SLOT * n - 1 - spans[n][[0, 1, 1]] / SAMPLE_RATE
        for n, x in heard.items()
    ]
    scores: dict[str, Any] = {"takes": len(takes), "recall": len(heard) / len(takes)}
    if errors:
        quantiles = np.quantile(errors, [0.05, 0.5, 0.95], axis=0).T.round(2).tolist()
        scores |= dict(zip(("start_error", "end_error", "delay"), quantiles, strict=True))
    halves = [
        part
        for x, span in zip(takes[:_CUT_TAKES], spans, strict=False)
        for part in np.split(x, [span.sum() // 2])
    ]
    scores["halves"] = len(hits(detector, halves, noise)) / len(halves)
    if flags.rhymes:
        rhymes = list(map(read, names := folders.search(flags.rhymes)))
        fired = hits(detector, rhymes, noise)
        scores |= {
            "rhymes": len(fired) / len(rhymes),
            "rhymes_fired": [pathlib.Path(names[n]).stem for n in sorted(fired)],
        }
    if negatives := [read(name) for folder in flags.negatives for name in folders.search(folder)]:
        began, seconds = time.process_time(), sum(map(len, negatives)) / SAMPLE_RATE
        alarms = len(list(detector.listen(negatives)))
        scores |= {
            "false_alarms": alarms,
            "hours": seconds / 3600,
            "core_share": (time.process_time() - began) / seconds,
        }
    print(json.dumps(scores))


if __name__ == "__main__":
    sys.exit(program.run(action))
