"""onnxruntime's contrib ops and some of ai.onnx.ml, each defined once in standard ops.

Shapes, types, schemas and the rules to every target all come from these definitions.
"""

from inspector.formats.onnx.contrib import attention, fused, ml, normalization, quantized  # noqa: F401
from inspector.formats.onnx.contrib.definition import DEFINITIONS, OPSET, Definition, Function, NotCovered

__all__ = ["DEFINITIONS", "OPSET", "Definition", "Function", "NotCovered"]
