"""Live sound from the default microphone, through PortAudio."""

import logging
from collections.abc import Iterator

import numpy as np

from jaxspeech.audio import conversion
from jaxspeech.errors import UserError, require_extra

log = logging.getLogger(__name__)

_BLOCK_SECONDS, _BUFFER_SECONDS = 0.05, 1.0


def stream(sample_rate: int) -> Iterator[np.ndarray]:
    """Blocks of int16 of the shape (time, 1), for as long as they are taken."""
    require_extra("microphone", "sounddevice")
    try:
        import sounddevice
    except OSError as error:
        raise UserError(f"{error}; on Debian or Ubuntu: sudo apt install libportaudio2") from None

    def blocks(source: sounddevice.InputStream) -> Iterator[np.ndarray]:
        while True:
            samples, overflowed = source.read(int(_BLOCK_SECONDS * source.samplerate))
            if overflowed:
                log.warning("some sound was lost, as the microphone was not read in time")
            yield samples

    try:
        with sounddevice.InputStream(channels=1, dtype="float32", latency=_BUFFER_SECONDS) as source:
            log.info("listening to %s; stop with Ctrl-C", sounddevice.query_devices(source.device)["name"])
            yield from conversion.resample(blocks(source), round(source.samplerate), sample_rate)
    except sounddevice.PortAudioError as error:
        raise UserError(
            f"cannot record from a microphone ({error}); check that one is the default input"
        ) from None
