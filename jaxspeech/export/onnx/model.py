"""Walking a function's jaxpr, and wrapping the nodes as a model."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
from onnx import helper

from jaxspeech.errors import UserError
from jaxspeech.export.onnx.graph import Graph, element_type
from jaxspeech.export.onnx.rules import RULES
from jaxspeech.tasks.serving import Function

OPSET, _IR_VERSION = 18, 8
_CALLS = ("jit", "pjit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
_MOST_BYTES = 2**31 - 2**20


def convert(name: str, function: Function) -> bytes:
    traced = jax.jit(function.positional()).trace(*function.shapes())
    graph, inputs = Graph(), function.inputs()
    for key, (shape, _) in inputs.items():
        for axis, size in enumerate(shape):
            if isinstance(size, str) and size not in graph.free_sizes:
                graph.free_sizes[size] = graph("Shape", key, start=axis, end=axis + 1)
    outputs = dict(sorted(traced.out_info.items()))
    for key, value in zip(outputs, _walk(graph, traced.jaxpr, list(inputs)), strict=True):
        graph.nodes.append(helper.make_node("Identity", [value], [key]))
    used = _used(graph.nodes)
    constants = [constant for constant in graph.constants if constant.name in used]
    if sum(len(constant.raw_data) for constant in constants) > _MOST_BYTES:
        raise UserError("an ONNX file holds at most 2 GB of weights; export this model as stablehlo")
    whole = helper.make_graph(
        graph.nodes,
        name,
        [_described(key, *described) for key, described in inputs.items()],
        [_described(key, x.shape, x.dtype) for key, x in outputs.items()],
        constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="jaxspeech")
    return model.SerializeToString()


def _described(name: str, shape: Sequence[Any], dtype: Any) -> Any:
    sizes = [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


def _used(nodes: Sequence[Any]) -> set[str]:
    bodies = [attribute.g.node for node in nodes for attribute in node.attribute if attribute.g.node]
    return {name for node in nodes for name in node.input}.union(*map(_used, bodies))


def _walk(graph: Graph, closed: Any, inputs: Sequence[str]) -> list[str]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        values[variable] = graph.constant(constant, variable.aval.dtype)

    def read(atom: Any) -> str:
        dtype = atom.aval.dtype
        return graph.constant(atom.val, dtype) if isinstance(atom, jax.extend.core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        kind, arguments = equation.primitive.name, list(map(read, equation.invars))
        results: str | list[str]
        if kind in _CALLS:
            results = _walk(graph, equation.params.get("jaxpr") or equation.params["call_jaxpr"], arguments)
        elif kind == "scan":
            results = _scan(graph, equation, arguments)
        elif kind == "cond" and len(equation.params["branches"]) == 2:
            results = _cond(graph, equation, arguments)
        elif kind in RULES:
            results = RULES[kind](graph, equation, *arguments)
        else:
            raise UserError(f"this model uses {kind}, which the ONNX export lacks; export it as stablehlo")
        values.update(zip(equation.outvars, [results] if isinstance(results, str) else results, strict=True))
    return list(map(read, jaxpr.outvars))


def _cond(graph: Graph, equation: Any, arguments: list[str]) -> list[str]:
    def branch(jaxpr: Any) -> Any:
        body = Graph(graph)
        outputs = [body("Identity", value) for value in _walk(body, jaxpr, arguments[1:])]
        given = [
            _described(x, aval.shape, aval.dtype) for x, aval in zip(outputs, jaxpr.out_avals, strict=True)
        ]
        return helper.make_graph(body.nodes, body.fresh(), [], given)

    otherwise, then = map(branch, equation.params["branches"])
    which = graph.cast(arguments[0], bool)
    return graph.several(len(equation.outvars), "If", which, then_branch=then, else_branch=otherwise)


def _scan(graph: Graph, equation: Any, arguments: list[str]) -> list[str]:
    # Versions of JAX count these in different ways, but only what is scanned has an axis more outside.
    step = equation.params["jaxpr"]
    carried = sum(x.aval.ndim == aval.ndim for x, aval in zip(equation.outvars, step.out_avals, strict=True))
    whole = sum(x.aval.ndim == aval.ndim for x, aval in zip(equation.invars, step.in_avals, strict=True))
    shared = whole - carried
    body = Graph(graph)
    inputs = [body.fresh() for _ in arguments[shared:]]
    outputs = [body("Identity", value) for value in _walk(body, step, arguments[:shared] + inputs)]

    def described(names: Sequence[str], avals: Sequence[Any]) -> list[Any]:
        return [_described(name, aval.shape, aval.dtype) for name, aval in zip(names, avals, strict=True)]

    taken, given = described(inputs, step.in_avals[shared:]), described(outputs, step.out_avals)
    backwards, scanned = [int(equation.params["reverse"])], len(inputs) - carried
    return graph.several(
        len(outputs),
        "Scan",
        *arguments[shared:],
        body=helper.make_graph(body.nodes, body.fresh(), taken, given),
        num_scan_inputs=scanned,
        scan_input_directions=backwards * scanned,
        scan_output_directions=backwards * (len(outputs) - carried) or None,
    )
