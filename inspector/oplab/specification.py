"""Where ONNX's specification, and not a runtime, has to say what is right."""

from collections.abc import Mapping

import numpy as np

from inspector.graph import Graph


def departure(runtime: str, graph: Graph) -> str:
    """How this runtime is known to depart from the specification on one of the graph's ops; empty if it is not."""
    if graph.format == "onnx" and runtime.startswith("onnxruntime"):
        for node in graph.nodes:
            is_same = node.op in ("MaxPool", "AveragePool", "LpPool") and "SAME" in node.attrs.get("auto_pad", "")
            if is_same and set(node.attrs.get("dilations", ())) - {1}:
                return f"it pads for {node.attrs['auto_pad']} as if there were no dilations"
    return ""


def in_one_order(graph: Graph, outputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """A one-op graph's outputs, sorted if the op may give them in any order."""
    node = graph.nodes[-1]
    if graph.format != "onnx" or node.op != "TopK" or node.attrs.get("sorted", 1):
        return outputs
    values, indices = (outputs.get(name) for name in node.outputs)
    if values is None or indices is None or values.shape != indices.shape:
        return outputs
    axis = node.attrs.get("axis", -1)
    order = np.argsort(indices, axis, kind="stable")
    return {name: np.take_along_axis(outputs[name], order, axis) for name in node.outputs}
