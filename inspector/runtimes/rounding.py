"""Running float16 and bfloat16 as a GPU or an NPU does.

Left alone, onnxruntime's CPU provider computes a run of float16 ops in float32, and skips the rounding between them.
It has next to no kernels for bfloat16.
"""

from dataclasses import replace

import numpy as np

from inspector.base.names import Names
from inspector.formats.onnx.dequantizing import recoded
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.graph.quantization import is_half
from inspector.runtimes.builtin import OnnxRuntime
from inspector.runtimes.runtime import Runtime, WholeModel
from inspector.runtimes.staging import Loaded

_FLOAT = np.dtype(np.float32)


class RoundingRuntime(OnnxRuntime):
    """Computes each op in float32, and rounds its results to their own type."""

    optimises = False

    def __init__(self) -> None:
        super().__init__()
        self.name = "onnxruntime-rounding"

    def describe(self) -> str:
        return super().describe().removesuffix(")") + ", rounding every tensor)"

    def variants(self) -> list[Runtime]:
        return [self]

    def supports(self, graph: Graph) -> bool:
        return super().supports(widened(graph))

    def load(self, graph: Graph) -> Loaded:
        return super().load(widened(graph))

    def open_whole(self, graph: Graph) -> WholeModel:
        return Runtime.open_whole(self, graph)


def widened(graph: Graph) -> Graph:
    """The graph with each op of a half type in float32, between casts."""
    tensors, names, nodes = dict(graph.tensors), Names([*graph.tensors, *graph.by_name]), list[Node]()
    wide: dict[str, str] = {}

    def twin(name: str) -> Tensor:
        tensor = Tensor(names.fresh(f"{name}.float32"), _FLOAT, tensors[name].shape)
        return tensors.setdefault(tensor.name, tensor)

    def cast(source: Tensor, result: Tensor) -> Node:
        return recoded(names.fresh(f"{result.name}.cast"), source, result, None)[0][0]

    def operand(name: str) -> str:
        if not name or not is_half((tensor := tensors[name]).dtype):
            return name
        if name not in wide:
            wide[name] = (copy := twin(name)).name
            if tensor.is_constant:
                tensors[copy.name] = replace(copy, data=Computed(lambda: tensor.read().astype(_FLOAT)))
            else:
                nodes.append(cast(tensor, copy))
        return wide[name]

    for node in graph.nodes:
        is_typed = "dtype" in node.attrs or node.op in ("Cast", "CastLike", "BitCast") or node.captures
        is_opaque = is_typed or node.traits.category == "control" or graph.native.function(node) is not None
        if is_opaque or not any(is_half(tensors[name].dtype) for name in node.reads):
            nodes.append(node)
            continue
        results = {name: twin(name) for name in node.writes if is_half(tensors[name].dtype)}
        outputs = tuple(results[name].name if name in results else name for name in node.outputs)
        nodes.append(replace(node, inputs=tuple(map(operand, node.inputs)), outputs=outputs))
        nodes += [cast(result, tensors[name]) for name, result in results.items()]
    used = {*graph.inputs, *graph.outputs, *(name for node in nodes for name in (*node.reads, *node.writes))}
    return replace(
        graph, nodes=tuple(nodes), tensors={name: t for name, t in tensors.items() if name in used}, basis=None
    )
