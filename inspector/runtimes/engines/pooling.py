"""Pooling for the reference evaluator, whose own is wrong with `ceil_mode`, with SAME_LOWER, and in its indices."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from onnx.reference.op_run import OpRun


def _taps(x: np.ndarray, attrs: Mapping[str, Any]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, Any]]:
    """For each place in the kernel: the values under it in every window, whether they are in the input, whether they
    are in the input or its padding, and their positions."""
    sizes, rank, mode = x.shape[2:], x.ndim - 2, attrs.get("auto_pad") or "NOTSET"
    strides, dilations = attrs.get("strides") or [1] * rank, attrs.get("dilations") or [1] * rank
    pads = attrs.get("pads") or [0] * 2 * rank
    starts, padded_ends = [], []
    for at, size in enumerate(sizes):
        reach, stride = (attrs["kernel_shape"][at] - 1) * dilations[at] + 1, strides[at]
        before, after = (pads[at], pads[at + rank]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        last = size + after - reach
        stop = min(last + stride, size) if attrs.get("ceil_mode") else last + 1
        starts.append(np.arange(-before, stop, stride))
        padded_ends.append(size + after)
    for offsets in itertools.product(*map(range, attrs["kernel_shape"])):
        places = np.ix_(*(start + k * d for start, k, d in zip(starts, offsets, dilations, strict=True)))
        inside = math.prod((p >= 0) & (p < size) for p, size in zip(places, sizes, strict=True))
        counted = math.prod(p < end for p, end in zip(places, padded_ends, strict=True))
        clipped = tuple(p.clip(0, size - 1) for p, size in zip(places, sizes, strict=True))
        yield x[:, :, *clipped], np.asarray(inside, bool), np.asarray(counted, bool), clipped


class MaxPool(OpRun):
    def _run(self, x: np.ndarray, **attrs: Any) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        best: Any = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else ml_dtypes.finfo(x.dtype).min
        index: Any = np.int64(-1)
        for values, inside, _, places in _taps(x, attrs):
            wins = inside & ((values > best) | (index < 0))
            flat = np.ravel_multi_index(places, x.shape[2:], order="F" if attrs.get("storage_order") else "C")
            best, index = np.where(wins, values, best), np.where(wins, flat, index)
        planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        return (best.astype(x.dtype), index + planes * math.prod(x.shape[2:]))[: len(self.onnx_node.output)]


class AveragePool(OpRun):
    def _run(self, x: np.ndarray, **attrs: Any) -> tuple[np.ndarray]:  # type: ignore[override]
        total: Any = 0
        count: Any = 0
        for values, inside, counted, _ in _taps(x.astype(np.float64), attrs):
            total = total + np.where(inside, values, 0)
            count = count + (counted if attrs.get("count_include_pad") else inside)
        return ((total / count).astype(x.dtype),)


class LpPool(OpRun):
    def _run(self, x: np.ndarray, **attrs: Any) -> tuple[np.ndarray]:  # type: ignore[override]
        powers = np.abs(x.astype(np.float64)) ** attrs["p"]
        total: Any = sum(np.where(inside, values, 0) for values, inside, _, _ in _taps(powers, attrs))
        return ((total ** (1 / attrs["p"])).astype(x.dtype),)
