"""The built-in models, the tasks that each can learn, and a range to search."""

from jaxspeech.config.ranges import RangedHParams
from jaxspeech.models import transformer_xl as xl
from jaxspeech.models.bc_resnet import BcResNet, BcResNetHParams
from jaxspeech.models.causal_conv import CausalConv, CausalConvHParams
from jaxspeech.models.keyword_cnn import KeywordCNN, KeywordCNNHParams
from jaxspeech.models.phrase_spotter import PhraseHParams, PhraseSpotter
from jaxspeech.models.seq2seq import Seq2Seq, Seq2SeqHParams
from jaxspeech.models.transformer import Transformer, TransformerHParams
from jaxspeech.models.whisper import Whisper, WhisperHParams
from jaxspeech.recipes.catalogue import MODELS, RANGES, ModelEntry, Use
from jaxspeech.tasks.keywords.task import Classification
from jaxspeech.tasks.language.task import LanguageModelling, WaveformModelling
from jaxspeech.tasks.transcription.task import Transcription
from jaxspeech.tasks.translation.task import Translation

_USES: dict[str, dict[type, Use]] = {
    "bc_resnet": {Classification: Use(BcResNet, BcResNetHParams, "bc_resnet_base")},
    "causal_conv": {Classification: Use(CausalConv, CausalConvHParams, "causal_conv_base")},
    "keyword_cnn": {Classification: Use(KeywordCNN, KeywordCNNHParams, "keyword_cnn_base")},
    "phrase_spotter": {Classification: Use(PhraseSpotter, PhraseHParams, "phrase_spotter_taught")},
    "transformer_xl": {
        LanguageModelling: Use(xl.TransformerXL, xl.TransformerXLHParams, "transformer_xl_words"),
        WaveformModelling: Use(xl.TransformerXL, xl.TransformerXLHParams, "transformer_xl_waveforms"),
        Classification: Use(xl.TransformerXLClassifier, xl.ClassifierHParams, "transformer_xl_clips"),
    },
    "seq2seq": {Translation: Use(Seq2Seq, Seq2SeqHParams, "seq2seq_base")},
    "transformer": {Translation: Use(Transformer, TransformerHParams, "transformer_small_corpus")},
    "whisper": {Transcription: Use(Whisper, WhisperHParams, "whisper_base")},
}
_SUMMARIES = {
    "bc_resnet": "A small residual network that filters frequency and time separately.",
    "causal_conv": "A small network that hears a stream frame by frame.",
    "keyword_cnn": "Four convolutional blocks on a spectrogram.",
    "phrase_spotter": "What `teach` makes: two phone recognisers, and each phrase's phones.",
    "transformer_xl": "A transformer with a memory of earlier segments.",
    "seq2seq": "An LSTM encoder and decoder, with attention.",
    "transformer": "An encoder and decoder that are made of attention.",
    "whisper": "A transformer from speech to text, to fine-tune.",
}
for _name, _uses in _USES.items():
    MODELS.add(_name, ModelEntry(_SUMMARIES[_name], _uses))

_BASIC = RangedHParams("The learning rate and weight decay, for any model.")
_BASIC.set_float("learning_rate", 3e-4, 2e-2, scale=_BASIC.LOG_SCALE)
_BASIC.set_discrete("weight_decay", [0.0, 0.03, 0.1, 0.3])
RANGES.add("basic", _BASIC)
