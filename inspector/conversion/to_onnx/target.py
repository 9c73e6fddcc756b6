"""The target `onnx`."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

from inspector.base.errors import InputError
from inspector.conversion.registry import Registry
from inspector.conversion.target import Target, add_target
from inspector.conversion.to_onnx.batch import with_free_batch
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.operators import NEWEST_OPSET
from inspector.graph import Graph

OLDEST_OPSET = 11


@dataclass(frozen=True, kw_only=True)
class OnnxTarget(Target):
    """Standard ONNX operators at one opset, as in `inspector.convert(graph, to=OnnxTarget(opset=13))`."""

    format: ClassVar[str] = "onnx"
    example: ClassVar[str] = 'b.op("Mul", [{operand}, 2.0])'
    name: str = "onnx"
    description: str = "Standard ONNX operators, for onnxruntime, OpenCV 5 and other runtimes."
    opset: int = 17

    def __post_init__(self) -> None:
        if not isinstance(self.opset, Integral) or not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise InputError(f"Opset {self.opset!r} cannot be written. Choose from {OLDEST_OPSET} to {NEWEST_OPSET}.")

    def shaped(self, graph: Graph) -> Graph:
        if graph.format == "onnx":
            raise InputError(f"{graph.title} is an ONNX model already. Choose a Caffe target, such as 'caffe'.")
        return with_free_batch(graph)

    def builder(self, source: Graph, rules: Registry) -> OnnxBuilder:
        return OnnxBuilder(source, rules, self.opset)


add_target(OnnxTarget())
