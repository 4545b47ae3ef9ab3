"""Reads a TensorFlow checkpoint ("tensor bundle") without TensorFlow.

`PREFIX.index` is an uncompressed LevelDB table from names to small protobuf entries, which point
at little-endian bytes in `PREFIX.data-*`.
"""

import math
import re
from collections.abc import Iterator

import google_crc32c
import numpy as np
from etils import epath

from jaxspeech.errors import UserError, abridged
from jaxspeech.interop.protobuf import Message, read_bytes, read_varint
from jaxspeech.text.reading import open_bytes, read_lines

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48
_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 10: "?", 19: "<f2"}


def find_prefix(source: epath.Path) -> epath.Path:
    """Takes the prefix, any file of the checkpoint, or its folder."""
    if source.name == "checkpoint" and not source.is_dir():
        source = source.parent
    if not source.is_dir():
        prefix = source.parent / re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", source.name)
        if not _with_suffix(prefix, ".index").exists():
            raise UserError(f"there is no TensorFlow checkpoint at {source}: {prefix.name}.index is missing")
        return prefix
    names = sorted(
        path.name.removesuffix(".index") for path in source.iterdir() if path.name.endswith(".index")
    )
    for line in read_lines(source / "checkpoint") if (source / "checkpoint").exists() else ():
        # The file may name a folder of the machine that wrote it.
        latest = re.fullmatch(r'model_checkpoint_path: "(?:.*[/\\])?(.*)"', line.strip())
        if latest and latest[1] in names:
            return source / latest[1]
    if len(names) != 1:
        found = f"several: name one of {abridged(names)}" if names else "no .index file"
        raise UserError(f"cannot choose a TensorFlow checkpoint in {source}, which has {found}")
    return source / names[0]


def read(source: epath.Path) -> dict[str, np.ndarray]:
    """Every numeric tensor by name, checked against its checksum."""
    prefix = find_prefix(source)
    index_path = _with_suffix(prefix, ".index")
    with open_bytes(index_path) as file:
        index = file.read()
    try:
        entries = {name.decode(): Message(value) for name, value in _table(index)}
        if "" not in entries:
            raise ValueError("it has no header")
        shards = entries.pop("").integer(1)
        return {
            name: _tensor(name, entry, _with_suffix(prefix, f".data-{entry.integer(3):05d}-of-{shards:05d}"))
            for name, entry in entries.items()
            if entry.integer(1) in _TYPES
        }
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{index_path} is truncated or damaged: {error}") from None


def _with_suffix(prefix: epath.Path, suffix: str) -> epath.Path:
    return prefix.parent / (prefix.name + suffix)


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise ValueError("it does not end as an index does")
    footer = data[-_FOOTER_SIZE:]
    _, position = read_varint(footer, 0)  # The place and size of a block that bundles leave empty.
    _, position = read_varint(footer, position)
    for _, handle in _block(data, footer[position:]):
        yield from _block(data, handle)


def _block(data: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    stored, _ = read_bytes(data, offset, size + 5)
    if _masked_crc(stored[:-4]) != stored[-4:] or stored[size] != 0:
        raise ValueError("a block is compressed, or fails its checksum")
    restarts = int.from_bytes(stored[size - 4 : size], "little")
    body, key, position = stored[: max(size - 4 * (restarts + 1), 0)], b"", 0
    while position < len(body):
        shared, position = read_varint(body, position)
        fresh, position = read_varint(body, position)
        length, position = read_varint(body, position)
        ending, position = read_bytes(body, position, fresh)
        value, position = read_bytes(body, position, length)
        key = key[:shared] + ending
        yield key, value


def _tensor(name: str, entry: Message, path: epath.Path) -> np.ndarray:
    if entry.raw(7):
        raise UserError(f"{name} is a partitioned variable, which cannot be imported; save it whole")
    dtype, offset, size = np.dtype(_TYPES[entry.integer(1)]), entry.integer(4), entry.integer(5)
    shape = [Message(dimension).integer(1) for dimension in entry.message(2).every(2, bytes)]
    if math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"the shape and size of {name} disagree")
    with open_bytes(path) as file:
        if offset + size > path.stat().length:
            raise UserError(f"{path} is truncated: it ends before the tensor {name} does")
        file.seek(offset)
        raw = file.read(size)
    if _masked_crc(raw) != entry.raw(6):
        raise UserError(f"{path} is damaged: the tensor {name} fails its checksum")
    return np.frombuffer(raw, dtype).reshape(shape)
