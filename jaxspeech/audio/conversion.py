"""Converting samples of any type and rate to int16 at the rate that a model takes."""

import io
import itertools
import logging
from collections.abc import Iterable, Iterator

import numpy as np

from jaxspeech.audio import blocks
from jaxspeech.errors import UserError

log = logging.getLogger(__name__)

MAX_CHANNELS = 64
_UNSCALED = 16  # A float sample this far past full scale was never scaled down.


def convert(pieces: Iterable[tuple[np.ndarray, int]], sample_rate: int) -> Iterator[np.ndarray]:
    """Converts (time, channels) floats, each with its rate, to int16. Where they are cut has no effect."""
    for rate, run in itertools.groupby(pieces, key=lambda piece: piece[1]):
        yield from resample(_within_full_scale(blocks.regroup(x for x, _ in run)), rate, sample_rate)


def from_array(samples: np.ndarray, rate: int, sample_rate: int) -> np.ndarray:
    """Converts `(time,)` or `(time, channels)` samples to `(time, channels)`, scaling them by their type."""
    if not sum(map(len, converted := list(convert([(to_float(samples), rate)], sample_rate)))):
        raise UserError("it holds no samples")
    return np.concatenate(converted)


def from_pipe(file: io.BufferedIOBase, rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    """Converts little-endian mono int16 without a header, as soon as it comes."""

    def pieces(count: int = 0) -> Iterator[np.ndarray]:
        while content := file.read1(2**16):
            if not count and content.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3")):
                raise UserError(f"the stream has a file's header; send raw int16 at {rate} Hz, or a path")
            count += len(content := content + file.read(len(content) % 2))  # A read may end within a sample.
            yield to_float(np.frombuffer(content, "<i2", len(content) // 2))
        if count % 2 or not count:
            log.warning("the stream %s", "ended in the middle of a sample" if count else "was empty")

    return resample(pieces(), rate, sample_rate)


def resample(pieces: Iterable[np.ndarray], rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    """Resamples floats from -1 to 1 and gives them as int16, each piece as soon as it comes."""
    import soxr

    if not 1000 <= rate <= 768_000:
        raise UserError(f"its sample rate is {rate} Hz, outside 1 to 768 kHz")
    resampler = None
    for x in pieces:
        resampler = resampler or (rate != sample_rate and soxr.ResampleStream(rate, sample_rate, x.shape[1]))
        yield to_int16(resampler.resample_chunk(x) if resampler else x)
    if resampler:
        yield to_int16(resampler.resample_chunk(x[:0], last=True))


def to_float(samples: np.ndarray) -> np.ndarray:
    """A user's array as floats of the shape (time, channels), scaled by its type."""
    x = samples[:, None] if samples.ndim == 1 else samples
    if x.ndim != 2 or not 0 < x.shape[1] <= MAX_CHANNELS:
        raise UserError(f"audio has the shape (time,) or (time, channels), not {samples.shape}")
    if x.dtype.kind != "f" and x.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise UserError(f"samples of type {x.dtype} have no known scale; use int16, or floats within 1")
    peak, scale = _peak(x), 1 if x.dtype.kind == "f" else 2 ** (8 * x.itemsize - 1)
    if scale == 1 and peak > _UNSCALED:
        raise UserError(f"floats reach {peak:.0f}, but full scale is 1; divide by 32768, or pass int16")
    # Samples that were shifted up to 32 bits have an empty lowest byte, however quiet they are.
    if scale == 2**31 and peak <= 2**23 and (x & 255).any():
        cure = "use astype(np.int16)" if peak <= 2**15 else "multiply 24-bit samples by 256, or pass floats"
        raise UserError(f"int32 samples reach only {peak:.0f}, but full scale is {scale}; {cure}")
    return x.astype(np.float32) / scale - (x.dtype.kind == "u")  # Unsigned samples rest at half their range.


def to_int16(x: np.ndarray) -> np.ndarray:
    return np.clip(np.round(x * 32768), -32768, 32767).astype(np.int16)


def _within_full_scale(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Float formats can pass full scale. Such audio is turned down from there on, and not clipped."""
    peak = 1.0
    for x in pieces:
        peak = max(peak, _peak(x))
        yield x / (32768 if peak > _UNSCALED else peak)


def _peak(x: np.ndarray) -> float:
    if not np.isfinite(peak := max(float(x.max(initial=0)), -float(x.min(initial=0)))):
        raise UserError("it has samples that are NaN or infinite")
    return peak
