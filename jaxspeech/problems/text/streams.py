"""A corpus as cached, memory-mapped streams of token numbers.

Tokens are numbered as they first appear, so that one pass makes the cache and any vocabulary can
use it: a small table turns these numbers into ids when a batch is cut.
"""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath

from jaxspeech import storage
from jaxspeech.batches import Split
from jaxspeech.problems.text.corpora import PREPARED, Part, Sources
from jaxspeech.ragged import Ragged
from jaxspeech.text import corpus_pickle
from jaxspeech.text.reading import decode_lines, open_bytes
from jaxspeech.text.vocabulary import Tokeniser

log = logging.getLogger(__name__)

_BLOCK = 1 << 20
BYTES = [str(byte) for byte in range(256)]


@dataclasses.dataclass(frozen=True)
class Streams:
    """`tokens[n]` is the token with number n, and `counts[split][n]` how often it occurs there."""

    tokens: list[str]
    splits: dict[Split, np.ndarray]
    counts: dict[Split, np.ndarray]
    fingerprint: str


def from_text(sources: Sources, tokeniser: Tokeniser) -> Streams:
    tokeniser = PREPARED if sources.prepared else tokeniser

    def build(folder: epath.Path) -> None:
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        for split, parts in sources.parts.items():
            log.info("tokenising the %s text into the cache", split)
            Ragged.write(
                folder / split,
                (block for part in parts for block in _number(part, tokeniser, numbers)),
                np.int32,
            )
        _finish(folder, list(numbers), list(sources.parts), sources.hold_out)

    places = {
        split: [(storage.stamps([p.path]), p.start, p.stop) for p in parts]
        for split, parts in sources.parts.items()
    }
    return _open(storage.cached("text-v1", (places, sources.hold_out, vars(tokeniser)), build))


def from_pickle(path: epath.Path) -> Streams:
    """The original's own streams. Here the numbers are its ids."""

    def build(folder: epath.Path) -> None:
        corpus = corpus_pickle.read(path)
        for split, ids in corpus.streams.items():
            Ragged.write(folder / split, _blocks(ids), np.int32)
        _finish(folder, corpus.tokens, list(corpus.streams), hold_out=False)

    return _open(storage.cached("text-v1", storage.stamps([path]), build))


def _number(part: Part, tokeniser: Tokeniser, numbers: dict[str, int]) -> Iterator[np.ndarray]:
    with open_bytes(part.path) as file:
        if tokeniser.unit == "words" or tokeniser.normalised:
            pieces = decode_lines(file, str(part.path), normalised=tokeniser.normalised, piece=_BLOCK)
            tokens = itertools.chain.from_iterable(_line_tokens(pieces, tokeniser))
            while len(
                block := np.fromiter(map(numbers.__getitem__, itertools.islice(tokens, _BLOCK)), np.int32)
            ):
                yield block
            return
        stop = part.path.stat().length if part.stop is None else part.stop
        file.seek(part.start)
        for start in range(part.start, stop, _BLOCK):
            raw = file.read(min(_BLOCK, stop - start))
            if tokeniser.unit == "chars":  # text8, which is ASCII, and whose parts are stripped.
                raw = raw.lstrip() if start == part.start else raw
                raw = raw.rstrip() if start + _BLOCK >= stop else raw
            yield _number_bytes(raw if tokeniser.line_end else raw.replace(b"\n", b""), tokeniser, numbers)


def _line_tokens(pieces: Iterable[str], tokeniser: Tokeniser) -> Iterator[list[str]]:
    """A last line with no line break gives the same tokens as with one."""
    start, end = ([token] if token else [] for token in (tokeniser.line_start, tokeniser.line_end))
    fresh = True
    for piece in pieces:
        ended = piece.endswith("\n")
        yield start * fresh + tokeniser.split(piece.removesuffix("\n")) + end * ended
        fresh = ended
    yield end * (not fresh)


def _number_bytes(raw: bytes, tokeniser: Tokeniser, numbers: dict[str, int]) -> np.ndarray:
    table = np.zeros(256, np.int32)
    for _, byte in sorted((place, byte) for byte in range(256) if (place := raw.find(byte)) >= 0):
        table[byte] = numbers[BYTES[byte] if tokeniser.unit == "bytes" else tokeniser.split(chr(byte))[0]]
    return table[np.frombuffer(raw, np.uint8)]


def _blocks(stream: np.ndarray) -> Iterator[np.ndarray]:
    return (stream[start : start + _BLOCK] for start in range(0, len(stream), _BLOCK))


def _map_splits(folder: epath.Path, about: dict) -> tuple[dict[Split, np.ndarray], list[str]]:
    stored = {split: Ragged(folder / split) for split in about["splits"]}
    splits = {split: ragged.values for split, ragged in stored.items()}
    if about["hold_out"]:
        splits["train"], splits["valid"] = np.split(splits["train"], [len(splits["train"]) * 9 // 10])
    return splits, [ragged.fingerprint for ragged in stored.values()]


def _finish(folder: epath.Path, tokens: list[str], stored: list[str], hold_out: bool) -> None:
    about = {"tokens": tokens, "splits": stored, "hold_out": hold_out}
    splits, hashes = _map_splits(folder, about)
    for split, stream in splits.items():
        counts = sum(
            (np.bincount(block, minlength=len(tokens)) for block in _blocks(stream)),
            np.zeros(len(tokens), np.int64),
        )
        np.save(folder / f"counts-{split}.npy", counts)
    storage.write_json(folder / "about.json", about | {"fingerprint": storage.digest(about, hashes)})


def _open(folder: epath.Path) -> Streams:
    about = storage.read_json(folder / "about.json")
    splits, _ = _map_splits(folder, about)
    return Streams(
        about["tokens"],
        splits,
        {split: np.load(folder / f"counts-{split}.npy") for split in splits},
        about["fingerprint"],
    )
