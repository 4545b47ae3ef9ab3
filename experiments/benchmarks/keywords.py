"""Scores a keyword run on clips, in a stream, over other speech and on sound without keywords. Prints JSON.

`docs/pretrained.md` defines the figures. Hold it to one core with `taskset`, for `core_share`.

Example:
  python -m experiments.benchmarks.keywords --run=pretrained --clips=gathered/clips/test \\
      --speech=gathered/held_out/test --noises=data/noise/household
"""

import json
import pathlib
import sys
import time
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from absl.flags import FlagValues

import jaxspeech
from experiments.benchmarks.wake_words import loudest_rms, read
from jaxspeech.audio import clips, conversion, folders
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.cli.program import Program
from jaxspeech.data.keywords.hparams import SILENCE, UNKNOWN
from jaxspeech.models.speech_finder import chance_of_speech
from jaxspeech.runs.run import opened
from jaxspeech.tasks.keywords.predictor import Labeller

_SLOT, _SILENCES, _TIMED_SECONDS = 3 * SAMPLE_RATE, 300, 120
_SHARES = {"keywords": 1 - 1 / 7 - 1 / 11, SILENCE: 1 / 7, UNKNOWN: 1 / 11}
"""As in the official test set."""

program = Program(__doc__)
program.string("run", None, "A keyword run.", required=True)
program.string("clips", None, "A folder for each word, by speakers whom it never heard.", required=True)
program.string("speech", None, "A folder of read speech without the keywords.", required=True)
program.string("noises", None, "A folder of other sounds.", required=True)
program.define("list", "thresholds", [], "Further thresholds to score, besides the run's own.")


def clip_accuracy(
    run: jaxspeech.Run, said: Sequence[tuple[str, np.ndarray]], noises: Any
) -> dict[str, float]:
    """The examples of `silence` are seconds of the noises, at any level, in which nobody speaks."""
    rng = np.random.default_rng(0)
    seconds = np.array([clips.fit(noises[i], SAMPLE_RATE) for i in rng.permutation(len(noises))[:_SILENCES]])
    seconds *= rng.random((len(seconds), 1)) / (np.abs(seconds).max(1, keepdims=True) + 1e-4)
    said = [
        *said,
        *((SILENCE, x) for x in seconds[np.max(chance_of_speech(seconds), axis=1) < 0.5]),
    ]
    kinds = np.array([word if word in _SHARES else "keywords" for word, _ in said])
    results = run.predict([clip for _, clip in said])
    is_right = np.array([result.label == word for result, (word, _) in zip(results, said, strict=True)])
    scores = {kind: float(is_right[kinds == kind].mean()) for kind in _SHARES}
    return scores | {"weighted": sum(share * scores[kind] for kind, share in _SHARES.items())}


def in_stream(keywords: Sequence[np.ndarray], behind: np.ndarray, below_db: float | None) -> np.ndarray:
    """A keyword every three seconds, so many decibels above the sound behind it; or with that as it is."""
    behind = np.resize(behind, (len(keywords), _SLOT))
    slots = np.array([clips.window(np.pad(x, (SAMPLE_RATE // 2, 0)), 0, _SLOT) for x in keywords])
    if below_db is not None:
        slots *= np.array([[0.1 / loudest_rms(x)] for x in slots], np.float32)
        behind = behind * (0.1 * 10 ** (-below_db / 20) / behind.std())
    return conversion.to_int16((slots + behind).ravel())


def action(flags: FlagValues, paths: list[str]) -> None:
    run = jaxspeech.load(flags.run)
    detector, labeller = run.detector(), cast(Labeller, opened(run).predictor({})[0])
    labels = detector.labels
    trace, thresholds = (
        labeller.trace,
        np.array([detector.threshold, *flags.thresholds], float),
    )
    words = [(pathlib.Path(name).parent.name, read(name)) for name in folders.search(flags.clips)]
    said = [(word if word in labels else UNKNOWN, clip) for word, clip in words]
    speech, noises = (list(map(read, folders.search(x))) for x in (flags.speech, flags.noises))
    scores: dict[str, Any] = {"clips": clip_accuracy(run, said, noises), "thresholds": thresholds.tolist()}

    rng = np.random.default_rng(0)
    keywords = [said[i] for i in rng.permutation(len(said)) if said[i][0] != UNKNOWN]
    wanted = np.array([labels.index(word) for word, _ in keywords])
    talk = np.concatenate([speech[i] / speech[i].std() for i in rng.permutation(len(speech))])
    faint = rng.normal(0, 1e-3, 7 * SAMPLE_RATE)
    for name, *behind in ("recall", faint, None), ("recall_20_db", talk, 20), ("recall_10_db", talk, 10):
        heard = trace(in_stream([clip for _, clip in keywords], *behind))
        slots = np.minimum(heard.times * SAMPLE_RATE // _SLOT, len(wanted) - 1).astype(int)
        hits = heard.events(thresholds) & (heard.labels == wanted[slots])[None]
        scores[name] = [len(set(slots[own])) / len(wanted) for own in hits]

    others = [clip for word, clip in said if word == UNKNOWN]
    scores["other_words"] = (
        trace(in_stream(others, faint, None)).events(thresholds).sum(1) / len(others)
    ).tolist()
    for name, recordings in ("speech", speech), ("noises", noises):
        joined = conversion.to_int16(np.concatenate(recordings))
        scores[f"{name}_hours"] = len(joined) / SAMPLE_RATE / 3600
        scores[f"{name}_alarms"] = trace(joined).events(thresholds).sum(1).tolist()

    live = talk[: _TIMED_SECONDS * SAMPLE_RATE] / 30
    detector.feed(live[:SAMPLE_RATE])
    began = time.process_time()
    for chunk in np.split(live, range(0, len(live), detector.hop)[1:]):
        detector.feed(chunk)
    scores["core_share"] = (time.process_time() - began) * SAMPLE_RATE / len(live)
    print(json.dumps(scores))


if __name__ == "__main__":
    sys.exit(program.run(action))
