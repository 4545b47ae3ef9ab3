"""Log lines and progress bars, both on standard error."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

_REDRAW_SECONDS = 0.5


class _CurrentStderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_logs() -> None:
    """Prints the `jaxspeech` logger's lines, unless the user has given it a handler."""
    logger = logging.getLogger("jaxspeech")
    if not logger.handlers:
        logger.addHandler(_CurrentStderr())
        logger.propagate = False
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)


@contextlib.contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function to report the count done. Only a terminal or a notebook shows the bar.

    The caller's thread draws it. A notebook sends a widget's output to whichever cell is running, so
    drawing from a second thread would race with the log lines and with the next bar.
    """
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn(title),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[rate]}"),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # On one terminal, whole lines go above the bar.
        auto_refresh=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        task, drawn = bar.add_task(title, total=total, completed=done, rate=""), time.monotonic()

        def report(count: int) -> None:
            nonlocal drawn
            speed = bar.tasks[0].speed
            bar.update(task, completed=count, rate=f"{speed:.1f}/s" if speed else "")
            if time.monotonic() - drawn >= _REDRAW_SECONDS:
                bar.refresh()
                drawn = time.monotonic()

        yield report
