"""Faster implementations for a CPU (see `ops.forms`). Each is tested against the function it replaces.

They are for float32 only. `JAXSPEECH_CPU_FORMS=0` turns them all off, so that a CPU runs what an
accelerator does. `python -m experiments.benchmarks.cpu_forms` measures what each one gains.
"""

import os

from jaxspeech.ops.cpu import attention, bc_resnet, conv_pool, products, top_k
from jaxspeech.ops.forms import Forms

FORMS: Forms = {
    "attention": attention.attention,
    "bc_resnet_layers": bc_resnet.through_layers,
    "keyword_cnn_blocks": conv_pool.through_blocks,
    "logits": products.logits,
    "loop_product": products.loop_product,
    "top_k": top_k.top_k,
}


def forms_for(platform: str, precision: str = "float32") -> Forms:
    """The forms to trace a program with."""
    wanted = platform == "cpu" and precision == "float32" and os.environ.get("JAXSPEECH_CPU_FORMS") != "0"
    return FORMS if wanted else {}
