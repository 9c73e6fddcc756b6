"""From keywords to a node, or to a one-op graph with values for its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.graph import Graph, Node, Tensor
from inspector.oplab.call import Call
from inspector.oplab.operands import Invalid, is_float
from inspector.oplab.quantizing import quantized
from inspector.oplab.resolving import FLOAT, described, operands_of
from inspector.runtimes.runtime import Arrays
from inspector.schemas import Schema


@dataclass(frozen=True, eq=False)
class CaseData:
    graph: Graph
    inputs: Arrays
    expected: Arrays | None = None
    """None if they come from running the op on a reference runtime."""
    tie_steps: Arrays = field(default_factory=dict)
    """For a quantized output, the error allowed in each element: one step at a rounding tie, and else 0."""
    saved: Graph | None = None
    """The converted model that a zip holds beside the source."""


class FunctionError(Exception):
    """The user's NumPy function failed on a valid case."""


def build(op: str | Schema, /, **keywords: Any) -> Graph:
    """A runnable graph of one op, from its inputs, outputs and attributes by name.

    An input is a shape as a tuple, values, or `tensor(...)`; a repeatable one is a list of those. Values are
    constants, but for the first input's. A Caffe layer's blobs are seeded, unless they are given too.

    >>> build("Concat", inputs=[(1, 2), (1, 3)], axis=1).tensor("concat_result").shape
    (1, 5)
    """
    call = Call.parse(op, keywords)
    try:
        return make_data(call).graph
    except Invalid as error:
        raise InputError(f"{call.schema.op}: {error}") from error


def node(op: str | Schema, name: str = "", /, **keywords: Any) -> Node:
    """A node whose inputs, blobs and outputs are tensor names, checked against the op's schema.

    >>> node("Clip", input="x", max="six", output="y").inputs
    ('x', '', 'six')
    """
    call = Call.parse(op, keywords)
    for keyword, value in (*((arg.name, arg.value) for arg in call.inputs), *call.weights.items()):
        if not isinstance(value, str | None):
            raise InputError(f"{call.schema.op}: {keyword!r} takes the name of a tensor here, not {value!r:.60}.")
    inputs, name = [arg.value or "" for arg in call.inputs], name or call.schema.op.lower()
    if call.schema.format == "onnx":
        from inspector.formats import onnx

        return onnx.make_node(name, call.schema.op, inputs, call.outputs, call.attrs, call.schema.domain)
    from inspector.formats import caffe

    bottoms, blobs = ([Tensor(each, FLOAT) for each in names] for names in (inputs, call.weights.values()))
    return caffe.make_node(name, call.schema.op, bottoms, call.outputs, blobs, call.attrs, call.options["dialect"])[0]


