"""Plots of runs and of their results. Each function returns a Matplotlib figure, which a notebook shows."""

import collections
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import matplotlib.figure
import numpy as np

from jaxspeech.audio import clips, conversion
from jaxspeech.data.batches import is_evaluation
from jaxspeech.errors import UserError
from jaxspeech.text.page import Html, image, tag

__all__ = ["attention", "confusion_matrix", "curves", "detections", "spectrogram", "waveforms"]

_TRAINING, _EVALUATION = {"alpha": 0.55, "linewidth": 1}, {"marker": "o", "markersize": 4}
_PLAIN: dict[str, Any] = {"parse_math": False}
"""For users' text, in which a dollar sign must not start a formula."""


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows without pyplot, so there is no window and no global state."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def png(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    _repr_png_ = png


def curves(runs: Any, metrics: Sequence[str] = ()) -> Figure:
    """Plots metrics against the training step, a panel for each. Evaluations are the lines with dots.

    Args:
      runs: A `Run`, a list of them, or a dictionary from names for the legend to runs.
      metrics: Names from `run.history()`. By default the task's, the learning rate, gradient norm and speed.
    """
    if not isinstance(runs, Mapping):
        runs = {run.path.name: run for run in (runs if isinstance(runs, Sequence) else [runs])}
    histories = {name: run.history() for name, run in runs.items()}
    present = {key for rows in histories.values() for row in rows for key in row}
    if missing := [metric for metric in metrics if metric not in present]:
        raise UserError(f"no run has logged {', '.join(missing)}")
    declared = [name for run in runs.values() for name in run.metrics]
    usual = dict.fromkeys([*declared, "learning_rate", "grad_norm", "steps_per_second"])
    shown = list(metrics) or [metric for metric in usual if metric in present] or ["loss"]
    columns = min(len(shown), 3)
    lines = math.ceil(len(shown) / columns)
    figure, legend = Figure(3.8 * columns, 2.8 * lines + 0.4), {}
    for place, metric in enumerate(shown, 1):
        axes = figure.add_subplot(lines, columns, place, xlabel="step")
        axes.set_title(metric.replace("_", " "), **_PLAIN)
        axes.grid(alpha=0.3)
        axes.locator_params(axis="x", nbins=4)
        for number, (name, rows) in enumerate(histories.items()):
            series = collections.defaultdict(list)
            for row in (row for row in rows if metric in row):
                series[row["split"] if is_evaluation(row) else "training"].append((row["step"], row[metric]))
            for kind, points in series.items():
                style = _TRAINING if kind == "training" else _EVALUATION
                (line,) = axes.plot(*zip(*points, strict=True), color=f"C{number}", **style)
                legend[f"{name}: {kind}"] = line
    if legend:
        box = figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
        for text in box.get_texts():
            text.set(**_PLAIN)
    return figure


def confusion_matrix(truths: Sequence[str], predictions: Sequence[str], labels: Sequence[str] = ()) -> Figure:
    """Plots how often each true label got each prediction. A count is shaded by its share of the true label.

    >>> confusion_matrix(["yes", "no", "no"], ["yes", "no", "yes"]).savefig("confusion.png")

    Args:
      truths: Each example's true label.
      predictions: Each example's predicted label.
      labels: The order of the axes. By default all labels that occur, sorted.
    """
    labels = list(labels or sorted({*truths, *predictions}))
    counts = np.zeros((len(labels),) * 2, int)
    for truth, prediction in zip(truths, predictions, strict=True):
        counts[labels.index(truth), labels.index(prediction)] += 1
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure = _labelled_image(shares, labels, labels, "true", "predicted")
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.5 else "black"
        figure.axes[0].text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return figure


def detection_curve(curve: Any, threshold: float) -> Figure:
    """Plots a detector's recall against its false alarms, marks `threshold`, and shows the delays there."""
    figure, chosen = Figure(7.6, 3), np.abs(curve.thresholds - threshold).argmin()
    axes = figure.add_subplot(121, xlabel="false alarms an hour", ylabel="recall")
    alarms, recall = curve.false_alarms_per_hour, curve.recall
    axes.plot(alarms, recall)
    axes.plot(alarms[chosen], recall[chosen], "o", label=f"threshold {threshold:g}")
    axes.set_xscale("symlog", linthresh=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlim=(-0.5, None), ylim=(max(curve.recall[chosen] - 0.25, -0.02), 1.01))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", frameon=False)
    axes = figure.add_subplot(122, xlabel="seconds from the word's end to the event", ylabel="keywords")
    axes.hist(curve.delays[chosen], bins=20)
    return figure


