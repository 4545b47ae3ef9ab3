"""Attention. `dot_product` is the Transformer's; the rest is Transformer-XL's, with relative positions."""

from jaxspeech.ops.attention.dispatch import Kernel, relative_attention
from jaxspeech.ops.attention.plain import Operands, attend

__all__ = ["Kernel", "Operands", "attend", "relative_attention"]
