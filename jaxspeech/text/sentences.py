"""Turning sentences into ids and back, by whole words or by SentencePiece subwords."""

from __future__ import annotations

import abc
import collections
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxspeech.errors import UserError
from jaxspeech.text.reading import normalise

CONTROLS = ("<PAD>", "<GO>", "<EOS>", "<UNK>")
PAD, GO, EOS, UNK = range(4)
MAX_TOKENS = 1000
"""The longest sentence that is trained on, scored or translated."""


class Codec(abc.ABC):
    """Text never becomes `PAD`, `GO` or `EOS`, even where it spells one."""

    tokens: Sequence[str]

    @abc.abstractmethod
    def split(self, sentence: str) -> list[str]:
        """The sentence's tokens as they are written, one for each id."""

    @abc.abstractmethod
    def encode(self, sentence: str) -> list[int]: ...

    @abc.abstractmethod
    def join(self, tokens: Sequence[str]) -> str: ...

    @abc.abstractmethod
    def to_asset(self) -> Any: ...


class Words(Codec):
    def __init__(self, tokens: Sequence[str], normalised: bool = True) -> None:
        self.tokens, self._normalised = tokens, normalised
        self._ids = {token: index for index, token in enumerate(tokens) if index > UNK}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], threshold: int, normalised: bool = True) -> Words:
        """Keeps the words seen more than `threshold` times, in the order of their first appearance."""
        return cls(
            [
                *CONTROLS,
                *(word for word, count in counts.items() if count > threshold and word not in CONTROLS),
            ],
            normalised,
        )

    def split(self, sentence: str) -> list[str]:
        return (normalise(sentence) if self._normalised else sentence).split()

    def encode(self, sentence: str) -> list[int]:
        return [self._ids.get(word, UNK) for word in self.split(sentence)]

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def to_asset(self) -> dict[str, Any]:
        return {"tokens": list(self.tokens), "normalised": self._normalised}


def count_words(sentences: Iterable[str]) -> collections.Counter[str]:
    return collections.Counter(word for sentence in sentences for word in sentence.split())


class Subwords(Codec):
    """Joining gives the text back as it was written, but for runs of white space."""

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model = model
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise UserError("the run's SentencePiece model is damaged") from None
        self.tokens = self._processor.id_to_piece(list(range(len(self._processor))))

    @classmethod
    def train(cls, sentences: Iterable[str], size: int) -> Subwords:
        """Byte-pair encoding, with at most `size` tokens."""
        import sentencepiece

        model, names = io.BytesIO(), ("pad", "bos", "eos", "unk")
        controls: dict[str, Any] = {f"{name}_id": index for index, name in enumerate(names)}
        controls |= {f"{name}_piece": piece for name, piece in zip(names, CONTROLS, strict=True)}
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(_tidy, sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="identity",
                minloglevel=2,
                **controls,
            )
        except (RuntimeError, ValueError) as error:
            too_small = "smaller than required_chars" in str(error)
            cause = f"the text has more characters than vocab_size={size}; raise it" if too_small else error
            raise UserError(f"cannot learn subwords: {cause}") from None
        return cls(model.getvalue())

    def split(self, sentence: str) -> list[str]:
        return self._processor.encode(_tidy(sentence), out_type=str)

    def encode(self, sentence: str) -> list[int]:
        return self._processor.encode(_tidy(sentence))

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join("".join(tokens).replace("\u2581", " ").split())

    def to_asset(self) -> bytes:
        return self._model


def _tidy(sentence: str) -> str:
    return " ".join(normalise(sentence).split())


def to_assets(source: Codec, target: Codec) -> dict[str, Any]:
    return {"source_vocabulary": source.to_asset(), "target_vocabulary": target.to_asset()}


def from_assets(assets: Mapping[str, Any]) -> tuple[Codec, Codec]:
    source, target = (
        Subwords(a) if isinstance(a, bytes) else Words(**a)
        for a in (assets["source_vocabulary"], assets["target_vocabulary"])
    )
    return source, target
