"""The built-in models, problems, hparams sets and ranges, by name."""

from jaxspeech.recipes import keywords, language_models, models, transcription, translation, waveforms

__all__ = ["keywords", "language_models", "models", "transcription", "translation", "waveforms"]
