"""The standard ops that stand for an op that `contrib` defines."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from inspector.formats.onnx import contrib
from inspector.formats.onnx.inference import GraphInference
from inspector.formats.onnx.model import Model, make_graph
from inspector.formats.onnx.values import variable
from inspector.graph import Graph, Node, Tensor
from inspector.graph.traversal import ancestors


@dataclass(frozen=True)
class Decomposition:
    body: Graph
    """Its inputs are the op's own operands, and the `held` constants."""
    results: tuple[str, ...]
    """For each of the op's outputs, the body's tensor, or "" if it was not asked for."""
    held: Mapping[str, Tensor]
    """Quantized weights, which the body takes as inputs so that they are not folded into floats."""
    approximation: tuple[str, float] | None


def decompose(graph: Graph, node: Node, used: Collection[str], *, keep_quantized: bool = False) -> Decomposition:
    """The ops that compute the `used` results. Raises `contrib.NotCovered`, with the reason, for a form left out."""
    operands = [graph.tensors[name] if name else None for name in node.inputs]
    inference = GraphInference(Model({"": contrib.OPSET}))
    f = contrib.Function(inference.add, operands, [name in used for name in node.outputs])
    made = contrib.DEFINITIONS[node.domain, node.op].apply(f, node, operands)
    results = tuple(x.name if x and name in used else "" for x, name in zip(made, node.outputs, strict=True))
    outputs = tuple(dict.fromkeys(filter(None, results)))

    held = {name: f.tensors[name] for name in sorted(f.quantized) if keep_quantized and f.tensors[name].is_constant}
    nodes, tensors, varying = ancestors(f.nodes, outputs, stops=held), dict(f.tensors), set(held)
    for inner in nodes:
        if not varying.isdisjoint(inner.reads) and not inner.traits.reads_shape:
            varying.update(inner.writes)
    tensors |= {name: variable(tensors[name], name) for name in varying}
    body = make_graph(node.op, f.nodes, tensors, (), outputs, contrib.OPSET).part(nodes, outputs)
    return Decomposition(replace(body, sizes=graph.sizes), results, held, f.approximation)
