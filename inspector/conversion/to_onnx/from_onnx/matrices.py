"""Products of matrices, and attention."""

import math

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.idioms import affine, transposed
from inspector.conversion.to_onnx.sizes import Extent, product
from inspector.graph import Node, Tensor


@rule("Gemm")
def gemm(node: Node, b: OnnxBuilder) -> Results:
    """alpha times the product of two matrices, plus beta times a third."""
    (x, y, bias), attrs = b.inputs(node, 3), b.attrs(node)

    def as_matmul() -> Tensor:
        """It is a MatMul and an Add."""
        axes = list(range(b.rank(x)))
        left = transposed(b, x, axes[:-2] + axes[-2:][::-1]) if attrs["transA"] else x
        right = transposed(b, y, [1, 0]) if attrs["transB"] else y
        result = affine(b, b.op("MatMul", [left, right], main=True), attrs["alpha"])
        return b.op("Add", [result, affine(b, bias, attrs["beta"])]) if bias and attrs["beta"] else result

    return lower(node, b, as_matmul)


@rule("MatMul")
def matmul(node: Node, b: OnnxBuilder) -> Results:
    """A product of matrices."""
    x, y = b.inputs(node)

    def as_gemm() -> Tensor | None:
        """The second operand is one matrix, so the rows of the first make a Gemm with it."""
        if b.rank(y) != 2 or x.dtype.kind != "f":
            return None
        rows = b.op("Gemm", [b.reshape(x, [-1, b.dims(y)[0]]), y], main=True)
        return b.reshape(rows, [*b.dims(x)[:-1], b.dims(y)[1]])

    def as_convolution() -> Tensor | None:
        """The second operand is a weight, so each row of the first goes through a 1×1 convolution."""
        if b.rank(y) != 2 or not b.is_weight(y) or x.dtype.kind != "f":
            return None
        inner, outer = y.dims
        kernel = b.reshape(transposed(b, y, [1, 0]), [outer, inner, 1, 1])
        rows = b.op("Conv", [b.reshape(x, [-1, inner, 1, 1]), kernel], kernel_shape=[1, 1], main=True)
        return b.reshape(rows, [*b.dims(x)[:-1], outer])

    return lower(node, b, as_gemm, as_convolution)


def _labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """An Einsum's label for each axis of each operand, and of the result. Those of an ellipsis are digits."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms.split(","), ranks, strict=True)]

    def spelled(term: str, count: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(map(str, range(count, 0, -1)) if ellipsis else ()), *after]

    if not arrow:
        result = "..." + "".join(sorted(label for label in terms if label.isalpha() and terms.count(label) == 1))
    return list(map(spelled, terms.split(","), spare)), spelled(result, max(spare))


@rule("Einsum")
def einsum(node: Node, b: OnnxBuilder) -> Results:
    """The operands are multiplied two at a time, each pair as one MatMul between Transposes and Reshapes."""
    operands = b.inputs(node)

    def arranged(x: Tensor, own: list[str], order: list[str]) -> Tensor:
        """x with its axes in this order, and summed over the others."""
        if summed := [axis for axis, label in enumerate(own) if label not in order]:
            x = b.op("ReduceSum", [x], axes=summed, keepdims=0)
        kept = [label for label in own if label in order]
        return transposed(b, x, [kept.index(label) for label in order])

    def decomposed() -> Tensor | None:
        terms, wanted = _labels(node.attrs["equation"], [b.rank(x) for x in operands])
        if any(len(set(term)) < len(term) for term in terms):
            return None
        x, left = operands[0], terms[0]
        for index, (y, right) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
            later = {label for term in (wanted, *terms[index:]) for label in term}
            batch = [label for label in left if label in right and label in later]
            inner = [label for label in left if label in right and label not in later]
            rows = [label for label in left if label not in right and label in later]
            columns = [label for label in right if label not in left and label in later]
            x, y = arranged(x, left, batch + rows + inner), arranged(y, right, batch + inner + columns)
            xs, ys, start = b.dims(x), b.dims(y), len(batch)
            heights, widths = xs[start : start + len(rows)], ys[start + len(inner) :]
            depth: Extent = product(xs[start + len(rows) :])
            x = x if len(rows) == len(inner) == 1 else b.reshape(x, [*xs[:start], product(heights), depth])
            y = y if len(columns) == len(inner) == 1 else b.reshape(y, [*ys[:start], depth, product(widths)])
            x, left = b.op("MatMul", [x, y], main=True), batch + rows + columns
            if not len(rows) == len(columns) == 1:
                x = b.reshape(x, [*b.dims(x)[:start], *heights, *widths])
        return arranged(x, left, wanted)

    return lower(node, b, decomposed)


@rule("Attention")
def attention(node: Node, b: OnnxBuilder) -> Results:
    """softmax(Q·Kᵀ * scale)·V. With a mask, a cache or grouped heads, it is decomposed as ONNX defines it."""
    (q, k, v, *others), attrs = b.inputs(node), b.attrs(node)

    def unmasked() -> Tensor | None:
        has_extras = any(attrs.get(name) for name in ("is_causal", "softcap", "softmax_precision"))
        has_window = max(attrs.get("left_window_size", -1), attrs.get("right_window_size", -1)) >= 0
        if any(others) or has_extras or has_window or len(node.writes) > 1 or q.dtype != np.float32 or b.rank(q) != 4:
            return None
        (_, heads, _, width), key_heads = b.dims(q), b.dims(k)[1]
        if not isinstance(width, int) or not isinstance(heads, int) or heads != key_heads:
            return None
        scaled = affine(b, q, attrs.get("scale", 1 / math.sqrt(width)))
        scores = b.op("MatMul", [scaled, transposed(b, k, [0, 1, 3, 2])])
        return b.op("MatMul", [b.op("Softmax", [scores], axis=3), v])

    return lower(node, b, unmasked)
