"""Whisper as a folder that transformers loads, with its processor."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxspeech.audio import whisper_window
from jaxspeech.audio.whisper_window import SAMPLE_RATE, WindowHParams
from jaxspeech.config.traits import name_of
from jaxspeech.data.transcripts.hparams import SpeechHParams
from jaxspeech.tasks.base import Variables
from jaxspeech.tasks.serving import Weights
from jaxspeech.tasks.transcription import hub_format
from jaxspeech.text.whisper_tokens import WhisperTokenizer


def weights(
    variables: Variables, sizes: WindowHParams, speech: SpeechHParams, assets: Mapping[str, Any]
) -> Weights:
    named = ((name_of(path), np.asarray(x)) for path, x in jax.tree.leaves_with_path(variables))
    arrays = {hub_format.published_name(name): hub_format.turned(name, x) for name, x in named}
    tokenizer = WhisperTokenizer(assets)
    ids = {f"{role}_token_id": tokenizer.end for role in ("bos", "eos", "pad")}
    ids["decoder_start_token_id"] = tokenizer.start
    config = {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"], **ids}
    config |= {**hub_format.FIXED, **_sizes(sizes), "torch_dtype": "float32"}
    files = {
        "config": config,
        "generation_config": _generation(tokenizer, speech)
        | ids
        | {"max_length": sizes.max_target_positions},
        "preprocessor_config": _preprocessor(sizes),
        **_tokenizer_files(assets["tokenizer"]),
    }
    return Weights(arrays, files, {"format": "pt"})


def _sizes(sizes: WindowHParams) -> dict[str, Any]:
    return {name: value for name, value in vars(sizes).items() if name != "remat"}


def _generation(tokenizer: WhisperTokenizer, speech: SpeechHParams) -> dict[str, Any]:
    """The source's settings, with the run's language and task in place of any that it forced."""
    outdated = ("forced_decoder_ids", "language", "task", "transformers_version", "_from_model_config")
    settings = {name: value for name, value in tokenizer.generation.items() if name not in outdated}
    settings["no_timestamps_token_id"] = tokenizer.control("notimestamps")
    if tokenizer.languages:
        settings["lang_to_id"] = {f"<|{code}|>": id for code, id in tokenizer.languages.items()}
        settings["task_to_id"] = {task: tokenizer.control(task) for task in ("transcribe", "translate")}
        settings["task"] = speech.task
        if speech.language:
            settings["language"] = f"<|{tokenizer.language(speech.language)}|>"
    return settings


def _preprocessor(sizes: WindowHParams) -> dict[str, Any]:
    return {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": sizes.num_mel_bins,
        "sampling_rate": SAMPLE_RATE,
        "n_fft": whisper_window.FRAME_LENGTH,
        "hop_length": whisper_window.FRAME_STEP,
        "chunk_length": sizes.window_samples // SAMPLE_RATE,
    }


def _tokenizer_files(content: bytes) -> dict[str, Any]:
    """`tokenizer.json`, and the same in the three files that transformers 4 reads."""
    whole = json.loads(content)
    merges = (pair if isinstance(pair, str) else " ".join(pair) for pair in whole["model"]["merges"])
    added = {token.pop("id"): token for token in whole["added_tokens"]}
    config = {"tokenizer_class": "WhisperTokenizer", "processor_class": "WhisperProcessor"}
    config |= {f"{role}_token": "<|endoftext|>" for role in ("bos", "eos", "pad", "unk")}
    special = [token["content"] for token in added.values() if token["special"]]
    return {
        "tokenizer.json": content,
        "tokenizer_config": {**config, "added_tokens_decoder": added, "additional_special_tokens": special},
        "vocab": whole["model"]["vocab"],
        "merges.txt": "\n".join(["#version: 0.2", *merges, ""]).encode(),
    }
