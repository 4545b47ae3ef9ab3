"""Saves what transformers computes for each recording: `whisper_outputs MODEL FOLDER PATH...`."""

import sys

import numpy as np


def main(name: str, folder: str, *paths: str) -> None:
    import soundfile
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    for number, path in enumerate(paths):
        features = processor(
            soundfile.read(path)[0], sampling_rate=16_000, return_tensors="pt"
        ).input_features
        encoded = model.get_encoder()(features)
        ids = model.generate(encoder_outputs=encoded, language="en", return_dict_in_generate=True).sequences
        logits = model(encoder_outputs=encoded, decoder_input_ids=ids[:, :-1]).logits
        np.savez(f"{folder}/{number}.npz", features=features.mT, ids=ids[0], logits=logits[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
