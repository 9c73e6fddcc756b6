"""Quantizing and dequantizing, in ordinary arithmetic."""

import numpy as np

from inspector.conversion.registry import Refusal, Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.formats.onnx.values import is_foreign
from inspector.graph import Node, Tensor


def _spread(b: OnnxBuilder, node: Node, x: Tensor, values: Tensor) -> Tensor:
    """A scale or a zero point, so that it broadcasts over x."""
    if values.is_fixed and values.size == 1 and b.rank(values) <= 1:
        return b.reshape(values, [])
    axis, block = b.axis(x, b.setting(node, "axis")), b.setting(node, "block_size")
    if not block:
        return b.reshape(values, [*b.dims(values), *[1] * (b.rank(x) - axis - 1)])
    if not isinstance(size := b.dims(x)[axis], int):
        raise Refusal("Its blocks lie along a dynamic axis.", "Give the shapes of the model's inputs.")
    return b.op("Gather", [values, np.arange(size) // block], axis=axis)


def _has_scales_by_channel(b: OnnxBuilder, node: Node) -> bool:
    weights = b.source.producers.get(node.inputs[1]) if node.op in ("Conv", "ConvTranspose", "Gemm") else None
    if weights is None or weights.op != "DequantizeLinear":
        return False
    scale = b.source.tensors[weights.inputs[1]]
    return not scale.is_fixed or scale.size > 1


@rule("DequantizeLinear")
def dequantize(node: Node, b: OnnxBuilder) -> Results:
    """(x - zero point) * scale."""
    (x, scale, zero), dtype = b.inputs(node, 3), b.output(node).dtype

    def in_arithmetic() -> Tensor:
        y = b.op("Cast", [x], to=np.float32)
        if zero:
            y = b.op("Sub", [y, _spread(b, node, x, b.op("Cast", [zero], to=np.float32))])
        wide = scale if scale.dtype == np.float32 else b.op("Cast", [scale], to=np.float32)
        y = b.op("Mul", [y, _spread(b, node, x, wide)])
        return y if dtype == np.float32 else b.op("Cast", [y], to=dtype)

    if b.opset < 13 and any(_has_scales_by_channel(b, reader) for reader in b.source.readers[node.outputs[0]]):
        b.explain(
            f"Opset {b.opset} has no scales by channel, so the next op's weights become floats. After a "
            "DequantizeLinear onnxruntime would quantize those anew, with one scale, so this one is decomposed."
        )
        return in_arithmetic()
    return lower(node, b, in_arithmetic)


@rule("QuantizeLinear")
def quantize(node: Node, b: OnnxBuilder) -> Results:
    """x / scale, rounded half to even, plus the zero point, and clipped to the type's range."""
    (x, scale, zero), dtype = b.inputs(node, 3), b.output(node).dtype

    def in_arithmetic() -> Tensor | None:
        if (
            dtype is None
            or is_foreign(dtype)
            or not x.dtype == scale.dtype == np.float32
            or node.attrs.get("precision")
        ):
            return None
        y = b.op("Round", [b.op("Div", [x, _spread(b, node, x, scale)])])
        if zero:
            y = b.op("Add", [y, _spread(b, node, x, b.op("Cast", [zero], to=np.float32))])
        return b.op("Cast", [b.op("Clip", [y], min=np.iinfo(dtype).min, max=np.iinfo(dtype).max)], to=dtype)

    return lower(node, b, in_arithmetic)
