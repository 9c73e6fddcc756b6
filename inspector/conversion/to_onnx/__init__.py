"""Caffe to ONNX: the target, its builder, and the rules, by family. Importing a family declares its rules."""

from inspector.conversion.to_onnx import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    detection,
    losses,
    normalization,
    pooling,
    priors,
    recurrent,
    regions,
    resizing,
    shaping,
)
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.sizes import Size
from inspector.conversion.to_onnx.target import OnnxTarget

__all__ = ["OnnxBuilder", "OnnxTarget", "Size"]
