"""Following a phrase's phones through what a recogniser has heard."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxspeech.models.phone_recogniser import Phones
from jaxspeech.ops.shapes import Array, Float
from jaxspeech.text.phones import PHONES

UNUSED, BLANK = -1, 0
_WORST = 200.0
"""No path costs more. The memory holds what is left of this, so that its zeros mean that there is no path."""
_WAITING = 0.05
"""The cost of each frame, which keeps a path from lasting for ever."""


def chain(phones: Sequence[int], pauses: tuple[int, int] = (0, 0)) -> list[int]:
    """The phones with CTC's blanks between them, and so many frames of silence before and after."""
    return [BLANK] * pauses[0] + [x for phone in phones for x in (BLANK, phone)][1:] + [BLANK] * pauses[1]


class Matcher(nn.Module):
    """Finds the cheapest way through each chain that ends at each frame, by Viterbi's algorithm.

    A frame in a state costs -log P(the state's phone), by the recogniser. Teaching adds a linear function of
    the recogniser's features to that phone's log-odds. The constant `chains` is padded on the left.
    """

    phrases: int
    states: int

    @nn.nowrap
    def initial_memory(self, rows: int) -> Float[Array, "B 2 K S"]:
        """For the best path into each state: what it has left to spend, and its length in frames."""
        return jnp.zeros((rows, 2, self.phrases, self.states))

    @nn.compact
    def __call__(
        self, heard: Phones, memory: Array
    ) -> tuple[Float[Array, "B T K"], Float[Array, "B T K"], Array]:
        """Each path's score, which is the chain's `bar` less its cost; its frames; and the memory."""
        shape, zeros = (self.phrases, self.states), nn.initializers.zeros
        chains = self.variable("constants", "chains", jnp.ones, shape, jnp.int32).value
        kernel = self.param("kernel", zeros, (heard.features.shape[-1], *shape))
        slope, bias = (self.param(name, zeros, shape)[None, None] for name in ("slope", "bias"))
        bar = self.param("bar", zeros, (self.phrases,))
        log_probs = jax.nn.log_softmax(heard.logits)
        odds = log_probs - jnp.log(jnp.maximum(1 - jnp.exp(log_probs), 1e-4))
        own = jnp.einsum("btp,ksp->btks", odds, jax.nn.one_hot(chains, len(PHONES)))
        own = (
            own * jnp.exp(slope)
            + bias
            + jnp.einsum("btw,wks->btks", heard.features.astype(jnp.float32), kernel)
        )
        costs = jnp.where(chains[None, None] == UNUSED, _WORST, jax.nn.softplus(-own) + _WAITING)

        before, two_before = _shifted(chains, 1, UNUSED), _shifted(chains, 2, UNUSED)
        is_first = (before == UNUSED)[None]
        may_skip = ((before == BLANK) & (two_before > BLANK) & (chains > BLANK) & (chains != two_before))[
            None
        ]

        def step(paths: Array, cost: Float[Array, "B K S"]) -> tuple[Array, Array]:
            fresh = jnp.stack([jnp.full_like(cost, _WORST), jnp.zeros_like(cost)], axis=1)
            entering = jnp.where(is_first[:, None], fresh, _shifted(paths, 1))
            for other in (entering, _shifted(paths, 2) * may_skip[:, None]):
                paths = jnp.where(other[:, :1] > paths[:, :1], other, paths)
            paths = jnp.stack(
                [jnp.maximum(paths[:, 0] - cost, 0), jnp.minimum(paths[:, 1] + 1, _WORST)], axis=1
            )
            return paths, paths[..., -1]

        memory, ends = jax.lax.scan(step, memory, costs.swapaxes(0, 1))
        return ends[:, :, 0].swapaxes(0, 1) - _WORST + bar[None, None], ends[:, :, 1].swapaxes(0, 1), memory


def _shifted(x: Array, places: int, filling: int = 0) -> Array:
    """What each state finds that many states earlier."""
    return jnp.concatenate([jnp.full_like(x[..., :places], filling), x[..., :-places]], axis=-1)
