"""Pronouncing English text with eSpeak NG, and speaking it with Piper's voices."""

import functools
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from jaxspeech import storage
from jaxspeech.audio import conversion
from jaxspeech.audio.whisper_window import SAMPLE_RATE
from jaxspeech.errors import require_extra
from jaxspeech.storage import hub

REPOSITORY = "hf:rhasspy/piper-voices"
ACCENTS = ("en-us", "en")
"""eSpeak's names for American and British English."""


class Voice(NamedTuple):
    """`speeds` is the range at which it is played, which moves its pitch and formants to other people's."""

    file: str
    speeds: tuple[float, float]


# All three were trained on recordings in the public domain.
LJSPEECH = Voice("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", (0.78, 1.12))
JOHN = Voice("en/en_US/john/medium/en_US-john-medium.onnx", (0.88, 1.25))
CORI = Voice("en/en_GB/cori/high/en_GB-cori-high.onnx", (0.78, 1.12))


USUAL = (*[LJSPEECH, JOHN] * 7, CORI)
"""What clips are drawn from. The last voice is seven times as slow."""


def pronounce(text: str, accent: str = ACCENTS[0]) -> str:
    """The text in the phonetic alphabet, with its punctuation."""
    return " ".join("".join(sentence) for sentence in _phonemizer().phonemize(accent, text))


def say(ipa: str, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    """Int16 at 16 kHz, at a random pitch and pace. Piper's own variation cannot be seeded."""
    import piper

    speaker, speed = load(voice), rng.uniform(*voice.speeds)
    style = piper.SynthesisConfig(
        length_scale=speed * rng.uniform(0.8, 1.4),
        noise_scale=rng.uniform(0.4, 0.8),
        noise_w_scale=rng.uniform(0.5, 1),
    )
    ids = speaker.phonemes_to_ids(list(unicodedata.normalize("NFD", ipa)))
    samples = np.ravel(speaker.phoneme_ids_to_audio(ids, style))
    rate = round(speaker.config.sample_rate * speed, -2)  # A round rate is quick to convert.
    return conversion.from_array(samples * (0.5 / (np.abs(samples).max() + 1e-6)), rate, SAMPLE_RATE)[:, 0]


@functools.cache
def load(voice: Voice) -> Any:
    """Each call runs on one thread, since short phrases gain more from being said side by side."""
    require_extra("teach", "piper")
    import onnxruntime
    import piper

    model, config = (hub.download(REPOSITORY, voice.file + end) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return piper.PiperVoice(session, piper.PiperConfig.from_dict(storage.read_json(config)))


@functools.cache
def _phonemizer() -> Any:
    require_extra("teach", "piper")
    from piper.phonemize_espeak import EspeakPhonemizer

    return EspeakPhonemizer()
