"""What a report shows of a keyword run."""

from typing import Any

import numpy as np

from jaxspeech import plots
from jaxspeech.audio.sound import Sound
from jaxspeech.data.keywords.problem import Keywords
from jaxspeech.tasks.base import Showing
from jaxspeech.tasks.keywords.stream_scores import THRESHOLDS
from jaxspeech.tasks.keywords.verdicts import Verdict
from jaxspeech.text.page import Html, image, join, table, tag

_CLIPS, _PLAYED_TAKES = 9, 50


def section(task: Any, shown: Showing) -> Html:
    if task.verdicts:
        return join(*map(_taught, task.verdicts), _mistakes(task, shown), _stream(task, shown))
    return join(_mistakes(task, shown), _stream(task, shown), _takes(shown.problem, task.clip.sample_rate))


def _taught(verdict: Verdict) -> Html:
    """What to expect of a taught phrase, and the part of each take that was used."""
    figures = [
        tag(
            "figure",
            tag("figcaption", f"{name}: {verdict.used(name)}"),
            image(plots.take(**own), "A take's outline"),
        )
        for name, own in list(verdict.files.items())[:_PLAYED_TAKES]
    ]
    heading = tag("h3", f"{verdict.label}, said /{verdict.sounds}/")
    return join(heading, table((), verdict.figures()), tag("section", *figures))


def _mistakes(task: Any, shown: Showing) -> Html:
    if not (examples := shown.examples):
        return Html()
    results = shown.predictor.predict([example.input for example in examples], None)
    matrix = plots.confusion_matrix([x.reference for x in examples], [x.label for x in results], task.labels)
    pairs = zip(examples, results, strict=True)
    ranked = sorted(pairs, key=lambda pair: pair[1].probabilities[pair[0].reference])
    worst = [
        plots.sound_figure(
            Sound(example.input, task.clip.sample_rate),
            tag("b", example.reference),
            f"was heard as {result.label} ({result.probability:.2f})",
            Html("<br>"),
            tag("small", example.name),
        )
        for example, result in ranked[:_CLIPS]
    ]
    return join(image(matrix, "The confusion matrix"), tag("h3", "The worst clips"), tag("section", *worst))


def _stream(task: Any, shown: Showing) -> Html:
    """The detector's recall against its false alarms, if the split has negatives."""
    if not (streams := shown.predictor.streams(shown.problem, shown.split)):
        return Html()
    curve = streams.curve(shown.split, np.union1d(THRESHOLDS, [task.threshold]), shown.most)
    about = f"{curve.keywords} keywords in faint noise, and {curve.negative_minutes:.1f} minutes of negatives"
    figure = plots.detection_curve(curve, task.threshold)
    return join(tag("h3", "In a stream"), tag("p", about, "."), image(figure, "Recall against false alarms"))


def _takes(problem: Any, rate: int) -> Html:
    """A table of the part that training uses of each recording that is longer than the model's window."""
    if not (isinstance(problem, Keywords) and (takes := problem.long_takes())):
        return Html()
    rows: list[tuple[str, ...]] = []
    for name, samples, used in takes:
        player = Sound(samples[used], rate).player() if len(rows) < _PLAYED_TAKES else ""
        rows.append((name, *(f"{x / rate:.2f}" for x in (len(samples), used.start, used.stop)), Html(player)))
    summary = tag("summary", f"The part that was used of {len(takes)} takes")
    return tag("details", summary, table(("take", "seconds", "used from", "used to", ""), rows))
