"""Making a graph consistent again after its ops or weights were replaced."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from inspector.base.errors import InputError
from inspector.graph.format import FORMATS
from inspector.graph.graph import Graph
from inspector.graph.node import Node
from inspector.graph.tensor import Tensor


def refreshed(graph: Graph) -> Graph:
    """The graph with its shapes, constants and problems inferred again. A change that cannot hold is an error."""
    assert graph.basis is not None
    _check_wiring(graph)
    format, before = FORMATS[graph.format], {node.name: node for node in graph.basis.nodes}
    tensors = {name: _sized(tensor, graph) for name, tensor in graph.tensors.items()}
    result = format.with_shapes(format.with_weights(replace(graph, tensors=tensors)), {})
    # A format keeps the shapes that it cannot infer. Those after a change no longer hold.
    if doubtful := _doubtful(result, graph, before):
        tensors = {name: replace(t, shape=None) if name in doubtful else t for name, t in result.tensors.items()}
        result = format.with_shapes(replace(result, tensors=tensors), {})
    _check_results(graph, result)
    return replace(result, basis=None, is_edited=graph.is_edited or _differs(graph, before))


def _check_wiring(graph: Graph) -> None:
    def check(names: tuple[str, ...], reader: str) -> None:
        for name in names:
            if name not in known:
                raise InputError(f"{graph.title}: {reader} {name!r}, which is no input, weight or earlier op's result.")

    if len(graph.by_name) < len(graph.nodes):
        name = next(node.name for node in graph.nodes if graph.by_name[node.name] is not node)
        raise InputError(f"{graph.title}: more than one op is named {name!r}.")
    for name in (*graph.inputs, *graph.producers):
        if name not in graph.tensors:
            raise InputError(f"{graph.title}: `tensors` lacks {name!r}. To rename a tensor, use inspector.edits.")
    for name, tensor in graph.tensors.items():
        if tensor.name != name and (tensor.name or not tensor.is_constant):
            raise InputError(f"{graph.title}: `tensors` holds {tensor.name!r} under the name {name!r}.")
    assert graph.basis is not None
    computed = {name for node in graph.basis.nodes for name in node.writes}
    weights = (t for t in graph.tensors.items() if t[1].is_constant and t[0] not in graph.producers)
    known = {*graph.inputs, *(name for name, _ in weights)}
    # A weight that no file holds may have no data, and neither has a result whose op was taken out.
    known |= {name for node in graph.nodes for name in node.weights if name in graph.tensors} - computed
    for node in graph.nodes:
        check(node.reads, f"the op {node.name!r} reads")
        known.update(node.writes)
    check(graph.outputs, "an output is")


def _sized(tensor: Tensor, graph: Graph) -> Tensor:
    """A weight whose data was replaced takes the type and the shape of its values."""
    assert graph.basis is not None
    old = graph.basis.tensors.get(tensor.name)
    if isinstance(array := getattr(tensor.data, "array", None), np.ndarray) and old and old.data is not tensor.data:
        return replace(tensor, dtype=array.dtype, shape=array.shape)
    return tensor


def _settings(node: Node) -> tuple[object, ...]:
    return node.op, node.domain, id(node.attrs)


def _doubtful(result: Graph, given: Graph, before: dict[str, Node]) -> set[str]:
    """The results of ops whose settings or operands' shapes have changed, and all that is computed from them."""
    assert given.basis is not None
    old_tensors, found = given.basis.tensors, set[str]()
    for node in result.nodes:
        if (old := before.get(node.name)) is None:
            continue
        was, now = [old_tensors[name].shape for name in old.reads], [result.tensors[name].shape for name in node.reads]
        if _settings(old) != _settings(node) or was != now or not found.isdisjoint(node.reads):
            found.update(node.writes)
    return found


def _check_results(given: Graph, result: Graph) -> None:
    assert given.basis is not None
    for name, node in given.producers.items():
        old, wanted, found = given.basis.tensors.get(name), given.tensors[name], result.tensors[name]
        is_replaced = old is not None and wanted.is_constant and wanted.data is not old.data
        if is_replaced and not (found.is_constant and wanted.read().tobytes() == found.read().tobytes()):
            raise InputError(
                f"{given.title}: {name!r} was given values, but the op {node.name!r} computes it. "
                "Use inspector.edits.set_weight."
            )


def _differs(graph: Graph, before: dict[str, Node]) -> bool:
    def facts(node: Node) -> Iterator[object]:
        yield from (*_settings(node), node.inputs, node.outputs, node.weights, node.captures)

    assert graph.basis is not None
    if before.keys() != graph.by_name.keys() or any([*facts(n)] != [*facts(before[n.name])] for n in graph.nodes):
        return True
    old = graph.basis.tensors
    if graph.basis.ports != (graph.inputs, graph.outputs):
        return True
    return any(old[name].dtype != graph.tensors[name].dtype for name in graph.inputs) or any(
        t.name not in old or old[t.name].data is not t.data for t in graph.weights
    )
