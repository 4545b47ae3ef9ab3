"""`python -m tests.parity.make_whisper_golden` writes what transformers computes for the tiny Whisper.

Run it in an environment that has PyTorch and transformers.
"""

import pathlib
import tempfile

import numpy as np
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from tests import whisper_files
from tests.whisper_files import ID, SIZES

GOLDEN = pathlib.Path(__file__).parents[1] / "golden"

if __name__ == "__main__":
    clips = np.load(GOLDEN / "speech" / "clips.npz")["clips"] / 32768
    extractor = WhisperFeatureExtractor(SIZES["num_mel_bins"], chunk_length=2)
    features = extractor(list(clips), sampling_rate=16_000, return_tensors="pt").input_features
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model = WhisperForConditionalGeneration.from_pretrained(whisper_files.write(pathlib.Path(folder)))
        opening = [ID[name] for name in ("startoftranscript", "de", "transcribe", "notimestamps")]
        greedy = model.generate(features, language="de", max_new_tokens=20)
        previous = torch.cat([torch.tensor([opening] * len(clips)), greedy], 1)
        np.savez_compressed(
            GOLDEN / "whisper.npz",
            features=features.mT,
            previous=previous,
            logits=model(features, decoder_input_ids=previous).logits,
            languages=model.detect_language(features),
        )
