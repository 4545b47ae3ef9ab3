"""Beam search over a batch of sentences, on the device.

The device records each step's survivors and their parents. The host then picks the winners and
follows them back, so no prefix is ever copied.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.ops.forms import replaceable
from jaxspeech.ops.shapes import Array, Bool, Float, Int
from jaxspeech.text.sentences import EOS, GO, UNK

Advance = Callable[[Any, Any, jax.Array], tuple[Any, jax.Array, jax.Array]]
"""`advance(sources, state, tokens)` gives the next state, log-probabilities and attention weights.

The first axis of `sources` counts sentences. That of the rest counts hypotheses, grouped by sentence.
"""

_WORTH_SHRINKING = 32
"""In a batch this large, the slowest third of the sentences finish in a second, smaller loop."""

_top_k = replaceable("top_k")(jax.lax.top_k)


@dataclasses.dataclass(frozen=True)
class BeamHParams(Group):
    """Beam search. `--decode_hparams` overrides these."""

    beam_size: int = hparam(6, "Hypotheses kept per step; 1 is greedy.", least=1, most=1000, may_change=True)
    word_reward: float = hparam(0.0, "Added to the score for each token but the last.", may_change=True)
    unk_reward: float = hparam(0.0, "Added besides for each unknown token.", may_change=True)
    alpha: float = hparam(
        0.0, "Length penalty: scores are divided by ((5 + length) / 6) ** alpha.", least=0, may_change=True
    )
    retire_finished: bool = hparam(
        False,
        "Drop an ended hypothesis from the beam; in the original it goes on competing.",
        may_change=True,
    )


class Controls(NamedTuple):
    """The token that a search starts after, the one that ends it, and the first id that it may propose."""

    start: Any = GO
    end: int = EOS
    first_proposed: int = EOS


_SENTENCES = Controls()


class Trace(NamedTuple):
    """Each step's survivors, best first. `final` is the score of one that may be an answer, or else -inf."""

    tokens: Int[Array, "B L K"]
    parents: Int[Array, "B L K"]
    final: Float[Array, "B L K"]
    attention: Float[Array, "B L K S"]


class Hypothesis(NamedTuple):
    """One translation that `beam_search` found.

    Attributes:
      ids: Its tokens. The last is the end id, 2, unless it was cut off at `max_steps`.
      score: Its log-probability, with any rewards and length penalty.
      attention: The weight of each source position at each token, of the shape (tokens, source).
    """

    ids: list[int]
    score: float
    attention: np.ndarray


class _Beams(NamedTuple):
    """`state` has the hypotheses first, and the rest the sentences. `best` has the best answers' scores.

    XLA would copy a cache at every step if its first axis were reshaped into sentences and their beams.
    """

    sources: Any
    state: Any
    limits: Int[Array, "B"]
    last: Int[Array, "B K"]
    scores: Float[Array, "B K"]
    ended: Bool[Array, "B K"]
    best: Float[Array, "B n"]
    trace: Trace


def search(
    advance: Advance,
    sources: Any,
    state: Any,
    limits: Int[Array, "B"],
    steps: int,
    hparams: BeamHParams,
    *,
    n_best: int = 1,
    attention_width: int = 0,
    controls: Controls = _SENTENCES,
) -> Trace:
    """Searches until no sentence's `n_best` answers can change, so stopping early alters no result.

    Args:
      state: The decoder's start state, with the sentences as its first axis.
      limits: Each sentence's most steps, up to `steps`.
      attention_width: S to record attention weights, or 0 not to.
    """
    rows, beam = limits.shape[0], hparams.beam_size
    indices = jnp.zeros((rows, steps, beam), jnp.int32)
    attention = jnp.zeros((*indices.shape, attention_width))
    beams = _Beams(
        sources,
        jax.tree.map(lambda x: jnp.repeat(x, beam, axis=0), state),
        limits,
        last=jnp.full((rows, beam), controls.start),
        scores=jnp.full((rows, beam), -jnp.inf).at[:, 0].set(0),
        ended=jnp.zeros((rows, beam), bool),
        best=jnp.full((rows, n_best), -jnp.inf),
        trace=Trace(indices, indices, jnp.full(indices.shape, -jnp.inf), attention),
    )

    def extend(now: tuple[Array, _Beams]) -> tuple[Array, _Beams]:
        return now[0] + 1, _extend(advance, hparams, controls, *now)

    def run(step: Array, beams: _Beams, until: int) -> tuple[Array, _Beams]:
        return jax.lax.while_loop(lambda now: _undecided(hparams, *now).sum() > until, extend, (step, beams))

    stragglers = rows // 3 if isinstance(rows, int) and rows >= _WORTH_SHRINKING else 0
    step, beams = run(jnp.int32(0), beams, until=stragglers)
    if not stragglers:
        return beams.trace
    chosen = jnp.argsort(~_undecided(hparams, step, beams))[:stragglers]
    own = _hypotheses(beams.state, chosen, jnp.arange(beam)[None], beam)
    few = jax.tree.map(lambda x: x[chosen], beams._replace(state=None))
    _, rest = run(step, few._replace(state=own), until=0)
    return jax.tree.map(lambda whole, part: whole.at[chosen].set(part), beams.trace, rest.trace)


