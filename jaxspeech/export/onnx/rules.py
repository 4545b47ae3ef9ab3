"""Each JAX primitive as ONNX nodes. A rule takes the graph `g`, the jaxpr's equation `e`, and its inputs."""

import math
import string
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxspeech.errors import UserError
from jaxspeech.export.onnx.graph import Graph

Rule = Callable[..., str | list[str]]

_UNARY = "abs ceil cos erf exp floor log neg not sign sin sqrt tanh".split()
_BINARY = "add and div max min mul or pow sub xor".split()
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_IDENTITIES = dict.fromkeys(("copy", "copy_p", "stop_gradient", "optimization_barrier", "name"), "Identity")
_ONE_NODE = {name: name.title() for name in _UNARY + _BINARY} | _COMPARISONS | _IDENTITIES


def _one_node(kind: str) -> Rule:
    return lambda g, e, *inputs: g(kind, *inputs)


def _like(g: Graph, e: Any, value: float) -> str:
    return g.constant(value, e.invars[0].aval.dtype)


def _shape(variable: Any) -> tuple[Any, ...]:
    return variable.aval.shape


def _reduce(kind: str) -> Rule:
    return lambda g, e, x: g(kind, x, g.constant(e.params["axes"]), keepdims=0, noop_with_empty_axes=1)


def _reshape(g: Graph, e: Any, x: str, *_: str) -> str:
    return g.reshape(x, _shape(e.outvars[0]))


def _broadcast(g: Graph, e: Any, x: str, *_: str) -> str:
    shape = _shape(e.outvars[0])
    own = dict(zip(e.params["broadcast_dimensions"], _shape(e.invars[0]), strict=True))
    return g("Expand", g.reshape(x, [own.get(axis, 1) for axis in range(len(shape))]), g.sizes(shape))


def _iota(g: Graph, e: Any, *_: str) -> str:
    shape = _shape(e.outvars[0])
    return g("Expand", g.cast(g.counting(shape, e.params["dimension"]), e.params["dtype"]), g.sizes(shape))


def _select(g: Graph, e: Any, which: str, if_false: str, if_true: str) -> str:
    if e.outvars[0].aval.dtype == bool:  # onnxruntime's Where takes no booleans.
        return g("Or", g("And", which, if_true), g("And", g("Not", which), if_false))
    return g("Where", which, if_true, if_false)


def _atan2(g: Graph, e: Any, y: str, x: str) -> str:
    zero = _like(g, e, 0)
    half_turn = g("Where", g("Less", y, zero), _like(g, e, -math.pi), _like(g, e, math.pi))
    angle = g("Atan", g("Div", y, g("Where", g("Equal", x, zero), _like(g, e, 1e-30), x)))
    return g("Where", g("Less", x, zero), g("Add", angle, half_turn), angle)


def _slice(g: Graph, e: Any, x: str) -> str:
    starts, stops, strides = (e.params[name] for name in ("start_indices", "limit_indices", "strides"))
    axes, steps = g.constant(range(len(starts))), g.sizes(strides or [1] * len(starts))
    return g("Slice", x, g.sizes(starts), g.sizes(stops), axes, steps)


def _dynamic_slice(g: Graph, e: Any, x: str, *starts: str) -> str:
    sizes = g.sizes(_shape(e.outvars[0]))
    first = _corner(g, starts, g("Sub", g("Shape", x), sizes))
    return g("Slice", x, first, g("Add", first, sizes))


def _dynamic_update_slice(g: Graph, e: Any, x: str, update: str, *starts: str) -> str:
    room = g("Sub", g("Shape", x), g("Shape", update))
    first = _corner(g, starts, room)
    pads, ones = (
        g("Concat", first, g("Sub", room, first), axis=0),
        g("Expand", _like(g, e, 1), g("Shape", update)),
    )
    return g("Where", g.cast(g("Pad", ones, pads), bool), g("Pad", update, pads), x)


def _corner(g: Graph, starts: Any, room: str) -> str:
    """Where a slice starts, once it has been moved to lie within its array."""
    wanted = g("Concat", *(g.reshape(g.cast(start, np.int64), [1]) for start in starts), axis=0)
    return g("Max", g("Min", wanted, room), g.constant(0))


def _reverse(g: Graph, e: Any, x: str) -> str:
    axes = e.params["dimensions"]
    minus_one, before_start = g.constant([-1] * len(axes)), g.constant([-(2**62)] * len(axes))
    return g("Slice", x, minus_one, before_start, g.constant(axes), minus_one)


def _pad(g: Graph, e: Any, x: str, value: str) -> str:
    before, after, between = zip(*e.params["padding_config"], strict=True)
    if any(between):
        raise UserError("ONNX cannot pad between elements; export this model as stablehlo")
    return g("Pad", x, g.sizes(before + after), value)


def _stack(g: Graph, e: Any, *parts: str) -> str:
    axis = e.params["axis"]
    return g("Concat", *(g("Unsqueeze", part, g.constant([axis])) for part in parts), axis=axis)


def _unstack(g: Graph, e: Any, x: str) -> list[str]:
    return [g("Gather", x, g.constant(index), axis=e.params["axis"]) for index in range(len(e.outvars))]


def _dot(g: Graph, e: Any, left: str, right: str) -> str:
    (left_sums, right_sums), (left_rows, right_rows) = e.params["dimension_numbers"]
    ranks = [variable.aval.ndim for variable in e.invars]
    if ranks[1] == 2 and not left_rows and (tuple(left_sums), tuple(right_sums)) == ((ranks[0] - 1,), (0,)):
        return g("MatMul", left, right)
    a, b = list(string.ascii_lowercase[: ranks[0]]), list(string.ascii_lowercase[ranks[0] : sum(ranks)])
    for own, other in zip((*left_sums, *left_rows), (*right_sums, *right_rows), strict=True):
        b[other] = a[own]
    result = [a[axis] for axis in left_rows] + [letter for letter in a + b if (a + b).count(letter) == 1]
    return g("Einsum", left, right, equation=f"{''.join(a)},{''.join(b)}->{''.join(result)}")


