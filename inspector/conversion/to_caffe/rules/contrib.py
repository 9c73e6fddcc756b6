"""onnxruntime's contrib ops and those of ai.onnx.ml."""

from inspector.conversion.decomposed import in_standard_ops
from inspector.conversion.registry import Results, builtin
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.formats.onnx.contrib import DEFINITIONS
from inspector.graph import Node


def contrib_op(node: Node, b: CaffeBuilder) -> Results:
    """It is decomposed into standard ops, and those are converted."""
    return in_standard_ops(node, b)


for domain, op in DEFINITIONS:
    builtin(op, to="caffe", domain=domain)(contrib_op)
