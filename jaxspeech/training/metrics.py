"""Where metrics go: `metrics.jsonl`, TensorBoard and the log."""

import json
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from jaxspeech import hosts, storage

log = logging.getLogger(__name__)

Row = Mapping[str, Any]
_SHOWN = ("loss", "accuracy", "mean_class_accuracy", "perplexity", "bits_per_token", "bleu", "learning_rate")
_SHOWN_APART = ("/loss", "/bleu", "/accuracy")
_REMOTE_PAUSE = 30


def read(path: epath.Path) -> list[Row]:
    """The rows of a file of metrics. One that an editor has broken is passed over."""
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            log.warning("passing over an unreadable line of %s", path)
    return rows


class MetricsWriter:
    """Starts by dropping the rows after `step`, which a resumed run will make again. Only the chief writes.

    The file is replaced and not appended to, which cloud storage cannot do. There, it is replaced
    less often than rows come.
    """

    def __init__(
        self,
        path: epath.Path,
        events: storage.Staged,
        step: float,
        listener: Callable[[Row], None] | None = None,
    ) -> None:
        from tensorboardX import SummaryWriter

        self._path, self._staged, self._listener = path, events, listener
        self.rows = [row for row in read(path) if row["step"] <= step]
        self._lines = [json.dumps(row) + "\n" for row in self.rows]
        self._pause, self._flushed = _REMOTE_PAUSE * storage.is_remote(path), -math.inf
        self._events = None
        if hosts.is_chief():
            self._events = SummaryWriter(
                events.local, purge_step=step + 1 if step < math.inf else None, flush_secs=10
            )
        self._unwritten = True
        self.flush()

    def write(self, row: Row, remark: str = "") -> None:
        self.rows.append(row)
        self._lines.append(json.dumps(row) + "\n")
        self._unwritten = True
        for name, value in row.items():
            if self._events and isinstance(value, float):
                self._events.add_scalar(f"{row['split']}/{name}", value, row["step"])
        if time.monotonic() - self._flushed >= self._pause:
            self.flush()
        figures = ", ".join(
            f"{name} {row[name]:.4g}" for name in row if name in _SHOWN or name.endswith(_SHOWN_APART)
        )
        log.info("step %d %s: %s%s", row["step"], row["split"], figures, remark)
        if self._listener:
            self._listener(row)

    def flush(self) -> None:
        if self._events and self._unwritten:
            storage.write_atomically(self._path, "".join(self._lines))
            self._staged.upload()
        self._unwritten, self._flushed = False, time.monotonic()

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._staged.upload()
        self.flush()
