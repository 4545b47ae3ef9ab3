"""The models, as Flax Linen modules. Each takes its hparams and the sizes that the data decides.

In shapes, B counts the examples in a batch, T and S are lengths, and D is a width. With `train=True`, give
`apply` a key as `rngs={"dropout": key}`, and a keyword model also `mutable=["batch_stats"]`.
"""

from jaxspeech.models.bc_resnet import BcResNet, BcResNetHParams
from jaxspeech.models.causal_conv import CausalConv, CausalConvHParams
from jaxspeech.models.keyword_cnn import KeywordCNN, KeywordCNNHParams
from jaxspeech.models.seq2seq import Seq2Seq, Seq2SeqHParams
from jaxspeech.models.transformer import Transformer, TransformerHParams
from jaxspeech.models.transformer_xl import TransformerXL, TransformerXLHParams
from jaxspeech.models.whisper import Whisper, WhisperHParams

__all__ = [
    "BcResNet",
    "BcResNetHParams",
    "CausalConv",
    "CausalConvHParams",
    "KeywordCNN",
    "KeywordCNNHParams",
    "Seq2Seq",
    "Seq2SeqHParams",
    "Transformer",
    "TransformerHParams",
    "TransformerXL",
    "TransformerXLHParams",
    "Whisper",
    "WhisperHParams",
]
