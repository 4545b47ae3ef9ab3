"""A piece of audio that can be saved, and that a notebook shows as a player."""

import base64
import dataclasses

import numpy as np

from jaxspeech import storage
from jaxspeech.audio import files
from jaxspeech.storage import PathLike


@dataclasses.dataclass(frozen=True, eq=False)
class Sound:
    """`samples` is mono int16."""

    samples: np.ndarray
    sample_rate: int

    def save(self, path: PathLike) -> None:
        """Writes a WAV file."""
        storage.write_atomically(storage.absolute(path), files.to_wav(self.samples, self.sample_rate))

    def player(self) -> str:
        """An HTML element that holds the audio itself."""
        encoded = base64.b64encode(files.to_wav(self.samples, self.sample_rate)).decode()
        return f'<audio controls src="data:audio/wav;base64,{encoded}"></audio>'

    _repr_html_ = player
