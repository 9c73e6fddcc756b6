"""Handing a library its weights as inputs. They are then never serialised or copied, and 2 GB is no limit."""

from dataclasses import replace

from inspector.formats.onnx.contrib.definition import MICROSOFT
from inspector.formats.onnx.skeleton import BULK_BYTES
from inspector.formats.onnx.values import is_packed, variable
from inspector.graph import Graph, Tensor


def weights_as_inputs(graph: Graph) -> tuple[Graph, dict[str, Tensor]]:
    """The graph with its large weights, those in Constant ops too, among its inputs; and those weights."""
    constants = [node for node in graph.nodes if node.op == "Constant" and not node.domain]
    candidates = (*graph.weights, *(graph.tensors[name] for node in constants for name in node.writes))
    weights = {tensor.name: tensor for tensor in candidates if _is_bulk(tensor)}
    fed = replace(
        graph,
        nodes=tuple(node for node in graph.nodes if weights.keys().isdisjoint(node.outputs)),
        tensors={**graph.tensors, **{name: variable(graph.tensors[name], name) for name in weights}},
        inputs=(*graph.inputs, *weights),
    )
    return fed, weights


def _is_bulk(tensor: Tensor) -> bool:
    return (
        tensor.is_constant and tensor.dtype is not None and tensor.nbytes >= BULK_BYTES and not is_packed(tensor.dtype)
    )


def with_untyped_results(graph: Graph) -> Graph:
    """The library infers its own shapes, and would object wherever they differ from ours.

    It cannot infer every type of its contrib ops' results, so those stay.
    """
    typed = {name for name, node in graph.producers.items() if node.domain == MICROSOFT}
    results = {name: Tensor(name, graph.tensors[name].dtype if name in typed else None) for name in graph.producers}
    return replace(graph, tensors={**graph.tensors, **results})
