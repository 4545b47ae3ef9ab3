"""The LSTM encoder-decoder of Caffe2's translation example."""

from jaxspeech.models.seq2seq.hparams import Seq2SeqHParams
from jaxspeech.models.seq2seq.model import Seq2Seq

__all__ = ["Seq2Seq", "Seq2SeqHParams"]
