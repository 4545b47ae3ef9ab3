"""Many one-dimensional arrays of different lengths, memory-mapped from one folder."""

import array
import hashlib
from collections.abc import Iterable

import numpy as np
from etils import epath
from numpy.typing import DTypeLike

from jaxspeech import storage
from jaxspeech.errors import UserError


class Ragged:
    """Reads what `Ragged.write` wrote. `ragged[i]` is a view; `values` is all rows end to end."""

    def __init__(self, folder: epath.Path) -> None:
        try:
            about = storage.read_json(folder / "about.json")
            self._bounds = np.load(folder / "bounds.npy")
            size = int(self._bounds[-1])
            self.values: np.ndarray = np.empty(0, about["dtype"])
            if size:
                self.values = np.asarray(np.memmap(folder / "values.bin", about["dtype"], "r", shape=size))
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"the cache {folder} is damaged ({error}); delete it") from None
        self.lengths: np.ndarray = np.diff(self._bounds)
        self.fingerprint: str = about["sha256"]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self._bounds[index] : self._bounds[index + 1]]

    @staticmethod
    def write(folder: epath.Path, rows: Iterable[np.ndarray], dtype: DTypeLike) -> None:
        """Streams `rows` to disk, holding one at a time."""
        folder.mkdir(parents=True, exist_ok=True)
        bounds, content = array.array("q", [0]), hashlib.sha256()
        with (folder / "values.bin").open("wb") as file:
            for row in rows:
                raw = np.asarray(row, dtype).tobytes()
                file.write(raw)
                content.update(raw)
                bounds.append(bounds[-1] + len(row))
        np.save(folder / "bounds.npy", np.array(bounds, np.int64))
        about = {"dtype": np.dtype(dtype).name, "sha256": content.hexdigest()}
        storage.write_json(folder / "about.json", about)
