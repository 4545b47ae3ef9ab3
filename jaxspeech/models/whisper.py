"""Whisper: the Transformer's encoder and decoder, on a spectrogram. Its hparams have transformers' names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from jaxspeech.audio.whisper_window import WindowHParams
from jaxspeech.config.hparams import hparam
from jaxspeech.config.traits import Traits
from jaxspeech.errors import UserError
from jaxspeech.models.transformer.layers import (
    AXES,
    Cache,
    Decoder,
    Design,
    Encoder,
    Source,
    merge_lora,
    sinusoids,
)
from jaxspeech.ops.shapes import Array, Float, Int
from jaxspeech.ops.softmax_loss import logits, softmax_loss


@dataclasses.dataclass(frozen=True)
class WhisperHParams(WindowHParams):
    """Whisper's layers. The defaults are those of the size `tiny`.

    >>> WhisperHParams().window_samples / 16_000
    30.0
    """

    d_model: int = hparam(384, "Width of the embeddings and of each layer's output.", least=2)
    encoder_layers: int = hparam(4, "Layers in the encoder.", least=1)
    encoder_attention_heads: int = hparam(6, "Their attention heads.", least=1)
    encoder_ffn_dim: int = hparam(1536, "Width inside their feed-forward networks.", least=1)
    decoder_layers: int = hparam(4, "Layers in the decoder.", least=1)
    decoder_attention_heads: int = hparam(6, "Their attention heads.", least=1)
    decoder_ffn_dim: int = hparam(1536, "Width inside their feed-forward networks.", least=1)
    dropout: float = hparam(0.0, "Dropout rate of embeddings and sub-layers' outputs.", least=0, below=1)
    remat: bool = hparam(False, "Compute each layer again for its gradient, to save memory.", may_change=True)

    def validate(self) -> None:
        super().validate()
        if any(self.d_model % n for n in (2, self.encoder_attention_heads, self.decoder_attention_heads)):
            raise UserError(f"d_model={self.d_model} must be even, and a multiple of the numbers of heads")


def gelu(x: Array) -> Array:
    """The exact GELU, in float32. `jax.nn.gelu` goes through erfc, which costs over twice as much."""
    wide = x.astype(jnp.float32)
    return (wide * 0.5 * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def encoder_design(hparams: Any, **options: Any) -> Design:
    """Whisper's layers, at the sizes that `hparams` has under the names of `WhisperHParams`."""
    sizes = {
        "width": hparams.d_model,
        "heads": hparams.encoder_attention_heads,
        "inner": hparams.encoder_ffn_dim,
    }
    return Design(**sizes, activation=gelu, attention_bias=True, epsilon=1e-5, **{"dropout": 0.0, **options})


class AudioEncoder(Encoder):
    """Two convolutions, which halve the rate of the frames; then sinusoids, and the Transformer's encoder."""

    length: int

    def setup(self) -> None:
        super().setup()
        width = self.design.width
        dtypes: dict[str, Any] = {"dtype": self.design.dtype, "param_dtype": self.design.param_dtype}
        self.convolutions = [nn.Conv(width, 3, stride, padding=1, **dtypes) for stride in (1, 2)]
        # Published sinusoids have been rounded to half precision, so they are stored and not computed.
        self.positions = self.variable("constants", "positions", sinusoids, jnp.arange(self.length), width)

    def hear(self, x: Float[Array, "B 2*S F"], train: bool) -> Float[Array, "B S D"]:
        for convolution in self.convolutions:
            x = gelu(convolution(x))
        return self(x + self.positions.value[None, : x.shape[1]], None, train)


class TextDecoder(Decoder):
    """The Transformer's decoder, with a table of tokens and one of positions."""

    vocab_size: int
    length: int

    def setup(self) -> None:
        super().setup()
        init, width, stored = nn.initializers.normal(0.02), self.design.width, self.design.param_dtype
        self.embedding = self.param("embedding", init, (self.vocab_size, width), stored)
        self.positions = self.param("positions", init, (self.length, width), stored)

    def read(self, tokens: Int[Array, "N T"], source: Source, cache: Cache | None, train: bool) -> Any:
        time = 0 if cache is None else cache.time[0]
        positions = jax.lax.dynamic_slice_in_dim(self.positions, time, tokens.shape[1])
        return self(jnp.asarray(self.embedding)[tokens] + positions[None], source, cache, train)


