"""The built-in models, problems and hparams sets, and the configuration made from them."""

from jaxspeech.recipes import keywords

__all__ = ["keywords"]
