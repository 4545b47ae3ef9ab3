"""Flags that several commands have."""

import logging
import os
import sys

import jaxspeech
from jaxspeech import storage
from jaxspeech.cli.program import Flags, Program
from jaxspeech.errors import UserError


def define_hparams(program: Program, default_set: str | None = None) -> None:
    program.string("hparams_set", default_set, "A named set of hparams; see `jaxspeech list`.")
    program.string("hparams", "", "Changes to the hparams set, as in a=1,b=[x,y].")


def define_user_code(program: Program) -> None:
    program.string("usr_dir", None, "A folder or file of your own models, problems, tasks and hparams sets.")
    program.alias("t2t_usr_dir", "usr_dir")


def define_recipe(program: Program) -> None:
    """The flags that say what to train."""
    program.string("problem", None, "The kind of data, or several as a-b; see `jaxspeech list`.")
    program.alias("problems", "problem")
    program.string("model", None, "By default that of the problem, or of the hparams set.")
    define_hparams(program)
    program.integer("train_steps", None, "Steps in all; by default the hparams set's. Raise it to train on.")
    program.integer("random_seed", None, "Decides initial weights, batches and dropout. 0 for a new run.")
    define_user_code(program)


def define_warm_start(program: Program) -> None:
    program.string(
        "warm_start_from", None, "A run, checkpoint or hf:OWNER/NAME whose weights a new run takes."
    )


def define_devices(program: Program, *, hosts: bool = True) -> None:
    """These have groups of their own, so define them after the common flags."""
    program.group("Devices")
    program.string("mesh", None, "Such as data=2,model=4. By default each device takes a part of the batch.")
    if hosts:
        define_hosts(program)


def define_hosts(program: Program) -> None:
    program.group("Several hosts")
    program.integer("worker_replicas", 1, "Hosts in all. A TPU slice or a Slurm step does not need it.")
    program.integer("worker_id", 0, "This host's number, from 0.")
    program.string("master", "", "HOST:PORT of worker 0, with a port that is free.")
    program.integer("worker_timeout_secs", None, "The wait for other hosts: 60, or 300 on TPUs and Slurm.")


def join_hosts(flags: Flags) -> None:
    """Call it before anything looks at a device."""
    from jaxspeech.parallel import hosts

    if flags.worker_replicas > 1:
        hosts.join(flags.master, flags.worker_replicas, flags.worker_id, flags.worker_timeout_secs or 60)
    elif flags.worker_id or flags.worker_replicas < 1 or flags.master:
        raise UserError("--worker_id and --master need --worker_replicas, of at least 2")
    join_detected_hosts(flags.worker_timeout_secs or 300)


def join_detected_hosts(timeout: int = 300) -> None:
    """From then on only host 0 prints results and logs. Every host prints its own errors."""
    from jaxspeech.parallel import hosts

    hosts.join_detected(timeout)
    if hosts.are_several() and not hosts.is_chief():
        logging.getLogger("jaxspeech").setLevel(logging.ERROR)
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115


def define_run(program: Program, *, required: bool = True, default: str | None = None) -> None:
    kinds = (
        "A run folder; pretrained, for the packaged keyword model; or Whisper, as hf:OWNER/NAME or a folder."
    )
    program.string("run", default, kinds, required=required and not default)
    program.string("step", None, "A number, latest or best. By default the best, if any, or the latest.")
    define_user_code(program)


def load_run(flags: Flags) -> "jaxspeech.Run":
    if "worker_replicas" in flags:
        join_hosts(flags)
    return jaxspeech.load(flags.run, step=flags.step, mesh=getattr(flags, "mesh", None))


def corpus_hparams(split: str, source: str | None, target: str | None) -> dict[str, str]:
    """The hparams, such as `train_source`, for the two files of a parallel corpus."""
    sides = {"source": source, "target": target}
    return {f"{split}_{side}": str(storage.absolute(path)) for side, path in sides.items() if path}
