"""Caffe to ONNX: the target, its builder, and a rule for each layer, by family."""

from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.sizes import Size
from inspector.conversion.to_onnx.target import OnnxTarget

__all__ = ["OnnxBuilder", "OnnxTarget", "Size"]
