"""Whisper's tokens: byte-level subwords for text, and the controls that set its language and task."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxspeech.errors import UserError, require_extra, unknown_name
from jaxspeech.text import languages

_CONTROL = re.compile(r"<\|.*\|>")
_SPELLS_CONTROL = re.compile(r"(?<=<)(?=\|)")
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


class WhisperTokenizer:
    """A Whisper run's `Run.tokenizer`. Text never becomes a control, even where it spells one.

    Args:
      assets: `tokenizer` holds the content of `tokenizer.json`, and `generation` of `generation_config.json`.

    Attributes:
      start: The id of `<|startoftranscript|>`.
      end: The id of `<|endoftext|>`.
      no_speech: The id that the model gives after `start` for audio without speech.
      languages: Each language's id, by its code. It is empty for a model that knows only English.
    """

    def __init__(self, assets: Mapping[str, Any]) -> None:
        require_extra("whisper", "tokenizers")
        from tokenizers import Tokenizer

        try:
            self._subwords = Tokenizer.from_str(assets["tokenizer"].decode())
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"the model's tokenizer is damaged: {error}") from None
        self.generation: Mapping[str, Any] = assets["generation"]
        self.start, self.end = self.control("startoftranscript"), self.control("endoftext")
        self.no_speech = self.control("nospeech", "nocaptions")
        known = {*languages.CODES.values(), *(x.strip("<|>") for x in self.generation.get("lang_to_id", ()))}
        ids = {code: self._subwords.token_to_id(f"<|{code}|>") for code in sorted(known)}
        is_multilingual = self.generation["is_multilingual"]
        self.languages = {code: id for code, id in ids.items() if is_multilingual and id is not None}

    def __repr__(self) -> str:
        return f"<WhisperTokenizer of {len(self.languages) or 1} language(s)>"

    def control(self, *names: str) -> int:
        """The id of `<|name|>`, for the first of these names that the vocabulary has."""
        for name in names:
            if (found := self._subwords.token_to_id(f"<|{name}|>")) is not None:
                return found
        raise UserError(f"the model's tokenizer is not Whisper's: it lacks <|{names[0]}|>")

    def is_text(self, id: int) -> bool:
        return id < self.end or not _CONTROL.fullmatch(self._subwords.id_to_token(id) or "<||>")

    def allowed(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Which of `size` tokens a text may have anywhere, and which at its start."""
        ids = np.arange(size)
        is_text = np.r_[np.ones(self.end + 1, bool), [self.is_text(id) for id in range(self.end + 1, size)]]
        anywhere = (is_text > 0) & ~np.isin(ids, self.generation.get("suppress_tokens") or [])
        return anywhere, anywhere & ~np.isin(ids, self.generation.get("begin_suppress_tokens") or [])

    def encode(self, text: str) -> list[int]:
        """The ids of `text`. As in Whisper's training, it has a space in front and single spaces within."""
        parts = _SPELLS_CONTROL.split("".join(f" {word}" for word in text.split()))
        return [id for part in parts for id in self._subwords.encode(part, add_special_tokens=False).ids]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, without the controls."""
        return self._spell([int(id) for id in ids if self.is_text(int(id))]).strip()

    def language(self, name: str) -> str:
        """The code of a language that the model has."""
        code, known = languages.code_of(name), list(self.languages) or ["en"]
        if code in known:
            return code
        if len(known) == 1 or code in languages.CODES.values():
            raise UserError(f"this model lacks the language {name!r}; it has {', '.join(known)}")
        raise unknown_name("language", name, [*known, *(x for x in languages.CODES if len(name) > 3)])

    def opening(self, language: str, task: str) -> list[int]:
        """The controls that come before a window's text."""
        if task == "translate" and not self.languages:
            raise UserError("this model knows only English, so it cannot translate")
        chosen = [self.languages[language], self.control(task)] if self.languages else []
        return [self.start, *chosen, self.control("notimestamps")]

    def words(self, ids: Sequence[int], language: str) -> list[tuple[str, range]]:
        """Each word, with any space before it and any punctuation after it, and where `ids` spell it.

        The places leave that punctuation out, since a model gives it the time of the pause that follows.
        In a language without spaces, a word is the fewest tokens that spell whole characters.
        """
        words: list[tuple[str, range]] = []
        first = 0
        for stop in range(1, len(ids) + 1):
            text = self._spell(ids[first:stop])
            if text.endswith("\ufffd") and stop < len(ids):  # The next token completes the character.
                continue
            is_new = text.startswith(" ") or (language in languages.UNSPACED and text[:1].isalpha())
            if words and not (is_new and words[-1][0].strip()):
                before, places = words.pop()
                is_spoken = any(map(str.isalnum, text))
                words.append((before + text, range(places.start, stop if is_spoken else places.stop)))
            else:
                words.append((text, range(first, stop)))
            first = stop
        return [(_UNPRINTABLE.sub(" ", text).rstrip(), places) for text, places in words if text.strip()]

    def _spell(self, ids: Sequence[int]) -> str:
        return _UNPRINTABLE.sub(" ", self._subwords.decode(list(ids), skip_special_tokens=False))
