"""Elementwise arithmetic and comparisons."""

from functools import reduce

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.graph import Node, Tensor


@rule("Neg")
def negate(node: Node, b: OnnxBuilder) -> Results:
    """x times -1."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Mul", [x, -1]), lambda: b.op("Sub", [0, x]))


@rule("Abs")
def absolute(node: Node, b: OnnxBuilder) -> Results:
    """Relu(x) + Relu(-x)."""
    (x,) = b.inputs(node)

    def from_relus() -> Tensor:
        return x if x.dtype.kind == "u" else b.op("Add", [b.op("Relu", [x]), b.op("Relu", [b.op("Neg", [x])])])

    return lower(node, b, from_relus)


@rule("Sub")
def subtract(node: Node, b: OnnxBuilder) -> Results:
    """The first operand plus the negative of the second."""
    x, y = b.inputs(node)
    return lower(node, b, lambda: b.op("Add", [x, b.op("Neg", [y])]) if _is_float(y) else None)


@rule("Div")
def divide(node: Node, b: OnnxBuilder) -> Results:
    """The first operand times the reciprocal of the second."""
    x, y = b.inputs(node)
    return lower(node, b, lambda: b.op("Mul", [x, b.op("Reciprocal", [y])]) if _is_float(y) else None)


@rule("Reciprocal")
def reciprocal(node: Node, b: OnnxBuilder) -> Results:
    """1 / x."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Div", [1, x]), lambda: b.op("Pow", [x, Tensor.of(-1, x.dtype)]))


