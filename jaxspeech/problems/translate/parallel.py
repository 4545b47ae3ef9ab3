"""Finding parallel text, and holding its lines in the cache."""

import collections
import dataclasses
import itertools
import logging
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.batches import SPLITS, Split
from jaxspeech.errors import UserError, abridged
from jaxspeech.hparams import Group, hparam
from jaxspeech.problems.split_files import list_files, split_of
from jaxspeech.ragged import Ragged
from jaxspeech.text.reading import input_lines, normalise
from jaxspeech.text.tables import read_two_columns

log = logging.getLogger(__name__)

SIDES = ("source", "target")
MOST_HELD_OUT = 1000

Files = tuple[epath.Path, ...]
"""A source and a target file, or one file with a tab between the two."""


def _file(doc: str) -> Any:
    return hparam(None, doc, may_change=True)


@dataclasses.dataclass(frozen=True)
class ParallelHParams(Group):
    """Where the parallel text is."""

    source: str | None = hparam(None, "The source files' suffix, such as de.")
    target: str | None = hparam(None, "The target files' suffix.")
    train_source: str | None = _file("A file named outright: absolute, or below the data folder.")
    train_target: str | None = _file("Its translation.")
    valid_source: str | None = _file("The same for validation.")
    valid_target: str | None = _file("Its translation.")
    test_source: str | None = _file("The same for test.")
    test_target: str | None = _file("Its translation.")

    def validate(self) -> None:
        for prefix in ("", *(f"{split}_" for split in SPLITS)):
            if bool(getattr(self, f"{prefix}source")) != bool(getattr(self, f"{prefix}target")):
                raise UserError(f"give both {prefix}source and {prefix}target, or neither")


def locate(data_dir: epath.Path, hparams: ParallelHParams) -> dict[Split, list[Files]]:
    """Each split's files. Training takes all that are found, and the other splits the first."""
    named: dict[Split, list[Files]] = {
        split: [tuple(_below(data_dir, getattr(hparams, f"{split}_{side}")) for side in SIDES)]
        for split in SPLITS
        if getattr(hparams, f"{split}_source")
    }
    if data_dir.exists() and not data_dir.is_dir():
        return {"train": [(data_dir,)], **named}
    if named and not hparams.source:
        return named
    files = {path.name: path for path in list_files(data_dir)}
    stems = [name.removesuffix(f".{hparams.source}") for name in files if name.endswith(f".{hparams.source}")]
    for stem in stems:
        if split_of(stem) == "train" and f"{stem}.{hparams.target}" not in files:
            raise UserError(f"{data_dir} has {stem}.{hparams.source} but no {stem}.{hparams.target}")
    pairs: list[Files] = [
        (files[f"{stem}.{hparams.source}"], files[name])
        for stem in stems
        if (name := f"{stem}.{hparams.target}") in files
    ]
    pairs = pairs or [(path,) for name, path in files.items() if name.lower().endswith(".tsv")]
    found: dict[Split, list[Files]] = collections.defaultdict(list)
    for pair in pairs:
        if (told := split_of(pair[0].name)) or len(pairs) == 1:
            found[told or "train"].append(pair)
    if "train" not in named and len(found.get("train", ())) > 1:
        log.info("the train split is %s", abridged(pair[0].name for pair in found["train"]))
    for split in SPLITS[1:]:
        if split not in named and len(found.get(split, ())) > 1:
            found[split] = found[split][:1]
            log.info("of several files, the %s split is %s", split, found[split][0][0].name)
    if not (found or named):
        raise UserError(
            f"found no parallel text in {data_dir}, which has {abridged(files) or 'no files'}. "
            "For train.de and train.en give the hparams source=de,target=en; or give one tab-separated file"
        )
    return {**found, **named}


def _below(data_dir: epath.Path, name: str) -> epath.Path:
    return (
        epath.Path(name)
        if storage.is_remote(name)
        else (data_dir if data_dir.is_dir() else data_dir.parent) / name
    )


def read_side(files: Sequence[Files], side: int, hparams: ParallelHParams) -> Iterator[str]:
    """One side's lines, in the normal form that they were saved in."""
    for paths in files:
        names = hparams.source or "source", hparams.target or "target"
        pairs = _paired(*paths) if len(paths) == 2 else read_two_columns(paths[0], names)
        has_text = False
        for pair in pairs:
            has_text = has_text or bool(pair[side].strip())
            yield pair[side]
        if not has_text:
            raise UserError(f"every {SIDES[side]} line of {paths[-side]} is empty")


def _paired(source: epath.Path, target: epath.Path) -> Iterator[tuple[str, str]]:
    """Line for line, less the blank lines that editors leave at the end."""

    def lines(path: epath.Path) -> Iterator[str]:
        return input_lines([str(path)], normalised=False)

    blanks = 0
    for first, second in itertools.zip_longest(lines(source), lines(target)):
        if not ((first and first.strip()) or (second and second.strip())):
            blanks += 1
            continue
        if first is None or second is None:
            counts = [sum(1 for _ in lines(path)) for path in (source, target)]
            raise UserError(
                f"{source} has {counts[0]} lines, but {target} has {counts[1]}; "
                "they must pair up line by line"
            )
        yield from [("", "")] * blanks
        yield first, second
        blanks = 0


class Lines:
    """One split's pairs of lines. Their counts are checked as the cache is built."""

    def __init__(self, files: Sequence[Files], hparams: ParallelHParams) -> None:
        def build(folder: epath.Path) -> None:
            for side, name in enumerate(SIDES):
                rows = (np.frombuffer(line.encode(), np.uint8) for line in read_side(files, side, hparams))
                Ragged.write(folder / name, rows, np.uint8)

        key = storage.stamps(itertools.chain(*files)), hparams.source, hparams.target
        folder = storage.cached("lines-v1", key, build)
        self._sides = [Ragged(folder / name) for name in SIDES]
        # With the lengths, since mending a pair by moving a line break leaves the bytes as they were.
        self.fingerprint = storage.digest(
            [(side.fingerprint, zlib.crc32(side.lengths.data)) for side in self._sides]
        )

    def __len__(self) -> int:
        return len(self._sides[0])

    def side(self, side: int, numbers: Any = None) -> Iterator[str]:
        return (
            self._sides[side][n].tobytes().decode()
            for n in (range(len(self)) if numbers is None else numbers)
        )

    def hold_out(self) -> np.ndarray:
        """Marks a tenth of the pairs, up to `MOST_HELD_OUT`. Pairs with one source stay together."""
        sources = (" ".join(normalise(line).split()) for line in self.side(0))
        hashes = np.fromiter((zlib.crc32(line.encode()) if line else -1 for line in sources), np.int64)
        distinct = np.unique(hashes[hashes >= 0])
        return np.isin(hashes, distinct[: min(max(len(distinct) // 10, 1), MOST_HELD_OUT, len(distinct) - 1)])
