"""A seq2seq model as functions of plain arrays: its encoder, one decoder step, and the whole search."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxspeech.decoding import beam
from jaxspeech.decoding.beam import BeamHParams
from jaxspeech.decoding.seq2seq import search
from jaxspeech.models.seq2seq import Seq2Seq
from jaxspeech.models.seq2seq.decoder import DecoderState, Source
from jaxspeech.models.seq2seq.lstm import State
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.serving import Function, Serving
from jaxspeech.text.sentences import EOS, GO, PAD, UNK, Codec, Subwords

_EXAMPLE_LENGTH = 7


def serve(model: Seq2Seq, variables: Variables, codecs: tuple[Codec, Codec], hparams: BeamHParams) -> Serving:
    """A source has its ids backwards, padded with zeros on the right. The decoder's state is one array."""
    sizes = [units for units in model.hparams.decoder_widths for _ in "hc"]
    depth = model.hparams.encoder_widths[-1]
    context = depth * (model.hparams.attention != "none")
    encoded_width = depth * (1 + (model.hparams.attention == "regular")) + 1

    def pack(state: DecoderState) -> jax.Array:
        return jnp.concatenate([part for part in jax.tree.leaves(state) if part.shape[1]], axis=1)

    def encode(source: jax.Array) -> dict[str, jax.Array]:
        (memory, keys, real), state = model.bind(variables).encode(source)
        parts = [memory, *([] if keys is None else [keys]), real[..., None]]
        return {"encoded": jnp.concatenate(parts, axis=2), "state": pack(state)}

    def step(encoded: jax.Array, state: jax.Array, previous: jax.Array) -> dict[str, jax.Array]:
        keys = encoded[..., depth:-1] if model.hparams.attention == "regular" else None
        bounds = np.cumsum([0, *sizes, context]).tolist()
        *parts, fed = (state[:, start:stop] for start, stop in itertools.pairwise(bounds))
        before = DecoderState(tuple(map(State, parts[::2], parts[1::2])), fed)
        after, logits, weights = model.bind(variables).step(
            Source(encoded[..., :depth], keys, encoded[..., -1]), before, previous
        )
        return {"log_probs": jax.nn.log_softmax(logits), "next_state": pack(after), "attention": weights}

    def translate(source: jax.Array) -> dict[str, jax.Array]:
        limits, steps = 2 * jnp.count_nonzero(source, axis=1) + 5, 2 * source.shape[1] + 5
        tokens, score = beam.best(search([model], hparams, 1, False, steps, [variables], source, limits))
        return {"tokens": tokens, "score": score}

    def sources(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        ids = rng.integers(UNK, model.source_size, (rows, _EXAMPLE_LENGTH), np.int32)
        return {"source": ids * (np.arange(_EXAMPLE_LENGTH) <= rng.integers(_EXAMPLE_LENGTH, size=(rows, 1)))}

    def states(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
        return {
            "encoded": rng.random((rows, _EXAMPLE_LENGTH, encoded_width), np.float32),
            "state": rng.random((rows, sum(sizes) + context), np.float32),
            "previous": rng.integers(model.target_size, size=rows, dtype=np.int32),
        }

    files: dict[str, Any] = {}
    for side, codec in zip(("source", "target"), codecs, strict=True):
        files[f"{side}_vocabulary"] = list(codec.tokens)
        if isinstance(codec, Subwords):
            files[f"{side}_subwords"] = codec.to_asset()
    functions = {
        "encode": Function(encode, sources, {"source": "length"}),
        "step": Function(step, states, {"encoded": "length"}),
        "translate": Function(translate, sources, {"source": "length"}, searches=True),
    }
    return Serving(
        functions, files, {"pad": PAD, "go": GO, "eos": EOS, "unknown": UNK, "search": vars(hparams)}
    )
