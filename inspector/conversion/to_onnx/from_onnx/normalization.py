"""Normalizations. ONNX's own definitions take the variance as E[x²] - E[x]², which loses it beside a large mean."""

from typing import Any

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.fusion import is_inference
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.formats.onnx.values import dtype_of
from inspector.graph import Node, Tensor


def _cast(b: OnnxBuilder, x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else b.op("Cast", [x], to=dtype)


def _stashed(b: OnnxBuilder, node: Node, x: Tensor) -> Tensor:
    """x in the type in which the statistics are computed, which is never a narrower one."""
    stash = dtype_of(b.attrs(node).get("stash_type", 1))
    return x if x.dtype is None or stash is None or x.dtype.itemsize >= stash.itemsize else _cast(b, x, stash)


def _standardized(b: OnnxBuilder, x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the standard deviation."""
    mean = b.op("ReduceMean", [x], axes=axes)
    centred = b.op("Sub", [x, mean])
    variance = b.op("ReduceMean", [b.op("Mul", [centred, centred])], axes=axes)
    deviation = b.op("Sqrt", [b.op("Add", [variance, epsilon])])
    return b.op("Div", [centred, deviation]), mean, deviation


def _scaled(b: OnnxBuilder, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    scaled = b.op("Mul", [x, scale])
    return b.op("Add", [scaled, bias]) if bias else scaled


def _by_channel(b: OnnxBuilder, values: Tensor, rank: int) -> Tensor:
    return b.reshape(values, [*b.dims(values), *[1] * (rank - 2)])


def _last_axes(b: OnnxBuilder, x: Tensor, axis: int) -> list[int]:
    return list(range(axis if axis < 0 else axis - b.rank(x), 0))


@rule("LayerNormalization")
def layer_normalization(node: Node, b: OnnxBuilder) -> Results:
    """The mean is subtracted, and the rest divided by its standard deviation, scaled and shifted."""
    (x, scale, bias), attrs = b.inputs(node, 3), b.attrs(node)

    def decomposed() -> Results:
        y, mean, deviation = _standardized(b, _stashed(b, node, x), _last_axes(b, x, attrs["axis"]), attrs["epsilon"])
        stash, (_, wants_mean, wants_inverse) = (
            dtype_of(attrs["stash_type"]),
            map(b.is_used, (*node.outputs, "", "")[:3]),
        )
        return [
            _scaled(b, _cast(b, y, x.dtype), scale, bias),
            _cast(b, mean, stash) if wants_mean else None,
            _cast(b, b.op("Reciprocal", [deviation]), stash) if wants_inverse else None,
        ]

    return lower(node, b, decomposed, defined=False)


@rule("RMSNormalization")
def rms_normalization(node: Node, b: OnnxBuilder) -> Results:
    """x is divided by the root of its mean square, and scaled."""
    (x, scale), attrs = b.inputs(node), b.attrs(node)

    def decomposed() -> Tensor:
        wide = _stashed(b, node, x)
        square = b.op("ReduceMean", [b.op("Mul", [wide, wide])], axes=_last_axes(b, x, attrs["axis"]))
        y = b.op("Div", [wide, b.op("Sqrt", [b.op("Add", [square, attrs["epsilon"]])])])
        return b.op("Mul", [_cast(b, y, scale.dtype), scale])

    return lower(node, b, decomposed)


@rule("InstanceNormalization")
def instance_normalization(node: Node, b: OnnxBuilder) -> Results:
    """Each channel of each item is standardized, scaled and shifted."""
    x, scale, bias = b.inputs(node)

    def decomposed() -> Tensor:
        y = _standardized(b, _stashed(b, node, x), list(range(2, b.rank(x))), b.setting(node, "epsilon"))[0]
        return _scaled(b, _cast(b, y, x.dtype), _by_channel(b, scale, b.rank(x)), _by_channel(b, bias, b.rank(x)))

    return lower(node, b, decomposed)


@rule("GroupNormalization")
def group_normalization(node: Node, b: OnnxBuilder) -> Results:
    """Each group of channels is a channel of an InstanceNormalization."""
    (x, scale, bias), attrs = b.inputs(node), b.attrs(node)

    def as_instances() -> Tensor:
        groups, sizes = attrs["num_groups"], b.dims(x)
        grouped = b.reshape(wide := _stashed(b, node, x), [b.dims(wide)[0], groups, -1])
        is_by_group = b.source.native.schema(node).since_version < 21
        own = [_cast(b, t, wide.dtype) for t in (scale, bias)] if is_by_group else [np.ones(groups), np.zeros(groups)]
        y = b.op("InstanceNormalization", [grouped, *own], epsilon=attrs["epsilon"], main=True)
        y = _cast(b, b.reshape(y, sizes), x.dtype)
        return y if is_by_group else _scaled(b, y, *(_by_channel(b, t, len(sizes)) for t in (scale, bias)))

    return lower(node, b, as_instances, defined=False)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(node: Node, b: OnnxBuilder) -> Results:
    """The mean is subtracted, and the rest divided by its standard deviation plus epsilon."""
    (x,), attrs = b.inputs(node), b.attrs(node)

    def decomposed() -> Tensor:
        wide, axes = _stashed(b, node, x), attrs["axes"] or None
        centred = b.op("Sub", [wide, b.op("ReduceMean", [wide], axes=axes)])
        deviation = b.op("Sqrt", [b.op("ReduceMean", [b.op("Mul", [centred, centred])], axes=axes)])
        return _cast(b, b.op("Div", [centred, b.op("Add", [deviation, attrs.get("epsilon", 1e-9)])]), x.dtype)

    return lower(node, b, decomposed, defined=False)


@rule("BatchNormalization")
def batch_normalization(node: Node, b: OnnxBuilder) -> Results:
    """With stored statistics, it is a scale and a shift for each channel."""
    x, *others = b.inputs(node)

    def as_scale_and_shift() -> Tensor | None:
        if not is_inference(node):
            return None
        scale, bias, mean, variance = (_by_channel(b, _cast(b, t, x.dtype), b.rank(x)) for t in others)
        factor = b.op("Div", [scale, b.op("Sqrt", [b.op("Add", [variance, b.setting(node, "epsilon")])])])
        return _scaled(b, x, factor, b.op("Sub", [bias, b.op("Mul", [mean, factor])]))

    return lower(node, b, as_scale_and_shift)