class Whisper(nn.Module):
    """Whisper (Radford et al., 2022): a Transformer that reads 30 seconds of speech and writes their text.

    The decoder's embedding is also the softmax's table. `audio.whisper_features` makes the input, and
    `load("hf:openai/whisper-tiny")` gives the module as `run.model`, with trained `run.variables`.

    >>> model = Whisper(WhisperHParams(max_source_positions=50, vocab_size=30, d_model=12, encoder_layers=1))
    >>> features, previous = jnp.zeros((1, 100, 80)), jnp.array([[1, 9, 6]])
    >>> variables = jax.jit(model.init)(jax.random.key(0), features, previous)
    >>> model.apply(variables, jax.jit(model.apply)(variables, features, previous), method="logits").shape
    (1, 3, 30)

    Attributes:
      hparams: Its sizes.
      lora_rank: If not 0, each dense layer has a LoRA update of this rank: `lora_down` times `lora_up`.
      dtype: The type of activations and products. Norms, softmaxes and the loss are float32.
      param_dtype: The type of the weights.
    """

    hparams: WhisperHParams
    lora_rank: int = 0
    dtype: DTypeLike = jnp.float32
    param_dtype: DTypeLike = jnp.float32

    traits = Traits(
        axes=AXES,
        tables=("embedding",),
        must_divide=("encoder_attention_heads", "decoder_attention_heads"),
        width="d_model",
    )

    def setup(self) -> None:
        hparams = self.hparams
        options = {"dropout": hparams.dropout, "lora_rank": self.lora_rank, "remat": hparams.remat}
        design = encoder_design(hparams, **options, dtype=self.dtype, param_dtype=self.param_dtype)
        self.encoder = AudioEncoder(design, hparams.encoder_layers, hparams.max_source_positions)
        design = dataclasses.replace(
            design, heads=hparams.decoder_attention_heads, inner=hparams.decoder_ffn_dim
        )
        self.decoder = TextDecoder(
            design, hparams.decoder_layers, hparams.vocab_size, hparams.max_target_positions
        )

    def __call__(
        self, features: Float[Array, "B 2*S F"], previous: Int[Array, "B T"], *, train: bool = False
    ) -> Float[Array, "B T D"]:
        """The decoder's output after each token of `previous`, for `logits` or `loss`."""
        return self.decoder.read(previous, self.encode(features, train=train), None, train)[0]

    def hear(self, features: Float[Array, "B 2*S F"], *, train: bool = False) -> Float[Array, "B S D"]:
        """The encoder's output. The features may be shorter than the window."""
        return self.encoder.hear(features, train)

    def encode(self, features: Float[Array, "B 2*S F"], *, train: bool = False) -> Source:
        """The encoded audio, for `extend`."""
        return self.decoder.source(self.hear(features, train=train), None)

    def initial_cache(self, rows: int, steps: int) -> Cache:
        """An empty cache, with room for `steps` tokens."""
        return self.decoder.empty_cache(rows, steps)

    def extend(
        self, source: Source, cache: Cache, tokens: Int[Array, "N T"]
    ) -> tuple[Float[Array, "N T D"], Cache, list[Float[Array, "N H T S"]]]:
        """The outputs after further tokens, the new cache, and each layer's attention to the audio."""
        return self.decoder.read(tokens, source, cache, False)

    def logits(self, outputs: Float[Array, "... D"]) -> Float[Array, "... V"]:
        """The logits of the next token."""
        return logits(self.decoder.embedding, jnp.zeros(self.hparams.vocab_size), outputs)

    def loss(
        self,
        outputs: Float[Array, "B T D"],
        targets: Int[Array, "B T"],
        weight: Float[Array, "B T"],
        smoothing: float = 0.0,
    ) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
        """The weighted sum of the cross-entropies with label smoothing, and each token's without it."""
        table, bias = self.decoder.embedding, jnp.zeros(self.hparams.vocab_size)
        return softmax_loss(table, bias, outputs, targets, weight, smoothing=smoothing)

    @property
    def frozen(self) -> tuple[str, ...]:
        """With LoRA, every parameter but its own."""
        return ("*.kernel", "*.bias", "*.scale", "*.embedding", "*.positions") if self.lora_rank else ()

    @nn.nowrap
    def adopt(self, fresh: Mapping[str, Any], source: Mapping[str, Any]) -> Mapping[str, Any]:
        """Another Whisper's variables for this one, which may have a shorter window and LoRA of its own."""
        params = flatten_dict(fresh["params"]) | flatten_dict(self.published(source)["params"])
        positions = source["constants"]["encoder"]["positions"][: self.hparams.max_source_positions]
        return {"params": unflatten_dict(params), "constants": {"encoder": {"positions": positions}}}

    @nn.nowrap
    def published(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """The variables with each LoRA update added to its kernel."""
        return {**variables, "params": merge_lora(variables["params"])}
