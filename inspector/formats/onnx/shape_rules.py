"""Result shapes where ONNX's own inference knows less than we do, or disagrees with the runtimes.

A rule takes the node, its operands and the shape that ONNX found for the first result, and returns a better one.
"""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from inspector.base import limits
from inspector.base.text import shape_text
from inspector.formats.onnx.folding import small_value
from inspector.formats.onnx.kernels import slice_of
from inspector.formats.onnx.sizes import known_sizes
from inspector.graph import Dim, Node, Shape
from inspector.graph.sizes import differ, quotient

_SLICE_OPERANDS = ("starts", "ends", "axes", "steps")


class Impossible(Exception):
    """The op cannot run on operands of these shapes."""


def _reshape(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    source, wanted = x[0].shape, known_sizes(x[1]) if len(x) > 1 else None
    if wanted is None:
        return found
    if not node.attrs.get("allowzero"):
        wanted = [(source[at] if at < len(source or ()) else None) if n == 0 else n for at, n in enumerate(wanted)]
    shape = list(wanted)
    if -1 in wanted:
        at = wanted.index(-1)
        shape[at] = None if source is None else quotient(source, wanted[:at] + wanted[at + 1 :])
    is_settled = x[0].is_fixed and all(isinstance(size, int) for size in wanted)
    if is_settled and (None in shape or math.prod(shape) != x[0].size):  # type: ignore[arg-type]
        raise Impossible(f"It cannot reshape {shape_text(source)} to {shape_text(wanted)}.")
    return tuple(shape)


def _flatten(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    source, axis = x[0].shape, node.attrs.get("axis", 1)
    return found if source is None or x[0].is_fixed else (quotient(source[:axis]), quotient(source[axis:]))


def _expand(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    if x[1].is_constant or x[0].shape is None or (wanted := known_sizes(x[1])) is None:
        return found
    pairs = zip_longest(reversed(x[0].shape), reversed(wanted), fillvalue=1)
    return tuple(reversed([_broadcast(a, b) for a, b in pairs]))


def _broadcast(a: Dim, b: Dim) -> Dim:
    if a == 1 or a == b:
        return b
    if b == 1 or isinstance(a, int):
        return a
    return b if isinstance(b, int) else None


def _constant_of_shape(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    return found if x[0].is_constant or (wanted := known_sizes(x[0])) is None else tuple(wanted)


def _range(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """ONNX does not count in half precision, and its count of a vast range overflows to 0."""
    if all(small_value(tensor) is not None for tensor in x):
        first, last, delta = (float(tensor.read().flat[0]) for tensor in x)
        length = max(math.ceil((last - first) / delta), 0)
        return (length,) if found == (None,) or length > limits.MAX_ELEMENTS else found
    start, limit, step = map(known_sizes, x)
    return (limit[0],) if start == [0] and step == [1] and limit and isinstance(limit[0], str) else found


def _tile(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    repeats = known_sizes(x[1])
    if x[0].shape is None or repeats is None or len(repeats) != len(x[0].shape):
        return found
    return tuple(quotient(pair) for pair in zip(x[0].shape, repeats, strict=True))


def _slice(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    settings = {name: known_sizes(tensor) for name, tensor in zip(_SLICE_OPERANDS, x[1:], strict=False) if tensor}
    settings |= node.attrs
    starts, ends = settings.get("starts"), settings.get("ends")
    if x[0].shape is None or starts is None or ends is None:
        return found
    axes, steps = settings.get("axes", list(range(len(starts)))), settings.get("steps", [1] * len(starts))
    shape = list(x[0].shape)
    if axes is None or steps is None or not all(isinstance(a, int) and -len(shape) <= a < len(shape) for a in axes):
        return found
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        assert isinstance(axis, int)
        shape[axis] = _sliced(shape[axis], start, end, step)
    return tuple(shape)


def _sliced(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and step:
        return len(range(size)[slice_of(start, end, step, size)])
    if (start, step) != (0, 1):
        return None
    if isinstance(end, str):
        # A table cut to a named length, as position embeddings are, is taken to be long enough. No dynamic axis is.
        return end if size == end or (isinstance(size, int) and size > 1) else None
    return size if isinstance(end, int) and end >= 2**31 - 1 else None


def _pad(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    source, pads = x[0].shape, known_sizes(x[1]) if len(x) > 1 else None
    if source is None or pads is None or x[1].is_constant or len(pads) != 2 * len(source) or any(x[3:]):
        return found
    return tuple(size if pads[at] == pads[at + len(source)] == 0 else None for at, size in enumerate(source))


def _resize(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    source = x[0].shape
    if source is None or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return found
    axes = node.attrs.get("axes", range(len(source)))
    if not all(-len(source) <= axis < len(source) for axis in axes):
        return found
    sizes = known_sizes(x[3]) if len(x) > 3 else None
    if not sizes:
        scales = node.attrs.get("scales") if len(x) == 1 else small_value(x[min(len(x) - 1, 2)])
        if scales is None or np.shape(scales) != (len(axes),) or not np.isfinite(scales).all():
            return found
        sizes = [_scaled(source[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    shape = list(source)
    for axis, size in zip(axes, sizes, strict=False):
        shape[axis] = size
    return tuple(shape)


def _scaled(size: Dim, scale: float) -> Dim:
    """onnxruntime multiplies in float32, where 10 × 0.7 is 7; in float64 it falls just short."""
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale)) if abs(scale) < 2**40 else 2**62
    return quotient([size, int(scale)]) if scale == int(scale) else None


def _pool(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """With `ceil_mode`, runtimes drop a last window that would start in the padding. ONNX does only from opset 22."""
    attrs = node.attrs
    if not attrs.get("ceil_mode") or found is None or x[0].shape is None:
        return found
    rank, mode = len(found) - 2, attrs.get("auto_pad", "NOTSET")
    strides, dilations = attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank)
    pads = attrs.get("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    shape = list(found[:2])
    for at, size in enumerate(x[0].shape[2:]):
        if not isinstance(size, int):
            shape.append(None)
        elif mode.startswith("SAME"):
            shape.append(-(-size // strides[at]))
        else:
            reach = (attrs["kernel_shape"][at] - 1) * dilations[at] + 1
            windows = -(-(size + pads[at] + pads[at + rank] - reach) // strides[at]) + 1
            shape.append(windows - ((windows - 1) * strides[at] >= size + pads[at]))
    return tuple(shape)


def _convolution(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """ONNX does not hold the weights to the input's channels, and it forgets a dynamic axis that keeps its size."""
    source, weights, attrs = x[0].shape, x[1].shape, node.attrs
    if found is None or source is None or not x[1].is_fixed or not 2 < len(found) == len(source) == len(weights):
        return found
    if isinstance(source[1], int) and source[1] != (wanted := weights[1] * attrs.get("group", 1)):
        raise Impossible(f"Its weights are for {wanted} channels, and its input is {shape_text(source)}.")
    if len(x) > 2 and x[2] and x[2].is_fixed and x[2].size != weights[0]:
        raise Impossible(f"Its bias is {shape_text(x[2].shape)}, and its weights make {weights[0]} channels.")
    if attrs.get("auto_pad", "NOTSET").startswith("SAME"):
        return found
    rank = len(found) - 2
    strides, dilations = attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank)
    pads, shape = attrs.get("pads", [0] * 2 * rank), list(found)
    for at, size in enumerate(source[2:]):
        lost = (weights[at + 2] - 1) * dilations[at] - pads[at] - pads[at + rank]
        if isinstance(size, int) and 0 < size <= lost:  # ONNX rounds towards zero, and may count one window.
            raise Impossible(f"Its window does not fit an input of {shape_text(source)}.")
        if None in found and strides[at] == 1 and not lost:
            shape[at + 2] = size
    return tuple(shape)


def _gemm(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """ONNX does not check that the bias fits the product."""
    bias = (x[2].shape if len(x) > 2 and x[2] else None) or ()
    if found and any(size != 1 and differ(size, full) for size, full in zip(bias[::-1], found[::-1], strict=False)):
        raise Impossible(f"Its bias is {shape_text(bias)}, and its product {shape_text(found)}.")
    return found


def _transposed(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """With SAME padding, `output_padding` only changes where the result is cropped. ONNX adds it to the size."""
    attrs = node.attrs
    if not attrs.get("auto_pad", "").startswith("SAME") or "output_shape" in attrs or not found or not x[1].is_fixed:
        return found
    rank, shape = len(found) - 2, list(found[:2])
    strides, dilations = attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank)
    for at, extra in enumerate(attrs.get("output_padding", [0] * rank)):
        whole = quotient([x[0].shape[at + 2], strides[at]])
        shortfall = max(strides[at] - (x[1].shape[at + 2] - 1) * dilations[at] - 1 - extra, 0)
        shape.append(whole - shortfall if isinstance(whole, int) else None if shortfall else whole)
    return tuple(shape)


def _unpool(_: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    sizes = known_sizes(x[2]) if len(x) > 2 else None
    return found if sizes is None else tuple(sizes)


def _squeeze(node: Node, x: Sequence[Any], found: Shape | None) -> Shape | None:
    """Before opset 11, ONNX skips axes that are negative or out of order. Runtimes take them."""
    source, axes = x[0].shape, node.attrs.get("axes")
    if node.op == "Squeeze" and len(x) > 1 and x[1] and x[1].shape == (0,):  # For onnxruntime, no axes means all.
        return tuple(size for size in source if size != 1) if x[0].is_fixed else None
    if source is None or not axes:
        return found
    rank = len(source) + len(axes) * (node.op == "Unsqueeze")
    places = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(places) < len(axes):
        raise Impossible(f"Its axes, {axes}, do not fit a tensor of shape {shape_text(source)}.")
    if node.op == "Unsqueeze":
        sizes = iter(source)
        return tuple(1 if at in places else next(sizes) for at in range(rank))
    if any(isinstance(source[at], int) and source[at] != 1 for at in places):
        raise Impossible(f"It cannot squeeze the axes {axes} out of {shape_text(source)}.")
    return tuple(size for at, size in enumerate(source) if at not in places)


SHAPE_RULES: dict[str, Callable[[Node, Sequence[Any], Shape | None], Shape | None]] = {
    "AveragePool": _pool,
    "ConstantOfShape": _constant_of_shape,
    "Conv": _convolution,
    "ConvTranspose": _transposed,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gemm": _gemm,
    "LpPool": _pool,
    "MaxPool": _pool,
    "MaxUnpool": _unpool,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Unsqueeze": _squeeze,
    "Upsample": _resize,
}
