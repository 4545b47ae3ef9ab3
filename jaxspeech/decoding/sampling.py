"""Sampling from a language model with cached keys and values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.batches import round_up
from jaxspeech.devices import Devices
from jaxspeech.hparams import Group, hparam
from jaxspeech.models.transformer_xl import Cache, TransformerXL
from jaxspeech.ops.per_device import over_rows

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

CHUNK = 32
"""Tokens that one call reads or draws. Any prompt and length are whole calls, so nothing recompiles."""


@dataclasses.dataclass(frozen=True)
class SamplingOptions(Group):
    """Sampling."""

    temperature: float = hparam(1.0, "Divides the log-probabilities; 0 always takes the likeliest.", least=0)
    top_k: int = hparam(0, "Draw from this many likeliest tokens; 0 for all.", least=0, below=2**31)
    top_p: float = hparam(
        1.0, "Draw from the fewest likeliest tokens that have this much probability.", above=0, most=1
    )
    seed: int = hparam(0, "The same seed gives the same samples.", least=0, below=2**32)
    num_samples: int = hparam(1, "Samples for each prompt.", least=1)
    batch_size: int = hparam(32, "Samples drawn at once.", least=1)


def truncate(top_k: Array, top_p: Array, logits: Float[Array, "B V"]) -> Float[Array, "B V"]:
    """Rules out all but the `top_k` likeliest tokens, and then all but their nucleus of `top_p`."""
    ranked = -jnp.sort(-logits, axis=-1)
    in_top = jnp.arange(logits.shape[-1])[None] < jnp.where(top_k > 0, top_k, logits.shape[-1])
    probabilities = jax.nn.softmax(jnp.where(in_top, ranked, -jnp.inf))
    kept = in_top & ((jnp.cumsum(probabilities, axis=-1) - probabilities < top_p) | (top_p >= 1))
    return jnp.where(logits >= jnp.where(kept, ranked, jnp.inf).min(-1, keepdims=True), logits, -jnp.inf)


class Sampler:
    """`Sampler(model, variables, devices, context)(prompts, length, options)` gives token ids.

    Args:
      context: How many earlier tokens each one sees.
      banned: Ids that are never drawn.
    """

    def __init__(
        self,
        model: TransformerXL,
        variables: Mapping[str, Any],
        devices: Devices,
        context: int,
        banned: Sequence[int] = (),
    ) -> None:
        self._model, self._variables, self._devices = model, variables, devices
        self._context, self._banned = context, np.isin(np.arange(model.n_token), banned)
        rows: Any = devices.rows
        whole: Any = devices.whole
        state = Cache(rows, rows, whole, whole, rows), rows
        self._start = devices.jit(self._empty_cache, out_shardings=state[0])
        self._read = devices.jit(self._extend, out_shardings=state, donate_argnums=1)
        self._draw = devices.jit(self._draw_chunk, out_shardings=(state, rows), donate_argnums=1)

    def __call__(
        self, prompts: Sequence[np.ndarray], length: int, options: SamplingOptions
    ) -> Int[np.ndarray, "N length"]:
        """Sample n's random numbers depend on the seed and n alone, and not on the batch it is in."""
        size = min(options.batch_size, len(prompts))
        starts = range(0, len(prompts), size)
        return np.concatenate([self._sample(prompts[n : n + size], n, size, length, options) for n in starts])

    def _sample(
        self, prompts: Sequence[np.ndarray], first: int, size: int, length: int, options: SamplingOptions
    ) -> np.ndarray:
        width = round_up(max(map(len, prompts)), CHUNK)
        tokens, start = np.zeros((size, width), np.int32), np.zeros(size, np.int32)
        for row, prompt in enumerate(prompts):
            start[row] = width - len(prompt)
            tokens[row, start[row] :] = prompt
        put = self._devices.put_rows
        cache = self._start(self._variables, put(start))
        for column in range(0, width, CHUNK):
            state = cache, _ = self._read(self._variables, cache, put(tokens[:, column : column + CHUNK]))
        settings = (np.float32(options.temperature), np.int32(options.top_k), np.float32(options.top_p))
        keys = put(np.arange(first, first + size, dtype=np.uint32))
        drawn = [np.zeros((len(keys), 0), np.int32)]
        for done in range(0, length, CHUNK):
            state, chunk = self._draw(
                self._variables, state, np.uint32(options.seed), keys, np.int32(done), settings
            )
            drawn.append(self._devices.fetch(chunk))
        return np.concatenate(drawn, axis=1)[: len(prompts), :length]

    def _empty_cache(self, variables: Any, start: Array) -> Any:
        return self._model.apply(variables, start, self._context, CHUNK, method="initial_cache")

    def _extend(
        self, variables: Any, cache: Cache, tokens: Int[Array, "B T"]
    ) -> tuple[Cache, Float[Array, "B V"]]:
        model = self._model.bind(variables)
        hidden, cache = model.extend(tokens, cache)
        return cache, model.log_probs(hidden[:, -1:])[:, 0]

    def _draw_chunk(
        self, variables: Any, state: Any, seed: Array, numbers: Array, done: Array, settings: Any
    ) -> tuple[Any, Array]:
        temperature, top_k, top_p = settings
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), numbers)

        def draw(state: Any, position: Array) -> tuple[Any, Array]:
            cache, log_probs = state
            log_probs = jnp.where(self._banned[None], -jnp.inf, log_probs)
            logits = (log_probs - log_probs.max(-1, keepdims=True)) / jnp.maximum(temperature, 1e-20)
            logits = jax.lax.cond(
                (top_k > 0) | (top_p < 1),
                over_rows(truncate, shared=2),
                lambda k, p, x: x,
                top_k,
                top_p,
                logits,
            )
            token = jax.vmap(lambda key, row: jax.random.categorical(jax.random.fold_in(key, position), row))(
                keys, logits
            )
            return self._extend(variables, cache, token[:, None]), token

        state, tokens = jax.lax.scan(draw, state, done + jnp.arange(CHUNK))
        return state, tokens.T
