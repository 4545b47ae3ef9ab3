"""The Transformer for translation, and the layers that Whisper is also built from."""

from jaxspeech.models.transformer.model import Transformer, TransformerHParams

__all__ = ["Transformer", "TransformerHParams"]
