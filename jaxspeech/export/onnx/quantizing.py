"""Storing an ONNX model's weights as 8-bit integers, with a scale for each output channel."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

_LEAST_SIZE = 1024
"""Smaller arrays save next to nothing, and are often the most sensitive."""


def to_int8(content: bytes, weights: Iterable[np.ndarray]) -> bytes:
    """The model with each of `weights` rounded. Other constants, such as the DFT's, stay as they are.

    A runtime multiplies them back to floats as it loads the model, so it computes as before.
    """
    model = onnx.load_from_string(content)
    wanted = {np.asarray(x).tobytes() for x in weights if x.ndim > 1 and x.size >= _LEAST_SIZE}
    graph, restoring = model.graph, []
    for constant in list(graph.initializer):
        if constant.data_type == onnx.TensorProto.FLOAT and constant.raw_data in wanted:
            name, x = constant.name, numpy_helper.to_array(constant)
            scale = np.maximum(np.abs(x).max(tuple(range(x.ndim - 1)), keepdims=True), 1e-30) / 127
            constant.CopyFrom(numpy_helper.from_array(np.round(x / scale).astype(np.int8), f"{name}_int8"))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
            restoring += [
                helper.make_node("Cast", [f"{name}_int8"], [f"{name}_float"], to=onnx.TensorProto.FLOAT),
                helper.make_node("Mul", [f"{name}_float", f"{name}_scale"], [name]),
            ]
    for node in reversed(restoring):
        graph.node.insert(0, node)
    return model.SerializeToString()
