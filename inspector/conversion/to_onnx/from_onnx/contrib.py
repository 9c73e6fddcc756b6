"""onnxruntime's contrib ops and those of ai.onnx.ml, back to standard ops."""

from inspector.conversion.decomposed import in_standard_ops
from inspector.conversion.registry import Refusal, Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import any_op, rule
from inspector.formats.onnx.contrib import DEFINITIONS
from inspector.graph import Node


def contrib_op(node: Node, b: OnnxBuilder) -> Results:
    """It is decomposed into standard ops, unless the target lists it among its own."""
    if b.source.native.function(node) is not None:
        return any_op(node, b)

    def as_it_is() -> Results:
        return any_op(node, b)

    def decomposed() -> Results:
        return in_standard_ops(node, b, keep_quantized=True)

    if node.domain and b.target.has(node.op, node.domain):
        return b.first(as_it_is, decomposed)
    if not node.domain or b.target.is_restricted or b.target.runtime:
        return decomposed()
    mark = b.draft.mark()
    try:
        return decomposed()
    except Refusal as refusal:  # Like any other custom op, it may stay.
        b.draft.roll_back(mark)
        b.note(f"{node.name} ({node.op}) is not decomposed. {refusal.reason}")
        return as_it_is()


for domain, op in DEFINITIONS:
    rule(op, domain=domain)(contrib_op)
