"""Convolution, pooling, and the recurrent ops."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, cast

import numpy as np

from inspector.conversion.registry import Refusal, Results
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.idioms import padded, transposed
from inspector.graph import Node, Tensor

_MOST_TAPS = 16


def _window(node: Node, b: OnnxBuilder) -> dict[str, Any]:
    """The op's kernel_shape, strides, dilations and pads, with `auto_pad` resolved."""
    operands = b.inputs(node)
    found = operators.settings(node, b.source.native.opsets[""], operands)
    window = {name: found[name] for name in ("kernel_shape", "strides", "dilations", "pads")}
    if found["auto_pad"].startswith("SAME"):
        totals = []
        for size, reach, stride in zip(b.dims(operands[0])[2:], _reach(window), window["strides"], strict=True):
            if stride > 1 and not isinstance(size, int):
                raise Refusal("Its padding depends on a dynamic axis.", "Give the shapes of the model's inputs.")
            totals.append(max(reach - ((size - 1) % stride + 1 if stride > 1 else 1), 0))
        small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
        window["pads"] = small + large if found["auto_pad"] == "SAME_UPPER" else large + small
    return window


def _reach(window: dict[str, Any]) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(window["kernel_shape"], window["dilations"], strict=True)]


@rule("Conv")
def convolution(node: Node, b: OnnxBuilder) -> Results:
    """A convolution."""
    x, weight, *bias = b.inputs(node)
    group = b.setting(node, "group")

    def with_its_pads_stated() -> Tensor:
        """Its `auto_pad` is resolved."""
        return b.op("Conv", [x, weight, *bias], group=group, **_window(node, b))

    def after_a_pad() -> Tensor:
        """Its padding is a Pad of its own."""
        window = _window(node, b)
        pads = np.reshape(window.pop("pads"), (2, -1)).tolist()
        return b.op("Conv", [padded(b, x, *pads), weight, *bias], group=group, **window)

    def on_two_axes() -> Tensor | None:
        """A convolution along one axis is one over an image of one row."""
        if b.rank(x) != 3:
            return None
        window = {name: [1, *values] for name, values in _window(node, b).items()}
        window["pads"] = [0, window["pads"][1], 0, window["pads"][2]]
        image, kernel = (b.op("Unsqueeze", [tensor], axes=[2]) for tensor in (x, weight))
        return b.op("Squeeze", [b.op("Conv", [image, kernel, *bias], group=group, main=True, **window)], axes=[2])

    def with_a_sparse_kernel() -> Tensor | None:
        """Zeros between the kernel's taps take the place of its dilation."""
        window = _window(node, b)
        if not b.is_weight(weight) or set(window["dilations"]) == {1}:
            return None
        kernel = _sparse(weight, window.pop("dilations"))
        return b.op("Conv", [x, kernel, *bias], group=group, **window | {"kernel_shape": kernel.dims[2:]})

    return lower(node, b, with_its_pads_stated, after_a_pad, on_two_axes, with_a_sparse_kernel)


def _sparse(weight: Tensor, gaps: list[int]) -> Tensor:
    shape = (*weight.dims[:2], *_reach({"kernel_shape": weight.dims[2:], "dilations": gaps}))

    def spread(values: np.ndarray) -> np.ndarray:
        kernel = np.zeros(shape, values.dtype)
        kernel[tuple(slice(None, None, gap) for gap in (1, 1, *gaps))] = values
        return kernel

    return weight.derive(spread, shape)