def _extend(advance: Advance, hparams: BeamHParams, controls: Controls, step: Array, now: _Beams) -> _Beams:
    (rows, beam), length, limits = now.last.shape, step + 1, now.limits[:, None]
    state, log_probs, attention = advance(now.sources, now.state, now.last.reshape(rows * beam))
    # Each hypothesis proposes its likeliest tokens before rewards.
    control = (jnp.arange(log_probs.shape[1]) < controls.first_proposed)[None] & ~now.ended.reshape(-1, 1)
    width = min(beam, log_probs.shape[1])
    proposals = _top_k(jnp.where(control, -jnp.inf, log_probs), width)
    by_sentence = jax.tree.map(lambda x: x.reshape(rows, beam, *x.shape[1:]), (attention, proposals))
    attention, (likeliest, tokens) = by_sentence
    rewards = hparams.word_reward * (tokens >= UNK) + hparams.unk_reward * (tokens == UNK)
    scores, chosen = jax.lax.top_k((now.scores[..., None] + likeliest + rewards).reshape(rows, -1), beam)
    parents, tokens = chosen // width, _pick(tokens.reshape(rows, -1), chosen)

    past_end = _pick(now.ended, parents)
    answers = ~past_end & (length <= limits) & ((tokens == controls.end) | (length == limits))
    final = jnp.where(answers, scores / _penalty(hparams, length), -jnp.inf)
    record = Trace(tokens, parents, final, _pick(attention[..., : now.trace.attention.shape[-1]], parents))
    ended = past_end | (tokens == controls.end)
    return now._replace(
        state=state if beam == 1 else _hypotheses(state, jnp.arange(rows), parents, beam),
        last=tokens,
        scores=jnp.where(ended & hparams.retire_finished, -jnp.inf, scores),
        ended=ended,
        best=jax.lax.top_k(jnp.concatenate([now.best, final], axis=1), now.best.shape[1])[0],
        trace=jax.tree.map(lambda whole, part: whole.at[:, step].set(part), now.trace, record),
    )


def _undecided(hparams: BeamHParams, step: Array, now: _Beams) -> Bool[Array, "B"]:
    """Whether a live hypothesis could still become an answer, with the most rewards and the best length."""
    most_reward = max(hparams.word_reward, hparams.word_reward + hparams.unk_reward, 0)
    reach = jnp.where(now.ended, -jnp.inf, now.scores).max(1) + most_reward * (now.limits - step)
    bound = jnp.maximum(reach / _penalty(hparams, now.limits), reach / _penalty(hparams, step + 1))
    return (step < now.limits) & (reach > -jnp.inf) & (bound >= now.best[:, -1])


def _penalty(hparams: BeamHParams, length: Array) -> Array:
    return ((5 + length) / 6) ** hparams.alpha


def _pick(array: Array, index: Int[Array, "B K"]) -> Array:
    return array[jnp.arange(array.shape[0])[:, None], index]


def _hypotheses(state: Any, sentences: Int[Array, "n"], ranks: Int[Array, "n K"], beam: int) -> Any:
    return jax.tree.map(lambda x: x[(beam * sentences[:, None] + ranks).ravel()], state)


def best(trace: Trace) -> tuple[Int[Array, "B L"], Float[Array, "B"]]:
    """Each sentence's best answer, padded with zeros, and its score. For exports, it stays on the device."""
    rows, steps, beam = trace.final.shape
    last, rank = jnp.divmod(trace.final.reshape(rows, -1).argmax(1), beam)

    def back(rank: Array, step: Array) -> tuple[Array, Array]:
        token, parent = (_pick(part[:, step], rank[:, None])[:, 0] for part in (trace.tokens, trace.parents))
        return jnp.where(step <= last, parent, rank), jnp.where(step <= last, token, 0)

    return jax.lax.scan(back, rank, jnp.arange(steps), reverse=True)[1].T, trace.final.max((1, 2))


def hypotheses(trace: Trace, row: int, limit: int, n_best: int) -> list[Hypothesis]:
    """One sentence's answers, best first. Ties go to the last step's best, then by step, then by rank."""
    tokens, parents, final, attention = (np.asarray(part)[row] for part in trace)
    ends = np.argwhere(final > -np.inf).tolist()
    ends.sort(key=lambda end: (-final[end[0], end[1]], end != [limit - 1, 0], end))
    found = []
    for last, rank in ends[:n_best]:
        ranks = [rank]
        for step in range(last, 0, -1):
            ranks.append(parents[step, ranks[-1]])
        path = np.arange(last + 1), ranks[::-1]
        found.append(Hypothesis(tokens[path].tolist(), float(final[last, rank]), attention[path]))
    return found
