"""The Transformer for translation, with Tensor2Tensor's names for its hparams."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxspeech.config.hparams import Group, hparam
from jaxspeech.config.traits import Traits
from jaxspeech.errors import UserError
from jaxspeech.models.transformer.layers import AXES, Cache, Decoder, Design, Encoder, Source, sinusoids
from jaxspeech.ops.shapes import Array, Float, Int
from jaxspeech.ops.softmax_loss import logits, softmax_loss


@dataclasses.dataclass(frozen=True)
class TransformerHParams(Group):
    """The Transformer's layers. The defaults are the base model's.

    >>> TransformerHParams(num_hidden_layers=4, num_decoder_layers=2).depths
    (4, 2)
    """

    hidden_size: int = hparam(512, "Width of the embeddings and of each layer's output.", least=2)
    filter_size: int = hparam(2048, "Width inside the feed-forward networks.", least=1)
    num_heads: int = hparam(8, "Attention heads.", least=1)
    num_hidden_layers: int = hparam(6, "Layers in the encoder, and in the decoder.", least=1)
    num_encoder_layers: int = hparam(0, "If not 0, the encoder's layers in place of that.", least=0)
    num_decoder_layers: int = hparam(0, "The same for the decoder.", least=0)
    layer_prepostprocess_dropout: float = hparam(
        0.1, "Dropout rate of embeddings and sub-layers' outputs.", least=0, below=1, aliases=("dropout",)
    )
    attention_dropout: float = hparam(0.1, "Dropout rate of attention weights.", least=0, below=1)
    relu_dropout: float = hparam(0.1, "Dropout rate inside the feed-forward networks.", least=0, below=1)
    shared_embedding: bool = hparam(False, "Embed both sides with one table. It needs `shared_vocabulary`.")
    remat: bool = hparam(False, "Compute each layer again for its gradient, to save memory.", may_change=True)

    def validate(self) -> None:
        if self.hidden_size % 2 or self.hidden_size % self.num_heads:
            raise UserError(
                f"hidden_size={self.hidden_size} must be even, and a multiple of num_heads={self.num_heads}"
            )

    @property
    def depths(self) -> tuple[int, int]:
        """The encoder's layers, and the decoder's."""
        both = self.num_hidden_layers
        return self.num_encoder_layers or both, self.num_decoder_layers or both


class Transformer(nn.Module):
    """The Transformer (Vaswani et al., 2017): an encoder and a decoder that are made of attention.

    As in Tensor2Tensor, each sub-layer's input is normalised, where the paper normalises its output. The
    target embedding is also the softmax's table. A source is in reverse order, and zeros pad it on the right.
    `decoding.beam_search` translates with it, from a cache of keys and values.

    >>> import jax
    >>> model = Transformer(TransformerHParams(hidden_size=8, num_heads=2, num_hidden_layers=1), 20, 30)
    >>> source, previous = jnp.array([[7, 5, 4, 0]]), jnp.array([[1, 9, 6]])
    >>> variables = jax.jit(model.init)(jax.random.key(0), source, previous)
    >>> model.apply(variables, jax.jit(model.apply)(variables, source, previous), method="logits").shape
    (1, 3, 30)

    Attributes:
      hparams: Its layers.
      source_size: The size of the source vocabulary.
      target_size: V, the size of the target vocabulary.
      dtype: The type of activations and products. Norms, softmaxes and the loss are float32.
      param_dtype: The type of the weights.
    """

    hparams: TransformerHParams
    source_size: int
    target_size: int
    dtype: DTypeLike = jnp.float32
    param_dtype: DTypeLike = jnp.float32

    traits = Traits(
        axes=AXES,
        tables=("source_embedding", "target_embedding"),
        must_divide=("num_heads", "filter_size"),
        width="hidden_size",
        shares_sources=True,
        caches=True,
    )

    def setup(self) -> None:
        hparams, width, stored = self.hparams, self.hparams.hidden_size, self.param_dtype
        design = Design(
            width=width,
            heads=hparams.num_heads,
            inner=hparams.filter_size,
            activation=nn.relu,
            attention_bias=False,
            epsilon=1e-6,
            dropout=hparams.layer_prepostprocess_dropout,
            attention_dropout=hparams.attention_dropout,
            inner_dropout=hparams.relu_dropout,
            remat=hparams.remat,
            dtype=self.dtype,
            param_dtype=stored,
        )
        self.encoder, self.decoder = Encoder(design, hparams.depths[0]), Decoder(design, hparams.depths[1])
        init = nn.initializers.normal(width**-0.5)
        self.target_embedding = self.param("target_embedding", init, (self.target_size, width), stored)
        if hparams.shared_embedding:
            self.source_embedding = self.target_embedding
        else:
            self.source_embedding = self.param("source_embedding", init, (self.source_size, width), stored)
        # Tensor2Tensor calls this the embedding of the target space. It tells problems apart.
        self.source_offset = self.param("source_offset", nn.initializers.zeros, (width,), stored)

    def __call__(
        self,
        source: Int[Array, "B S"],
        previous: Int[Array, "B T"],
        *,
        train: bool = False,
        probes: Any = (0.0, 0.0),
    ) -> Float[Array, "B T D"]:
        """The decoder's output after each token of `previous`, for `logits` or `loss`.

        `probes` are added to the source's and the target's embeddings.
        """
        words, written = self._look_up(source, previous)
        embedded = self._embed(written, jnp.arange(previous.shape[1])[None])
        return self.decoder(embedded + probes[1], self._read(source, words, probes[0], train), None, train)[0]

    def encode(self, source: Int[Array, "B S"], steps: int | None = None) -> tuple[Source, Cache]:
        """The encoded source, and an empty cache for `steps` calls of `step`: by default 2 S + 5."""
        rows, length = source.shape
        steps = 2 * length + 5 if steps is None else steps
        words = jnp.asarray(self.source_embedding)[source]
        return self._read(source, words, 0.0, False), self.decoder.empty_cache(rows, steps)

    def step(
        self, source: Source, cache: Cache, previous: Int[Array, "N"]
    ) -> tuple[Cache, Float[Array, "N V"], Float[Array, "N S"]]:
        """The next cache, logits and attention weights of N hypotheses, as many for each source.

        The weights are the mean of the last layer's heads.
        """
        embedded = self._embed(jnp.asarray(self.target_embedding)[previous], cache.time)
        outputs, cache, weights = self.decoder(embedded[:, None], source, cache, False)
        return cache, self.logits(outputs[:, 0]), weights[-1][:, :, 0].mean(1, jnp.float32)

    def logits(self, outputs: Float[Array, "... D"]) -> Float[Array, "... V"]:
        """The logits of the next token."""
        return logits(self.target_embedding, jnp.zeros(self.target_size), outputs)

    def loss(
        self,
        outputs: Float[Array, "B T D"],
        targets: Int[Array, "B T"],
        weight: Float[Array, "B T"],
        smoothing: float = 0.0,
    ) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
        """The weighted sum of the cross-entropies with label smoothing, and each token's without it."""
        table, bias = self.target_embedding, jnp.zeros(self.target_size)
        return softmax_loss(table, bias, outputs, targets, weight, smoothing=smoothing)

    @property
    def needs_one_vocabulary(self) -> bool:
        return self.hparams.shared_embedding

    @nn.nowrap
    def probe_widths(self) -> tuple[int, int]:
        return self.hparams.hidden_size, self.hparams.hidden_size

    @nn.nowrap
    def probes_give_table_gradients(self) -> bool:
        return False

    @nn.nowrap
    def with_source_offset(self, params: Mapping[str, Any], offset: Float[Array, "1 D"]) -> Mapping[str, Any]:
        return {**params, "source_offset": params["source_offset"] + offset[0]}

    def _look_up(self, source: Int[Array, "B S"], previous: Int[Array, "B T"]) -> list[Array]:
        """A shared table is read once. XLA would join two reads' gradients across devices."""
        tables = jnp.asarray(self.source_embedding), jnp.asarray(self.target_embedding)
        if not self.hparams.shared_embedding:
            return [tables[0][source], tables[1][previous]]
        return jnp.split(tables[0][jnp.concatenate([source, previous], axis=1)], source.shape[1:], axis=1)

    def _read(self, source: Int[Array, "B S"], words: Array, probe: Any, train: bool) -> Source:
        real = source != 0
        positions = real.astype(jnp.int32).sum(1, keepdims=True) - 1 - jnp.arange(source.shape[1])[None]
        embedded = self._embed(words, positions) + self.source_offset[None, None]
        return self.decoder.source(self.encoder(embedded + probe, real, train), real)

    def _embed(self, words: Float[Array, "... D"], positions: Array) -> Float[Array, "... D"]:
        width = self.hparams.hidden_size
        return words * width**0.5 + sinusoids(positions, width)
