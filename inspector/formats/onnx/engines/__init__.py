"""The two libraries that compute ONNX ops. Constant folding needs them, and `inspector.runtimes` builds on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inspector.base.errors import RunError
from inspector.formats.onnx.model import make_graph
from inspector.graph import Node, Tensor


def evaluate(node: Node, opset: int, operands: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """One op's results, from onnxruntime, or from the reference evaluator where onnxruntime lacks the op."""
    from inspector.formats.onnx.engines import ort

    names = ["" if array is None else f"input_{at}" for at, array in enumerate(operands)]
    outputs = [f"output_{at}" for at in range(len(node.outputs))]
    values = {name: array for name, array in zip(names, operands, strict=True) if array is not None}
    tensors = [Tensor(name, array.dtype, array.shape) for name, array in values.items()]
    alone = replace(node, inputs=tuple(names), outputs=tuple(outputs))
    graph = make_graph(node.op, [alone], tensors, list(values), outputs, opset)
    if ort.can_run(graph):
        return ort.load(graph)(values)
    from inspector.formats.onnx.engines import reference

    try:
        return reference.load(graph)(values)
    except RunError as error:
        raise RunError(f"onnxruntime lacks it, and the reference evaluator fails: {error}") from error
