"""The rules from ONNX to ONNX, by op family. Importing a family declares its rules."""

from inspector.conversion.to_onnx.from_onnx import (  # noqa: F401
    activations,
    arithmetic,
    contrib,
    lowering,
    matrices,
    normalization,
    quantization,
    reductions,
    sampling,
    shaping,
    windows,
)
from inspector.conversion.to_onnx.from_onnx.lowering import lower

__all__ = ["lower"]
