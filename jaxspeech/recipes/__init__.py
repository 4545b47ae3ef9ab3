"""The built-in models, problems and hparams sets, and the configuration made from them."""

from jaxspeech.recipes import keywords, language_models, translation

__all__ = ["keywords", "language_models", "translation"]
