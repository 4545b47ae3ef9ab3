"""Averaging checkpoints into a new run."""

import logging
from collections.abc import Sequence

import numpy as np

from jaxspeech import console
from jaxspeech.config.hparams import spell
from jaxspeech.errors import UserError, abridged
from jaxspeech.runs.folder import RunFolder
from jaxspeech.runs.opened import Opened
from jaxspeech.runs.published import Published
from jaxspeech.runs.run import Run, as_run, load, opened
from jaxspeech.storage import PathLike

log = logging.getLogger(__name__)


def average(
    sources: Run | PathLike | Sequence[Run | PathLike], output_dir: PathLike, *, last: int | None = None
) -> Run:
    """Makes a run whose weights are the mean of several checkpoints'. It can be trained further.

    Its step, its optimiser's state and its hparams are those of the source with the highest step.

    Args:
      sources: One run, for all of its checkpoints. Or a list of runs, each at its best checkpoint, and
        of folders `RUN/checkpoints/<step>`.
      last: Of one run, take only this many of the newest checkpoints.
    """
    console.show_logs()
    folder = RunFolder(output_dir)
    folder.refuse_existing_run()
    given = [sources] if isinstance(sources, str) or not isinstance(sources, Sequence) else list(sources)
    if len(given) == 1:
        given = _checkpoints_of(as_run(given[0]), last)
    elif last is not None:
        raise UserError("`last` is for one run, and not for a list of checkpoints")
    if len(given) < 2:
        raise UserError(
            f"an average needs at least 2 checkpoints, not {len(given)}; train with a higher keep_checkpoints"
        )

    newest = first = opened(as_run(given[0]))
    totals = {name: array.astype(np.float64) for name, array in first.arrays.items()}
    for source in given[1:]:
        each = opened(as_run(source))
        _check_alike(first, each)
        for name, total in totals.items():
            total += each.arrays[name]
        newest = max(newest, each, key=lambda own: own.step)
    stored = newest.checkpoints.read(newest.step) if newest.is_stored else {}
    mean = {name: (total / len(given)).astype(first.arrays[name].dtype) for name, total in totals.items()}
    newest.with_arrays(mean).save(folder, {k: x for k, x in stored.items() if not k.startswith("average.")})
    log.info("averaged %d checkpoints into %s", len(given), folder.path)
    return load(folder.path)


def _checkpoints_of(run: Run, last: int | None) -> list[Run | PathLike]:
    if isinstance(opened(run), Published):
        raise UserError(f"{opened(run).name} has one set of weights; name the others to average it with")
    checkpoints = opened(run).checkpoints
    steps = checkpoints.steps()
    if last is not None and not 1 <= last <= len(steps):
        raise UserError(f"cannot take the last {last} checkpoints: {run.path} has {abridged(steps, 30)}")
    log.info("averaging the steps %s", abridged(steps[-(last or 0) :], 30))
    return [checkpoints.folder / str(step) for step in steps[-(last or 0) :]]


def _check_alike(first: Opened, other: Opened) -> None:
    mine, theirs = ({"model": each.config.model, **each.config.shaping()} for each in (first, other))
    differing = [name for name in mine if theirs.get(name, mine[name]) != mine[name]]
    causes = [f"{name} is {spell(mine[name])} and {spell(theirs[name])}" for name in differing]
    if first.assets != other.assets:
        causes.append("their labels, vocabularies or statistics differ")
    if told := abridged(causes, 3, "; "):
        raise UserError(f"cannot average {first.name} with {other.name}: {told}")
    if first.config.random_seed != other.config.random_seed:
        log.warning("%s has another seed; weights that did not start alike average badly", other.name)
