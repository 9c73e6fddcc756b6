"""What onnxruntime 1.23.2, the last release for Intel Macs, computes wrongly or rejects. Release 1.31 has it right."""

from inspector.formats import bodies
from inspector.graph import Graph, Node

_MENDED = (1, 31)


def first_fault(graph: Graph, version: str) -> tuple[Node, str] | None:
    """An op that this release gets wrong, and what about it."""
    if tuple(map(int, version.split(".")[:2])) < _MENDED:
        for node in graph.nodes:
            inner = (found[1] for body in bodies(graph, node).values() if (found := first_fault(body, version)))
            if what := _fault(graph, node) or next(inner, ""):
                return node, what
    return None


def _fault(graph: Graph, node: Node) -> str:
    if node.domain:
        return ""
    attrs, shapes = node.attrs, [graph.tensors[name].shape or () for name in node.inputs if name]
    if node.op == "AveragePool" and attrs.get("count_include_pad"):
        pads = tuple(attrs.get("pads", ()))
        if pads[: len(pads) // 2] != pads[len(pads) // 2 :] or "SAME" in attrs.get("auto_pad", ""):
            return "an AveragePool that counts asymmetric padding"
    if node.op == "STFT" and shapes[0][-1:] == (2,):
        return "the STFT of a complex signal"
    if node.op.startswith("Reduce") and attrs.get("noop_with_empty_axes") and shapes[1:] in ([], [(0,)]):
        return "a reduction over no axes"
    if node.op == "LayerNormalization" and 0 < len(shapes[1]) < len(shapes[0][attrs.get("axis", -1) :]):
        return "a LayerNormalization whose scale is broadcast"
    return ""
