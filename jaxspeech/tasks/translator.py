"""Translating lines with a trained model, or with an ensemble of them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech import console
from jaxspeech.batches import Split, pad_rows, power_of_two
from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.devices import Devices
from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, HParams, Overrides, hparam
from jaxspeech.models.seq2seq import Seq2Seq
from jaxspeech.ops.per_device import over_rows
from jaxspeech.problems.translate.batching import pad_sources
from jaxspeech.tasks.base import Predictor, Variables, all_or_raise, strings
from jaxspeech.text.reading import input_lines, is_interactive
from jaxspeech.text.sentences import EOS, MAX_TOKENS, UNK, Codec

log = logging.getLogger(__name__)

_SORTED_BATCHES = 32
"""Lines are read this many batches ahead, and sorted by length."""


@dataclasses.dataclass(frozen=True)
class TranslateOptions(Group):
    """Translation."""

    batch_size: int = hparam(64, "Sentences searched at once.", least=1)
    max_steps: int | None = hparam(
        None, "Most tokens out; by default twice the source's and 5.", least=1, most=5 * MAX_TOKENS
    )
    n_best: int = hparam(1, "Most translations of each line.", least=1, most=1000)
    scores: bool = hparam(False, "Print JSON lines with scores, as `n_best` and `attention` also do.")
    attention: bool = hparam(False, "Give each output token's weights over the source tokens.")
    replace_unk: bool = hparam(False, "Put the most attended source token in place of an unknown one.")


@dataclasses.dataclass(frozen=True)
class BleuOptions(Group):
    """BLEU."""

    tokenize: Literal["13a", "none", "intl", "char", "zh"] = hparam("13a", "sacrebleu's tokeniser.")


@dataclasses.dataclass(frozen=True)
class Candidate:
    """`tokens` ends in `<EOS>` unless the search was cut off. `attention` has a row for each."""

    text: str
    score: float
    tokens: list[str]
    attention: list[list[float]] | None


@dataclasses.dataclass(frozen=True)
class Translated:
    """One line's best translation, and its `n_best`, best first. An empty line has none."""

    text: str
    source_tokens: list[str] = dataclasses.field(repr=False)
    n_best: list[Candidate] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.text


