"""Comparisons, truth values, Where and Cast. In Caffe a truth value is a float, 0 or 1."""

import math

import ml_dtypes
import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT_MAX
from inspector.conversion.to_caffe.forms import logic
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    affine,
    clip,
    maximum,
    multiply,
    negate,
    subtract,
)
from inspector.conversion.to_caffe.forms.division import leading_bits
from inspector.conversion.to_caffe.forms.layout import expand
from inspector.conversion.to_caffe.rules.support import is_float, rule, source_type, unsupported
from inspector.graph import Node, Tensor


@rule("Greater", "Less")
def strictly(node: Node, b: CaffeBuilder) -> Tensor:
    """Threshold gives 1 where its bottom is above a number. Two tensors are compared by their difference."""
    x, y = b.inputs(node)
    return logic.greater(b, x, y) if node.op == "Greater" else logic.greater(b, y, x)


@rule("GreaterOrEqual", "LessOrEqual")
def or_equal(node: Node, b: CaffeBuilder) -> Tensor:
    """The opposite of the strict comparison, except where an operand is NaN."""
    x, y = b.inputs(node) if node.op == "GreaterOrEqual" else reversed(b.inputs(node))
    return logic.greater_or_equal(b, x, y, nan=is_float(b, node.inputs[0]))


@rule("Equal")
def equal(node: Node, b: CaffeBuilder) -> Tensor:
    """The size of the difference is not above 0, and neither operand is NaN."""
    x, y = b.inputs(node)
    return logic.equal(b, x, y, nan=is_float(b, node.inputs[0]))


@rule("Not")
def not_(node: Node, b: CaffeBuilder) -> Tensor:
    """1 - x."""
    return logic.logical_not(b, *b.inputs(node))


@rule("And", "Or", "Xor")
def connective(node: Node, b: CaffeBuilder) -> Tensor:
    """On 0 and 1, And is the product, Or the maximum, and Xor the size of the difference."""
    x, y = b.inputs(node)
    if node.op == "And":
        return multiply(b, x, y)
    return maximum(b, x, y, nan=False) if node.op == "Or" else absolute(b, subtract(b, x, y))


@rule("IsNaN")
def is_nan(node: Node, b: CaffeBuilder) -> Tensor:
    """Only NaN has a size that is not above -1."""
    return logic.logical_not(b, logic.is_number(b, *b.inputs(node)))


@rule("IsInf")
def is_inf(node: Node, b: CaffeBuilder) -> Tensor:
    """Only infinity is above the largest float."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    if attrs["detect_positive"] == attrs["detect_negative"]:
        return logic.above(b, absolute(b, x), FLOAT_MAX if attrs["detect_positive"] else math.inf)
    return logic.above(b, x if attrs["detect_positive"] else negate(b, x), FLOAT_MAX)


@rule("Where")
def where(node: Node, b: CaffeBuilder) -> Tensor:
    """It copies the chosen values. Multiplying by a mask would keep the NaN that models use Where to discard."""
    condition, x, y = b.inputs(node)
    if not is_float(b, node.outputs[0]):
        b.explain("Integers and truth values are finite, so here the condition can multiply them.")
        return expand(b, logic.blend(b, condition, x, y), b.output(node).dims)
    return logic.select(b, condition, x, y)


@rule("Cast", "CastLike")
def cast(node: Node, b: CaffeBuilder) -> Tensor:
    """Every Caffe blob is float32, so a cast needs layers only where it changes values."""
    x = b.value(node.inputs[0])
    old, new = source_type(b, node.inputs[0]), source_type(b, node.outputs[0])
    if new == old or old == np.bool_ or new in (np.float32, np.float64):
        return x
    if new == np.bool_:
        return logic.logical_not(b, logic.equal(b, x, 0, nan=is_float(b, node.inputs[0])))
    if is_float(b, node.outputs[0]):
        return _to_short_float(node, b, x, new)
    if is_float(b, node.inputs[0]) and ml_dtypes.iinfo(new).bits >= 8:
        # Forms count on integers being finite: a Where multiplies those that it discards by 0.
        bounds = ml_dtypes.iinfo(new)
        return logic.truncate(b, clip(b, x, float(bounds.min), float(bounds.max), keep_nan=False))
    if is_float(b, node.inputs[0]) or not _holds(new, old):
        raise unsupported("to", new.name, f"which wraps some {old} values around", "Clip them, and keep a wider type.")
    return x


def _holds(new: np.dtype, old: np.dtype) -> bool:
    """int32 holds every integer that float32 can."""
    inner, outer = ml_dtypes.iinfo(old), ml_dtypes.iinfo(new)
    return outer.min <= max(inner.min, -(2**31)) and outer.max >= min(inner.max, 2**31 - 1)


def _to_short_float(node: Node, b: CaffeBuilder, x: Tensor, new: np.dtype) -> Tensor:
    def rounded_to_float16() -> Tensor:
        if new != np.float16:
            raise Refusal(f"No layers round to {new}.")
        b.explain("The value is cut to 11 bits, or to steps of 2^-24 if it is small, and overflows as float16 does.")
        held = clip(b, x, -(2.0**17), 2.0**17)
        is_normal = logic.above(b, absolute(b, held), 2.0**-14)
        rounded = logic.blend(b, is_normal, leading_bits(b, held, 11), logic.round_small(b, held, 2.0**-24))
        # What float16 cannot hold overflows float32 at this scale, and stays infinite.
        return affine(b, affine(b, rounded, 2.0**112), 2.0**-112)

    def left_in_float32() -> Tensor:
        """bfloat16 has the range of float32, so going on without it only adds precision."""
        is_round_trip = any(reader.op == "Cast" for reader in b.source.readers[node.outputs[0]])
        if new != ml_dtypes.bfloat16 or is_round_trip:
            reason = f"and the layers of {b.target.name} cannot round to that"
            raise unsupported("to", new.name, reason, "Export the model in float32.")
        b.explain(f"Caffe goes on in float32, which is more precise than {new}.")
        return x

    return b.first(rounded_to_float16, left_in_float32)
