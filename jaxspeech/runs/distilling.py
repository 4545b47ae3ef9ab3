"""Taking a finished run as the teacher of a new one."""

import dataclasses
from collections.abc import Collection

from jaxspeech.config.hparams import HParams
from jaxspeech.data.batches import Assets
from jaxspeech.errors import UserError, abridged
from jaxspeech.runs.config import Config
from jaxspeech.runs.opened import Opened
from jaxspeech.runs.warm_start import weights_digest
from jaxspeech.tasks.distillation import DistillationHParams


def with_teacher(
    config: Config, teacher: Opened | None, stored: Config | None, given: Collection[str]
) -> Config:
    """The configuration with its teacher noted. `given` names the hparams that the user set."""
    if not teacher:
        if stored and stored.teacher:
            raise UserError("this run learns from a teacher; give the same distill_from again")
        if unused := abridged(sorted(HParams([DistillationHParams()]).values().keys() & set(given))):
            raise UserError(f"{unused} would have no effect without distill_from")
        return config
    if teacher.config.task is not config.task:
        raise UserError(
            f"cannot learn {config.problem} from {teacher.name}, a run of {teacher.config.problem}"
        )
    if len(config.members()) > 1 or len(teacher.config.members()) > 1:
        raise UserError("distill_from cannot be used with a run of several problems")
    return dataclasses.replace(config, teacher=weights_digest(teacher)[:16])


def taught_assets(teacher: Opened, inherited: Assets | None) -> Assets:
    """The assets of a warm start, with those that must be the teacher's, such as its vocabulary."""
    task = teacher.config.task
    shared = task.inherited(teacher.assets) if task.shares_assets else {}
    if inherited and any(inherited.get(name) != asset for name, asset in shared.items()):
        raise UserError(f"{teacher.name} has another vocabulary than the run of the warm start")
    return {**(inherited or {}), **shared}
