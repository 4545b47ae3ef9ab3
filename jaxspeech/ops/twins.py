"""Choosing between a tuned op and its plain twin."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax

_PLAIN = contextvars.ContextVar("plain", default=False)


@contextlib.contextmanager
def plain() -> Iterator[None]:
    """Traces only the plain twins, as an export must: it may run anywhere, at any batch size."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def is_plain() -> bool:
    return _PLAIN.get()


def choose(*arguments: Any, tuned: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """`tuned` on a CPU and `plain` elsewhere, so that tuning a CPU never slows a GPU or TPU."""
    return (
        plain(*arguments) if is_plain() else jax.lax.platform_dependent(*arguments, cpu=tuned, default=plain)
    )
