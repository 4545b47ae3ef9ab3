"""The built-in models, and the tasks that each can learn."""

from jaxspeech.models.keyword_cnn import KeywordCnn, KeywordCnnHParams
from jaxspeech.models.seq2seq import Seq2Seq, Seq2SeqHParams
from jaxspeech.models.transformer_xl import (
    ClassifierHParams,
    TransformerXL,
    TransformerXLClassifier,
    TransformerXLHParams,
)
from jaxspeech.recipes.catalogue import MODELS, ModelEntry, Use
from jaxspeech.tasks.classification import Classification
from jaxspeech.tasks.language_modelling import LanguageModelling, WaveformModelling
from jaxspeech.tasks.translation import Translation

MODELS.add(
    "keyword_cnn",
    ModelEntry(
        "Four convolutional blocks on a spectrogram.",
        {Classification: Use(KeywordCnn, KeywordCnnHParams, "keyword_cnn_base")},
    ),
)
MODELS.add(
    "transformer_xl",
    ModelEntry(
        "A transformer with a memory of earlier segments.",
        {
            LanguageModelling: Use(TransformerXL, TransformerXLHParams, "transformer_xl_words"),
            WaveformModelling: Use(TransformerXL, TransformerXLHParams, "transformer_xl_waveforms"),
            Classification: Use(TransformerXLClassifier, ClassifierHParams, "transformer_xl_clips"),
        },
    ),
)
MODELS.add(
    "seq2seq",
    ModelEntry(
        "An LSTM encoder and decoder, with attention.",
        {Translation: Use(Seq2Seq, Seq2SeqHParams, "seq2seq_base")},
    ),
)
