"""Scoring lines and generating text with a trained language model."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxspeech.batches import round_up
from jaxspeech.decoding.sampling import Sampler, SamplingOptions
from jaxspeech.devices import Devices
from jaxspeech.errors import UserError, abridged
from jaxspeech.hparams import Group, Overrides, hparam
from jaxspeech.models.transformer_xl import TransformerXL
from jaxspeech.tasks.base import Predictor, Variables, all_or_raise, decode_options, perplexity, strings
from jaxspeech.text.reading import input_lines, is_interactive
from jaxspeech.text.vocabulary import Tokeniser, Vocabulary

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ScoreOptions(Group):
    """Language models."""

    batch_size: int = hparam(16, "Lines scored at once.", least=1)


@dataclasses.dataclass(frozen=True)
class Scored:
    """One line, scored on its own. Its `tokens` include the line's end; `loss` is their mean, in nats."""

    text: str
    tokens: int
    unknown: int
    log_prob: float
    loss: float | None
    perplexity: float | None


class TextPredictor(Predictor):
    """Text starts after a line break, or after a space in a corpus that has none."""

    def __init__(
        self,
        model: TransformerXL,
        token_losses: Callable[..., Any],
        variables: Variables,
        devices: Devices,
        tokeniser: Tokeniser,
        vocabulary: Vocabulary,
        shape: tuple[int, int],
    ) -> None:
        self._model, self._variables, self._devices = model, variables, devices
        self._tokeniser = tokeniser
        self._vocabulary = vocabulary
        self._rows, self._segment = shape
        self._losses = devices.jit(
            lambda *arguments: token_losses(*arguments)[1:], out_shardings=devices.rows, donate_argnums=1
        )
        opening = [tokeniser.line_end] if tokeniser.line_end else tokeniser.split(" ")
        self._opening = opening if opening and not vocabulary.unseen(opening) else [vocabulary.tokens[0]]
        # Among characters the unknown token is no text at all; among words it is a word.
        banned = (
            [vocabulary.ids[vocabulary.unknown]] if vocabulary.unknown and tokeniser.unit != "words" else []
        )
        self._sampler = Sampler(model, variables, devices, model.hparams.mem_len or self._segment - 1, banned)

    def predict(self, inputs: Any, options: Overrides) -> list[Scored]:
        return all_or_raise(self._score(strings(inputs), self._batch_size(options)))

    def lines(self, paths: Sequence[str], options: Overrides) -> Iterator[str | UserError]:
        size = self._batch_size(options)
        lines = input_lines(paths, normalised=self._tokeniser.normalised)
        for result in self._score(lines, 1 if is_interactive(paths) else size):
            yield json.dumps(
                vars(result) if isinstance(result, Scored) else {"error": str(result)}, ensure_ascii=False
            )
            if isinstance(result, UserError):
                yield result

    def generate(self, prompts: Any, length: int, options: Overrides) -> list[str]:
        chosen = decode_options(SamplingOptions(), options)
        tokeniser = self._tokeniser
        vocabulary = self._vocabulary
        given = [tokeniser.tokens(prompt.replace("\r\n", "\n")) for prompt in strings(prompts)]
        if unseen := dict.fromkeys(map(repr, vocabulary.unseen(itertools.chain(*given)))):
            if tokeniser.unit != "words" or vocabulary.unknown is None:
                raise UserError(
                    f"the prompt has {abridged(unseen)}, which the model never saw; leave that out"
                )
            log.warning(
                "the prompt has %s, which the model reads as %s", abridged(unseen), vocabulary.unknown
            )
        given = [tokens for tokens in given for _ in range(chosen.num_samples)]
        if not given:
            return []
        drawn = self._sampler([vocabulary.encode(self._opening + tokens) for tokens in given], length, chosen)
        return [
            tokeniser.join(tokens + [vocabulary.tokens[i] for i in ids])
            for tokens, ids in zip(given, drawn, strict=True)
        ]

    def _batch_size(self, options: Overrides) -> int:
        return decode_options(ScoreOptions(self._rows), options).batch_size

    def _score(self, lines: Iterable[str], rows: int) -> Iterator[Scored | UserError]:
        numbered, vocabulary = enumerate(lines, 1), self._vocabulary
        ending = [self._tokeniser.line_end] if self._tokeniser.line_end else []
        while batch := list(itertools.islice(numbered, rows)):
            tokens = [self._tokeniser.tokens(line) + ending for _, line in batch]
            totals = self._total_losses(
                [vocabulary.encode(self._opening + line).clip(0) for line in tokens], rows
            )
            for (number, text), line, total in zip(batch, tokens, totals.tolist(), strict=False):
                unseen = vocabulary.unseen(line)
                if unseen and vocabulary.unknown is None:
                    yield UserError(
                        f"line {number} has {abridged(map(repr, unseen))}, which the vocabulary lacks"
                    )
                else:
                    means = (total / len(line), perplexity(total / len(line))) if line else (None, None)
                    yield Scored(text, len(line), len(unseen), -total, *means)

    def _total_losses(self, lines: Sequence[np.ndarray], rows: int) -> np.ndarray:
        """Each line starts from a fresh memory, and goes through it segment by segment."""
        rows, width = self._devices.padded(rows), round_up(max(map(len, lines)) - 1, self._segment)
        ids, weight = np.zeros((rows, width + 1), np.int32), np.zeros((rows, width), np.float32)
        for row, line in enumerate(lines):
            ids[row, : len(line)], weight[row, : len(line) - 1] = line, 1
        memory = jax.device_put(self._model.initial_memory(rows), self._devices.rows)
        totals = np.zeros(rows)
        for start in range(0, width, self._segment):
            columns = slice(start, start + self._segment)
            batch = {
                "inputs": ids[:, columns],
                "targets": ids[:, 1:][:, columns],
                "weight": weight[:, columns],
            }
            losses, memory = self._losses(self._variables, memory, self._devices.put_rows(batch))
            totals += np.asarray(losses, np.float64).sum(1)
        return totals
