"""ONNX's functions of one number, activations, arithmetic and logic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inspector.oplab.catalog.entry import FAR, HALVES, IMAGE, NOT_FINITE, RANKS, TIES, CatalogEntry, onnx
from inspector.oplab.operands import Range, tensor

FLOAT, UINT8, INT8, INT32, INT64, BOOL, FLOAT16, DOUBLE = 1, 2, 3, 6, 7, 9, 10, 11
"""ONNX's numbers for the element types."""

WIDE = (-30, 30)
SMALL = (-1e-4, 1e-4)

BROADCASTS = [
    (IMAGE, IMAGE),
    (IMAGE, (4, 1, 1)),
    ((1, 4, 1, 1), IMAGE),
    ((2, 3, 4), (4,)),
    ((), (2, 3)),
    ((2, 3), ()),
    ((2, 1, 4), (3, 1)),
    ((1,), (1, 1, 1)),
    ((2, 1, 3, 1, 2), (2, 1, 2, 1)),
]


def function(op: str, name: str, expect: Callable[..., Any], *ranges: Range) -> list[CatalogEntry]:
    """A function of one input, compared with NumPy at each rank in its first range, and as a vector in the others."""
    ranks = {name: [IMAGE, (), (2, 1, 3, 2, 2)], "range": [ranges[0]]}
    return onnx(op, ranks, {name: (32,), "range": list(ranges[1:])}, expect=expect)


def activation(op: str, name: str = "X", **settings: Any) -> list[CatalogEntry]:
    usual = {name: IMAGE, **settings}
    return onnx(op, usual, {name: RANKS[1:]}, {name: (24,), "range": [HALVES, WIDE, FAR]})


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x.astype(float)))


