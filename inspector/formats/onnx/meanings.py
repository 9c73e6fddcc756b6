"""Ops whose meaning depends on the opset, though their attributes and operands stay the same."""

from inspector.formats.onnx.model import attributes, opset
from inspector.graph import Graph, Node


def meaning(graph: Graph, node: Node) -> str:
    """What the op does at its model's opset, as a clause. Two ops of one type mean the same if this is equal."""
    version = opset(graph, node.domain)
    if node.domain:
        is_known = graph.native.schema(node) or graph.native.function(node)
        return "" if is_known else f"it is version {version} of {node.domain}"
    if node.op in ("Softmax", "LogSoftmax", "Hardmax"):
        shape = graph.tensors[node.reads[0]].shape if node.reads else None
        axis = attributes(graph, node).get("axis", 1)
        is_last = axis == -1 or (shape is not None and all(size == 1 for size in shape[axis + 1 :]))
        if version < 13 and not is_last:
            return "it works on that axis and all later ones together, as before opset 13"
        return "it works along one axis"
    if node.op == "GroupNormalization":
        return f"it has a scale for each {'group, as before opset 21' if version < 21 else 'channel'}"
    if node.op == "Scan":
        return "it has a batch axis, as in opset 8" if version < 9 else "it has no batch axis"
    return ""
