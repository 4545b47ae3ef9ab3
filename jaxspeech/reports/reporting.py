"""One HTML page about a run, or comparing several."""

import itertools
import logging
import statistics
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from jaxspeech import console, pretrained, storage
from jaxspeech.config.hparams import spell
from jaxspeech.data.batches import SPLITS, Split
from jaxspeech.errors import MissingDataError, unknown_name
from jaxspeech.runs.published import Published
from jaxspeech.runs.run import Run, as_run, opened
from jaxspeech.storage import PathLike, hub
from jaxspeech.tasks.base import Showing
from jaxspeech.text import page
from jaxspeech.text.page import Html, tag
from jaxspeech.training.state import parameter_count

log = logging.getLogger(__name__)


def report(
    runs: Run | PathLike | Sequence[Run | PathLike],
    output: PathLike | None = None,
    *,
    split: Split = "valid",
    data_dir: PathLike | None = None,
    eval_steps: int | None = None,
) -> epath.Path:
    """Writes one self-contained HTML page about a run, or comparing several.

    The page has scores, training curves, example predictions and the hparams. If a run's data cannot be
    found, its scores and examples are left out.

    >>> report("pretrained", "page.html").name
    'page.html'

    Args:
      runs: A run or a run folder, or a list of them.
      output: The page's file or folder. By default `report.html` in the first run's folder.
      split: Where the scores and examples come from.
      data_dir: The data to score on. By default, where each run was trained from.
      eval_steps: Most batches to score. By default the whole split.

    Returns:
      The page's path.
    """
    from jaxspeech import plots

    console.show_logs()
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    given = list(map(as_run, runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]))
    own_folder = (
        "."
        if given[0].path == pretrained.FOLDER or isinstance(opened(given[0]), Published)
        else given[0].path
    )
    path = storage.absolute(output or own_folder)
    path = path / "report.html" if path.is_dir() else storage.make_folder(path.parent) / path.name
    named = _named(given)
    scores, scored_on, examples = {}, {}, []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The text beside a plot has it right.
        for name, run in named.items():
            examples.append(tag("h2", f"Examples from {name}" if len(named) > 1 else "Examples"))
            try:
                score, data = opened(run).evaluator(split, None, eval_steps, data_dir=data_dir)
                scores[name] = score(opened(run), None)
                parts: Mapping[str, Any] = data.parts
                place = data_dir or opened(run).config.data_dir
                scored_on[name] = {"scored on": _corpus(place, data.fingerprint)}
            except MissingDataError as error:
                log.warning("%s", error)
                examples.append(tag("p", "The data could not be read."))  # The cause may list private files.
                scores[name], parts = {}, {"": None}
            for index, (problem, part) in enumerate(parts.items()):
                most = eval_steps and eval_steps * run.hparams["batch_size"]
                own = list(itertools.islice(part.examples(split), most)) if part else []
                shown = Showing(opened(run).predictor({"problem_idx": index})[0], part, split, own, most)
                examples += [tag("h3", problem) if problem else Html(), run.task.report(shown)]
        curves = page.image(plots.curves(named), "Metrics by step")
    columns = {name: _facts(named[name]) | scored_on.get(name, {}) | _flat(scores[name]) for name in named}
    summary = page.join(_differences(given), _side_by_side(columns))
    hparams = {name: {key: spell(value) for key, value in run.hparams.items()} for name, run in named.items()}
    configuration = [tag("h2", "Configuration")]
    if len(named) > 1:
        configuration.append(_side_by_side(hparams, only_differences=True))
    configuration.append(tag("details", tag("summary", "Every hparam"), _side_by_side(hparams)))
    has_history = any(run.history() for run in given)
    sections = summary, *[tag("h2", "Curves"), curves] * has_history, *examples, *configuration
    storage.write_atomically(path, page.document(" and ".join(named), *sections))
    return path


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    """Names the runs by the ends of their paths that differ, and by their steps if the paths are equal."""
    on_hub = {run: name for run in runs if hub.is_hub_name(name := opened(run).name)}
    levels = zip(*(run.path.parent.parts for run in runs if run not in on_hub), strict=False)
    common = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)))
    names = [on_hub.get(run) or "/".join(run.path.parts[common:]) for run in runs]
    pairs = zip(names, runs, strict=True)
    return {name if names.count(name) == 1 else f"{name} at {run.step}": run for name, run in pairs}


def _corpus(place: PathLike | None, fingerprint: str | None) -> str:
    """Describes the data. Its fingerprint shows whether it was changed, or only moved."""
    known = f" (fingerprint {fingerprint[:8]})" if fingerprint else ""
    return f"{place or 'data that is not recorded'}{known}"


def _differences(runs: Sequence[Run]) -> Html:
    """Says why the runs' figures do not measure the same thing, if they do not."""
    first, *others = map(opened, runs)
    reasons = []
    if any(other.config.data_fingerprint != first.config.data_fingerprint for other in others):
        reasons.append(
            "These runs were trained on different data, so their curves cannot be compared. "
            "Their scores can be only if they were scored on the same data."
        )
    if any(other.assets != first.assets for other in others):
        reasons.append("These runs have different vocabularies or labels, so losses cannot be compared.")
    return page.join(*(tag("p", tag("strong", reason)) for reason in reasons))


def _facts(run: Run) -> dict[str, str]:
    own, rows = opened(run), run.history()
    facts = {"problem": own.config.problem, "model": own.config.model, "hparams set": own.config.hparams_set}
    facts |= {"parameters": f"{parameter_count(run.variables):,}", "step": str(run.step)}
    for unit in ("steps", own.task.unit):
        if rates := [row[f"{unit}_per_second"] for row in rows if f"{unit}_per_second" in row]:
            facts[f"throughput, in {unit} a second (median)"] = f"{statistics.median(rates):,.1f}"
    return facts | {"trained on": _corpus(own.config.data_dir, own.config.data_fingerprint)}


def _flat(scores: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: f"{value:.4g}" if isinstance(value, float) else spell(value)
        for name, value in scores.items()
        if not isinstance(value, dict) and value != [] and not name.endswith("_signature")
    }


def _side_by_side(columns: Mapping[str, Mapping[str, str]], *, only_differences: bool = False) -> Html:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = [[key, *(column.get(key, "") for column in columns.values())] for key in keys]
    shown = [row for row in rows if not only_differences or len(set(row[1:])) > 1]
    return page.table(["", *columns] if len(columns) > 1 else [], shown)
