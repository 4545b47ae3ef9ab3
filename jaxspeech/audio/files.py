"""Finding and decoding audio files. Every sound becomes mono int16 at the rate asked for."""

import contextlib
import io
import itertools
import logging
import os
import wave
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath

from jaxspeech.audio import containers
from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike, is_remote
from jaxspeech.text.reading import open_bytes

log = logging.getLogger(__name__)

SUFFIXES = frozenset(
    ".wav .wave .w64 .rf64 .bwf .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .au .snd .caf .sph "
    ".m4a .m4b .mp4 .mov .aac .webm .weba .mka .mkv .3gp .3gpp .amr .wma".split()
)
MAX_SECONDS = 3600
RATES = range(1000, 768_001)
_INTEGER_SCALE = 16
"""A float sample this far past full scale was never scaled down."""


def is_stray(name: str) -> bool:
    """Whether a name is one that operating systems and tools leave beside the data."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def find(folder: epath.Path) -> Iterator[epath.Path]:
    """The audio files at any depth below `folder`, sorted by name."""
    return (folder / name for name in find_names(folder))


def find_names(folder: PathLike, _above: frozenset[str] = frozenset()) -> Iterator[str]:
    """`find` as relative names, which is many times faster than making paths."""
    real = os.fspath(folder) if is_remote(folder) else os.path.realpath(folder)
    if real in _above:  # A link back up the tree.
        return
    try:
        entries = epath.Path(folder).iterdir() if is_remote(folder) else os.scandir(folder)
        children = sorted((entry.name, entry.is_dir()) for entry in entries if not is_stray(entry.name))
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror or error}") from None
    for name, is_folder in children:
        if is_folder:
            yield from (
                f"{name}/{inner}" for inner in find_names(os.path.join(folder, name), _above | {real})
            )
        elif os.path.splitext(name)[1].lower() in SUFFIXES:
            yield name


def search(path: str) -> list[str]:
    """A file itself, or the audio files of a folder, with their paths spelt as `path` is."""
    if not epath.Path(path).is_dir():
        return [path]
    if found := [os.path.join(path, name) for name in find_names(path)]:
        return found
    raise UserError(f"{path} has no audio files")


def to_wav(samples: np.ndarray, sample_rate: int) -> bytes:
    """A mono WAV file of int16 samples."""
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


def read(path: PathLike, sample_rate: int) -> np.ndarray:
    """Decodes a file of any common format, or raises a `UserError` that names it."""
    with open_bytes(path) as file:
        return from_bytes(file.read(), sample_rate, str(path))


def from_bytes(content: bytes, sample_rate: int, name: str) -> np.ndarray:
    with _naming(name):
        pieces, frames = [], 0
        for piece, rate in containers.blocks(io.BytesIO(content)):
            pieces.append(piece)
            _check_size(frames := frames + len(piece), rate)
        samples = np.concatenate(pieces)
        return from_array(samples / 32768 if _is_unscaled(samples) else samples, rate, sample_rate)


def stream(path: PathLike, sample_rate: int) -> Iterator[np.ndarray]:
    """`read` in pieces, for a file of any length. The channel is the one that has been loudest so far."""
    with open_bytes(path) as file, _naming(str(path)):
        blocks = containers.blocks(file)
        first, rate = next(blocks)
        _check_size(0, rate)

        def mono() -> Iterator[np.ndarray]:
            energy, scale = np.zeros(first.shape[1]), 1
            for block in itertools.chain([first], (block for block, _ in blocks)):
                scale = 32768 if _is_unscaled(block) else scale
                x = _to_float(block / scale)
                energy += x.var(axis=0) * len(x)
                yield x[:, energy.argmax()]

        yield from _resampled(mono(), rate, sample_rate)


def stream_raw(file: io.BufferedIOBase, rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    """Little-endian mono int16 without a header, as soon as it comes."""

    def pieces() -> Iterator[np.ndarray]:
        held, count = b"", 0
        while content := file.read1(2**16):
            if not count and content.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3")):
                raise UserError(
                    f"the stream starts with a file's header; send raw mono int16 at {rate} Hz, "
                    "or name the file"
                )
            count, held = count + len(content), held + content
            yield _to_float(np.frombuffer(held, "<i2", len(held) // 2))
            held = held[len(held) // 2 * 2 :]
        if held or not count:
            log.warning("the stream %s", "ended in the middle of a sample" if count else "was empty")

    return _resampled(pieces(), rate, sample_rate)


def from_array(samples: np.ndarray, rate: int, sample_rate: int) -> np.ndarray:
    """Converts `(time,)` or `(time, channels)` samples, scaling them by their type.

    Of several channels the loudest is kept: a mean would fade a sound that is in one alone.
    """
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > 64):
        raise UserError(f"audio has the shape (time,) or (time, channels), not {samples.shape}")
    if not samples.size:
        raise UserError("it holds no samples")
    _check_size(len(samples), rate)
    x = _to_float(samples).reshape(len(samples), -1)
    x = x[:, np.argmax(x.var(axis=0))] if x.shape[1] > 1 else x[:, 0]
    x = np.pad(x / max(np.abs(x).max(), 1), (0, max(0, rate // sample_rate - len(x))))
    return np.concatenate(list(_resampled([x], rate, sample_rate)))


def from_chunk(samples: np.ndarray) -> np.ndarray:
    """Converts a piece of a mono stream, each sample on its own, so that where it was cut has no effect."""
    if samples.shape not in ((samples.size,), (samples.size, 1)):
        raise UserError(f"a stream is mono, of the shape (time,), not {samples.shape}")
    return _to_int16(_to_float(samples.reshape(-1)))


def at_speed(samples: np.ndarray, speed: float, rate: int) -> np.ndarray:
    """Int16 samples played faster or slower, which moves their pitch too."""
    return np.concatenate(list(_resampled([_to_float(samples)], round(rate * speed), rate)))


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"cannot use {name}: {error}") from None


def _resampled(pieces: Iterable[np.ndarray], rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    if rate == sample_rate:
        yield from map(_to_int16, pieces)
        return
    import soxr

    resampler = soxr.ResampleStream(rate, sample_rate, 1)
    yield from (_to_int16(resampler.resample_chunk(piece)) for piece in pieces)
    yield _to_int16(resampler.resample_chunk(np.zeros(0, np.float32), last=True))


def _check_size(frames: int, rate: int) -> None:
    if rate not in RATES:
        raise UserError(f"its sample rate is {rate} Hz, outside {RATES[0]} to {RATES[-1]}")
    if frames > MAX_SECONDS * rate:
        raise UserError(f"it is longer than the limit of {MAX_SECONDS} seconds; cut it into parts")


def _is_unscaled(samples: np.ndarray) -> bool:
    return bool(np.abs(samples).max(initial=0) > _INTEGER_SCALE)


def _to_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    if samples.dtype.kind == "i" and samples.itemsize <= 4:
        return samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    if samples.dtype.kind != "f":
        raise UserError(f"samples of type {samples.dtype} have no known scale; use int16, or floats within 1")
    if not np.isfinite(samples).all():
        raise UserError("it has samples that are NaN or infinite")
    if _is_unscaled(samples):
        raise UserError(
            f"float samples reach {np.abs(samples).max():.0f}, but full scale is 1; "
            "divide by 32768, or pass int16"
        )
    return samples.astype(np.float32)


def _to_int16(x: np.ndarray) -> np.ndarray:
    return np.clip(np.round(x * 32768), -32768, 32767).astype(np.int16)
