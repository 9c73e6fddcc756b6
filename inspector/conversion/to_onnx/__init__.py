"""To ONNX: the target, its builder, and the rules, which importing `from_onnx` and `from_caffe` declares."""

from inspector.conversion.target import Limit
from inspector.conversion.to_onnx import from_onnx, halves, targets  # noqa: F401
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.known_faults import KnownFault, Repair
from inspector.conversion.to_onnx.sizes import Size
from inspector.conversion.to_onnx.target import ONNX, OnnxTarget

__all__ = ["ONNX", "KnownFault", "Limit", "OnnxBuilder", "OnnxTarget", "Repair", "Size"]
