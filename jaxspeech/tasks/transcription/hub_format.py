"""Whisper in the layout that transformers reads and writes: its names for weights, and its JSON files."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxspeech import storage
from jaxspeech.data.batches import Assets
from jaxspeech.errors import UserError, abridged, require_extra
from jaxspeech.models.whisper import WhisperHParams
from jaxspeech.storage.hub import ModelFiles

_NAMES = {
    r"^(params|constants)\.": "",
    r"\.positions$": ".embed_positions.weight",
    r"\.embedding$": ".embed_tokens.weight",
    r"\.convolutions_0": ".conv1",
    r"\.convolutions_1": ".conv2",
    r"\.layers_": ".layers.",
    r"\.final_norm\.": ".layer_norm.",
    r"\.attention\b": ".self_attn",
    r"\.attention_norm": ".self_attn_layer_norm",
    r"\.cross_attention\b": ".encoder_attn",
    r"\.cross_attention_norm": ".encoder_attn_layer_norm",
    r"\.feed_forward_norm": ".final_layer_norm",
    r"\.feed_forward\.inner": ".fc1",
    r"\.feed_forward\.outer": ".fc2",
    r"\.(q)uery|\.(k)ey|\.(v)alue|\.(out)put": r".\1\2\3\4_proj",
    r"\.(kernel|scale)$": ".weight",
}
FIXED = {"activation_function": "gelu", "scale_embedding": False, "tie_word_embeddings": True}
"""Settings of `config.json` that `Whisper` has no other value of."""
_MULTILINGUAL_SIZE = 51_865
_EMBEDDING = "model.decoder.embed_tokens.weight"


def published_name(name: str) -> str:
    """transformers' name for one of `Whisper`'s variables."""
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return f"model.{name}"


def turned(name: str, array: np.ndarray) -> np.ndarray:
    """PyTorch has a kernel's axes in the opposite order, so this converts either way."""
    return array.T if name.endswith(".kernel") else array


def read_hparams(files: ModelFiles) -> dict[str, Any]:
    """The values of `WhisperHParams` that `config.json` has. Refuses any other kind of model."""
    config = _json(files, "config.json")
    if (kind := config.get("model_type")) != "whisper":
        raise UserError(
            f"{files.name} is not Whisper in transformers' layout: the model_type in its config.json is "
            f"{kind!r}. Give one like hf:openai/whisper-tiny"
        )
    if changed := [
        f"{name}={config[name]}" for name in FIXED if config.get(name, FIXED[name]) != FIXED[name]
    ]:
        raise UserError(f"{files.name} is a variant of Whisper that cannot run here: it has {changed[0]}")
    return {name: config[name] for name in vars(WhisperHParams()) if name in config}


def read_assets(files: ModelFiles) -> Assets:
    """The tokenizer, and the settings for generation, which older models have in `config.json`."""
    config = _json(files, "config.json")
    generation = {name: config.get(name) for name in ("suppress_tokens", "begin_suppress_tokens")}
    generation["is_multilingual"] = config.get("vocab_size", _MULTILINGUAL_SIZE) >= _MULTILINGUAL_SIZE
    if files.find("generation_config.json"):
        generation |= _json(files, "generation_config.json")
    whole = files.find("tokenizer.json")
    return {"tokenizer": whole.read_bytes() if whole else _joined_tokenizer(files), "generation": generation}


def _joined_tokenizer(files: ModelFiles) -> bytes:
    """`tokenizer.json`, from the three files that most fine-tuned models have in its place."""
    require_extra("whisper", "tokenizers")
    if not files.find("vocab.json"):
        raise UserError(
            f"{files.name} has no tokenizer.json; copy that from the model that it was tuned from"
        )
    lines = files.require("merges.txt").read_text().splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    added = sorted(_json(files, "added_tokens.json").items(), key=lambda item: item[1])
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": token, **flags} for token, id in added],
        "pre_tokenizer": by_byte,
        "decoder": by_byte,
        "model": {"type": "BPE", "vocab": _json(files, "vocab.json"), "merges": merges},
    }
    return json.dumps(tokenizer).encode()


def read_arrays(files: ModelFiles, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The variables that `shapes` names, in float32. Refuses weights that are missing or left over."""
    from safetensors import SafetensorError, safe_open

    names, arrays, unused = {published_name(name): name for name in shapes}, {}, []
    for path in _weight_files(files):
        try:
            with storage.local_copy(path) as local, safe_open(local, "numpy") as file:
                for key in file.keys():  # noqa: SIM118
                    if name := names.get(_EMBEDDING if key == "proj_out.weight" else key):
                        arrays[name] = np.ascontiguousarray(turned(name, file.get_tensor(key)), np.float32)
                    else:
                        unused.append(key)
        except (SafetensorError, OSError) as error:
            raise UserError(f"{path} is damaged or cut short ({error}); get a new copy") from None
    faults = [f"{key} is missing" for key, name in names.items() if name not in arrays]
    faults += [f"{key} has no place" for key in unused]
    faults += [f"{published_name(x)} has another shape" for x in arrays if arrays[x].shape != shapes[x].shape]
    if faults:
        raise UserError(f"the weights of {files.name} do not fit its config.json: {abridged(faults, 3)}")
    return arrays


def _weight_files(files: ModelFiles) -> list[Any]:
    if whole := files.find("model.safetensors"):
        return [whole]
    if not files.find("model.safetensors.index.json"):
        raise UserError(
            f"{files.name} has no model.safetensors. If its weights are in a PyTorch file, "
            "load it with transformers once, and save it with save_pretrained"
        )
    parts = _json(files, "model.safetensors.index.json").get("weight_map", {}).values()
    return [files.require(part) for part in dict.fromkeys(parts)]


def _json(files: ModelFiles, name: str) -> dict[str, Any]:
    if not isinstance(content := storage.read_json(files.require(name)), dict):
        raise UserError(f"{name} of {files.name} is damaged: it holds no JSON object")
    return content
