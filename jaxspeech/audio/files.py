"""Finding and decoding audio files. Every sound becomes mono int16 at the rate asked for."""

import io
import os
import wave
from collections.abc import Iterator

import numpy as np
from etils import epath

from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike, is_remote
from jaxspeech.text.reading import open_bytes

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
    try:
        samples, rate = _decode(content)
        if np.abs(samples).max(initial=0) > _INTEGER_SCALE:
            samples = samples / 32768
        return from_array(samples, rate, sample_rate)
    except UserError as error:
        raise UserError(f"cannot use {name}: {error}") from None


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
    if rate != sample_rate:
        import soxr

        x = soxr.resample(
            np.append(x, np.zeros(max(0, rate // sample_rate - len(x)), x.dtype)), rate, sample_rate
        )
    return np.clip(np.round(x * 32768), -32768, 32767).astype(np.int16)


def _check_size(frames: int, rate: int) -> None:
    if rate not in RATES:
        raise UserError(f"its sample rate is {rate} Hz, outside {RATES[0]} to {RATES[-1]}")
    if frames > MAX_SECONDS * rate:
        raise UserError(f"it is longer than the limit of {MAX_SECONDS} seconds; cut it into parts")


def _to_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    if samples.dtype.kind == "i" and samples.itemsize <= 4:
        return samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    if samples.dtype.kind != "f":
        raise UserError(f"samples of type {samples.dtype} have no known scale; use int16, or floats within 1")
    peak = float(np.abs(samples).max())
    if not np.isfinite(peak):
        raise UserError("it has samples that are NaN or infinite")
    if peak > _INTEGER_SCALE:
        raise UserError(
            f"float samples reach {peak:.0f}, but full scale is 1; divide by 32768, or pass int16"
        )
    return samples.astype(np.float32) / max(peak, 1)


def _decode(content: bytes) -> tuple[np.ndarray, int]:
    import soundfile

    if not content:
        raise UserError("the file is empty")
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as sound:
            # A header written to a pipe gives no size, or an absurd one. FFmpeg reads to the end.
            if 0 < sound.frames < 2**40:
                _check_size(sound.frames, sound.samplerate)
                return sound.read(dtype="float32", always_2d=True), sound.samplerate
    except soundfile.SoundFileError:
        pass
    return _decode_with_ffmpeg(content)


def _decode_with_ffmpeg(content: bytes) -> tuple[np.ndarray, int]:
    import av

    # Naming the containers keeps a playlist in disguise from opening other files or addresses.
    options = {"format_whitelist": "mov,matroska,aac,amr,asf,caf,flac,mp3,ogg,wav,w64,aiff,au"}
    pieces, frames, rate = [], 0, 0
    try:
        with av.open(io.BytesIO(content), "r", options=options, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise UserError("it has no audio track")
            to_float = av.AudioResampler(format="flt")
            for frame in container.decode(container.streams.audio[0]):
                for piece in to_float.resample(frame):
                    pieces.append(piece.to_ndarray().reshape(piece.samples, -1))
                    frames, rate = frames + piece.samples, piece.sample_rate
                    _check_size(frames, rate)
    except UserError:
        raise
    except (av.FFmpegError, OSError, ValueError):
        raise UserError(
            "it is damaged, or not in an audio format that can be read; save it as WAV or FLAC"
        ) from None
    if not pieces:
        raise UserError("it holds no samples")
    return np.concatenate(pieces), rate
