"""The two libraries that compute ONNX ops, for the built-in runtimes and for constant folding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inspector.formats.onnx.model import make_graph
from inspector.formats.onnx.values import variable
from inspector.graph import Node, Tensor


def evaluate(
    node: Node, opset: int, operands: Sequence[np.ndarray | None], results: Sequence[Tensor]
) -> list[np.ndarray]:
    """The values of an op's `results`, from onnxruntime, or from the reference evaluator where that lacks the op."""
    from inspector.runtimes.engines import ort, saturation

    names = ["" if array is None else f"input_{at}" for at, array in enumerate(operands)]
    outputs = [name and f"output_{at}" for at, name in enumerate(node.outputs)]
    alone = replace(node, inputs=tuple(names), outputs=tuple(outputs))
    values = {name: array for name, array in zip(names, operands, strict=True) if array is not None}
    tensors = [Tensor(name, array.dtype, array.shape) for name, array in values.items()]
    tensors += map(variable, results, alone.writes)
    graph = make_graph(node.op, [alone], tensors, list(values), alone.writes, opset)
    if ort.can_run(graph):
        return ort.GraphSession(saturation.exact(graph))(values)
    from inspector.runtimes.engines import reference

    return list(reference.load(graph)(values))
