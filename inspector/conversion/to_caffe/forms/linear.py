"""Matrix products, whichever side is a constant."""

import math
from typing import Any

import numpy as np

from inspector.base.text import bytes_text
from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import add, multiply
from inspector.conversion.to_caffe.forms.layout import expand, folded, reshape
from inspector.conversion.to_caffe.forms.reduction import total
from inspector.conversion.to_caffe.forms.transposition import transpose
from inspector.graph import Tensor

_MOST_PRODUCTS = 2**21


def dense(b: CaffeBuilder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight with two axes. That is how InnerProduct stores it."""
    outputs = weight.dims[0]
    if x.is_constant or not weight.is_constant:
        result = matmul(b, x, transpose(b, weight))
        return add(b, result, bias) if bias else result
    blobs = [weight]
    if bias and bias.is_constant and bias.size == math.prod(bias.dims[-1:]) and len(bias.dims) <= len(x.dims):
        blobs.append(expand(b, reshape(b, bias, [bias.size]), [outputs]))
        bias = None
    rows = x if len(x.dims) > 1 else reshape(b, x, [1, x.size])
    fields: dict[str, Any] = {"axis": len(rows.dims) - 1} if len(rows.dims) > 2 else {}
    result = b.layer("InnerProduct", [rows], blobs, num_output=outputs, bias_term=len(blobs) > 1, main=True, **fields)
    result = reshape(b, result, [*x.dims[:-1], outputs])
    return add(b, result, bias) if bias else result


def matmul(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """`np.matmul`."""
    batch = np.broadcast_shapes(x.dims[:-2], y.dims[:-2])
    dims = (*batch, *x.dims[-2:-1], *(y.dims[-1:] if len(y.dims) > 1 else ()))
    if x.is_constant and y.is_constant:
        return folded(np.matmul, [x, y], dims)
    count, depth = math.prod(batch), x.dims[-1]
    rows, columns = math.prod(x.dims[-2:-1]), y.dims[-1] if len(y.dims) > 1 else 1
    if y.is_constant and y.size == depth * columns:
        return reshape(b, dense(b, x, transpose(b, reshape(b, y, [depth, columns]))), dims)

    def stacked(operand: Tensor, matrix: tuple[int, int], view: tuple[int, ...]) -> Tensor:
        if operand.size < count * math.prod(matrix):
            operand = expand(b, reshape(b, operand, (*operand.dims[:-2], *matrix)), (*batch, *matrix))
        return reshape(b, operand, view)

    def convolution() -> Tensor:
        """A constant on the left mixes the rows of the other side, as a 1×1 convolution mixes channels."""
        groups = 1 if x.size == rows * depth else count
        weight = reshape(b, x, [rows, depth, 1, 1]) if groups == 1 else _repeated(x, batch, [count * rows, depth, 1, 1])
        image = stacked(y, (depth, columns), (count // groups, groups * depth, columns, 1))
        fields: dict[str, Any] = {"num_output": groups * rows, "bias_term": False, "kernel_size": 1, "group": groups}
        return b.layer("Convolution", [image], [weight], main=True, **fields)

    def matmul_layer() -> Tensor:
        b.need("MatMul")
        if len(x.dims) == len(y.dims) > 1 and x.dims[:-2] == y.dims[:-2]:
            return b.layer("MatMul", [x, y])
        left = stacked(x, (rows, depth), (count, rows, depth))
        return b.layer("MatMul", [left, stacked(y, (depth, columns), (count, depth, columns))])

    def every_product_summed() -> Tensor:
        if b.target.keeps_batch and (needed := count * rows * depth * columns) > _MOST_PRODUCTS:
            raise Refusal(
                f"{b.target.name} has no layer that multiplies two computed matrices. The stand-in would hold "
                f"{needed:,} products at once, and is used for at most {_MOST_PRODUCTS:,} on an accelerator.",
                "Give the chip's toolchain an ONNX model instead, or cut the model before this op.",
            )
        copies = expand(
            b, b.computed(stacked(y, (depth, columns), (count, 1, depth, columns))), [count, rows, depth, columns]
        )
        products = multiply(b, copies, stacked(x, (rows, depth), (count, rows, depth, 1)))
        b.explain(
            "No layer multiplies two computed matrices, so every pair of elements is multiplied and the products are "
            f"summed. They take {bytes_text(2 * products.nbytes)} while the net runs."
        )
        return total(b, products, [2])

    return reshape(b, convolution() if x.is_constant else b.first(matmul_layer, every_product_summed), dims)


def _repeated(matrices: Tensor, batch: tuple[int, ...], dims: list[int]) -> Tensor:
    return matrices.derive(lambda values: np.broadcast_to(values, (*batch, *matrices.dims[-2:])), dims)
