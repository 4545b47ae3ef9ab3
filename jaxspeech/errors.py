"""The error that a user can cure, and helpers that word it."""

import difflib
import importlib.util
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in options or files. The message names the cause and, where known, the cure."""


class MissingDataError(UserError):
    """There is no data where it was said to be. For a benchmark, a download is the cure."""


class TrainingError(RuntimeError):
    """Training had to stop. The finished checkpoints are intact."""


class DivergedError(TrainingError):
    """A loss or a weight is no longer finite."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest ones."""
    if near := difflib.get_close_matches(name, choices := sorted(known), n=3):
        return UserError(f"unknown {kind} {name!r}; did you mean {' or '.join(map(repr, near))}?")
    return UserError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or '(none)'}")


def require_extra(extra: str, *modules: str) -> None:
    """Gives the command that installs an extra, if one of its modules is absent."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(f"this needs {module}; install it with: pip install 'jaxspeech[{extra}]'")


def abridged(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Lists the first few items and counts the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest
