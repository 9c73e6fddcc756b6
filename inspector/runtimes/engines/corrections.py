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
    """It mixes up the channels of groups, so it is given one group at a time."""
    stock = load_op("", "ConvTranspose", opset)

    def run(self: OpRun, x: np.ndarray, weights: np.ndarray, bias: Any = None, *, group: int, **attrs: Any) -> Any:
        biases = [None] * group if bias is None else np.split(bias, group)
        groups = zip(np.split(x, group, 1), np.split(weights, group), biases, strict=True)
        return (np.concatenate([stock._run(self, *operands, group=1, **attrs)[0] for operands in groups], 1),)

    return type("ConvTranspose", (stock,), {"_run": run})


@cache
def corrected_ops(opset: int) -> tuple[type[OpRun], ...]:
    ops: list[type[OpRun]] = [AveragePool, LpPool, MaxPool, *(_recurrent(op, opset) for op in _ACTIVATIONS)]
    ops.append(_transposed_convolution(opset))
    if opset < 13:
        ops += [Hardmax, LogSoftmax, Softmax, Squeeze, Unsqueeze]
    if opset < 14:
        ops.append(BatchNormalization)
    if opset < 19:  # It starts at 19, which only added types.
        schema = defs.get_schema("DequantizeLinear", 19)
        ops.append(type("DequantizeLinear", (load_op("", "DequantizeLinear", 19),), {"op_schema": schema}))
    return tuple(ops)
