"""Beam search over a batch of sentences, on the device.

The device records each step's survivors and their parents. The host then picks the winners and
follows them back, so no prefix is ever copied.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.hparams import Group, hparam
from jaxspeech.text.sentences import EOS, GO, UNK

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

Advance = Callable[[Any, "Int[Array, 'B*K']"], tuple[Any, "Float[Array, 'B*K V']", "Float[Array, 'B*K S']"]]
"""`advance(state, tokens)` gives the next state, log-probabilities, and attention weights."""


@dataclasses.dataclass(frozen=True)
class BeamHParams(Group):
    """Beam search. `--decode_hparams` overrides these."""

    beam_size: int = hparam(
        6, "Hypotheses kept at each step; 1 is greedy.", least=1, most=1000, may_change=True
    )
    word_reward: float = hparam(0.0, "Added to the score for each token but the last.", may_change=True)
    unk_reward: float = hparam(0.0, "Added besides for each unknown token.", may_change=True)
    alpha: float = hparam(
        0.0, "Length penalty: scores are divided by ((5 + length) / 6) ** alpha.", least=0, may_change=True
    )
    retire_finished: bool = hparam(
        False,
        "Free the place of a hypothesis that has ended; in the original it goes on competing.",
        may_change=True,
    )


class Trace(NamedTuple):
    """Each step's survivors, best first. `final` is the score of one that may be an answer, or else -inf."""

    tokens: Int[Array, "B L K"]
    parents: Int[Array, "B L K"]
    final: Float[Array, "B L K"]
    attention: Float[Array, "B L K S"]


class Hypothesis(NamedTuple):
    """Its ids end in EOS unless it was cut off."""

    ids: list[int]
    score: float
    attention: np.ndarray


class _Search(NamedTuple):
    step: Int[Array, ""]
    state: Any
    last: Int[Array, "B K"]
    scores: Float[Array, "B K"]
    ended: Array
    best: Float[Array, "B n"]
    trace: Trace


def search(
    advance: Advance,
    state: Any,
    limits: Int[Array, "B"],
    steps: int,
    hparams: BeamHParams,
    *,
    n_best: int = 1,
    attention_width: int = 0,
) -> Trace:
    """Searches until no row's best `n_best` answers can change, which gives what all its steps would.

    Args:
      state: The decoder's start state, with one row for each sentence.
      limits: Each row's most steps, up to `steps`.
      attention_width: S to record attention weights, or 0 not to.
    """
    rows, beam = len(limits), hparams.beam_size

    def penalty(length: Array) -> Array:
        return ((5 + length) / 6) ** hparams.alpha

    def pick(array: Array, index: Int[Array, "B K"]) -> Array:
        return jax.vmap(lambda row, chosen: row[chosen])(array, index)

    def by_row(array: Array) -> Array:
        return array.reshape(rows, beam, *array.shape[1:])

    def extend(now: _Search) -> _Search:
        state, log_probs, attention = advance(now.state, now.last.reshape(-1))
        # Each hypothesis proposes its likeliest tokens before rewards. PAD and GO are no words.
        control = (jnp.arange(log_probs.shape[1]) <= GO)[None] & ~now.ended.reshape(-1, 1)
        width = min(beam, log_probs.shape[1])
        likeliest, tokens = map(by_row, jax.lax.top_k(jnp.where(control, -jnp.inf, log_probs), width))
        rewards = hparams.word_reward * (tokens >= UNK) + hparams.unk_reward * (tokens == UNK)
        scores, chosen = jax.lax.top_k((now.scores[..., None] + likeliest + rewards).reshape(rows, -1), beam)
        parents, tokens, length = (chosen // width, pick(tokens.reshape(rows, -1), chosen), now.step + 1)

        past_end = pick(now.ended, parents)
        answers = ~past_end & (length <= limits[:, None]) & ((tokens == EOS) | (length == limits[:, None]))
        final = jnp.where(answers, scores / penalty(length), -jnp.inf)
        record = Trace(tokens, parents, final, pick(by_row(attention[:, :attention_width]), parents))
        ended = past_end | (tokens == EOS)
        return _Search(
            length,
            jax.tree.map(lambda x: pick(by_row(x), parents).reshape(x.shape), state),
            tokens,
            jnp.where(ended & hparams.retire_finished, -jnp.inf, scores),
            ended,
            jax.lax.top_k(jnp.concatenate([now.best, final], axis=1), n_best)[0],
            jax.tree.map(lambda whole, part: whole.at[:, now.step].set(part), now.trace, record),
        )

    def undecided(now: _Search) -> Array:
        most_reward = max(hparams.word_reward, hparams.word_reward + hparams.unk_reward, 0)
        reach = jnp.where(now.ended, -jnp.inf, now.scores).max(1) + most_reward * (limits - now.step)
        bound = jnp.maximum(reach / penalty(limits), reach / penalty(now.step + 1))
        return ((now.step < limits) & (reach > -jnp.inf) & (bound >= now.best[:, -1])).any()

    indices = jnp.zeros((rows, steps, beam), jnp.int32)
    start = _Search(
        jnp.int32(0),
        jax.tree.map(lambda x: jnp.repeat(x, beam, axis=0), state),
        jnp.full((rows, beam), GO),
        jnp.full((rows, beam), -jnp.inf).at[:, 0].set(0),
        jnp.zeros((rows, beam), bool),
        jnp.full((rows, n_best), -jnp.inf),
        Trace(
            indices, indices, jnp.full(indices.shape, -jnp.inf), jnp.zeros((*indices.shape, attention_width))
        ),
    )
    return jax.lax.while_loop(undecided, extend, start).trace


def hypotheses(trace: Trace, row: int, limit: int, n_best: int) -> list[Hypothesis]:
    """A row's answers, best first. Ties go to the last step's best, then by step, then by rank."""
    tokens, parents, final, attention = (np.asarray(part)[row] for part in trace)
    ends = sorted(
        np.argwhere(final > -np.inf).tolist(),
        key=lambda end: (-final[end[0], end[1]], end != [limit - 1, 0], end),
    )
    found = []
    for last, rank in ends[:n_best]:
        ranks = [rank]
        for step in range(last, 0, -1):
            ranks.append(parents[step, ranks[-1]])
        path = np.arange(last + 1), ranks[::-1]
        found.append(Hypothesis(tokens[path].tolist(), float(final[last, rank]), attention[path]))
    return found
