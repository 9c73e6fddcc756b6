"""On x86 CPUs without VNNI, onnxruntime adds each two products of a uint8 and an int8 in 16 bits, which saturate."""

from dataclasses import replace
from functools import cache

import numpy as np

from inspector.base.names import Names
from inspector.formats import bodies
from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.contrib.definition import MICROSOFT
from inspector.formats.onnx.model import make_graph
from inspector.formats.onnx.values import code_of
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.runtimes.engines import ort

CAUSE = (
    "This CPU has no VNNI, so onnxruntime may saturate where it multiplies uint8 by int8 in a whole model. "
    "Quantize with reduce_range=True, or with uint8 weights, to avoid that."
)

_INT8, _UINT8, _INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)

_FACTORS = {
    "ConvInteger": ((0, 2), (1, 3)),
    "MatMulInteger": ((0, 2), (1, 3)),
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "QGemm": ((0, 2), (3, 5)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "QAttention": ((0, 6), (1, 7)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}
"""The places of each integer factor and of its zero point. The dynamic ops make their other factor a uint8."""


def may_saturate(graph: Graph) -> bool:
    """Whether the whole model may, on this CPU. onnxruntime fuses dequantized weights into integer ops too."""
    return _has_signed_factors(graph) and _cpu_saturates(ort.process().python)


def _has_signed_factors(graph: Graph) -> bool:
    def is_signed_weight(node: Node) -> bool:
        tensor = graph.tensors[node.inputs[0]]
        return tensor.is_constant and tensor.dtype == _INT8

    return any(
        _signed_factors(graph, node)
        or (node.op == "DequantizeLinear" and is_signed_weight(node))
        or any(map(_has_signed_factors, bodies(graph, node).values()))
        for node in graph.nodes
    )


def _signed_factors(graph: Graph, node: Node) -> list[tuple[int, int]]:
    """The places of the op's int8 factors that meet a uint8."""
    if node.op not in _FACTORS or node.domain not in ("", MICROSOFT) or node.problems:
        return []
    types = {places: graph.tensors[node.inputs[places[0]]].dtype for places in _FACTORS[node.op]}
    has_unsigned = node.op.startswith("Dynamic") or _UINT8 in types.values()
    return [places for places, dtype in types.items() if has_unsigned and dtype == _INT8]


@cache
def _cpu_saturates(python: str) -> bool:
    factors = {"a": np.full((4, 16), 255, _UINT8), "b": np.full((16, 4), 127, _INT8)}
    tensors = [Tensor(name, values.dtype, values.shape) for name, values in factors.items()]
    graph = make_graph("probe", [make_node("product", "MatMulInteger", ["a", "b"], ["y"])], tensors, ["a", "b"], ["y"])
    return bool(np.any(ort.GraphSession(graph)(factors)[0] != 16 * 255 * 127))


def exact(graph: Graph) -> Graph:
    """The graph in a form that this CPU computes as ONNX defines it. Ops inside subgraphs stay as they are."""
    is_affected = any(_signed_factors(graph, node) for node in graph.nodes)
    return unsigned(graph) if is_affected and _cpu_saturates(ort.process().python) else graph


def unsigned(graph: Graph) -> Graph:
    """With 128 added to each int8 factor that meets a uint8, and to its zero point. The product stays the same."""
    tensors, names, nodes = dict(graph.tensors), Names([*graph.tensors, *graph.by_name]), list[Node]()

    def constant(value: np.ndarray) -> str:
        name = names.fresh("offset")
        tensors[name] = Tensor(name, value.dtype, value.shape, data=Computed(lambda: value))
        return name

    def add(op: str, inputs: list[str], dtype: np.dtype) -> str:
        name = names.fresh(f"{inputs[0]}.{op}")
        nodes.append(make_node(name, op, inputs, [name], {"to": code_of(dtype)} if op == "Cast" else {}))
        tensors[name] = Tensor(name, dtype, tensors[inputs[0]].shape)
        return name

    def shifted(name: str) -> str:
        if not name:
            return constant(np.array(128, _UINT8))
        wide = add("Add", [add("Cast", [name], _INT32), constant(np.array(128, _INT32))], _INT32)
        return add("Cast", [wide], _UINT8)

    for node in graph.nodes:
        inputs = list(node.inputs)
        for place in (place for places in _signed_factors(graph, node) for place in places):
            inputs += [""] * (place + 1 - len(inputs))
            inputs[place] = shifted(inputs[place])
        nodes.append(replace(node, inputs=tuple(inputs)))
    return replace(graph, nodes=tuple(nodes), tensors=tensors, basis=None)
