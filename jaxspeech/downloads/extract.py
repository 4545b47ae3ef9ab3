"""Unpacking an archive that cannot be trusted."""

import functools
import logging
import pathlib
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from jaxspeech.errors import UserError

log = logging.getLogger(__name__)

MOST_FILES = 2_000_000
MOST_GROWTH = 50
"""An archive may unpack to this many times its size, or to `ALWAYS_ALLOWED` bytes."""

ALWAYS_ALLOWED = 1 << 28


class _Member(NamedTuple):
    name: str
    size: int
    is_plain: bool
    open: Callable[[], IO[bytes] | None]


def extract(archive: pathlib.Path, folder: pathlib.Path, name: str) -> None:
    """Writes the plain files of a zip or tar. Refuses links, paths that leave `folder`, and absurd sizes."""
    limit, total = max(MOST_GROWTH * archive.stat().st_size, ALWAYS_ALLOWED), 0
    log.info("unpacking %s", name)
    try:
        for count, member in enumerate(_members(archive), 1):
            path = pathlib.PurePosixPath(member.name.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise UserError(f"{name} is unsafe: its entry {member.name!r} leads outside the folder")
            if not member.is_plain:
                raise UserError(f"{name} is unsafe: its entry {member.name!r} is a link or a device")
            total += member.size
            if total > limit or count > MOST_FILES:
                raise UserError(
                    f"{name} is unsafe: it unpacks to over {limit:,} bytes or {MOST_FILES:,} files"
                )
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if source := member.open():
                with source, (folder / path).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{name} is cut off, or not a zip or tar archive ({cause})") from None
    if not total:
        raise UserError(f"{name} is empty")


def _members(archive: pathlib.Path) -> Iterator[_Member]:
    """Neither reader gives more bytes of an entry than its header declares."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    plain = stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG)
                    yield _Member(
                        entry.filename, entry.file_size, plain, functools.partial(zipped.open, entry)
                    )
    else:
        with tarfile.open(archive) as tarred:
            for item in tarred:
                if not item.isdir():
                    yield _Member(
                        item.name, item.size, item.isfile(), functools.partial(tarred.extractfile, item)
                    )