TABLE = [
    function("Floor", "X", np.floor, (-9, 9), HALVES, (-1e6, 1e6), [8388607.5, -8388607.5, 2.0**24, 3e9], NOT_FINITE),
    function("Ceil", "X", np.ceil, (-9, 9), HALVES, (-1e6, 1e6), [8388607.5, -8388607.5, 2.0**24, 3e9], NOT_FINITE),
    function("Round", "X", np.rint, (-9, 9), HALVES, (-1e6, 1e6), [8388607.5, -4194304.5, 8388609.0, 3e9], NOT_FINITE),
    function("Abs", "X", np.abs, (-2, 2), HALVES, NOT_FINITE),
    function("Neg", "X", np.negative, (-2, 2), NOT_FINITE),
    function("Sign", "input", np.sign, (-2, 2), HALVES, [math.inf, -math.inf, 0.0]),
    function("Exp", "input", np.exp, (-2, 2), WIDE, (-90, -40), NOT_FINITE),
    function("Expm1", "input", np.expm1, (-2, 2), SMALL, WIDE),
    function("Log", "input", np.log, (0.1, 9), (1e-30, 1e-20), (1e9, 1e20), NOT_FINITE),
    function("Log1p", "input", np.log1p, (-0.9, 9), SMALL, (1e9, 1e20)),
    function("Sqrt", "X", np.sqrt, (0, 9), (1e-30, 1e-20), (-2, 2), [math.nan, math.inf, 0.0, -1.5]),
    function("Reciprocal", "X", np.reciprocal, (0.5, 9), (-9, -0.5), NOT_FINITE),
    function("Erf", "input", np.vectorize(math.erf, [float]), (-3, 3), SMALL, WIDE, FAR, NOT_FINITE),
    function("Tanh", "input", np.tanh, (-3, 3), SMALL, FAR, NOT_FINITE),
    function("Sigmoid", "X", sigmoid, (-3, 3), WIDE, FAR, NOT_FINITE),
    function("Sin", "input", np.sin, (-4, 4), SMALL, WIDE, (-3000, 3000)),
    function("Cos", "input", np.cos, (-4, 4), SMALL, WIDE, (-3000, 3000)),
    function("Tan", "input", np.tan, (-1.4, 1.4), SMALL, (1.8, 4.5), (30.1, 32.8)),
    function("Atan", "input", np.arctan, (-3, 3), SMALL, WIDE, FAR, NOT_FINITE),
    function("Asin", "input", np.arcsin, (-1, 1), SMALL, [-1.0, 1.0, 0.0, 0.9999, 2.0]),
    function("Acos", "input", np.arccos, (-1, 1), (0.99, 1), [-1.0, 1.0, 0.0, 0.9999, 2.0]),
    function("Sinh", "input", np.sinh, (-3, 3), SMALL, WIDE),
    function("Cosh", "input", np.cosh, (-3, 3), SMALL, WIDE),
    function("Asinh", "input", np.arcsinh, (-3, 3), SMALL, FAR),
    function("Acosh", "input", np.arccosh, (1, 9), (1, 1.001), (1e3, 1e6), (-2, 2)),
    function("Atanh", "input", np.arctanh, (-0.9, 0.9), SMALL, [-1.0, 1.0, 0.0, 0.999, 2.0]),
    # Activations
    activation("Relu", quantized=[None, True]),
    activation("LeakyRelu", alpha=[None, 0.0, 2.5, -0.5]),
    activation("Elu", alpha=[None, 0.3, -1.0]),
    activation("Selu", alpha=[None, 0.5], gamma=[None, 2.0]),
    activation("Celu", alpha=[None, 2.0, 0.25]),
    activation("Gelu", approximate=[None, "tanh"]),
    activation("HardSigmoid", alpha=[None, 1 / 6, -0.5], beta=[None, 0.1]),
    activation("HardSwish"),
    activation("Mish"),
    activation("Softplus"),
    activation("Softsign", "input"),
    activation("Swish", alpha=[None, 1.702, -1.0]),
    activation("ThresholdedRelu", alpha=[None, 0.0, -0.5]),
    activation("Shrink", "input", bias=[None, 0.7], lambd=[None, 1.0]),
    onnx("ThresholdedRelu", {"X": (8,), "range": [NOT_FINITE]}),
    onnx("Shrink", {"input": (8,), "range": [NOT_FINITE]}),
    onnx(
        "Clip",
        {"input": IMAGE, "range": (-9, 9), "min": [0, None, -1.5, 7], "max": [6, None, 0.25]},
        {"input": (24,), "range": [FAR, [1e9, -1e9, 0.3, -0.7, math.inf, -math.inf]], "min": [0, -1], "max": [6, 1]},
        {"input": (2, 3), "min": [(), None], "max": [(), 1]},
        {"input": (2, 3), "dtype": "int32", "min": -2, "max": 3},
        {"input": (2, 3), "opset": 7, "min": [None, -0.5], "max": [None, 0.5]},
    ),
    onnx(
        "PRelu",
        {"X": IMAGE, "slope": [(4, 1, 1), (1,), (6,), (), (1, 4, 5, 1)], "constant": ["slope", None]},
        {"X, slope": [((2, 3), (3,)), ((3,), (3,)), ((2, 3, 2, 2, 2), (3, 1, 1, 1)), ((2, 3, 3), (3,))]},
        constant="slope",
    ),
    onnx(
        "Softmax LogSoftmax Hardmax",
        {"input": [(2, 10), (2, 3, 4)], "axis": [None, 0, 1], "opset": [13, 11]},
        {"input": [(5,), (2, 1, 3, 2, 2)], "range": [TIES, FAR, (-3, 3)]},
    ),
    # Arithmetic
    onnx(
        "Add Sub Mul Div",
        {"A, B": BROADCASTS, "constant": [None, "A", "B"], "range": (0.5, 2)},
        {"A": (8, 8), "B": (8, 8), "range": [NOT_FINITE]},
        {"A": (8, 8), "B": tensor((8,), range=[math.nan, -1.5, 2.0]), "range": [NOT_FINITE], "constant": [None, "B"]},
        {"A": (2, 3), "B": [0, 1, -1, math.inf], "range": [NOT_FINITE]},
        {"A": (2, 3), "B": (3,), "dtype": "float16", "range": (0.5, 2)},
        {"A": IMAGE, "B": IMAGE, "quantized": True, "range": (0.5, 2)},
        {"A": (4, 6), "B": tensor((6,), range=[-7, -3, -1, 1, 2, 3]), "dtype": "int32", "constant": [None, "A", "B"]},
    ),
    onnx("Add Sub", {"A": (8, 8), "B": [(8, 8), (8,)], "range": [NOT_FINITE], "constant": [None, "B"]}),
    onnx("Add", {"A": (2, 3), "B": (3,), "dtype": "float64"}, refusal="float64, as in all arithmetic"),
    onnx("Div", {"A": (200,), "B": [tensor((200,), range=(1, 60)), 7, 49], "dtype": "int64", "range": (-3000, 3000)}),
    onnx(
        "Mod",
        {"A": (8, 6), "B": tensor((6,), range=[-7, -3, -1, 1, 2, 3]), "fmod": [0, 1], "constant": ["B", None]},
        dtype=["int64", "int32"],
    ),
    onnx(
        "Mod",
        {"A": (24,), "B": [2, -1.5, tensor((24,), range=[0.75, -2, 3])], "fmod": 1, "range": [HALVES, (-9, 9)]},
        refusal="floats",
    ),
    onnx(
        "Pow",
        {"X": IMAGE, "Y": [2, 3, 1, 0, -1, -2, 0.5, 1.5, np.int64(3)]},
        {"X": (8,), "Y": [2, 0, -1, 0.5], "range": [NOT_FINITE]},
        {"X, Y": BROADCASTS[:7], "range": (0.5, 2), "constant": [None, "X", "Y"]},
        {"X": (4, 4), "Y": [tensor((4,), range=[2, 3, 0, -1], constant=c) for c in (True, False)], "range": [TIES]},
        {"X": (8,), "Y": [2, 3], "dtype": "int32"},
    ),
    # ONNX has no Rsqrt and no Trunc. Exporters write these.
    onnx(
        "Pow", {"X": [IMAGE, (8,)], "Y": -0.5, "range": [(0.1, 9), (1e-20, 1e-10)]}, expect=lambda x, _: 1 / np.sqrt(x)
    ),
    onnx("Cast", {"input": (32,), "to": [INT32, INT64], "range": [(-9, 9), HALVES, (-1e6, 1e6)]}, expect=np.trunc),
    onnx(
        "Max Min Sum Mean",
        {"data_0": [[IMAGE, IMAGE], [(2, 3)], [(2, 3), (3,), (2, 1)], [(), (2, 3)], [(2, 3), 0.5], [(2, 3), 0]]},
        {"data_0": [[(2, 1, 4), (3, 1)]], "constant": ["data_0_0", "data_0_1"], "range": [TIES, (-1e6, 1e6)]},
        {"data_0": [[(4, 4), (4, 4)], [(4, 4), 0.5]], "range": [[math.inf, 1e9, -1e9, 0.3, -0.7]]},
    ),
    # Logic
    onnx(
        "Equal Greater GreaterOrEqual Less LessOrEqual",
        {"A, B": BROADCASTS[:7:2], "constant": [None, "A", "B"], "range": [TIES]},
        {"A": (16, 16), "B": [(16, 16), 0, 1], "range": [NOT_FINITE, [1.0, 1.0000001, 0.99999994, 1e-30, 0.0, 3e38]]},
        {"A": (4, 6), "B": [(6,), 2], "dtype": "int64", "range": (0, 3)},
    ),
    onnx("And Or Xor", {"A, B": BROADCASTS[:7:2], "constant": [None, "A", "B"]}),
    onnx("Not", {"X": RANKS[:4]}),
    onnx("IsNaN", {"X": [IMAGE, (8,)], "range": [[*NOT_FINITE, 3e38, -3e38]]}),
    onnx(
        "IsInf",
        {"X": IMAGE, "range": [[*NOT_FINITE, 3.4028235e38, -3.4028235e38]]},
        detect_negative=[None, 0],
        detect_positive=[None, 0],
    ),
    onnx(
        "Where",
        {
            "condition, X, Y": [(IMAGE, IMAGE, IMAGE), ((3, 1), (2, 1, 4), (4,)), ((), (8,), ()), ((4, 4), (), (4, 4))],
            "constant": [None, "condition", "X", "Y", "X Y"],
            "range": [(-2, 2), NOT_FINITE],
        },
        {"condition": (4, 4), "X": (4, 4), "Y": [-math.inf, 0, -1e9, math.nan]},
        {"condition": (4, 4), "X": (4, 4), "Y": (4,), "dtype": "int64"},
    ),
    onnx(
        "Cast",
        {"input": IMAGE, "to": [FLOAT, DOUBLE, BOOL], "range": [(-9, 9), NOT_FINITE, HALVES]},
        {"input": (32,), "to": FLOAT16, "range": [(-9, 9), (-1e-5, 1e-5), [7e4, -7e4, 65504.0, 1.0]]},
        {"input": (32,), "to": [FLOAT, BOOL, INT64], "dtype": ["int32", "bool", "uint8"]},
    ),
    onnx("Cast", {"input": (32,), "to": [UINT8, INT8], "dtype": "int32"}, refusal="integers that wrap around"),
    onnx("CastLike", {"input": IMAGE, "target_type": [tensor((1,), t, constant=True) for t in ("float32", "int32")]}),
]
