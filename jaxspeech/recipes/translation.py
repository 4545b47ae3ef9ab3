"""Translation. `docs/translation.md` has the commands, times and scores."""

from typing import Any

from jaxspeech.data.split_files import NEWEST_RULES
from jaxspeech.data.translate.problem import Translate
from jaxspeech.recipes.catalogue import PROBLEMS, SETS, ProblemEntry, SetEntry
from jaxspeech.tasks.translation.task import Translation

PROBLEMS.add(
    "translate", ProblemEntry("Your own parallel text.", Translate, Translation, "seq2seq_base", NEWEST_RULES)
)

_WMT = "translate_ende_wmt32k"
_ENDE = {
    "source": "en",
    "target": "de",
    "vocabulary": "subwords",
    "vocab_size": 2**15,
    "shared_vocabulary": True,
}
_SUMMARY = "WMT English to German, with one vocabulary of 32,768 subwords."
PROBLEMS.add(
    _WMT, ProblemEntry(_SUMMARY, Translate, Translation, "transformer_base", NEWEST_RULES | _ENDE, _WMT)
)

_BASE = {
    "vocabulary": "subwords",
    "unk_threshold": 1,
    "batching": "shuffled",
    "max_length": 100,
    "batch_size": 96,
    "encoder_num_layers": 1,
    "use_bidirectional_encoder": True,
    "decoder_num_layers": 1,
    "decoder_embedding_size": 256,
    "attention": "dot",
    "scale_attention": True,
    "tie_embeddings": True,
    "scale_embeddings": True,
    "forget_bias": 1,
    "dropout": 0.3,
    "label_smoothing": 0.1,
    "learning_rate": 3e-3,
    "warmup_steps": 200,
    "adam_beta2": 0.98,
    "weight_decay": 0.1,
    "clip_gradients": 10,
    "train_steps": 3600,
    "beam_size": 5,
    "alpha": 1.0,
    "retire_finished": True,
}
_SUMMARY = "Subwords, a bidirectional encoder, attention, tied embeddings and AdamW."
SETS.add("seq2seq_base", SetEntry(_SUMMARY, "seq2seq", "translate", _BASE))

# The model's and the search's own defaults are the original's. It counts epochs, not steps.
_CAFFE2 = {
    "batch_size": 32,
    "optimizer": "caffe2_sgd",
    "learning_rate": 0.5,
    "schedule": "constant",
    "warmup_steps": 0,
    "clip_gradients": 1.0,
    "train_steps": 10_000,
    "precision": "float32",
}
SETS.add("seq2seq_caffe2", SetEntry("The original program's defaults.", "seq2seq", "translate", _CAFFE2))

_SMALL_CORPUS = {
    "vocabulary": "subwords",
    "unk_threshold": 1,
    "vocab_size": 4000,
    "batching": "shuffled",
    "max_length": 100,
    "batch_size": 160,
    "hidden_size": 192,
    "filter_size": 512,
    "num_heads": 4,
    "num_encoder_layers": 3,
    "num_decoder_layers": 2,
    "layer_prepostprocess_dropout": 0.2,
    "attention_dropout": 0,
    "relu_dropout": 0,
    "label_smoothing": 0.1,
    "optimizer": "muon",
    "learning_rate": 6e-3,
    "schedule": "linear",
    "warmup_steps": 100,
    "adam_beta2": 0.98,
    "weight_decay": 0.2,
    "clip_gradients": 10,
    "train_steps": 2400,
    "eval_every": 400,
    "beam_size": 5,
    "alpha": 1.0,
    "retire_finished": True,
}
_SUMMARY = "A small Transformer with Muon, for tens of thousands of pairs."
SETS.add("transformer_small_corpus", SetEntry(_SUMMARY, "transformer", "translate", _SMALL_CORPUS))

# Tensor2Tensor's final release. The model's own defaults are its `transformer_base`. The scheme `noam`
# multiplies by 5,000, so a rate here is that release's `learning_rate_constant` divided by 5,000.
_T2T: dict[str, Any] = {
    "vocabulary": "subwords",
    "shared_vocabulary": True,
    "shared_embedding": True,
    "batching": "shuffled",
    "batch_tokens": 4096,
    "max_length": 256,
    "label_smoothing": 0.1,
    "optimizer": "tf_adam",
    "adam_beta2": 0.997,
    "adam_epsilon": 1e-9,
    "clip_gradients": 0,
    "learning_rate_decay_scheme": "noam",
    "learning_rate": 2.0 / 5000,
    "warmup_steps": 8000,
    "train_steps": 250_000,
    "eval_every": 1000,
    "beam_size": 4,
    "alpha": 0.6,
    "retire_finished": True,
}
_BIG = {"hidden_size": 1024, "filter_size": 4096, "num_heads": 16, "layer_prepostprocess_dropout": 0.3}
_T2T_SETS: dict[str, dict[str, Any]] = {
    "base": {},
    "base_single_gpu": {
        "batch_tokens": 1024,
        "learning_rate": 0.1 / 5000,
        "noam_width": 1,
        "warmup_steps": 16_000,
    },
    "big": _BIG | {"batch_tokens": 2048},
    "small": {"num_hidden_layers": 2, "hidden_size": 256, "filter_size": 1024, "num_heads": 4},
    "tiny": {"num_hidden_layers": 2, "hidden_size": 128, "filter_size": 512, "num_heads": 4},
}
for _name, _values in _T2T_SETS.items():
    SETS.add(f"transformer_{_name}", SetEntry("As in Tensor2Tensor.", "transformer", _WMT, _T2T | _values))
