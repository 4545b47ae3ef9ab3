"""Fitting a phrase's chain to its examples. The recogniser has heard those once, and does not change."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxspeech.models.phone_recogniser import Phones
from jaxspeech.models.phrase_matcher import UNUSED, Matcher
from jaxspeech.ops.padding import round_up
from jaxspeech.parallel.rows import Batch
from jaxspeech.tasks.base import Outcome, Task, Variables
from jaxspeech.teaching import matching
from jaxspeech.training.step import TrainStep

_STEPS, _BATCH, _RATE = 400, 48, 0.02
_SOFTNESS = 6.0
"""Scores are divided by this, so that even the easy examples count, and the margin grows wide."""
_SCALES = {"kernel": 0.1, "slope": 1.0, "bias": 5.0, "bar": 5.0}
"""Of the learning rate."""
_PENALTIES = {"kernel": 0.001, "slope": 0.2, "bias": 0.01}
"""Of the squares. They keep the chain near the recogniser's own judgement, which rests on real speech."""


class Kind(NamedTuple):
    """Examples of one kind, whether they are the phrase, and their share of each batch."""

    examples: Sequence[Phones]
    is_phrase: bool
    share: float


class Fitting(Task):
    """Logistic regression on the best score in each example."""

    def __init__(self, matcher: Matcher, width: int) -> None:
        self.model, self._width = matcher, width

    def init(self, key: jax.Array) -> Variables:
        """Chains of no phones. `fit` starts from a phrase's instead."""
        return matching.untaught([[UNUSED] * self.model.states] * self.model.phrases, self._width)

    def loss(self, variables: Variables, carry: Any, batch: Batch, *, key: Any) -> tuple[jax.Array, Outcome]:
        params, memory = variables["params"], self.model.initial_memory(len(batch["label"]))
        scores = self.model.apply(variables, Phones(batch["logits"], batch["features"]), memory)[0].max(
            (1, 2)
        )
        losses = optax.sigmoid_binary_cross_entropy(scores / _SOFTNESS, batch["label"])
        penalty = sum(weight * (params[name] ** 2).sum() for name, weight in _PENALTIES.items())
        return losses.mean() + penalty, Outcome({"loss": losses.sum(), "count": len(losses)})


@functools.cache
def _step(matcher: Matcher, width: int) -> tuple[TrainStep, Any]:
    scaled = optax.stateless(lambda updates, _: {name: _SCALES[name] * x for name, x in updates.items()})
    step = TrainStep(
        Fitting(matcher, width), optax.chain(optax.adam(optax.linear_schedule(_RATE, 0, _STEPS)), scaled)
    )
    return step, jax.jit(step)


def fit(untaught: Any, kinds: Sequence[Kind], rng: np.random.Generator) -> Any:
    """The variables of a matcher of one chain."""
    kinds = [kind for kind in kinds if kind.examples]
    every = [x for kind in kinds for x in kind.examples]
    labels = np.array([kind.is_phrase for kind in kinds for _ in kind.examples], np.float32)
    chances = np.array([kind.share / len(kind.examples) for kind in kinds for _ in kind.examples])
    chances /= chances.sum()
    frames = round_up(max(len(x.logits) for x in every), 32)
    step, compiled = _step(matching.matcher_for(untaught), every[0].features.shape[1])
    middle = np.median(
        matching.best_scores(untaught, [every[i] for i in rng.choice(len(every), 64, p=chances)])
    )
    state = step.state_of(matching.lowered(untaught, middle), _BATCH)
    for _ in range(_STEPS):
        chosen = rng.choice(len(every), _BATCH, p=chances)
        logits, features = matching.stacked([every[i] for i in chosen], frames)
        state, _ = compiled(state, {"logits": logits, "features": features, "label": labels[chosen]}, 0)
    return jax.device_get(state.variables)
