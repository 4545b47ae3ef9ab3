"""Paths, atomic writes and the local cache."""

import contextlib
import fcntl
import hashlib
import json
import os
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from etils import epath

from jaxspeech.errors import UserError

PathLike = str | os.PathLike[str]
TFDS = "tfds:"
_SIZES = ".sizes.json"


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> epath.Path:
    """An absolute path. `resolve()` would turn `gs://bucket` or `tfds:name` into a local path."""
    if is_remote(path) or os.fspath(path).startswith(TFDS):
        return epath.Path(path)
    return epath.Path(os.path.abspath(os.path.expanduser(path)))


def make_folder(path: epath.Path) -> epath.Path:
    """In a bucket there is nothing to make, and gcsfs would try to create the bucket itself."""
    try:
        if not is_remote(path):
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {path}: {error.strerror or error}") from None
    return path


def refresh(path: epath.Path) -> None:
    """Forgets a bucket's listings, which gcsfs would keep however the bucket changes."""
    if is_remote(path):
        import fsspec

        fsspec.filesystem("gcs").invalidate_cache()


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


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Replaces `path` in one move, so that a reader or a crash sees the old file or the new."""
    partial = path if is_remote(path) else path.parent / f".{path.name}.partial"  # An upload is one move.
    try:
        partial.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
        if partial != path:
            partial.replace(path)
    except OSError:
        if partial != path:
            with contextlib.suppress(OSError):
                partial.unlink()
        raise


def write_json(path: epath.Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read {path}: {error}") from None


@contextlib.contextmanager
def local_copy(path: epath.Path) -> Iterator[str]:
    """A local name for a file, for readers that cannot open a remote one."""
    if not is_remote(path):
        yield str(path)
        return
    with tempfile.NamedTemporaryFile() as copy, path.open("rb") as remote:
        shutil.copyfileobj(remote, copy)
        copy.flush()
        yield copy.name


def digest(*values: Any) -> str:
    """A hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def stamps(paths: Iterable[PathLike]) -> list[tuple[str, int, int]]:
    """Names, sizes and times of change: what tells a cache that its files are still the same."""
    found = []
    for path in paths:
        try:
            if is_remote(path):
                remote = epath.Path(path).stat()
                found.append((str(path), remote.length, remote.mtime))
            else:
                local = os.stat(path)
                found.append((str(path), local.st_size, max(local.st_mtime_ns, local.st_ctime_ns)))
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    return found


@contextlib.contextmanager
def lock(path: PathLike, *, wait: bool) -> Iterator[None]:
    """Holds a lock that dies with its process. Unless `wait`, raises `BlockingIOError` if taken."""
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def cache_root() -> pathlib.Path:
    """`$JAXSPEECH_CACHE`, or `jaxspeech` in the user's cache folder."""
    if chosen := os.environ.get("JAXSPEECH_CACHE"):
        return pathlib.Path(absolute(chosen))
    return pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache", "jaxspeech")


def cached(kind: str, key: Any, build: Callable[[epath.Path], None]) -> epath.Path:
    """The cache folder for `key`, which `build` fills the first time.

    The folder appears only when complete. Of two processes, one builds while the other waits. It is
    built again if a file has since gone or been cut, as after a clean-up of old files or a power failure.
    `kind` carries the format's version, as in `audio-v1`.
    """
    folder = cache_root() / kind / digest(key)
    if not _is_whole(folder):
        partial = folder.with_suffix(".partial")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with lock(folder.with_suffix(".lock"), wait=True):
                if not _is_whole(folder):
                    shutil.rmtree(folder, ignore_errors=True)
                    _build_in(partial, build)
                    partial.rename(folder)
        except OSError as error:
            raise UserError(
                f"cannot write the cache in {cache_root()}: {error}; "
                "set JAXSPEECH_CACHE to a folder with room"
            ) from None
    return epath.Path(folder)


def _sizes(folder: pathlib.Path) -> str:
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return json.dumps({str(path.relative_to(folder)): path.stat().st_size for path in files})


def _is_whole(folder: pathlib.Path) -> bool:
    try:
        return (folder / _SIZES).read_bytes() == _sizes(folder).encode()
    except OSError:
        return False


def _build_in(partial: pathlib.Path, build: Callable[[epath.Path], None]) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        build(epath.Path(partial))
        (partial / _SIZES).write_text(_sizes(partial))
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
