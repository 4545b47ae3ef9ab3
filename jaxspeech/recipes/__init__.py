"""The built-in models, problems and hparams sets, and the configuration made from them."""

from jaxspeech.recipes import keywords, language_models, models, translation, waveforms

__all__ = ["keywords", "language_models", "models", "translation", "waveforms"]
