"""Flags that several commands have."""

from __future__ import annotations

from absl.flags import FlagValues

import jaxspeech
from jaxspeech import storage
from jaxspeech.cli.program import Program


def define_hparams(program: Program, default_set: str | None = None) -> None:
    program.string("hparams_set", default_set, "A named set of hparams; see `jaxspeech list`.")
    program.string("hparams", "", "Changes to the set, as in a=1,b=[x,y].")


def define_mesh(program: Program) -> None:
    program.string("mesh", None, "Such as data=2,model=4. By default all devices share the rows.")


def define_run(program: Program) -> None:
    program.string("run", None, "A run folder.", required=True)
    program.string(
        "step", None, "A number, latest or best. By default the best if there is one, or else the latest."
    )
    define_mesh(program)


def load_run(flags: FlagValues) -> jaxspeech.Run:
    return jaxspeech.load(flags.run, step=flags.step, mesh=flags.mesh)


def corpus_hparams(split: str, source: str | None, target: str | None) -> dict[str, str]:
    """Parallel files named by flags, as the hparams that name them outright."""
    sides = {"source": source, "target": target}
    return {f"{split}_{side}": str(storage.absolute(path)) for side, path in sides.items() if path}
