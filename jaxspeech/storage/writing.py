"""Writing files so that a kill, a power cut or a full disk leaves the old content or the new."""

import contextlib
import errno
import fcntl
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from jaxspeech.errors import UserError
from jaxspeech.storage.paths import PathLike, is_remote


class UnwritableError(UserError):
    """A folder cannot be made or written to. The options and the data are not at fault."""


def cause(error: BaseException) -> str:
    """Why a write failed, in one line. Libraries wrap the system's words in errors of their own."""
    told = str(error)
    if any(os.strerror(number) in told for number in (errno.ENOSPC, errno.EDQUOT)):
        return "the disk is full; make room, and run the same command again"
    return told.partition("\n")[0][:300] or type(error).__name__


def check_writable(path: epath.Path) -> None:
    """Refuses a local place where no folder could be made, without making one. Call it before long work."""
    if not is_remote(path):
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UnwritableError(f"cannot write to {path}: {nearest} is a file, or is read-only")


def make_folder(path: epath.Path) -> epath.Path:
    """Makes a folder and its parents. A bucket is left alone, since gcsfs would try to create the bucket."""
    if is_remote(path):
        return path
    try:
        missing = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        for folder in missing:
            sync(folder.parent)
    except OSError as error:
        raise UnwritableError(f"cannot make the folder {path}: {cause(error)}") from None
    return path


def sync(path: PathLike) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    if is_remote(path):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems have no way to sync a folder.
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: PathLike) -> None:
    """Syncs a folder and all that it holds."""
    for parent, _, names in os.walk(folder, topdown=False):
        for name in names:
            sync(os.path.join(parent, name))
        sync(parent)


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Replaces `path` in one move. If it is a link, the link is replaced and its target is left alone."""
    write_together({path: content})


def write_json(path: epath.Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def write_together(files: Mapping[epath.Path, str | bytes]) -> None:
    """Replaces several files as `write_atomically` does. A disk too full for one of them changes none."""
    partials: dict[pathlib.Path, epath.Path] = {}
    try:
        for path, content in files.items():
            raw = content.encode(errors="surrogateescape") if isinstance(content, str) else content
            if is_remote(path):
                path.write_bytes(raw)  # An upload is one move.
                continue
            partial = pathlib.Path(path.parent, f".{path.name}.partial")
            partial.unlink(missing_ok=True)
            partials[partial] = path
            with partial.open("xb") as file:
                file.write(raw)
            sync(partial)
        for partial, path in partials.items():
            partial.replace(path)
    except OSError:
        for partial in partials:
            with contextlib.suppress(OSError):
                partial.unlink()
        raise
    for folder in {partial.parent for partial in partials}:
        sync(folder)


def is_partial(name: str) -> bool:
    """Whether this is the name that a file has while it is being written."""
    return name.startswith(".") and name.endswith(".partial")


class Staged:
    """A folder for a writer that knows only local ones. If it is remote, `upload` copies what was written."""

    def __init__(self, path: epath.Path) -> None:
        self.path = path
        self._scratch = tempfile.TemporaryDirectory() if is_remote(path) else None
        self.local = self._scratch.name if self._scratch else str(path)

    def upload(self) -> None:
        for file in pathlib.Path(self.local).rglob("*") if self._scratch else ():
            if file.is_file():
                (self.path / file.relative_to(self.local)).write_bytes(file.read_bytes())


@contextlib.contextmanager
def lock(path: PathLike, *, wait: bool) -> Iterator[None]:
    """Holds a lock that dies with its process. Unless `wait`, raises `BlockingIOError` if taken."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
