"""Metrics as TensorBoard events."""

import math
import os
import time
from collections.abc import Mapping
from typing import Any

_FLUSH_SECONDS = 10


class Events:
    """Hides the events after `step` that the folder already has.

    It writes on the caller's thread. On a full disk the thread of a `SummaryWriter` dies, and the
    caller then waits for it for ever.
    """

    def __init__(self, folder: str, step: float) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        os.makedirs(folder, exist_ok=True)
        self._file = EventsWriter(os.path.join(folder, "events"), f".{time.time_ns()}")
        self._flushed = time.monotonic()
        if step < math.inf:
            self._write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: Mapping[str, Any]) -> None:
        figures = [
            {"tag": f"{row['split']}/{name}", "simple_value": value}
            for name, value in row.items()
            if isinstance(value, float)
        ]
        self._write(step=row["step"], summary={"value": figures})
        if time.monotonic() - self._flushed >= _FLUSH_SECONDS:
            self._file.flush()
            self._flushed = time.monotonic()

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._file.write_event(Event(wall_time=time.time(), **fields))
