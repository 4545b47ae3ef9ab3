"""Decoding audio and video files with PyAV, as int16 of the shape (time, channels)."""

import contextlib
import io
import math
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jaxspeech.audio import blocks, conversion
from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike
from jaxspeech.text.reading import open_bytes

MAX_SECONDS = 3600  # Of a recording that is held in memory, and of a gap in any.
_SLACK = 0.15  # Seconds by which the clocks of an intact file may disagree: a packet or two.
_BARE = "mp3,aac,ac3,eac3,amr"  # These need not state a length. FFmpeg then guesses it from the size.
_FORMATS = f"{_BARE},aiff,ape,asf,au,avi,caf,flac,flv,matroska,mov,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
_FORMATS += ",s16be,s24be,s32be,f32be,f64be"  # No playlist, since one could open other files or addresses.
_DAMAGED = "it is damaged, or in an unknown encoding or format; save it as WAV or FLAC"
_CUT = "it is cut short, with {:.2f} s of the {:.2f} s that it states; copy it again, or save what is left"


def stream(source: PathLike | bytes, sample_rate: int, limit: float = math.inf) -> Iterator[np.ndarray]:
    """Decodes a file, or its content, a block at a time. The channels of all its tracks lie side by side.

    A file that is unreadable, cut short or longer than `limit` seconds raises a `UserError` that names it.
    """
    import av

    def reader(file: IO[bytes]) -> Any:
        return stack.enter_context(_container(file))

    opener: Any = io.BytesIO if isinstance(source, bytes) else open_bytes
    with opener(source) as file, contextlib.ExitStack() as stack:
        try:
            first, length = reader(file), 0
            if not (tracks := first.streams.audio) or any(track.codec_context is None for track in tracks):
                raise UserError(_DAMAGED if tracks else "it has no audio track")
            if len(tracks) > 1 and not file.seekable():
                raise UserError("it has several tracks, which cannot be read from a pipe; save it as a file")
            if (count := sum(x.codec_context.layout.nb_channels for x in tracks)) > conversion.MAX_CHANNELS:
                raise UserError(f"it has {count} channels, past the limit of {conversion.MAX_CHANNELS}")
            # With a reader for each track, none is held in memory while another catches up.
            readers = [first, *(reader(stack.enter_context(opener(source))) for _ in tracks[1:])]
            decoded = [conversion.convert(_samples(own, i), sample_rate) for i, own in enumerate(readers)]
            for block in blocks.side_by_side(decoded):
                if max(_stated_seconds(first), (length := length + len(block)) / sample_rate) > limit + 1:
                    raise UserError(f"it is longer than the limit of {limit} seconds; cut it into parts")
                yield block
            if not length:
                raise UserError("it holds no samples")
        except (av.FFmpegError, OSError, ValueError, struct.error) as error:
            name = "the audio" if isinstance(source, bytes) else source
            raise UserError(f"cannot use {name}: {error if type(error) is UserError else _DAMAGED}") from None


def read(source: PathLike | bytes, sample_rate: int) -> np.ndarray:
    """Decodes a whole file of up to `MAX_SECONDS` into one array. See `stream`."""
    return np.concatenate(list(stream(source, sample_rate, MAX_SECONDS)))


def rough_seconds(path: PathLike) -> float:
    """The length that a local file states or suggests, for a progress bar. It is 0 if there is none."""
    import av

    if os.path.isfile(path):  # Reading from a pipe would use it up.
        unusable = av.FFmpegError, OSError, ValueError, struct.error
        with contextlib.suppress(*unusable), open_bytes(path) as file, _container(file) as container:
            return (container.duration or 0) / 1e6
    return 0


def _container(file: IO[bytes]) -> Any:
    import av

    own = _wav_options(file) if file.seekable() else {}
    options = {"format_whitelist": _FORMATS} | {name: str(value) for name, value in own.items()}
    any_tags: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(file, "r", options.pop("format", None), options, **any_tags)