def detections(detector: Any, samples: np.ndarray) -> Figure:
    """Plots a recording, a detector's score after each hop, and the words that it heard.

    >>> import jaxspeech
    >>> detections(jaxspeech.load("pretrained").detector(), np.zeros(32_000)).savefig("nothing.png")

    Args:
      detector: From `Run.detector`.
      samples: One channel at its sample rate: int16, or floats within 1.
    """
    rate, hop = detector.sample_rate, detector.hop
    sound, *others = conversion.to_float(np.asarray(samples)).T
    if others or not len(sound):
        raise UserError(f"give one channel of audio, not an array of the shape {np.shape(samples)}")
    chunks = clips.window(sound, 0, -(-len(sound) // hop) * hop).reshape(-1, 1, hop)
    _, heard = jax.lax.scan(detector.step, detector.initial_state(), chunks)
    figure = Figure(8, 2.8)
    above, below = figure.subplots(2, sharex=True)
    above.plot(np.arange(len(sound)) / rate, sound, linewidth=0.4, color="0.35")
    above.set_axis_off()
    below.plot(np.arange(1, len(chunks) + 1) * hop / rate, heard.score[:, 0])
    below.axhline(detector.threshold, color="0.6", linestyle="--", linewidth=0.8)
    for event in detector.listen([sound]):
        above.axvspan(event.start, event.end, color="C1", alpha=0.2, linewidth=0)
        below.plot(event.time, event.score, "o", color="C1")
        below.text(event.time, 1.1, event.label, ha="center", color="C1", weight="bold", **_PLAIN)
    below.set(xlabel="seconds", ylabel="keyword score", xlim=(0, len(sound) / rate), ylim=(0, 1.05))
    below.spines[["top", "right"]].set_visible(False)
    return figure


def attention(translated: Any) -> Figure:
    """Plots how much each token of a translation attended to each token of its source.

    Args:
      translated: One result of `run.predict(sentences, decode_hparams={"attention": True})`.
    """
    if not translated.n_best or translated.n_best[0].attention is None:
        raise UserError("translate a sentence with the decode hparam attention=true")
    best = translated.n_best[0]
    weights = np.array(best.attention)
    source = translated.source_tokens[: weights.shape[1]]
    return _labelled_image(weights, best.tokens, source, "translation", "source")


def spectrogram(samples: np.ndarray, sample_rate: int = 16_000) -> Figure:
    """Plots a sound's power by time and frequency, over the 80 dB below its peak.

    >>> spectrogram(np.int16(9000 * np.sin(np.arange(16_000) ** 2 / 20_000))).savefig("sweep.png")

    Args:
      samples: One channel of int16 samples.
      sample_rate: Samples in a second.
    """
    import librosa

    length = 2 * (sample_rate // 80)
    waveform = np.pad(samples, (0, max(length - len(samples), 0))) / 32768
    spectrum = librosa.stft(waveform, n_fft=length, hop_length=max(length // 4, len(samples) // 2000))
    decibels = librosa.amplitude_to_db(np.abs(spectrum), ref=np.max)
    figure, extent = Figure(3.4, 2), (0, len(waveform) / sample_rate, 0, sample_rate / 2000)
    axes = figure.add_subplot(xlabel="seconds", ylabel="kHz")
    axes.imshow(decibels, origin="lower", aspect="auto", extent=extent, vmin=-80, cmap="magma")
    return figure


def waveforms(sounds: Sequence[Any]) -> Figure:
    """Plots sounds against time, one above another.

    Args:
      sounds: Objects with int16 `samples` and a `sample_rate`, such as a waveform model's `generate` gives.
    """
    figure = Figure(8, 0.6 + 1.1 * len(sounds))
    figure.subplots(len(sounds), sharex=True, subplot_kw={"ylim": (-1, 1)})
    for axes, sound in zip(figure.axes, sounds, strict=True):
        axes.plot(np.arange(len(sound.samples)) / sound.sample_rate, sound.samples / 32768, linewidth=0.5)
    figure.axes[-1].set_xlabel("seconds")
    return figure


def take(seconds: float, outline: Sequence[int], used: Sequence[Sequence[float]]) -> Figure:
    """Plots a recording's outline, and shades the parts that were used."""
    figure, peaks = Figure(3.4, 1.1), np.array(outline)
    axes = figure.add_subplot(xlim=(0, seconds), yticks=[], xlabel="seconds")
    axes.fill_between(np.linspace(0, seconds, len(peaks)), -peaks, peaks, linewidth=0.5)
    for start, end in used:
        axes.axvspan(start, end, color="C2", alpha=0.25, linewidth=0)
    return figure


def _labelled_image(values: Any, rows: Sequence[str], columns: Sequence[str], y: str, x: str) -> Figure:
    figure = Figure(min(2 + 0.32 * len(columns), 16), min(1.6 + 0.32 * len(rows), 16))
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(columns)), columns, rotation=60, ha="right", rotation_mode="anchor", **_PLAIN)
    axes.set_yticks(range(len(rows)), rows, **_PLAIN)
    return figure


def sound_figure(sound: Any, *caption: Any) -> Html:
    """A `Sound` as reports show it: a caption, a spectrogram and a player."""
    picture = image(spectrogram(sound.samples, sound.sample_rate), "A spectrogram")
    return tag("figure", tag("figcaption", *caption), picture, Html(sound.player()))
