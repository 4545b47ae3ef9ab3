"""Telling a text file's split from its name."""

import re

from etils import epath

from jaxspeech.batches import SPLITS, Split
from jaxspeech.errors import MissingDataError

_WORDS = {"train": "train|training", "valid": "val|valid|validation|dev", "test": "test|testing|tst"}
_STRAY = re.compile(
    r"(\.|~\$|#).*|.*(~|\.(bak|orig|swp|tmp|zip|gz|tgz|xz|bz2|tfrecords|json|pkl)|:Zone\.Identifier)"
    r"|thumbs\.db|desktop\.ini|icon\r",
    re.IGNORECASE,
)


def split_of(name: str) -> Split | None:
    """Knows names such as `train.txt`, `wiki.valid.tokens`, `dev.de` and `test2016.en`."""
    found = [split for split in SPLITS if re.search(rf"(?<![a-z])({_WORDS[split]})(?![a-z])", name.lower())]
    return found[0] if len(found) == 1 else None


def list_files(folder: epath.Path) -> list[epath.Path]:
    """A folder's own files by name, less hidden ones, backups, archives and what Windows leaves."""
    if not folder.is_dir():
        raise MissingDataError(f"{folder} does not exist")
    files = (path for path in folder.iterdir() if not (_STRAY.fullmatch(path.name) or path.is_dir()))
    return sorted(files, key=lambda path: path.name)