def make_data(call: Call, seed: int = 0, expect: Callable[..., Any] | None = None) -> CaseData:
    """Raises Invalid if the choices do not make a valid op."""
    operands = {arg.name: each for arg, each in zip(call.inputs, operands_of(call), strict=True) if each}
    names = [*operands, *filter(None, call.outputs)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{call.schema.op}: two of its tensors are named {repeated[0]!r}.")
    arrays = {name: operand.array(name, seed) for name, operand in operands.items()}
    tensors = {
        name: Tensor.of(array, name=name) if operands[name].constant else Tensor(name, array.dtype, array.shape)
        for name, array in arrays.items()
    }
    try:
        graph = _onnx_graph(call, tensors) if call.schema.format == "onnx" else _caffe_graph(call, tensors, seed)
    except InputError as error:
        raise Invalid(str(error)) from error
    if problems := graph.nodes[-1].problems if graph.format == "onnx" else graph.nodes[-1].blocking:
        raise Invalid(problems[0].reason)
    evaluate = partial(expected_of, call, graph, expect) if expect else None
    inputs = {name: arrays[name] for name in graph.inputs}
    if call.options.get("quantized"):
        graph, rounded, tie_steps = quantized(graph, arrays, evaluate)
        return CaseData(graph, inputs, rounded if evaluate else None, tie_steps)
    expected = evaluate(arrays) if evaluate else None
    if expected and graph.nodes[-1].domain:  # A custom op with no `forward` gets its shapes from these values.
        found = {n: Tensor(n, x.dtype, x.shape) for n, x in expected.items() if graph.tensors[n].shape is None}
        graph = replace(graph, tensors={**graph.tensors, **found})
    return CaseData(graph, inputs, expected)


def _onnx_graph(call: Call, tensors: Mapping[str, Tensor]) -> Graph:
    from inspector.formats import onnx

    schema = call.schema
    operands = [arg.name if arg.name in tensors else "" for arg in call.inputs]
    made = onnx.make_node(schema.op.lower(), schema.op, operands, call.outputs, call.attrs, schema.domain)
    inputs = [name for name, tensor in tensors.items() if not tensor.is_constant]
    return onnx.infer(onnx.make_graph(schema.op, [made], tensors, inputs, made.writes, call.options["opset"]))


def _caffe_graph(call: Call, tensors: Mapping[str, Tensor], seed: int) -> Graph:
    from inspector.formats import caffe

    op, dialect = call.schema.op, call.options["dialect"]
    nodes, known = [], dict(tensors)
    for name, tensor in tensors.items():
        if tensor.is_constant:  # Caffe has no constant bottoms, but a Parameter layer gives its blob as a top.
            blob = replace(tensor, name=f"{name}.value")
            fields = {"shape": {"dim": list(tensor.dims)}}
            parameter, [known[name]] = caffe.make_node(f"hold_{name}", "Parameter", [], [name], [blob], fields, dialect)
            nodes.append(parameter)
            known[blob.name] = blob
    bottoms = [known[name] for name in tensors]
    blobs = _blobs(call, bottoms, seed)
    made, tops = caffe.make_node(op.lower(), op, bottoms, call.outputs, blobs, call.attrs, dialect)
    inputs = [name for name, tensor in tensors.items() if not tensor.is_constant]
    return caffe.make_graph(op, [*nodes, made], [*known.values(), *blobs, *tops], inputs, made.writes, dialect)


def _blobs(call: Call, bottoms: Sequence[Tensor], seed: int) -> list[Tensor]:
    """The blobs that the layer has with these settings. One that is given may be a number, to fill it with."""
    from inspector.formats import caffe

    op = call.schema.op
    layer = caffe.make_layer(op, call.attrs, len(bottoms), len(call.outputs), call.options["dialect"])
    given = dict(call.weights)
    shapes: Mapping[str, Any]
    if (roles := layer.fillers()) is None:  # A declared layer has the blobs that it is given.
        listed = given.pop("blob", [])
        given = {f"blob_{i}": each for i, each in enumerate(listed if isinstance(listed, list) else [listed])}
        shapes = {name: described(op, name, value).shape for name, value in given.items()}
    else:
        shapes = dict(zip(roles, layer.blob_shapes([bottom.dims for bottom in bottoms]), strict=True))
    if unused := given.keys() - shapes.keys():
        raise Invalid(f"With these settings it has no blob {min(unused)!r}.")
    blobs = []
    for role, shape in shapes.items():
        operand = described(op, role, given.get(role, shape)).filled(range=(-1, 1))
        if operand.shape not in (None, (), shape):
            raise Invalid(f"Its blob {role!r} has the shape {shape}, not {operand.shape}.")
        values = replace(operand, shape=shape, dtype=FLOAT).array(role, seed)
        blobs.append(Tensor.of(values, name=f"{op.lower()}.{role}"))
    return blobs


def expected_of(call: Call, graph: Graph, expect: Callable[..., Any], arrays: Arrays) -> dict[str, np.ndarray]:
    """The outputs by the user's function. It gets 16-bit floats as float32, and its results are rounded back."""
    given = [
        *(arrays.get(arg.name) for arg in call.inputs),
        *(graph.tensors[n].read() for n in graph.nodes[-1].weights),
    ]
    try:
        results = call.schema.apply(expect, [None if x is None else _widened(x) for x in given], call.attrs)
    except Exception as error:
        sentence = f"The expected function raised {type(error).__name__}: {str(error).rstrip('.')}."
        # ONNX cannot validate a custom op, so there a ValueError from the function means that the case is invalid.
        is_unchecked = any(graph.tensors[name].shape is None for name in graph.outputs)
        raise (Invalid if is_unchecked and isinstance(error, ValueError) else FunctionError)(sentence) from error
    expected = {name: result for name, result in zip(call.outputs, results, strict=False) if name}
    if any(result.dtype.kind in "OSU" for result in expected.values()):
        raise FunctionError("The expected function must return arrays of numbers.")
    first = next((x.dtype for x in given if x is not None and is_float(x.dtype)), FLOAT)
    with np.errstate(all="ignore"):
        for name, result in expected.items():
            dtype = graph.tensors[name].dtype or (first if is_float(result.dtype) else result.dtype)
            cast = result.astype(dtype)
            expected[name] = cast if is_float(dtype) or np.array_equal(cast, result) else result
    return expected


def _widened(x: np.ndarray) -> np.ndarray:
    """Always a copy, since the user's function may write to it."""
    return x.astype(FLOAT if is_float(x.dtype) and x.itemsize < 4 else x.dtype)