@rule("Sqrt")
def square_root(node: Node, b: OnnxBuilder) -> Results:
    """x to the power of one half."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Pow", [x, Tensor.of(0.5, x.dtype)]))


def _is_float(x: Tensor) -> bool:
    return x.dtype is not None and x.dtype.kind == "f"


@rule("Pow")
def power(node: Node, b: OnnxBuilder) -> Results:
    """x to the power of y."""
    x, y = b.inputs(node)

    def in_one_type() -> Tensor | None:
        """Before opset 12 the exponent has the type of the base."""
        is_exact = _is_float(x) and (not _is_float(y) or np.can_cast(y.dtype, x.dtype))
        return b.op("Pow", [x, b.op("Cast", [y], to=x.dtype)]) if is_exact and x.dtype != y.dtype else None

    def by_multiplying() -> Tensor | None:
        """The exponent is small and constant, so products or a root give the power."""
        if not y.is_constant or y.size != 1 or b.rank(y) > b.rank(x):
            return None
        exponent = y.read().item()
        if abs(exponent) not in (0.5, 1, 2, 3, 4) or (exponent < 1 and not _is_float(x)):
            return None
        if abs(exponent) == 0.5:
            # Unlike the root, the power of minus infinity is infinity. The Max changes no sign of a finite value.
            lowest = float(np.finfo(x.dtype).min)
            result = b.op("Sqrt", [b.first(lambda: b.op("Max", [x, b.op("Sub", [lowest, x])]), lambda: x)])
        else:
            result = reduce(lambda total, factor: b.op("Mul", [total, factor]), [x] * int(abs(exponent)))
        return b.op("Reciprocal", [result]) if exponent < 0 else result

    return lower(node, b, in_one_type, by_multiplying)


@rule("Expm1", "Log1p")
def near_one(node: Node, b: OnnxBuilder) -> Results:
    """The plain formula, corrected by how far its intermediate result near 1 was rounded."""
    (x,) = b.inputs(node)

    def corrected() -> Tensor | None:
        if x.dtype == np.float16:  # It is computed in a wider type.
            return None
        u = b.op("Exp", [x]) if node.op == "Expm1" else b.op("Add", [x, 1])
        less_one, logarithm = b.op("Sub", [u, 1]), b.op("Log", [u])
        plain, rounded = (less_one, logarithm) if node.op == "Expm1" else (logarithm, less_one)
        near = b.op("Where", [b.op("Equal", [u, 1]), x, b.op("Mul", [plain, b.op("Div", [x, rounded])])])
        return b.op("Where", [b.op("Less", [b.op("Abs", [x]), 0.5]), near, plain])

    return lower(node, b, corrected)


@rule("Sum", "Mean")
def total(node: Node, b: OnnxBuilder) -> Results:
    """The operands are added two at a time."""
    terms = b.inputs(node)

    def by_adding() -> Tensor:
        result: Tensor = reduce(lambda x, y: b.op("Add", [x, y]), terms)
        return b.op("Div", [result, len(terms)]) if node.op == "Mean" else result

    return lower(node, b, by_adding)


@rule("Max", "Min")
def extreme(node: Node, b: OnnxBuilder) -> Results:
    """The largest or the smallest of the operands."""
    operands = b.inputs(node)

    def as_a_clip() -> Tensor | None:
        """With one constant bound, it is a Clip."""
        x, bound = sorted(operands, key=lambda operand: operand.is_constant) if len(operands) == 2 else (None, None)
        if x is None or bound is None or not bound.is_constant or bound.size != 1 or b.rank(bound) > b.rank(x):
            return None
        low, high = (-np.inf, np.inf) if _is_float(x) else (None, None)
        value = bound.read().item()
        return b.op("Clip", [x], min=value, max=high) if node.op == "Max" else b.op("Clip", [x], min=low, max=value)

    def by_comparing() -> Tensor | None:
        """A comparison chooses between the operands, two at a time, and keeps a NaN."""
        if operands[0].dtype == np.uint64:  # onnxruntime has no Where for it.
            return None

        def choose(x: Tensor, y: Tensor) -> Tensor:
            wins = b.op("Greater" if node.op == "Max" else "Less", [y, x])
            if _is_float(y) and not y.is_constant:
                wins = b.op("Or", [wins, b.op("IsNaN", [y])])
            return b.op("Where", [wins, y, x])

        return reduce(choose, operands)

    return lower(node, b, as_a_clip, by_comparing)


@rule("Greater", "Less")
def compare(node: Node, b: OnnxBuilder) -> Results:
    """The opposite comparison, with the operands swapped."""
    x, y = b.inputs(node)
    return lower(node, b, lambda: b.op("Less" if node.op == "Greater" else "Greater", [y, x]))


@rule("And", "Not", "Or", "Xor")
def logic(node: Node, b: OnnxBuilder) -> Results:
    """The truth values are taken as 0 and 1, and a comparison gives the result."""

    def on_numbers() -> Tensor:
        x, *others = (b.op("Cast", [truths], to=np.float32) for truths in b.inputs(node))
        if node.op == "Not":
            return b.op("Less", [x, 0.5])
        total = b.op("Add", [x, *others])
        return b.op("Equal", [total, 1]) if node.op == "Xor" else b.op("Greater", [total, 0.5 + (node.op == "And")])

    return lower(node, b, on_numbers)


@rule("IsNaN")
def is_nan(node: Node, b: OnnxBuilder) -> Results:
    """Only NaN differs from itself."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Not", [b.op("Equal", [x, x])]))


@rule("CastLike")
def cast_like(node: Node, b: OnnxBuilder) -> Results:
    """The other operand's type is known, so it is a Cast."""
    x, dtype = b.value(node.inputs[0]), b.output(node).dtype
    opset = b.source.native.opsets[""]
    return lower(node, b, lambda: None if dtype is None else b.op("Cast", [x], opset=opset, to=dtype, **node.attrs))


@rule("Mod")
def modulo(node: Node, b: OnnxBuilder) -> Results:
    """The remainder of the division."""
    x, y = b.inputs(node)

    def from_the_truncated_remainder() -> Tensor | None:
        """The remainder with the sign of the dividend, plus the divisor where their signs differ."""
        if b.setting(node, "fmod") or not _is_float(x):
            return None
        rest = b.op("Mod", [x, y], fmod=1)
        differs = b.op("Less", [b.op("Mul", [b.op("Sign", [rest]), b.op("Sign", [y])]), 0])
        return b.op("Where", [differs, b.op("Add", [rest, y]), rest])

    return lower(node, b, from_the_truncated_remainder)


@rule("BitwiseNot")
def bitwise_not(node: Node, b: OnnxBuilder) -> Results:
    """x is subtracted from the number that has every bit set."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Sub", [Tensor.of(~np.zeros((), x.dtype)), x]))
