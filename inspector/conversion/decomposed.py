"""What the rules of every format share for onnxruntime's contrib ops and those of ai.onnx.ml."""

from inspector.base.text import first_paragraph
from inspector.conversion.builder import Builder
from inspector.conversion.registry import Refusal
from inspector.formats.onnx import contrib
from inspector.formats.onnx.decomposition import decompose
from inspector.graph import Node, Tensor


def in_standard_ops(node: Node, b: Builder, *, keep_quantized: bool = False) -> list[Tensor | None]:
    """Convert the standard ops that define the op."""
    used = [name for name in node.writes if b.is_used(name)] or node.writes[:1]
    try:
        parts = decompose(b.source, node, used, keep_quantized=keep_quantized)
    except contrib.NotCovered as error:
        raise Refusal(error.reason, error.way_out) from error
    operands = {name: parts.held.get(name) or b.value(name) for name in parts.body.inputs}
    values = dict(zip(parts.body.outputs, b.inline(parts.body, operands), strict=True))
    b.explain(first_paragraph(contrib.DEFINITIONS[node.domain, node.op].function.__doc__ or ""))
    if parts.approximation:
        b.emulate(parts.approximation[0])
        b.expect_error(parts.approximation[1])
    return [values.get(name) for name in parts.results]
