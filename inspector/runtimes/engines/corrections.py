"""Where the reference evaluator departs from the specification. It mostly knows only each op's newest form.

It finds a replacement by the name of its class, and passes the attributes by keyword.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from onnx import defs
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

from inspector.runtimes.engines.pooling import AveragePool, LpPool, MaxPool

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


class _Rows(OpRun):
    """Before opset 13, the op works across `axis` and all later axes together, and `axis` is 1 unless set."""

    def _run(self, x: np.ndarray, **_: Any) -> tuple[np.ndarray]:  # type: ignore[override]
        axis = next((attribute.i for attribute in self.onnx_node.attribute if attribute.name == "axis"), 1)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])).astype(np.float64)
        return ((self.across(rows) if x.size else rows).reshape(x.shape).astype(x.dtype),)

    def across(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class LogSoftmax(_Rows):
    def across(self, rows: np.ndarray) -> np.ndarray:
        shifted = rows - rows.max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


class Softmax(LogSoftmax):
    def across(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(super().across(rows))


class Hardmax(_Rows):
    def across(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(rows.shape[1]) == rows.argmax(1, keepdims=True)


class BatchNormalization(OpRun):
    """Before opset 14, one output means inference, whatever the momentum."""

    def _run(self, x: np.ndarray, *statistics: np.ndarray, **attrs: Any) -> tuple[np.ndarray]:  # type: ignore[override]
        if any(self.onnx_node.output[1:]):
            raise NotImplementedError("it has no training mode before opset 14")
        scale, shift, mean, variance = (s.reshape(s.shape + (1,) * (x.ndim - 1 - s.ndim)) for s in statistics)
        return (((x - mean) / np.sqrt(variance + attrs["epsilon"]) * scale + shift).astype(x.dtype),)


class Squeeze(OpRun):
    """Before opset 13 it takes the axes one at a time, so that each shifts the next."""

    def _run(self, x: np.ndarray, axes: Any = None) -> tuple[np.ndarray]:  # type: ignore[override]
        return (x.squeeze(tuple(axes) if axes else None),)


class Unsqueeze(OpRun):
    def _run(self, x: np.ndarray, axes: Any = ()) -> tuple[np.ndarray]:  # type: ignore[override]
        return (np.expand_dims(x, tuple(axes)),)


def _recurrent(op: str, opset: int) -> type[OpRun]:
    """It ignores several of these ops' settings without a word."""
    stock = load_op("", op, opset)

    def run(self: OpRun, x: np.ndarray, *rest: Any, **attrs: Any) -> Any:
        steps, lengths = x.shape[attrs.get("layout") or 0], rest[3] if len(rest) > 3 else None
        activations = [name.lower() for name in attrs.get("activations") or _ACTIVATIONS[op]]
        ignored = {
            "clip": attrs.get("clip") is not None,
            "input_forget": attrs.get("input_forget"),
            "activations": activations not in (_ACTIVATIONS[op], _ACTIVATIONS[op] * 2),
            "sequence_lens": lengths is not None and (lengths != steps).any(),
        }
        if names := [name for name, is_set in ignored.items() if is_set]:
            raise NotImplementedError(f"it would ignore the op's {' and '.join(names)}")
        return stock._run(self, x, *rest, **attrs)

    return type(op, (stock,), {"_run": run})


def _transposed_convolution(opset: int) -> type[OpRun]:
    """It mixes up the channels of groups, and cannot crop to an `output_shape`. So it is given one group at a time,
    with no padding. Where more is asked for than there is, zeros go at the end, as in ONNX's own test of the op."""
    stock = load_op("", "ConvTranspose", opset)

    def run(self: OpRun, x: np.ndarray, weights: np.ndarray, bias: Any = None, *, group: int, **attrs: Any) -> Any:
        rank, mode = x.ndim - 2, attrs["auto_pad"]
        plain = attrs | {"auto_pad": "NOTSET", "pads": [0] * 2 * rank, "output_shape": None, "output_padding": None}
        groups = zip(np.split(x, group, 1), np.split(weights, group), strict=True)
        y = np.concatenate([stock._run(self, *operands, group=1, **plain)[0] for operands in groups], 1)
        pads = attrs["pads"] if attrs["pads"] and mode == "NOTSET" else [0] * 2 * rank
        for at in range(rank):
            whole = y.shape[at + 2] + (attrs["output_padding"] or [0] * rank)[at]
            start, size = pads[at], whole - pads[at] - pads[at + rank]
            if attrs["output_shape"] or mode.startswith("SAME"):
                same = min(x.shape[at + 2] * (attrs["strides"] or [1] * rank)[at], whole)
                size = attrs["output_shape"][at - rank] if attrs["output_shape"] else same
                total = max(whole - size, 0)
                start = total // 2 if mode == "SAME_UPPER" else total - total // 2
            y = np.pad(y, [(0, max(start + size - n, 0) * (axis == at + 2)) for axis, n in enumerate(y.shape)])
            y = y.take(range(start, start + size), at + 2)
        return (y if bias is None else y + bias.reshape(-1, *[1] * rank),)

    return type("ConvTranspose", (stock,), {"_run": run})


def _grid_sample(opset: int) -> type[OpRun]:
    """It weighs integers with weights that it has made integers too. They are to be cast only at the end."""
    stock = load_op("", "GridSample", opset)

    def run(self: OpRun, x: np.ndarray, grid: np.ndarray, **attrs: Any) -> Any:
        wide = x.astype(np.float64) if x.dtype.kind in "iu" else x
        return (stock._run(self, wide, grid, **attrs)[0].astype(x.dtype),)

    return type("GridSample", (stock,), {"_run": run})


def _quantized_product(opset: int) -> type[OpRun]:
    """It takes a vector of the first operand's scales or zero points for its columns. They are for its rows."""
    stock = load_op("", "QLinearMatMul", opset)

    def run(self: OpRun, a: np.ndarray, scale: np.ndarray, zero: np.ndarray, *rest: np.ndarray) -> Any:
        if scale.ndim == 1 and scale.size > 1:
            scale, zero = (each.reshape(-1, 1) for each in (scale, zero))
            if rest[0].ndim == 1:
                return (stock._run(self, a, scale, zero, rest[0][:, None], *rest[1:])[0][..., 0],)
        return stock._run(self, a, scale, zero, *rest)

    return type("QLinearMatMul", (stock,), {"_run": run})


def _loop(opset: int) -> type[OpRun]:
    """It takes a condition that is left out for false, and so never runs the body."""
    stock = load_op("", "Loop", opset)

    def run(self: OpRun, turns: Any, condition: Any = None, *rest: Any, **attrs: Any) -> Any:
        return stock._run(self, turns, np.array(True) if condition is None else condition, *rest, **attrs)

    return type("Loop", (stock,), {"_run": run})


@cache
def corrected_ops(opset: int) -> tuple[type[OpRun], ...]:
    ops: list[type[OpRun]] = [AveragePool, LpPool, MaxPool, *(_recurrent(op, opset) for op in _ACTIVATIONS)]
    ops += [_transposed_convolution(opset), _loop(opset)]
    ops += [make(opset) for make, since in ((_quantized_product, 10), (_grid_sample, 20)) if opset >= since]
    if opset < 13:
        ops += [Hardmax, LogSoftmax, Softmax, Squeeze, Unsqueeze]
    if opset < 14:
        ops.append(BatchNormalization)
    if opset < 19:  # It starts at 19, which only added types.
        schema = defs.get_schema("DequantizeLinear", 19)
        ops.append(type("DequantizeLinear", (load_op("", "DequantizeLinear", 19),), {"op_schema": schema}))
    return tuple(ops)
