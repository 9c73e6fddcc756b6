"""Renaming ops and tensors."""

from collections.abc import Mapping
from dataclasses import replace

from inspector.base.errors import InputError
from inspector.edits.checking import opened
from inspector.graph import FORMATS, Graph, Node


def rename_op(graph: Graph, op: str, name: str) -> Graph:
    """Give an op another name. A Caffe layer's weights are saved under it."""
    graph = opened(graph)
    node = graph.node(op)
    _check_name(graph, name)
    if name != op and name in graph.by_name:
        raise InputError(f"{graph.title} already has an op named {name!r}.")
    return replace(graph.with_node(node, replace(node, name=name, label=None)), basis=None, is_edited=True)


def rename_tensor(graph: Graph, tensor: str, name: str) -> Graph:
    """Give an input, an output or any other tensor another name."""
    graph = opened(graph)
    graph.tensor(tensor)
    _check_name(graph, name)
    if name != tensor and (name in graph.tensors or _is_inside(graph, name)):
        raise InputError(f"{graph.title} already has a tensor named {name!r}.")
    if any(tensor in node.weights for node in graph.readers[tensor]):
        raise InputError(f"{graph.title}: {tensor!r} is stored under its op's name. Rename the op.")
    return replace(renamed(graph, tensor, name), basis=None, is_edited=True)


def renamed(graph: Graph, old: str, new: str) -> Graph:
    names = {old: new}
    tensors = {
        names.get(name, name): replace(tensor, name=new, label="") if name == old else tensor
        for name, tensor in graph.tensors.items()
        if name == old or name != new
    }
    if old in graph.inputs:
        graph = FORMATS[graph.format].with_input_renamed(graph, old, new)
    return replace(
        graph,
        nodes=tuple(rewired(node, names) for node in graph.nodes),
        tensors=tensors,
        inputs=_mapped(graph.inputs, names),
        outputs=_mapped(graph.outputs, names),
        given=frozenset(names.get(name, name) for name in graph.given),
    )


def rewired(node: Node, names: Mapping[str, str]) -> Node:
    if names.keys().isdisjoint((*node.reads, *node.writes)):
        return node
    inputs, outputs, captures = (_mapped(old, names) for old in (node.inputs, node.outputs, node.captures))
    return replace(node, inputs=inputs, outputs=outputs, captures=captures)


def _mapped(old: tuple[str, ...], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names.get(name, name) for name in old)


def _check_name(graph: Graph, name: str) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"{graph.title}: a name is one line of text, not {name!r}.")


def _is_inside(graph: Graph, name: str) -> bool:
    """Whether a subgraph has a tensor of its own by this name, which would hide one around it."""
    format = FORMATS[graph.format]
    for node in graph.nodes:
        for body in format.bodies(graph, node).values() if node.attrs else ():
            if name in body.producers or _is_inside(body, name):
                return True
    return False
