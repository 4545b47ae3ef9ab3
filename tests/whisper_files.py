"""A tiny Whisper with random weights, in transformers' layout. It needs neither JAX nor jaxspeech."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

MERGES = [
    ("Ġ", "r"),
    ("i", "s"),
    ("Ġr", "is"),
    ("Ġris", "e"),
    ("Ġ", "f"),
    ("a", "l"),
    ("Ġf", "al"),
    ("Ġfal", "l"),
]
CONTROLS = "endoftext startoftranscript en zh de translate transcribe startoflm startofprev nospeech".split()
CONTROLS += ["notimestamps", "0.00", "0.02", "0.04"]
ID = {name: 256 + len(MERGES) + place for place, name in enumerate(CONTROLS)}
SIZES = {
    "d_model": 16,
    "num_mel_bins": 20,
    "vocab_size": 256 + len(MERGES) + len(CONTROLS),
    "max_source_positions": 100,
    "max_target_positions": 40,
    **{"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24},
    **{"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 8},
}
TOKENS = {f"{role}_token_id": ID["endoftext"] for role in ("bos", "eos", "pad")}
TOKENS["decoder_start_token_id"] = ID["startoftranscript"]
GENERATION = {
    "is_multilingual": True,
    "lang_to_id": {f"<|{code}|>": ID[code] for code in ("en", "zh", "de")},
    "task_to_id": {task: ID[task] for task in ("translate", "transcribe")},
    "no_timestamps_token_id": ID["notimestamps"],
    "suppress_tokens": [1, 2, 7, *range(ID["startoftranscript"], SIZES["vocab_size"])],
    "begin_suppress_tokens": [220, ID["endoftext"]],
    "alignment_heads": [[1, 0], [1, 3]],
    **TOKENS,
}


def tokenizer():
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    made = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, MERGES))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_tokens([AddedToken(f"<|{name}|>", special=name.isalpha()) for name in CONTROLS])
    return made


def shapes():
    width = SIZES["d_model"]
    found = {
        "encoder.conv1": (width, SIZES["num_mel_bins"], 3),
        "encoder.conv2": (width, width, 3),
        "encoder.embed_positions": (SIZES["max_source_positions"], width),
        "decoder.embed_positions": (SIZES["max_target_positions"], width),
        "decoder.embed_tokens": (SIZES["vocab_size"], width),
    }
    for side, kinds in {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}.items():
        found[f"{side}.layer_norm"], inner = (width,), SIZES[f"{side}_ffn_dim"]
        for layer in (f"{side}.layers.{n}" for n in range(SIZES[f"{side}_layers"])):
            found |= {
                f"{layer}.{kind}.{x}_proj": (width, width) for kind in kinds for x in ("q", "k", "v", "out")
            }
            found |= {f"{layer}.{kind}_layer_norm": (width,) for kind in (*kinds, "final")}
            found |= {f"{layer}.fc1": (inner, width), f"{layer}.fc2": (width, inner)}
    biased = {name: shape for name, shape in found.items() if "embed" not in name and "k_proj" not in name}
    return {f"{x}.weight": shape for x, shape in found.items()} | {
        f"{x}.bias": y[:1] for x, y in biased.items()
    }


def weights():
    """`RandomState` promises the same numbers in every NumPy."""
    rng, deviations = (
        np.random.RandomState(0),
        {"decoder.embed_positions.weight": 6, "encoder.conv1.weight": 1},
    )
    return {
        f"model.{name}": np.float32(
            rng.normal(name.endswith("norm.weight"), deviations.get(name, 0.3), shape)
        )
        for name, shape in shapes().items()
    }


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights(), folder / "model.safetensors", {"format": "pt"})
    tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"model_type": "whisper", **SIZES, **TOKENS}))
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    return folder
