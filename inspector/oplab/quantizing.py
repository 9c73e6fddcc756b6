"""A case in int8, as quantizers write it: QuantizeLinear and DequantizeLinear around a float op."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from inspector import runtimes
from inspector.base.errors import RunError
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.formats import onnx
from inspector.graph import Graph, Node, Tensor
from inspector.oplab.operands import Invalid
from inspector.runtimes.runtime import Arrays

_LEAST, _MOST = -128, 127

_SETTINGS = ("scales", "roi", "ratio", "min", "max", "constant_value")
"""Float operands that are parameters and not data. Quantizers leave them in float32."""


class _Int8Range:
    """The scale and zero point whose 256 levels cover some values and zero."""

    def __init__(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise Invalid("NaN and infinity cannot be quantized.")
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        self.scale = np.float32((high - low) / (_MOST - _LEAST) or 1)
        self.zero = np.int8(np.rint(_LEAST - low / self.scale))

    def quantize(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(values / self.scale) + self.zero, _LEAST, _MOST).astype(np.int8)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self.quantize(values).astype(np.float32) - self.zero) * self.scale, np.float32)

    def tie_steps(self, values: np.ndarray) -> np.ndarray:
        """One step for the values that float rounding could send to either of two levels."""
        from_tie = np.abs(np.abs(values / self.scale) % 1 - 0.5) * self.scale
        return np.where(from_tie <= tolerance_of(np.float32) * np.abs(values).max(initial=0), self.scale, 0)


class _QdqBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []

    def add(self, name: str, levels: _Int8Range, values: str | np.ndarray, result: str) -> None:
        """Make `result` from a tensor or from a constant's values, by way of int8."""
        stored, settings = f"{name}_int8", [f"{name}_scale", f"{name}_zero"]
        self.tensors += [Tensor.of(levels.scale, name=settings[0]), Tensor.of(levels.zero, name=settings[1])]
        if isinstance(values, str):
            self.nodes.append(onnx.make_node(f"quantize_{name}", "QuantizeLinear", [values, *settings], [stored], {}))
        else:
            self.tensors.append(Tensor.of(levels.quantize(values), name=stored))
        self.nodes.append(onnx.make_node(f"dequantize_{name}", "DequantizeLinear", [stored, *settings], [result], {}))


def quantized(graph: Graph, arrays: Arrays, evaluate: Callable[..., Arrays] | None) -> tuple[Graph, Arrays, Arrays]:
    """The one-op graph in int8 between float32 inputs and outputs, its expected outputs, and their `tie_steps`."""
    if onnx.opset(graph) < 10:
        raise Invalid("Quantization needs opset 10 or later.")
    floats = [name for name, array in arrays.items() if array.dtype == np.float32 and name not in _SETTINGS]
    if not floats:
        raise Invalid("Only float32 operands are quantized, and it has none.")
    qdq, rounded = _QdqBuilder(), dict(arrays)
    for name in floats:
        levels = _Int8Range(arrays[name])
        rounded[name] = levels.rounded(arrays[name])
        qdq.add(name, levels, name if name in graph.inputs else arrays[name], f"{name}_float")
    results = dict(evaluate(rounded) if evaluate else _run(graph, rounded))
    [node] = graph.nodes
    outputs = {name: _Int8Range(values) for name, values in results.items() if values.dtype == np.float32}
    inner = {name: f"{name}_float" for name in (*floats, *outputs)}
    operands, tops = (tuple(inner.get(name, name) for name in names) for names in (node.inputs, node.outputs))
    qdq.nodes.append(replace(node, inputs=operands, outputs=tops))
    for name, levels in outputs.items():
        qdq.add(name, levels, inner[name], name)
        qdq.tensors.append(Tensor(inner[name], results[name].dtype, results[name].shape))
    qdq.tensors += [graph.tensors[name] for name in arrays if name in graph.inputs or name not in floats]
    made = onnx.make_graph(graph.name, qdq.nodes, qdq.tensors, graph.inputs, graph.outputs, onnx.opset(graph))
    expected = results | {name: levels.rounded(results[name]) for name, levels in outputs.items()}
    return onnx.infer(made), expected, {name: levels.tie_steps(results[name]) for name, levels in outputs.items()}


def _run(graph: Graph, arrays: Arrays) -> Arrays:
    constants = {name: Tensor.of(values, name=name) for name, values in arrays.items() if name not in graph.inputs}
    fed = {name: arrays[name] for name in graph.inputs}
    try:
        return runtimes.default(graph).run(replace(graph, tensors={**graph.tensors, **constants}), fed)
    except RunError as error:
        raise Invalid(f"It cannot be run to find the range of its results: {error}") from error
