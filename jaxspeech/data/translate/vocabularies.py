"""Learning a vocabulary from one or more sides of parallel text."""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxspeech import storage
from jaxspeech.config.hparams import Group, hparam
from jaxspeech.data.translate.parallel import Lines
from jaxspeech.errors import UserError
from jaxspeech.text.reading import normalise
from jaxspeech.text.sentences import CONTROLS, Codec, Subwords, Words, count_words, plain

_SUBWORD_SAMPLE = 1_000_000


@dataclasses.dataclass(frozen=True)
class VocabularyHParams(Group):
    """The vocabularies, which are learnt from the training text."""

    vocabulary: Literal["words", "subwords"] = hparam("words", "`subwords` is SentencePiece, for raw text.")
    unk_threshold: int = hparam(50, "With `words`, keep those seen more often than this.", least=0)
    vocab_size: int = hparam(5000, "With `subwords`, the most on each side, besides 256 for bytes.", least=8)
    shared_vocabulary: bool = hparam(False, "Learn one vocabulary for both sides.")


class Text(NamedTuple):
    """One side of some pairs. A source's ligatures and invisible characters are cleaned up by `plain`."""

    lines: Lines
    side: int
    pairs: np.ndarray
    is_source: bool = False


def learn(texts: Sequence[Text], hparams: VocabularyHParams, name: str) -> Codec:
    def sentences(stride: int) -> Iterator[str]:
        for text in texts:
            lines = text.lines.side(text.side, text.pairs[::stride])
            yield from map(plain, lines) if text.is_source else lines

    if hparams.vocabulary == "words":
        least = hparams.unk_threshold
        words = Words.from_counts(count_words(map(normalise, sentences(1))), least)
        if len(words.tokens) == len(CONTROLS):
            raise UserError(f"no {name} word occurs more than unk_threshold={least} times; lower it")
        return words

    def train() -> bytes:
        stride = -(-sum(len(text.pairs) for text in texts) // _SUBWORD_SAMPLE)
        return Subwords.train(sentences(stride), hparams.vocab_size).to_asset()

    key = [(text.lines.fingerprint, text.side, zlib.crc32(text.pairs.data), text.is_source) for text in texts]
    return Subwords(storage.cached_bytes("subwords-v3", (key, hparams.vocab_size), train))
