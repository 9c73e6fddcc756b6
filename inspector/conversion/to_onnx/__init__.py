"""To ONNX: the target, its builder, Caffe's rules by family, and `from_onnx`. Importing rules declares them."""

from inspector.conversion.target import Limit
from inspector.conversion.to_onnx import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    decoders,
    detection,
    from_onnx,
    halves,
    losses,
    normalization,
    pooling,
    priors,
    proposals,
    recurrent,
    regions,
    resizing,
    shaping,
    targets,
    yolo,
)
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.known_faults import KnownFault, Repair
from inspector.conversion.to_onnx.sizes import Size
from inspector.conversion.to_onnx.target import ONNX, OnnxTarget

__all__ = ["ONNX", "KnownFault", "Limit", "OnnxBuilder", "OnnxTarget", "Repair", "Size"]
