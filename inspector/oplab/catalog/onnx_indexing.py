"""ONNX's ops that pick elements by index, and its reductions."""

from math import inf

from inspector.oplab.catalog.entry import CUBE, IMAGE, NOT_FINITE, TIES, onnx
from inspector.oplab.grid import Choices
from inspector.oplab.operands import OperandSpec, tensor

REDUCTIONS: list[Choices] = [
    {"data": IMAGE, "axes": [[2, 3], [1], [-1], None], "keepdims": [None, 0]},
    {"data": (2, 3, 1, 2, 2), "axes": [[0, 3], [2], [4, 1]], "keepdims": 0, "opset": 11},
    {"data": [(5,), ()], "noop_with_empty_axes": [None, 1]},
]


def indices(shape: tuple[int, ...], size: int) -> list[OperandSpec]:
    """Indices into an axis of this size, negative ones too: as a constant, and fed at run time."""
    return [tensor(shape, "int64", range=(-size, size - 1), constant=constant) for constant in (True, False)]


TABLE = [
    onnx(
        "Gather",
        {"data": (10, 4), "indices": [*indices((2, 3), 10), *indices((), 10)], "constant": [None, "data"]},
        {
            "data": CUBE,
            "indices": [*indices((5,), 3), 0, -1, [1, 2], [[2], [0]]],
            "axis": [1, -1],
            "range": [NOT_FINITE],
        },
        {"data": (5,), "indices": [tensor((3,), "int32", range=(0, 4)), 2], "dtype": ["float32", "int64"]},
    ),
    onnx(
        "GatherElements",
        {"data": (3, 3, 4), "indices": [*indices((3, 3, 2), 3), *indices((2, 1, 3), 3)], "axis": [None, 1, -1]},
        range=[NOT_FINITE],
    ),
    onnx(
        "GatherND",
        {"data": (3, 3, 4), "indices": [*indices((2, 2), 3), *indices((4, 1), 3), *indices((3,), 3)]},
        {"data": (2, 3, 4), "indices": [*indices((2, 1), 3), *indices((2, 3, 2), 3)], "batch_dims": 1},
        range=[NOT_FINITE],
    ),
    onnx(
        "ScatterElements",
        {"data": (3, 4), "indices": [[[1, -1], [0, 2]]], "updates": (2, 2), "axis": [None, 1]},
        constant=[None, "data", "updates"],
        range=[(-2, 2), NOT_FINITE],
    ),
    onnx(
        "ScatterElements",
        {"data": (3, 4), "indices": [[[1, 1, 1], [0, 2, 0]]], "updates": (2, 3), "axis": 1},
        reduction=["add", "mul", "max", "min"],
    ),
    onnx("Scatter", {"data": (3, 4), "indices": [[[1, 2], [0, 1]]], "updates": (2, 2), "axis": [None, 1], "opset": 10}),
    onnx(
        "ScatterND",
        {"data": CUBE, "indices, updates": [([[1]], (1, 3, 4)), ([[0, -1], [1, 0]], (2, 4)), ([1, 2, 3], ())]},
        {"data": (4, 2), "indices": [[[1], [3], [1]]], "updates": (3, 2), "reduction": ["add", "mul", "max", "min"]},
    ),
    onnx(
        "Compress",
        {"input": (3, 4), "condition": [[True, False, True], [False, True]], "axis": [0, -1, None]},
    ),
    onnx(
        "OneHot",
        {"indices": tensor((2, 3), "int64", range=(-4, 5)), "depth": tensor(4, "int64"), "axis": [None, 0, 1]},
        values=[[0, 1], [-1.5, 3], (2,)],
    ),
    onnx("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare", *REDUCTIONS),
    onnx("ReduceLogSum ReduceLogSumExp", *REDUCTIONS, range=(0.5, 3)),
    onnx(
        "ReduceLogSumExp", {"data": (4, 6), "axes": [[1]], "range": [(500, 900), (-900, -500), [-inf, 0.0, 1.0, 2.0]]}
    ),
    onnx("ReduceMax ReduceMin", {"data": (8, 2), "axes": [[1]], "range": [[inf, -inf, 1.0], (-9e9, -8e9), TIES]}),
    onnx("ReduceSum ReduceMean", {"data": (6, 3, 2), "axes": [[1], [2]], "range": [[inf] + [1.0, -2.5, 0.5] * 4]}),
    onnx("ReduceSum ReduceMean ReduceMax ReduceProd", {"data": (6, 3), "axes": [[1]], "dtype": "int32"}),
    onnx("ReduceMax ReduceMin", {"data": (6, 2), "axes": [[1]], "dtype": "bool"}),
    onnx(
        "ArgMax ArgMin",
        {"data": [(2, 10), IMAGE], "axis": [1, None, -1], "keepdims": [None, 0]},
        {"data": [(5,), (4, 5, 3)], "axis": [0, -1], "select_last_index": [None, 1], "range": [TIES, [inf, -inf, 0.0]]},
    ),
    onnx(
        "TopK",
        {"X": [(2, 10), (4, 5, 3)], "K": [[3], [1]], "axis": [None, 1], "largest": [None, 0], "range": [(-2, 2), TIES]},
        {"X": (6,), "k": 6, "opset": 9},
    ),
    onnx(
        "CumSum CumProd",
        {"x": [CUBE, (5,)], "axis": [-1, 0], "exclusive": [None, 1], "reverse": [None, 1]},
        {"x": (4, 5), "axis": 1, "range": [[inf] + [1.0, 2.5, 0.5] * 3]},
    ),
    onnx("ReduceSum", {"data": CUBE, "axes": tensor([1], constant=False)}, refusal="computed axes"),
    onnx("TopK", {"X": (6,), "K": tensor([2], constant=False)}, refusal="a computed K"),
    onnx("Compress", {"input": (3, 4), "condition": (3,), "axis": 0}, refusal="a computed condition"),
]
