"""Finding the audio files in a folder."""

import logging
import os
from collections.abc import Iterator

from jaxspeech.errors import UserError, abridged
from jaxspeech.storage import PathLike, as_path, is_remote

log = logging.getLogger(__name__)

LOSSY = frozenset(
    ".ogg .oga .opus .spx .mp2 .mp3 .aifc .caf .m4a .m4b .aac .ac3 .eac3 .weba .mka .amr .awb .wma "
    ".mp4 .m4v .mov .webm .mkv .ogv .3gp .3gpp .avi .flv .wmv .asf .ts .mts .m2ts .mpg .mpeg .vob".split()
)
SUFFIXES = LOSSY | set(".wav .wave .w64 .rf64 .bwf .flac .aif .aiff .au .snd .sph .wv .ape".split())
_NOTES = frozenset(".txt .md .csv .tsv .json .ini .db".split())


def is_stray(name: str) -> bool:
    """Whether a name is one that operating systems and tools leave beside the data."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def find(folder: PathLike) -> list[str]:
    """The audio and video files at any depth below `folder`, as sorted relative names.

    The log names the other files, except for notes and tables.
    """
    suffixes = {name: os.path.splitext(name)[1].lower() for name in walk(folder)}
    known = SUFFIXES | _NOTES
    if others := [name for name, suffix in suffixes.items() if suffix not in known and name != "LICENSE"]:
        log.warning("passing over files in %s that have no suffix of audio: %s", folder, abridged(others))
    return [name for name, suffix in suffixes.items() if suffix in SUFFIXES]


def has_audio(path: PathLike) -> bool:
    """Whether it is an audio file, or a folder with one at any depth."""
    names = walk(path) if as_path(path).is_dir() else [os.fspath(path)]
    return any(os.path.splitext(name)[1].lower() in SUFFIXES for name in names)


def search(path: str) -> list[str]:
    """A file itself, or the audio files of a folder, with their paths spelt as `path` is."""
    if not as_path(path).is_dir():
        return [path]
    if found := [os.path.join(path, name) for name in find(path)]:
        return found
    raise UserError(f"{path} has no audio files")


def walk(folder: PathLike, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The relative name of each file. Names are many times faster to make than paths."""
    real = os.fspath(folder) if is_remote(folder) else os.path.realpath(folder)
    if real in above:  # A link back up the tree.
        return
    try:
        entries = as_path(folder).iterdir() if is_remote(folder) else os.scandir(folder)
        children = sorted((entry.name, entry.is_dir()) for entry in entries if not is_stray(entry.name))
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror or error}") from None
    for name, is_folder in children:
        if is_folder:
            yield from (f"{name}/{inner}" for inner in walk(os.path.join(folder, name), above | {real}))
        else:
            yield name
