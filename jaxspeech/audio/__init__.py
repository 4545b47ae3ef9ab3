"""Audio: reading files, trimming silence, features, mu-law codes and augmentation."""

from jaxspeech.audio.waveforms import (
    log_mel,
    mfcc,
    mu_law_decode,
    mu_law_encode,
    read,
    split_on_silence,
    trim,
)
from jaxspeech.audio.whisper_window import whisper_features

__all__ = [
    "log_mel",
    "mfcc",
    "mu_law_decode",
    "mu_law_encode",
    "read",
    "split_on_silence",
    "trim",
    "whisper_features",
]