def _samples(container: Any, index: int) -> Iterator[tuple[np.ndarray, int]]:
    """Decodes one track to floats, each block with its rate. A gap in its timestamps becomes silence."""
    import av

    due, end, lost = (container.start_time or 0) / 1e6, 0.0, 0.0  # Next frame, last packet, undecodable.
    track, layout, form = container.streams.audio[index], None, None
    for packet in container.demux():
        tick = float(packet.time_base or 0)
        seconds = (packet.duration or 0) * tick or int(packet.stream.type == "video")  # Slides last long.
        end = max(end, (packet.pts or packet.dts or 0) * tick + seconds)
        try:
            frames = packet.decode() if packet.stream is track else []
        except av.InvalidDataError:  # As where a recorder stopped, or a tag lies between two files.
            frames, lost = [], lost + seconds
        for frame in frames:
            rate, layout = frame.sample_rate, layout or frame.layout
            if form != (form := (frame.format.name, frame.layout.name, rate)):
                to_float = av.AudioResampler("flt", layout)
            if (gap := 0 if frame.time is None else frame.time - due) > MAX_SECONDS:
                raise UserError(f"it has a gap of {gap:.0f} s, past the limit of {MAX_SECONDS}; split it")
            if gap > _SLACK:
                yield np.broadcast_to(np.float32(0), (round(gap * rate), layout.nb_channels)), rate
            # Where the clock runs backwards, as between joined files, the sound plays straight on.
            due += frame.samples / rate + (gap if abs(gap) > _SLACK else 0)
            yield from ((x.to_ndarray().reshape(x.samples, -1), rate) for x in to_float.resample(frame))
    if end + _SLACK < (stated := _stated_seconds(container)) or lost > _SLACK + end / 1000:
        raise UserError(_CUT.format(end - lost, stated) if stated else _DAMAGED)


def _stated_seconds(container: Any) -> float:
    seconds, track, name = (container.duration or 0) / 1e6, container.streams.audio[0], container.format.name
    is_guess = name in _BARE and seconds * (track.codec_context.bit_rate or 0) / 8 <= 1.01 * container.size
    return track.frames / (track.codec_context.rate or 1) if name == "caf" else 0 if is_guess else seconds


def _wav_options(file: IO[bytes]) -> dict[str, Any]:
    """FFmpeg misreads big-endian WAV, and reports no WAV that has more or fewer samples than it states."""
    magic, place, size = file.read(12), 12, file.seek(0, io.SEEK_END)
    order, name, byte_rate = {b"RIFFWAVE": "<", b"RIFXWAVE": ">"}.get(magic[:4] + magic[8:]), b"", 0
    while order and name != b"data":
        file.seek(place)
        name, length, *fields = struct.unpack(f"{order}4sIHHIIH10xI", file.read(8) + file.read(28).ljust(28))
        if name == b"fmt ":
            tag, channels, rate, byte_rate, width, subtype = fields
        start, place = place + 8, place + 8 + length + length % 2
    file.seek(min(place, size))
    after, _ = file.read(8).ljust(8), file.seek(0)
    if not byte_rate or length >= 0x7FFF0000:  # A program that writes to a pipe states 2 GB or more.
        return {}
    if (surplus := size - place) < -0.01 * byte_rate:
        raise UserError(_CUT.format((length + surplus) / byte_rate, length / byte_rate))
    if order == ">" and width > channels > 0:
        raw = {1: "s", 3: "f"}.get(subtype if tag == 0xFFFE else tag, "?") + f"{8 * width // channels}be"
        return {"format": raw, "sample_rate": rate, "ch_layout": f"{channels}C", "skip_initial_bytes": start}
    is_tag = after[:4].strip().isalnum() and int.from_bytes(after[4:], "little") < surplus
    is_stale = surplus > _SLACK * byte_rate and not (is_tag or after.startswith(b"ID3"))
    return {"ignore_length": int(is_stale), "max_probe_packets": 1}  # More probing doubles a clip's cost.