@rule("ConvTranspose")
def transposed_convolution(node: Node, b: OnnxBuilder) -> Results:
    """A transposed convolution."""
    x, weight, *bias = b.inputs(node)

    def with_a_sparse_kernel() -> Tensor | None:
        """Zeros between the kernel's taps take the place of its dilation."""
        attrs = dict(node.attrs)
        if set(gaps := attrs.pop("dilations", [1])) == {1} or not b.is_weight(weight):
            return None
        kernel = _sparse(weight, gaps)
        return b.op(node.op, [x, kernel, *bias], **attrs | {"kernel_shape": kernel.dims[2:]})

    def with_its_pads_stated() -> Tensor | None:
        """Its `auto_pad` or its `output_shape` is resolved."""
        found = operators.settings(node, b.source.native.opsets[""], [x, weight])
        if not (found["auto_pad"].startswith("SAME") or "output_shape" in found):
            return None
        strides = np.array(found["strides"])
        totals = np.add(_reach(found), found.get("output_padding", 0)) - strides
        if "output_shape" in found:
            if not all(isinstance(size, int) for size in b.dims(x)[2:]):
                return None
            totals += strides * b.dims(x)[2:] - found["output_shape"][-len(strides) :]
        if totals.min() < 0:
            return None
        sides = [totals // 2, totals - totals // 2][:: 1 if found["auto_pad"] == "SAME_UPPER" else -1]
        attrs = {name: value for name, value in node.attrs.items() if name not in ("auto_pad", "output_shape")}
        attrs["pads"] = np.ravel(sides).tolist()
        return b.first(lambda: b.op(node.op, [x, weight, *bias], **attrs), lambda: cropped(attrs))

    def cropped(attrs: Mapping[str, Any]) -> Tensor:
        whole = b.op(node.op, [x, weight, *bias], main=True, **{**attrs, "pads": None})
        before, after = np.reshape(attrs["pads"], (2, -1)).tolist()
        ends = [-pad or 2**31 - 1 for pad in after]
        return b.op("Slice", [whole], starts=before, ends=ends, axes=list(range(2, 2 + len(ends))))

    def then_cropped() -> Tensor | None:
        """Its padding only cuts the edges off the result, which a Slice does."""
        return cropped(node.attrs) if any(node.attrs.get("pads", ())) and "output_shape" not in node.attrs else None

    return lower(node, b, with_its_pads_stated, with_a_sparse_kernel, then_cropped)


@rule("AveragePool", "MaxPool")
def pooling(node: Node, b: OnnxBuilder) -> Results:
    """The mean or the maximum of each window."""
    (x,), y = b.inputs(node), b.output(node)
    counts_padding = b.setting(node, "count_include_pad")

    def fitted() -> tuple[dict[str, Any], list[int]]:
        """The window, and the further padding at the end that gives as many windows without `ceil_mode`."""
        window = _window(node, b)
        if not b.setting(node, "ceil_mode"):
            return window, [0] * len(window["strides"])
        if not all(isinstance(size, int) for size in (*b.dims(x)[2:], *b.dims(y)[2:])):
            raise Refusal("Its ceil_mode depends on a dynamic axis.", "Give the shapes of the model's inputs.")
        before, after = np.reshape(window["pads"], (2, -1))
        needed = (np.array(b.dims(y)[2:]) - 1) * window["strides"] + _reach(window) - before - b.dims(x)[2:]
        return window, np.maximum(needed - after, 0).tolist()

    def rounding_down() -> Tensor | None:
        """Padding at the end takes the place of `ceil_mode`."""
        window, more = fitted()
        if len(node.writes) > 1:
            return None
        data, (before, after) = x, np.reshape(window["pads"], (2, -1)).tolist()
        if counts_padding and any(more):  # The padding counts in the mean, and the overhang does not.
            data, before, after = padded(b, x, before, after), [0] * len(more), [0] * len(more)
        window["pads"] = [*before, *np.add(after, more).tolist()]
        if set(window["dilations"]) == {1}:
            del window["dilations"]
        return b.op(node.op, [data], count_include_pad=1 if counts_padding and not any(more) else None, **window)

    def as_a_convolution() -> Tensor | None:
        """Each channel is convolved with ones, and divided by the number of values in each window."""
        if node.op == "MaxPool" or not all(isinstance(size, int) for size in b.dims(x)[1:]):
            return None
        (window, more), (channels, *sizes) = fitted(), cast("list[int]", b.dims(x)[1:])
        counts = np.ones(())
        for axis, size in enumerate(sizes):
            pads, gap = window["pads"][axis :: len(sizes)], window["dilations"][axis]
            line = np.pad(np.pad(np.ones(size), pads, constant_values=counts_padding), (0, more[axis]))
            spans = np.lib.stride_tricks.sliding_window_view(line, _reach(window)[axis])
            counts = np.multiply.outer(counts, spans[:: window["strides"][axis], ::gap].sum(1))
        window["pads"] = np.add(window["pads"], [0] * len(more) + more).tolist()
        sums = b.op("Conv", [x, np.ones((channels, 1, *window["kernel_shape"]))], group=channels, main=True, **window)
        return b.op("Div", [sums, counts if np.ptp(counts) else counts.flat[0]])

    def from_slices() -> Tensor | None:
        """It is the largest of several Slices, one for each tap of the dilated window."""
        (window, more), sizes = fitted(), b.dims(y)[2:]
        if node.op != "MaxPool" or len(node.writes) > 1 or set(window["dilations"]) == {1} or x.dtype.kind != "f":
            return None
        if not all(isinstance(size, int) for size in sizes) or max(window["kernel_shape"]) > _MOST_TAPS:
            return None
        before, after = np.reshape(window["pads"], (2, -1))
        data = padded(b, x, before.tolist(), (after + more).tolist(), -np.inf)
        for axis, size in enumerate(cast("list[int]", sizes)):
            stride, gap = window["strides"][axis], window["dilations"][axis]
            taps = [
                b.op("Slice", [data], starts=[at], ends=[at + (size - 1) * stride + 1], axes=[axis + 2], steps=[stride])
                for at in range(0, window["kernel_shape"][axis] * gap, gap)
            ]
            data = reduce(lambda best, tap: b.op("Max", [best, tap]), taps)
        return data

    return lower(node, b, rounding_down, as_a_convolution, from_slices)


@rule("GRU", "LSTM", "RNN")
def recurrent(node: Node, b: OnnxBuilder) -> Results:
    """With the batch first, it is the same op with time first, between Transposes."""

    def with_time_first() -> list[Tensor | None] | None:
        attrs = dict(node.attrs)
        if not attrs.pop("layout", 0):
            return None
        operands = [x and transposed(b, x, [1, 0, 2]) if at in (0, 5, 6) else x for at, x in enumerate(b.inputs(node))]
        results = b.op(node.op, operands, outputs=len(node.outputs), main=True, **attrs)
        orders = ([2, 0, 1, 3], [1, 0, 2], [1, 0, 2])
        return [
            transposed(b, y, to) if name else None for y, to, name in zip(results, orders, node.outputs, strict=False)
        ]

    def forwards() -> list[Tensor | None] | None:
        """It runs forwards over the reversed sequence."""
        attrs, (x, *others) = dict(node.attrs), b.inputs(node)
        if attrs.pop("direction", "") != "reverse" or attrs.get("layout") or any(others[3:4]):
            return None

        def flipped(steps: Tensor) -> Tensor:
            return b.op("Slice", [steps], starts=[-1], ends=[-(2**63)], axes=[0], steps=[-1])

        y, *states = b.op(node.op, [flipped(x), *others], outputs=len(node.outputs), main=True, **attrs)
        return [flipped(y) if node.outputs[0] else None, *states]

    return lower(node, b, with_time_first, forwards)