class Translator(Predictor):
    """Several models have their log-probabilities and attention weights averaged."""

    def __init__(
        self,
        models: Sequence[Seq2Seq],
        variables: Sequence[Variables],
        devices: Devices,
        codecs: tuple[Codec, Codec],
        defaults: BeamHParams,
    ) -> None:
        self._models, self._variables, self._devices = list(models), list(variables), devices
        self._codecs, self._defaults = codecs, defaults
        self._compiled = functools.cache(
            lambda *static: devices.jit(over_rows(functools.partial(self._search, *static), shared=1))
        )

    def joined_with(self, others: Sequence[Any]) -> Translator:
        for other in others:
            if not isinstance(other, Translator) or any(
                a.tokens != b.tokens for a, b in zip(self._codecs, other._codecs, strict=True)
            ):
                raise UserError(
                    "the runs of an ensemble must all be translation runs with the same vocabularies"
                )
        models = [model for each in (self, *others) for model in each._models]
        variables = [variables for each in (self, *others) for variables in each._variables]
        return Translator(models, variables, self._devices, self._codecs, self._defaults)

    def predict(self, inputs: Any, options: Overrides) -> list[Translated]:
        return all_or_raise(self._translate(strings(inputs), self._options(options)))

    def lines(self, paths: Sequence[str], options: Overrides) -> Iterator[str | UserError]:
        chosen = self._options(options)
        own = chosen[TranslateOptions]
        for result in self._translate(
            input_lines(paths, normalised=False), chosen, at_once=is_interactive(paths)
        ):
            shown = result if isinstance(result, Translated) else Translated("", [], [])
            yield (
                json.dumps(dataclasses.asdict(shown), ensure_ascii=False)
                if own.scores or own.attention or own.n_best > 1
                else shown.text
            )
            if isinstance(result, UserError):
                yield result

    def score(
        self, problem: Any, split: Split, max_batches: int | None, options: Overrides
    ) -> dict[str, Any]:
        """sacrebleu's scores of the very lines that `lines` would print."""
        import sacrebleu

        chosen = self._options(options, BleuOptions())
        (sources, references), texts = problem.references(split, max_batches), []
        with console.progress("translating", len(sources)) as report:
            for result in self._translate(sources, chosen):
                if isinstance(result, UserError):
                    log.warning("%s", result)
                texts.append(result.text if isinstance(result, Translated) else "")
                report(len(texts))
        metrics = {
            "bleu": sacrebleu.BLEU(tokenize=chosen[BleuOptions].tokenize, force=True),
            "chrf": sacrebleu.CHRF(),
        }
        scores = {name: metric.corpus_score(texts, [references]).score for name, metric in metrics.items()}
        return scores | {f"{name}_signature": str(metric.get_signature()) for name, metric in metrics.items()}

    def _options(self, options: Overrides, *extra: Group) -> HParams:
        chosen = HParams([self._defaults, TranslateOptions(), *extra]).replace(options)
        own = chosen[TranslateOptions]
        if (own.attention or own.replace_unk) and not self._attending:
            raise UserError("attention and replace_unk need a model that has attention")
        return chosen

    @property
    def _attending(self) -> int:
        return sum(model.hparams.attention != "none" for model in self._models)

    def _translate(
        self, lines: Iterable[str], options: HParams, *, at_once: bool = False
    ) -> Iterator[Translated | UserError]:
        size = 1 if at_once else options[TranslateOptions].batch_size
        numbered, rows = enumerate(lines, 1), 0
        while window := list(itertools.islice(numbered, 1 if at_once else size * _SORTED_BATCHES)):
            ids = [self._codecs[0].encode(line) for _, line in window]
            order = sorted(
                (i for i in range(len(ids)) if 0 < len(ids[i]) <= MAX_TOKENS), key=lambda i: -len(ids[i])
            )
            rows = max(rows, min(size, power_of_two(len(order))))
            found: dict[int, list[beam.Hypothesis]] = {}
            for start in range(0, len(order), rows):
                group = order[start : start + rows]
                found.update(zip(group, self.decode([ids[i] for i in group], rows, options), strict=True))
            for i, (number, line) in enumerate(window):
                if len(ids[i]) > MAX_TOKENS:
                    yield UserError(
                        f"line {number} has {len(ids[i])} tokens, over the limit of {MAX_TOKENS}; "
                        "put one sentence on each line"
                    )
                else:
                    yield self._to_text(line, found.get(i, []), options[TranslateOptions])

    def decode(
        self, sources: Sequence[Sequence[int]], rows: int, options: HParams
    ) -> list[list[beam.Hypothesis]]:
        """Searches one batch of ids. Attention comes back in the source's natural order."""
        own, width = options[TranslateOptions], max(power_of_two(max(map(len, sources))), 16)
        limits = np.array([own.max_steps or 2 * len(ids) + 5 for ids in sources], np.int32)
        search = self._compiled(
            options[BeamHParams], own.n_best, own.attention or own.replace_unk, own.max_steps or 2 * width + 5
        )
        trace = jax.device_get(
            search(
                self._variables,
                *self._devices.put_rows((pad_sources(sources, rows, width), pad_rows(limits, rows))),
            )
        )
        return [
            [
                h._replace(attention=h.attention[:, len(ids) - 1 :: -1])
                for h in beam.hypotheses(trace, row, limits[row], own.n_best)
            ]
            for row, ids in enumerate(sources)
        ]

    def _search(
        self,
        hparams: BeamHParams,
        n_best: int,
        attention: bool,
        steps: int,
        variables: Any,
        source: jax.Array,
        limits: jax.Array,
    ) -> beam.Trace:
        members = list(zip(self._models, variables, strict=True))
        encoded, starts = zip(
            *(model.apply(weights, source, method="encode") for model, weights in members), strict=True
        )

        def advance(encoded: Any, states: Any, tokens: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
            parts = zip(members, encoded, states, strict=True)
            states, logits, weights = zip(
                *(model.apply(v, e, s, tokens, method="step") for (model, v), e, s in parts), strict=True
            )
            log_probs = functools.reduce(jnp.add, map(jax.nn.log_softmax, logits)) / len(members)
            return states, log_probs, functools.reduce(jnp.add, weights) / max(self._attending, 1)

        width = source.shape[1] * attention
        return beam.search(
            advance, encoded, starts, limits, steps, hparams, n_best=n_best, attention_width=width
        )

    def _to_text(self, line: str, found: Sequence[beam.Hypothesis], options: TranslateOptions) -> Translated:
        (source, target), candidates = self._codecs, []
        written = source.split(line)
        for ids, score, attention in found:
            tokens = [
                written[attention[step].argmax()]
                if token == UNK and options.replace_unk
                else target.tokens[token]
                for step, token in enumerate(ids)
            ]
            text = target.join(tokens[:-1] if ids[-1] == EOS else tokens)
            candidates.append(
                Candidate(text, score, tokens, attention.tolist() if options.attention else None)
            )
        return Translated(candidates[0].text if candidates else "", written, candidates)
