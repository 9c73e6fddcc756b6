"""What every edit begins and ends with."""

from dataclasses import replace

from inspector.base.errors import InputError
from inspector.base.text import count, shape_text
from inspector.graph import Graph, Node
from inspector.graph.traversal import ancestors


class MisfitError(InputError):
    """An edit would break an op that is sound now. `check=False` makes it anyway, for a later edit to mend."""


def opened(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise InputError(f"An edit takes a Graph, not {type(graph).__name__}. Open the model with inspector.load.")
    return graph.refreshed


def finished(before: Graph, changed: Graph, what: str, check: bool = True) -> Graph:
    """The changed graph without what only the change left unused, inferred again. `what` says what was done."""
    used = {name for node in before.nodes for name in node.reads} | set(before.outputs)
    idle = {node.name for node in before.nodes if used.isdisjoint(node.writes)}
    nodes = ancestors(changed.nodes, changed.outputs, keep=lambda node: node.name in idle)
    needed = {*changed.inputs, *changed.outputs, *(name for node in nodes for name in (*node.reads, *node.writes))}
    needed |= {tensor.name for tensor in before.weights} - used
    tensors = {name: tensor for name, tensor in changed.tensors.items() if name in needed}
    after = replace(changed, nodes=tuple(nodes), tensors=tensors, is_edited=True).refreshed
    return checked(before, after, what) if check else after


def checked(before: Graph, after: Graph, what: str) -> Graph:
    """Raise if an op that was sound has a problem now."""
    # A problem of the whole model, such as having no weights, may pass to the ops that it still holds for.
    handed_down = {problem.reason for problem in before.blocking}

    def faults(graph: Graph, node: Node) -> list[str]:
        problems = (problem for problem in node.problems if problem.is_certain)
        return [problem.reason for problem in problems if problem.reason not in handed_down] or _emptied(graph, node)

    sound = {node.name for node in before.nodes if not faults(before, node)}
    if broken := [node for node in after.nodes if node.name in sound and faults(after, node)]:
        first, others = broken[0], f", and {count(len(broken) - 1, 'other op')}" * (len(broken) > 1)
        raise MisfitError(
            f"{before.title}: {what} would break the op {first.name!r} ({first.op}){others}. "
            f"{faults(after, first)[0]} Nothing was changed."
        )
    return after


def _emptied(graph: Graph, node: Node) -> list[str]:
    """Inference gives a size of 0 or less, and no complaint, for a window that is larger than its input."""
    if node.traits.family not in ("Conv", "Pooling") or not (node.inputs and node.writes):
        return []
    operand, result = (graph.tensors[name].shape or () for name in (node.inputs[0], node.writes[0]))
    is_emptied = 0 not in operand and any(isinstance(size, int) and size <= 0 for size in result)
    return [f"Its window does not fit an input of {shape_text(operand)}."] * is_emptied
