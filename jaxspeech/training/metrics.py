"""Where metrics go: `metrics.jsonl`, TensorBoard and the log."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

from jaxspeech import storage
from jaxspeech.training.run_folder import RunFolder

log = logging.getLogger(__name__)

Row = Mapping[str, Any]
_SHOWN = ("loss", "accuracy", "mean_class_accuracy", "perplexity", "bits_per_token", "learning_rate")


def read(folder: RunFolder) -> list[Row]:
    """The rows of `metrics.jsonl`. One that an editor has broken is passed over."""
    rows = []
    for line in folder.metrics.read_text().splitlines() if folder.metrics.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            log.warning("passing over an unreadable line of %s", folder.metrics)
    return rows


class MetricsWriter:
    """Starts by dropping the rows after `step`, which a resumed run will make again.

    The file is replaced and not appended to, which cloud storage cannot do.
    """

    def __init__(self, folder: RunFolder, step: int, listener: Callable[[Row], None] | None = None) -> None:
        from tensorboardX import SummaryWriter

        self._path, self._listener = folder.metrics, listener
        self._lines = [json.dumps(row) + "\n" for row in read(folder) if row["step"] <= step]
        storage.write_atomically(self._path, "".join(self._lines))
        self._events = SummaryWriter(str(folder.tensorboard), purge_step=step + 1, flush_secs=10)

    def write(self, row: Row, remark: str = "") -> None:
        self._lines.append(json.dumps(row) + "\n")
        storage.write_atomically(self._path, "".join(self._lines))
        for name, value in row.items():
            if isinstance(value, float):
                self._events.add_scalar(f"{row['split']}/{name}", value, row["step"])
        figures = ", ".join(f"{name} {row[name]:.4g}" for name in _SHOWN if name in row)
        log.info("step %d %s: %s%s", row["step"], row["split"], figures, remark)
        if self._listener:
            self._listener(row)

    def close(self) -> None:
        self._events.close()
