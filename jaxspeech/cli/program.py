"""Running a command: its own absl flags, its help, and its errors as exit statuses."""

import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

from absl import flags

from jaxspeech import console, storage
from jaxspeech.errors import TrainingError, UserError, unknown_name

Flags = flags.FlagValues
Action = Callable[[Flags, list[str]], int | None]

_ONLY_ONCE = {  # absl keeps the last value of a repeated flag. These look as if they would add up.
    "hparams": "join the two with a comma",
    "decode_hparams": "join the two with a comma",
    "run": "name the other runs of an ensemble with --ensemble",
}


class Program:
    """A command or script. Flags are defined on `flags`, so that no two programs share any.

    Args:
      doc: What `--help` prints above the flags.
      takes_paths: Whether it has arguments besides flags.
      takes_hp: Whether `--hp_NAME value` adds to `--hparams`.
    """

    def __init__(self, doc: str | None, *, takes_paths: bool = False, takes_hp: bool = False) -> None:
        self.doc = (doc or "").strip()
        self.flags = Flags()
        self._takes_paths, self._takes_hp = takes_paths, takes_hp
        self.required: list[str] = []
        self.groups: dict[str, list[str]] = {}
        self.group("Common flags")

    def group(self, title: str) -> None:
        """`--help` shows the flags that are defined from now on under this title."""
        self._group = self.groups.setdefault(title, [])

    def define(self, kind: str, name: str, default: Any, doc: str, *, required: bool = False) -> None:
        """Adds a flag with absl's `DEFINE_<kind>`."""
        getattr(flags, f"DEFINE_{kind}")(name, default, doc, flag_values=self.flags)
        self._group.append(name)
        self.required += [name] * required

    string = partialmethod(define, "string")
    integer = partialmethod(define, "integer")
    number = partialmethod(define, "float")
    switch = partialmethod(define, "boolean")

    def alias(self, name: str, original: str) -> None:
        self.flags[name] = self.flags[original]

    def spellings(self, name: str) -> list[str]:
        """The flag and its aliases, as they are typed."""
        return [f"--{each}" for each in self.flags if self.flags[each].name == name]

    def meaning(self, name: str) -> str:
        flag = self.flags[name]
        default = f" Default: {flag.default}." if flag.default not in (None, "", []) else ""
        return f"{flag.help}{' Required.' * (name in self.required)}{default}"

    def help(self) -> str:
        from tabulate import tabulate

        sections = [self.doc]
        for title, names in self.groups.items():
            if rows := [("", "\n  or ".join(self.spellings(name)), self.meaning(name)) for name in names]:
                sections.append(f"{title}:\n" + tabulate(rows, (), "plain", maxcolwidths=[None, None, 70]))
        return "\n\n".join(sections)

    def run(self, action: Action, argv: Sequence[str] | None = None) -> int:
        """Parses the arguments, calls `action(flags, paths)`, and returns the exit status."""
        try:
            status = self._status(action, list(sys.argv[1:] if argv is None else argv))
        except Exception as error:
            if not _among_hosts():
                raise
            if "gloo" in str(error).lower():  # The transport between CPU hosts.
                print_error("another host has stopped; finished checkpoints are intact")
            else:
                traceback.print_exc()
            status = 1
        if status == 1 and _among_hosts():  # A normal exit would wait for hosts that wait for this one.
            sys.stderr.flush()
            os._exit(status)
        return status

    def _status(self, action: Action, arguments: list[str]) -> int:
        try:
            if {"--help", "-h", "--helpfull"} & set(arguments):
                print(self.help())
                return 0
            paths = self.parse(arguments)
            self.set_up()
            return action(self.flags, paths) or 0
        except (UserError, TrainingError) as error:
            print_error(error)
            return 2 if isinstance(error, UserError) else 1
        except KeyboardInterrupt:
            print("interrupted; finished checkpoints are intact", file=sys.stderr)
            return 130
        except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except OSError as error:
            print_error(storage.cause(error))
            return 1

    def set_up(self) -> None:
        """Tunes the process, and loads the user's code."""
        gc.set_threshold(100_000)  # At the default of 700, collecting takes a seventh of start-up.
        atexit.register(gc.freeze)  # And collecting at the exit takes a quarter of a second.
        from jaxspeech.parallel import allocator

        console.show_logs()
        allocator.keep_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        if place := "usr_dir" in self.flags and self.flags["usr_dir"].value:
            from jaxspeech.runs import user_code

            user_code.load(place)

    def parse(self, arguments: list[str]) -> list[str]:
        """Sets the flags, and returns the other arguments."""
        self.flags.unparse_flags()
        end = arguments.index("--") if "--" in arguments else len(arguments)
        named, given, hparams, remaining = [], [], [], iter(arguments[:end])
        for argument in remaining:
            if argument.startswith("--"):
                name, equals, value = argument[2:].partition("=")
                name = name.replace("-", "_")
                if self._takes_hp and name.startswith("hp_"):
                    hparams.append(f"{name[3:]}={value if equals else next(remaining, '')}")
                    continue
                if name in _ONLY_ONCE and name in given:
                    raise UserError(f"--{name} is given twice; {_ONLY_ONCE[name]}")
                given.append(name)
                argument = f"--{name}{equals}{value}"
            named.append(argument)
        try:
            _, *paths = self.flags(["", *named, *arguments[end:]])
        except flags.UnrecognizedFlagError as error:
            raise unknown_name("flag", f"--{error.flagname}", (f"--{name}" for name in self.flags)) from None
        except flags.Error as error:
            raise UserError(str(error)) from None
        require(self.flags, *self.required)
        if paths and not self._takes_paths:
            raise UserError(f"unexpected argument {paths[0]!r}; flags are written --name=value")
        if hparams:
            self.flags["hparams"].value = ",".join(filter(None, [self.flags.hparams.rstrip(", "), *hparams]))
        return paths


def require(values: Flags, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not values[name].value]:
        raise UserError(f"{' and '.join(missing)} must be given; see --help")


def pick(values: Flags, *names: str) -> dict[str, Any]:
    """The values of these flags, as keyword arguments."""
    return {name: values[name].value for name in names}


def print_error(error: object) -> None:
    print(f"error: {error}", file=sys.stderr)


def _among_hosts() -> bool:
    return "jaxspeech.parallel.hosts" in sys.modules and sys.modules["jaxspeech.parallel.hosts"].are_several()
