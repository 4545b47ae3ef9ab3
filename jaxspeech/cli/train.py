"""Trains a model, or resumes if the output folder holds the same run.

It takes the flags of Tensor2Tensor's trainer too. --hp_NAME VALUE sets one hparam.

Example:
  jaxspeech train --problem=keywords --data_dir=clips --output_dir=run '--hparams=words=[yes,no]'
"""

from jaxspeech.cli import shared_flags, sweep
from jaxspeech.cli.program import Flags, Program, require
from jaxspeech.compat import t2t_flags
from jaxspeech.errors import UserError


def make_program(doc: str | None) -> Program:
    made = Program(doc, takes_hp=True)
    made.string("data_dir", None, "Where the data is. Only --generate_data writes there.")
    made.string("output_dir", None, "The run folder.")
    shared_flags.define_recipe(made)
    shared_flags.define_warm_start(made)
    made.string("distill_from", None, "A run of the same task, whose probabilities are learnt too.")
    sweep.define_search(made)
    shared_flags.define_devices(made, hosts=False)
    for title, flags in t2t_flags.GROUPS.items():
        made.group(f"Tensor2Tensor's flags {title}")
        for flag in flags:
            made.define(*flag)
    for alias, name in t2t_flags.ALIASES.items():
        made.alias(alias, name)
    shared_flags.define_hosts(made)
    return made


program = make_program(__doc__)


def action(flags: Flags, paths: list[str]) -> int | None:
    from jaxspeech.compat import t2t_schedules
    from jaxspeech.runs import describe

    if flags.registry_help:
        print(describe.catalogue())
        return 0
    schedule = t2t_schedules.choose(flags)
    require(flags, "output_dir", *["problem", "data_dir"] * schedule.trains)
    t2t_flags.configure_jax(flags)
    shared_flags.join_hosts(flags)
    mesh = t2t_flags.mesh(flags)
    if flags.generate_data:
        t2t_schedules.generate_data(flags)
    if flags.hparams_range:
        return sweep.search(flags, t2t_flags.hparams(flags), mesh)
    for name in sweep.SEARCH_FLAGS:
        if flags[name].present:
            raise UserError(f"--{name} needs --hparams_range")
    return t2t_schedules.Job(flags, schedule, mesh).run()
