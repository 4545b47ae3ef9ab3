"""From a data set's name to its folder, which appears only when it is complete."""

import contextlib
import hashlib
import itertools
import logging
import pathlib
import re
import shutil
from collections.abc import Iterator

from etils import epath

from jaxspeech import console, storage
from jaxspeech.data.downloads.extract import extract
from jaxspeech.data.downloads.fetch import WEB_PAGE, fetch
from jaxspeech.data.downloads.sources import SOURCES, Source
from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike

log = logging.getLogger(__name__)

_MARK = ".downloaded"


def download(
    name: str,
    data_dir: PathLike,
    *,
    url: str | None = None,
    archive: PathLike | None = None,
    sha256: str | None = None,
) -> epath.Path:
    """Fetches and unpacks a data set, unless an earlier call has put it there.

    Args:
      name: A name from `jaxspeech list`.
      data_dir: A local folder that is new or empty.
      url: Another address of the archive; or if there are several, of the folder that has them.
      archive: The archive itself, or a folder of them, if you have it. It is left as it is.
      sha256: The archive's checksum, in place of the known one; `"none"` for no check.
    """
    console.show_logs()
    source = SOURCES[name]._replace(url=url or SOURCES[name].url)
    if sha256 is not None:
        if not re.fullmatch("none|[0-9a-fA-F]{64}", sha256):
            raise UserError(f"sha256 must be 64 hexadecimal digits, or none, not {sha256!r}")
        source = source._replace(checksum=None if sha256 == "none" else sha256.lower(), algorithm="sha256")
    if source.others and source.checksum not in (None, SOURCES[name].checksum):
        raise UserError(f"{name} has several archives, so sha256 can only be none")
    if url and archive:
        raise UserError("give an address or an archive, not both")
    if storage.is_remote(data_dir):
        raise UserError(f"download into a local folder, and then copy it to {data_dir}")
    if str(data_dir).startswith(storage.TFDS):
        raise UserError(f"{data_dir} is prepared by tensorflow-datasets; download into a local folder")
    folder = pathlib.Path(storage.absolute(data_dir)).resolve()
    if folder.is_mount() and not (folder / _MARK).exists():
        raise UserError(f"{folder} is a mount point, which cannot be replaced; name a new folder inside it")
    work = folder.with_name(f".{folder.name}.download")
    if not _is_there(name, folder):
        storage.make_folder(epath.Path(work))
        with storage.lock(work / "lock", wait=True):
            if not _is_there(name, folder):
                if source.sentences:
                    unpacked = _gather(source._replace(url=SOURCES[name].url), work, url, archive)
                else:
                    unpacked = _unpack(source, work, archive, extras=not (url or archive))
                (unpacked / _MARK).write_text(name)
                unpacked.replace(folder)
        shutil.rmtree(work, ignore_errors=True)
    log.info("%s is in %s", name, folder)
    return epath.Path(folder)


def _is_there(name: str, folder: pathlib.Path) -> bool:
    if (folder / _MARK).exists() and (folder / _MARK).read_text() == name:
        return True
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already has other things in it; download into a new or empty folder")
    return False


def _gather(source: Source, work: pathlib.Path, url: str | None, folder: PathLike | None) -> pathlib.Path:
    """Keeps the sentences of each archive. Some have a carriage return inside, which becomes a space."""
    (target := work / "gathered").mkdir(exist_ok=True)
    for part in (source, *source.others):
        file = part.url.rpartition("/")[2]
        address = f"{url.rstrip('/')}/{file}" if url else part.url
        part = part._replace(url=address, checksum=source.checksum and part.checksum)
        root = _unpack(part, work, storage.absolute(folder) / file if folder else None, extras=False)
        for (stem, name), language in itertools.product(part.sentences.items(), part.languages):
            if not (text := root / f"{stem}.{language}").is_file():
                raise UserError(f"{file} has no {stem}.{language}")
            with text.open("rb") as lines, (target / f"{name}.{language}").open("wb") as kept:
                kept.writelines(line.replace(b"\r", b" ") for line in lines)
    return target


def _unpack(source: Source, work: pathlib.Path, archive: PathLike | None, *, extras: bool) -> pathlib.Path:
    target, label = work / "unpacked", str(archive or source.url)
    shutil.rmtree(target, ignore_errors=True)
    try:
        with storage.local_copy(storage.absolute(archive)) if archive else _fetched(source.url, work) as path:
            _verify(pathlib.Path(path), source, label)
            extract(pathlib.Path(path), target, label)
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        raise
    root = target / source.inside if (target / source.inside).is_dir() else target
    if source.beside and extras:
        with _fetched(source.beside, work) as path:
            shutil.copy(path, root / source.beside.rpartition("/")[2])
    elif source.beside:
        log.warning("the data also needs %s in its folder", source.beside)
    return root


@contextlib.contextmanager
def _fetched(url: str, work: pathlib.Path) -> Iterator[str]:
    """The downloaded file. It is kept after a full disk or an interrupt, and deleted if it proves bad."""
    whole = work / storage.digest(url)
    if not whole.exists():
        log.info("fetching %s", url)
        fetch(url, partial := whole.with_suffix(".partial"))
        partial.replace(whole)
    try:
        yield str(whole)
    except UserError:
        whole.unlink()
        raise


def _verify(path: pathlib.Path, source: Source, label: str) -> None:
    if not path.is_file():
        raise UserError(f"the archive {label} does not exist")
    with path.open("rb") as file:
        if file.read(200).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
            raise UserError(f"{label} {WEB_PAGE}")
    if source.checksum and (found := _hash(path, source.algorithm)) != source.checksum:
        raise UserError(
            f"the checksum of {label} is {found}, not {source.checksum}, so it is damaged or another "
            f"version. If you trust it, give sha256={_hash(path, 'sha256')}"
        )


def _hash(path: pathlib.Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
