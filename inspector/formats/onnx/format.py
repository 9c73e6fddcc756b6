"""ONNX as a Format."""

from pathlib import Path

from onnx import checker, shape_inference

from inspector.base.errors import InputError
from inspector.formats import onnx
from inspector.formats.onnx import editing
from inspector.formats.onnx.attrs import Attributes
from inspector.formats.onnx.body import captures_of
from inspector.formats.onnx.dequantizing import dequantized, fence, recoded
from inspector.formats.onnx.meanings import meaning
from inspector.formats.onnx.opsets import upgraded
from inspector.formats.onnx.traits import TRAITS
from inspector.graph import Format, Node


class OnnxFormat(Format):
    name, title, suffixes = "onnx", "ONNX", (".onnx",)
    traits = TRAITS
    runtimes = ("onnxruntime", "reference")
    rounding_runtime = "onnxruntime-rounding"
    usual_source = "caffe"

    read = staticmethod(onnx.read)
    write = staticmethod(onnx.write)
    with_shapes = staticmethod(onnx.with_shapes)
    with_given_shapes = staticmethod(editing.with_given_shapes)
    with_attribute = staticmethod(editing.with_attribute)
    with_weights = staticmethod(editing.with_weights)
    with_input_renamed = staticmethod(editing.with_input_renamed)
    meaning = staticmethod(meaning)
    bodies = staticmethod(onnx.bodies)
    is_expandable = staticmethod(onnx.is_expandable)
    expand = staticmethod(onnx.expand)
    upgraded = staticmethod(upgraded)
    version = staticmethod(onnx.opset)
    dequantized = staticmethod(dequantized)
    fence = staticmethod(fence)
    recoded = staticmethod(recoded)
    node_text = staticmethod(onnx.node_text)

    def captures(self, node: Node) -> tuple[str, ...]:
        return captures_of(node.attrs) if isinstance(node.attrs, Attributes) else node.captures

    def validate(self, path: Path) -> None:
        try:
            checker.check_model(path, full_check=True)
        except (checker.ValidationError, shape_inference.InferenceError) as error:
            raise InputError(f"ONNX's checker says: {error}") from error
