"""ONNX's ops that move elements and do not change them."""

import itertools

import numpy as np

from inspector.oplab.catalog.entry import CUBE, IMAGE, NOT_FINITE, onnx
from inspector.oplab.known import Known
from inspector.oplab.operands import tensor

TYPES = ["float32", "float64", "float16", "bfloat16"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]

LAST = 2**63 - 1


def orders(rank: int, step: int = 1) -> list[list[int]]:
    return [list(order) for order in itertools.permutations(range(rank))][::-step]


def flatten(x: np.ndarray, axis: int) -> np.ndarray:
    return x.reshape(int(np.prod(x.shape[:axis])), -1)


TABLE = [
    onnx(
        "Transpose",
        {"data": IMAGE, "perm": [[0, 2, 3, 1]], "range": [(-2, 2), NOT_FINITE]},
        {"data": (2, 3), "perm": [None, *orders(2)]},
        {"data": [CUBE, (3, 1, 2)], "perm": [None, *orders(3)]},
        {"data": (2, 3, 4, 5), "perm": orders(4)},
        {"data": (2, 3, 2, 4, 3), "perm": [None, *orders(5, 11)]},
        {"data": (2, 3), "dtype": ["int32", "bool", "float16"]},
        expect=lambda x, perm: np.transpose(x, perm),
    ),
    onnx(
        "Flatten",
        {"input": [IMAGE, (2, 1, 3, 2, 1, 2)], "axis": [None, 0], "dtype": TYPES},
        {"input": (2, 1, 3, 2, 1, 2), "axis": [2, 5, 6, -1, -6]},
        {"input, axis": [((5,), 0), ((5,), 1), ((), 0)]},
        expect=flatten,
    ),
    onnx(
        "Reshape",
        {"data": IMAGE, "shape": [[1, -1], [0, 0, -1], [-1], [2, 2, 5, 3, 2], [1, 4, 5, 6], [2, 0, 0, 3]]},
        {"data, shape": [((1,), []), ((), [1, 1]), ((2, 3), [3, 2])], "allowzero": [None, 1]},
    ),
    onnx("Shape", {"data": IMAGE, "start, end": [(None, None), (1, None), (-3, -1), (None, 9)]}),
    onnx(
        "Squeeze",
        {"data": (1, 4, 1, 1), "axes": [[2, 3], None, [0], [-1, 0]], "opset": [21, 11]},
        {"data": (1, 1)},
    ),
    onnx("Unsqueeze", {"data": [(2, 3), ()], "axes": [[0], [-1], [1, 0], [0, -1, 1]], "opset": [21, 11]}),
    onnx("Identity", {"input": [IMAGE, ()], "dtype": ["float32", "int64", "bool"]}),
    onnx(
        "Dropout",
        {"data": IMAGE, "ratio": [None, 0.3], "mask": [None, True]},
        {"data": IMAGE, "ratio": 0.3, "opset": 7},
        {"data": IMAGE, "ratio, training_mode": [(0.3, False), (0.0, True)]},
    ),
    onnx(
        "Concat",
        {"inputs": [[IMAGE, (1, 2, 5, 6)], [IMAGE]], "axis": 1},
        {"inputs": [[CUBE, CUBE, CUBE]], "axis": [0, 2, -2], "constant": [None, "inputs_0", "inputs_1 inputs_2"]},
        {
            "inputs": [[(2,), (3,)], [(2,), tensor((0,), constant=True), (1,)], [(2, 1, 3, 2, 2)] * 2],
            "axis": [0, -1],
            "range": [NOT_FINITE],
        },
        {"inputs": [[CUBE, CUBE]], "axis": 1, "dtype, quantized": [("int64", None), ("float32", True)]},
    ),
    onnx(
        "Split",
        {"input": IMAGE, "axis, split": [(1, [1, 3]), (-1, [2, 4]), (2, [4, 1])], "outputs": 2, "opset": [21, 11]},
        {"input": [(7,), (9, 2), (9, 1, 2, 1, 2)], "num_outputs": 3, "outputs": 3},
        {"input": (4, 2), "outputs": [1, 2, 4], "opset": 13},
    ),
    onnx(
        "Slice",
        {"data": IMAGE, "starts": [[1]], "ends": [[3], [LAST], [-1]], "axes": [[1], [-1]]},
        {
            "data": [(6, 7), (6, 7, 1, 2, 2)],
            "starts, ends, steps": [
                ([0, 1], [LAST, 6], [2, 3]),
                ([-1, -1], [-LAST, -LAST], [-1, -1]),
                ([5, 100], [1, -100], [-2, -3]),
                ([-100, 2], [100, 3], [1, 9]),
                ([0, 0], [6, 7], [1, 1]),
            ],
            "range": [NOT_FINITE],
        },
        {"data": IMAGE, "starts": [[0, 1], [1, 1]], "ends": [[LAST, LAST]], "axes": [[3, 2]], "steps": [[2, 2]]},
        {"data": CUBE, "starts": [[1, 0]], "ends": [[2, -1]], "axes": [None, [2, 1]], "opset": 9},
    ),
    onnx(
        "Pad",
        {
            "data": IMAGE,
            "pads": [[0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 2, 0, 0, 1, 0], [1, 1, 0, 0, 0, 2, 0, 0]],
            "mode": [None, "edge", "wrap"],
            "range": [(-2, 2), NOT_FINITE],
        },
        {"data": IMAGE, "pads": [[0, 0, 2, 2, 0, 0, 2, 2], [0, 1, 0, 4, 0, 3, 2, 0]], "mode": "reflect"},
        {
            "data": (3, 4),
            "pads": [[1, 0, 0, 2], [-1, 1, 0, -2], [0, 0, 0, 0]],
            "constant_value": [None, 1.5, -np.inf, ()],
        },
        {"data": CUBE, "pads": [[1, 2]], "axes": [[-1], [1]], "mode": [None, "reflect"]},
        {"data": (5,), "pads": [[2, 1]], "value": [None, 3.0], "opset": 9},
    ),
    onnx("Tile", {"input": CUBE, "repeats": [[1, 2, 1], [2, 1, 3], [1, 1, 1]], "range": [NOT_FINITE]}),
    onnx(
        "Expand",
        {"input": (1, 4, 1, 1), "shape": [[1, 4, 5, 6], [1], [2, 1, 1, 3], [2, 1, 1, 1, 2]]},
        {"input": [(), (3, 1)], "shape": [[3, 4], [2, 1, 1]], "range": [NOT_FINITE]},
    ),
    onnx(
        "DepthToSpace",
        {"input, blocksize": [((1, 8, 2, 3), 2), ((2, 9, 2, 1), 3), ((1, 2, 2, 2), 1)], "mode": [None, "CRD"]},
        range=[(-2, 2), NOT_FINITE],
    ),
    onnx(
        "SpaceToDepth",
        {"input, blocksize": [((1, 3, 4, 6), 2), ((2, 1, 3, 6), 3), ((1, 2, 2, 2), 1)]},
        range=[(-2, 2), NOT_FINITE],
        known=[Known("Its Convolution spreads NaN through weights of 0", target="caffe-npu", range=NOT_FINITE)],
    ),
    onnx(
        "CenterCropPad",
        {"input_data": (5, 6, 3), "shape, axes": [([3, 3], [0, 1]), ([8, 3, 4], None), ([6], [-1]), ([2, 9], [1, 0])]},
    ),
    onnx("Trilu", {"input": [(4, 4), (2, 3, 5)], "k": [None, 1, -2, 9], "upper": [None, 0], "range": [NOT_FINITE]}),
    onnx(
        "ReverseSequence",
        {"input": [(4, 3, 2), (4, 3)], "sequence_lens": [[4, 1, 2]]},
        {"input": (2, 4, 2), "sequence_lens": [[3, 4]], "batch_axis": 0, "time_axis": 1},
    ),
    onnx("Reshape", {"data": CUBE, "shape": tensor([6, 4], constant=False)}, refusal="a computed shape"),
    onnx("Expand", {"input": (3, 1), "shape": tensor([3, 4], constant=False)}, refusal="a computed shape"),
    onnx("Tile", {"input": (3, 1), "repeats": tensor([1, 2], constant=False)}, refusal="computed repeats"),
    onnx("Slice", {"data": (5,), "starts": tensor([1], constant=False), "ends": [[4]]}, refusal="computed bounds"),
    onnx("Pad", {"data": (5,), "pads": tensor([1, 2], constant=False)}, refusal="computed pads"),
    onnx("Dropout", {"data": IMAGE, "ratio": 0.3, "training_mode": True}, refusal="training mode"),
]
