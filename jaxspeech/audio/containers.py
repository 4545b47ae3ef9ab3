"""Decoding any common audio format, a block at a time: with libsndfile if it can, or else with FFmpeg."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jaxspeech.errors import UserError

Blocks = Iterator[tuple[np.ndarray, int]]
"""Float samples of the shape (time, channels), each with the sample rate."""

_BLOCK = 2**17
_DAMAGED = "it is damaged, or not in an audio format that can be read; save it as WAV or FLAC"


class _Forgiving:
    """A file on which a seek before the start does nothing. libsndfile would print the traceback."""

    def __init__(self, file: Any) -> None:
        self._file, self.readinto, self.tell = file, file.readinto, file.tell

    def seek(self, offset: int, whence: int = 0) -> None:
        with contextlib.suppress(OSError, ValueError, OverflowError):
            self._file.seek(offset, whence)


def blocks(file: IO[bytes]) -> Blocks:
    """Gives at least one block, and all have the same rate and channels, or it raises a `UserError`."""
    form = None
    for block, rate in _decode(file):
        if (form := form or (block.shape[1], rate)) != (block.shape[1], rate):
            raise UserError("its sample rate or its channels change part of the way; save it as WAV or FLAC")
        yield block, rate
    if not form:
        raise UserError("it holds no samples")


def _decode(file: IO[bytes]) -> Blocks:
    import soundfile

    if file.seekable():
        if not file.read(1):
            raise UserError("the file is empty")
        file.seek(0)
        has_begun = False
        try:
            with soundfile.SoundFile(_Forgiving(file)) as sound:
                # A header written to a pipe gives no size, or an absurd one. FFmpeg reads to the end.
                # So it does of an MP3, whose length libsndfile may guess too short from the first frame.
                if 0 < sound.frames < 2**40 and sound.format != "MP3":
                    while len(block := sound.read(_BLOCK, dtype="float32", always_2d=True)):
                        has_begun = True
                        yield block, sound.samplerate
                    return
        except soundfile.SoundFileError:
            if has_begun:
                raise UserError(_DAMAGED) from None
        file.seek(0)
    yield from _decode_with_ffmpeg(file)


def _decode_with_ffmpeg(file: IO[bytes]) -> Blocks:
    import av

    # Naming the containers keeps a playlist in disguise from opening other files or addresses.
    options = {"format_whitelist": "mov,matroska,aac,amr,asf,caf,flac,mp3,ogg,wav,w64,aiff,au"}
    is_strict = int(av.__version__.partition(".")[0]) < 19  # About tags that are not UTF-8.
    leniency: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    try:
        with av.open(file, "r", options=options, **leniency) as container:
            if not container.streams.audio:
                raise UserError("it has no audio track")
            if container.streams.audio[0].codec_context is None:  # PyAV 14 would crash on its first packet.
                raise UserError("its audio is in an unknown encoding, or damaged; save it as WAV or FLAC")
            to_float = av.AudioResampler(format="flt")
            for frame in _frames(container):
                for piece in to_float.resample(frame):
                    yield piece.to_ndarray().reshape(piece.samples, -1), piece.sample_rate
    except UserError:
        raise
    except (av.FFmpegError, OSError, ValueError):
        raise UserError(_DAMAGED) from None


def _frames(container: Any) -> Iterator[Any]:
    """Tags may lie between an MP3's frames, so there what cannot be decoded is passed over."""
    import av

    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if container.format.name != "mp3":
                raise