def _convolve(g: Graph, e: Any, x: str, kernel: str) -> str:
    if set(e.params["lhs_dilation"]) != {1}:
        raise UserError("a transposed convolution cannot be exported as ONNX; export this model as stablehlo")
    inputs, kernels, outputs = e.params["dimension_numbers"]
    y = g(
        "Conv",
        g.transpose(x, inputs),
        g.transpose(kernel, kernels),
        strides=e.params["window_strides"],
        pads=np.array(e.params["padding"]).T.ravel().tolist(),
        dilations=e.params["rhs_dilation"],
        group=e.params["feature_group_count"],
    )
    return g.transpose(y, np.argsort(outputs).tolist())


def _pool(g: Graph, e: Any, x: str) -> str:
    """Windows over the axes between the batch and the channels."""
    window, strides, padding = (e.params[name] for name in ("window_dimensions", "window_strides", "padding"))
    order = [0, len(window) - 1, *range(1, len(window) - 1)]
    x, pads = g.transpose(x, order), np.array(padding[1:-1]).T.ravel().tolist()
    options = {"kernel_shape": window[1:-1], "strides": strides[1:-1], "pads": pads}
    if e.primitive.name == "reduce_window_max":
        y = g("MaxPool", x, **options)
    else:
        y = g("Mul", g("AveragePool", x, count_include_pad=1, **options), _like(g, e, math.prod(window)))
    return g.transpose(y, np.argsort(order).tolist())


def _gather(g: Graph, e: Any, x: str, indices: str) -> str:
    """GatherND over the axes that are indexed or cut, with those that are taken whole moved to the end."""
    numbers, sizes = e.params["dimension_numbers"], e.params["slice_sizes"]
    shape, batch = _shape(e.invars[0]), _shape(e.invars[1])[:-1]
    gone = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    indexed = {*gone, *numbers.start_index_map}
    cut = [axis for axis, size in enumerate(shape) if axis in indexed or sizes[axis] != size]
    windows = [axis for axis in cut if axis not in gone]
    whole = [axis for axis in range(len(shape)) if axis not in cut]
    grid = [*batch, *(sizes[axis] for axis in windows)]
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    paired |= {axis: len(batch) + place for place, axis in enumerate(windows)}
    inside, columns = g.constant(True, bool), []
    for axis in cut:
        index = g.counting(grid, paired[axis]) if axis in paired else g.constant(0)
        if axis in numbers.start_index_map:
            column = g.constant(numbers.start_index_map.index(axis))
            start = g("Gather", g.cast(indices, np.int64), column, axis=-1)
            start = g.reshape(start, [*batch, *[1] * len(windows)])
            clamped = g("Max", g("Min", start, g.scalar(shape[axis] - sizes[axis])), g.constant(0))
            inside, index = g("And", inside, g("Equal", start, clamped)), g("Add", index, clamped)
        columns.append(g.reshape(g("Expand", index, g.sizes(grid)), [*grid, 1]))
    y = g("GatherND", g.transpose(x, cut + whole), g("Concat", *columns, axis=-1))
    if e.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        inside = g.reshape(inside, [*batch, *[1] * (len(windows) + len(whole))])
        y = g("Where", inside, y, _like(g, e, e.params["fill_value"]))
    offsets, rows = iter(len(batch) + np.argsort(windows + whole)), iter(range(len(batch)))
    order = [next(offsets if axis in numbers.offset_dims else rows) for axis in range(e.outvars[0].aval.ndim)]
    return g.transpose(y, order)


RULES: dict[str, Rule] = {name: _one_node(kind) for name, kind in _ONE_NODE.items()} | {
    "logistic": _one_node("Sigmoid"),
    "ne": lambda g, e, a, b: g("Not", g("Equal", a, b)),
    "rem": lambda g, e, a, b: g("Mod", a, b, fmod=1),
    "square": lambda g, e, x: g("Mul", x, x),
    "rsqrt": lambda g, e, x: g("Reciprocal", g("Sqrt", x)),
    "log1p": lambda g, e, x: g("Log", g("Add", x, _like(g, e, 1))),
    "expm1": lambda g, e, x: g("Sub", g("Exp", x), _like(g, e, 1)),
    "integer_pow": lambda g, e, x: g("Pow", x, _like(g, e, e.params["y"])),
    "clamp": lambda g, e, least, x, most: g("Min", g("Max", x, least), most),
    "atan2": _atan2,
    "select_n": _select,
    "convert_element_type": lambda g, e, x: g.cast(x, e.params["new_dtype"]),
    "dim_as_value": lambda g, e: g.cast(g.scalar(e.params["dim"]), e.outvars[0].aval.dtype),
    "iota": _iota,
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "tile": lambda g, e, x: g("Tile", x, g.sizes(e.params["reps"])),
    "transpose": lambda g, e, x: g.transpose(x, e.params["permutation"]),
    "concatenate": lambda g, e, *parts: g("Concat", *parts, axis=e.params["dimension"]),
    "split": lambda g, e, x: g.several(
        len(e.outvars), "Split", x, g.sizes(e.params["sizes"]), axis=e.params["axis"]
    ),
    "stack": _stack,
    "unstack": _unstack,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "rev": _reverse,
    "pad": _pad,
    "reduce_sum": _reduce("ReduceSum"),
    "reduce_max": _reduce("ReduceMax"),
    "reduce_min": _reduce("ReduceMin"),
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
}
