"""Removing ops, choosing outputs, and cutting."""

from collections.abc import Iterable
from dataclasses import replace

from inspector.base.errors import InputError
from inspector.edits.checking import finished, opened
from inspector.edits.names import renamed, rewired
from inspector.graph import Graph, Node


def remove_op(graph: Graph, op: str, keep: str | None = None, *, check: bool = True) -> Graph:
    """Take an op out, with all that only it needed. Whatever read its result reads its operand instead.

    Of several computed operands, `keep` names that one. An output of the model keeps its name.
    """
    graph = opened(graph)
    node = graph.node(op)
    changed = replace(graph, nodes=tuple(other for other in graph.nodes if other is not node))
    if used := [name for name in node.writes if graph.readers[name] or name in graph.outputs]:
        source = _bypass(graph, node, keep)
        for name in used:
            if name != node.writes[0] and graph.tensors[name].dtype != graph.tensors[source].dtype:
                raise InputError(f"{graph.title}: {op!r} also writes {name!r}, for which {source!r} cannot stand in.")
        names = dict.fromkeys(used, source)
        changed = replace(changed, nodes=tuple(rewired(other, names) for other in changed.nodes))
        if ends := [name for name in used if name in graph.outputs]:
            changed = _with_end(changed, node, source, ends)
    return finished(graph, changed, f"removing {op!r}", check)


def bypasses(graph: Graph, node: Node) -> list[str]:
    """The operands that could take the place of an op's result."""
    operands = [name for name in dict.fromkeys(node.inputs) if name]
    return [name for name in operands if not graph.tensors[name].is_constant] or operands


def _bypass(graph: Graph, node: Node, keep: str | None) -> str:
    choices = bypasses(graph, node)
    if not choices:
        raise InputError(f"{graph.title}: {node.name!r} has no operand to take the place of its result.")
    if (keep and keep in node.inputs) or (keep is None and len(choices) == 1):
        return keep or choices[0]
    listed = " or ".join(map(repr, choices))
    raise InputError(f"{graph.title}: which operand takes the place of {node.name!r}? Give keep={listed}.")


def _with_end(graph: Graph, removed: Node, source: str, ends: list[str]) -> Graph:
    """The graph in which `source` is the output that the removed op wrote."""
    if source in graph.outputs:
        return replace(graph, outputs=tuple(name for name in graph.outputs if name not in ends))
    if source not in graph.producers or len(ends) > 1:
        raise InputError(f"{graph.title}: without {removed.name!r}, no op would compute the output {ends[-1]!r}.")
    return renamed(graph, source, ends[0])


def add_output(graph: Graph, tensor: str) -> Graph:
    """Make a tensor that an op computes an output too, after the others."""
    graph = opened(graph)
    plain = replace(graph.tensor(tensor), label="")
    if tensor in graph.outputs or tensor not in graph.producers:
        cause = "is an output already" if tensor in graph.outputs else "is not computed by an op"
        raise InputError(f"{graph.title}: {tensor!r} {cause}.")
    changed = replace(graph, outputs=(*graph.outputs, tensor), tensors={**graph.tensors, tensor: plain})
    return finished(graph, changed, f"adding the output {tensor!r}")


def remove_output(graph: Graph, tensor: str) -> Graph:
    """Drop one of several outputs, with the ops that only it needed."""
    graph = opened(graph)
    if graph.tensor(tensor).name not in graph.outputs or len(graph.outputs) == 1:
        raise InputError(f"{graph.title}: {tensor!r} is {'its only' if tensor in graph.outputs else 'not an'} output.")
    changed = replace(graph, outputs=tuple(name for name in graph.outputs if name != tensor))
    return finished(graph, changed, f"removing the output {tensor!r}")


def cut(graph: Graph, inputs: Iterable[str] | str = (), outputs: Iterable[str] | str = ()) -> Graph:
    """Keep the part from the tensors `inputs` to the tensors `outputs`. Either defaults to the model's own."""
    graph = opened(graph)
    part = graph.cut(inputs, outputs)
    if not part.nodes:
        raise InputError(f"{graph.title}: that cut would leave no op.")
    return finished(part, part, "the cut")
