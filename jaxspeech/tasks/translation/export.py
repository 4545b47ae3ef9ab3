"""An encoder-decoder as functions of plain arrays: its encoder, one decoder step, and the whole search."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.decoding.encoder_decoder import Search
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.serving import Function, Serving
from jaxspeech.text.sentences import EOS, GO, PAD, UNK, Codec, Subwords

_EXAMPLE_LENGTH = 7


def serve(model: Any, variables: Variables, codecs: tuple[Codec, Codec], hparams: BeamHParams) -> Serving:
    """A source has its ids backwards, padded with zeros on the right.

    The encoded source and the decoder's state each become one array. If the encoded source has a part
    that does not run along the source, only the whole search is exported.
    """

    def encoding(length: int) -> Any:
        return jax.eval_shape(lambda: model.apply(variables, np.ones((1, length), np.int32), method="encode"))

    packed_source, packed_state = map(_Packing, encoding(_EXAMPLE_LENGTH), encoding(_EXAMPLE_LENGTH + 1))

    def encode(source: jax.Array) -> dict[str, jax.Array]:
        encoded, state = model.apply(variables, source, method="encode")
        return {"encoded": packed_source.pack(encoded), "state": packed_state.pack(state)}

    def step(encoded: jax.Array, state: jax.Array, previous: jax.Array) -> dict[str, jax.Array]:
        unpacked = packed_source.unpack(encoded), packed_state.unpack(state)
        after, logits, weights = model.apply(variables, *unpacked, previous, method="step")
        return {
            "log_probs": jax.nn.log_softmax(logits),
            "next_state": packed_state.pack(after),
            "attention": weights,
        }

    def translate(source: jax.Array) -> dict[str, jax.Array]:
        limits, steps = 2 * jnp.count_nonzero(source, axis=1) + 5, 2 * source.shape[1] + 5
        tokens, score = beam.best(Search((model,), hparams, steps).trace([variables], source, limits))
        return {"tokens": tokens, "score": score}

    def sources(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        ids = rng.integers(UNK, len(codecs[0].tokens), (rows, _EXAMPLE_LENGTH), np.int32)
        return {"source": ids * (np.arange(_EXAMPLE_LENGTH) <= rng.integers(_EXAMPLE_LENGTH, size=(rows, 1)))}

    def states(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {
            "encoded": rng.random((rows, *packed_source.shape), np.float32),
            "state": rng.random((rows, *packed_state.shape), np.float32),
            "previous": rng.integers(len(codecs[1].tokens), size=rows, dtype=np.int32),
        }

    files: dict[str, Any] = {}
    for side, codec in zip(("source", "target"), codecs, strict=True):
        files[f"{side}_vocabulary"] = list(codec.tokens)
        if isinstance(codec, Subwords):
            files[f"{side}_subwords"] = codec.to_asset()
    functions = {
        "encode": Function(encode, sources, {"source": "length"}),
        "step": Function(
            step, states, {"encoded": "length"} | ({"state": "steps"} if packed_state.lengths else {})
        ),
        "translate": Function(translate, sources, {"source": "length"}, searches=True),
    }
    if (
        packed_source.lengths != [_EXAMPLE_LENGTH] * len(packed_source.leaves)
        or len({*packed_state.lengths}) > 1
    ):
        del functions["encode"], functions["step"]
    about = {"pad": PAD, "go": GO, "eos": EOS, "unknown": UNK, "search": vars(hparams)}
    return Serving(functions, files, about)


class _Packing:
    """Joins a tree's arrays into one, given their shapes for two lengths of source.

    If any has an axis that grows with the source, as a cache does, that becomes the second axis. The other
    arrays are then repeated along it.
    """

    def __init__(self, like: Any, longer: Any) -> None:
        self.leaves, self._structure = jax.tree.flatten(like)
        pairs = zip(self.leaves, jax.tree.leaves(longer), strict=True)
        self._axes = [tuple(np.flatnonzero(np.not_equal(a.shape, b.shape)).tolist()) for a, b in pairs]
        own = list(zip(self.leaves, self._axes, strict=True))
        self.lengths = [x.shape[axis] for x, axes in own for axis in axes]
        self._inner = [np.delete(x.shape, (0, *axes)).tolist() for x, axes in own]
        self.shape = (*self.lengths[:1], sum(map(math.prod, self._inner)))

    def pack(self, tree: Any) -> jax.Array:
        flat = []
        for x, axes, inner in zip(jax.tree.leaves(tree), self._axes, self._inner, strict=True):
            x = jnp.moveaxis(x, axes, (1,)) if axes else x[:, None] if self.lengths else x
            flat.append(x.reshape(*x.shape[: len(self.shape)], math.prod(inner)).astype(jnp.float32))
        outer = jnp.broadcast_shapes(*(x.shape[:-1] for x in flat))
        return jnp.concatenate([jnp.broadcast_to(x, (*outer, x.shape[-1])) for x in flat if x.shape[-1]], -1)

    def unpack(self, packed: jax.Array) -> Any:
        parts, start = [], 0
        for like, axes, inner in zip(self.leaves, self._axes, self._inner, strict=True):
            x = packed[..., start : (start := start + math.prod(inner))].reshape(*packed.shape[:-1], *inner)
            x = jnp.moveaxis(x, (1,), axes) if axes else x[:, 0] if self.lengths else x
            parts.append(x.astype(like.dtype))
        return jax.tree.unflatten(self._structure, parts)
