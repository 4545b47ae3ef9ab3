"""Searches a range of hparams, and prints the trials and the command that repeats the best.

Each trial is a run in the output folder. The same command resumes.

Example:
  jaxspeech sweep --problem=keywords --data_dir=clips --output_dir=search --hparams_range=basic --trials=12
"""

from typing import Any

import jaxspeech
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, pick, require
from jaxspeech.config.hparams import as_mapping
from jaxspeech.errors import UserError

SEARCH_FLAGS = ("trials", "objective", "maximize", "prune", "autotune_parallel_trials")


def define_search(program: Program, *, required: bool = False) -> None:
    program.group("Searching hparams")
    program.string("hparams_range", None, "The range to search; see `jaxspeech list`.", required=required)
    program.integer("trials", 10, "Trials of a sweep, in all.")
    program.string("objective", None, "The metric that a sweep judges by; by default loss.")
    program.switch("maximize", None, "Whether higher is better; by default as the task declares.")
    program.switch("prune", True, "End the trials that fall behind.")
    program.integer("autotune_parallel_trials", 1, "Must be 1: a trial uses every device.")
    for alias, name in {"max_trials": "trials", "objective": "objective", "maximize": "maximize"}.items():
        program.alias(f"autotune_{alias}", name)


program = Program(__doc__, takes_hp=True)
program.string("data_dir", None, "Where the data is.", required=True)
program.string("output_dir", None, "The folder of the sweep.", required=True)
shared_flags.define_recipe(program)
shared_flags.define_warm_start(program)
define_search(program, required=True)
shared_flags.define_devices(program, hosts=False)


def search(flags: Flags, hparams: dict[str, Any], mesh: Any) -> int:
    from jaxspeech.parallel import hosts

    if flags.autotune_parallel_trials != 1 or hosts.are_several():
        raise UserError("a sweep runs one trial at a time, on one host")
    if flags.objective:
        hparams = {**hparams, "best_metric": flags.objective, "minimize_metric": None}
    if flags.maximize is not None:
        hparams = {**hparams, "minimize_metric": not flags.maximize}
    recipe = pick(flags, "problem", "data_dir", "output_dir", "model", "hparams_set", "random_seed")
    recipe |= pick(flags, "warm_start_from")
    trials = pick(flags, "hparams_range", "trials", "prune")
    print(jaxspeech.sweep(hparams=hparams, mesh=mesh, **recipe, **trials))
    return 0


def action(flags: Flags, paths: list[str]) -> int:
    require(flags, "problem")
    steps = "" if flags.train_steps is None else f"train_steps={flags.train_steps},"
    return search(flags, dict(as_mapping(steps + flags.hparams)), flags.mesh)
