"""NaN and infinity through every op: its first case in the catalog with each of them, and some cases of their own.

What is known to differ is an expected failure. Once a rule mends or refuses one, its test fails until its line goes.
A known failure holds on both the interpreter and real Caffe, unless it ends in `on numpy` or `on caffe`.
"""

from math import inf, nan

import pytest

from inspector.oplab import Grid, tensor
from inspector.oplab.catalog import ENTRIES
from inspector.oplab.catalog.entry import IMAGE, NOT_FINITE

VALUES = {"nan": nan, "inf": inf, "-inf": -inf}
FINITE = [0.0, 1.0, -1.5, 2.0, 0.25, 0.5, -0.75]

WITHOUT_FLOATS = {
    *(f"onnx.{op}" for op in ("And", "Mod", "Not", "Or", "Xor")),
    "caffe.Embed",
    "com.microsoft.QLinearWhere",
}
WITHOUT_OUTPUTS = {"caffe.HDF5Output", "caffe.Silence"}

FURTHER = {
    "onnx.Mul 0*inf": {"A": tensor((2, 4), range=[inf, nan]), "B": tensor((4,), range=[0, 1])},
    "onnx.Mul constant-0*inf": {"A": tensor((2, 4), range=[inf, nan]), "B": [[0, 1, 0, 2]]},
    "onnx.Div 0/0": {"A": (8, 8), "B": (8,), "range": [NOT_FINITE], "constant": [None, "B"]},
    "onnx.Div subnormal": {"A": tensor((4,), range=[1e-10]), "B": tensor((4,), range=[1e-39])},
    "onnx.LeakyRelu slope-0": {"X": (8,), "alpha": 0.0, "range": [NOT_FINITE]},
    "onnx.PRelu slope-0": {"X": tensor((2, 3), range=[-inf]), "slope": [[0, 1, 0]]},
    "onnx.Clip one-bound": {"input": (8,), "min, max": [(0, None), (None, 6)], "range": [NOT_FINITE]},
    "onnx.MaxPool only--inf": {"X": IMAGE, "kernel_shape": [[2, 2]], "range": [[-inf]]},
    "onnx.GlobalMaxPool only--inf": {"X": IMAGE, "range": [[-inf]]},
    "onnx.TopK mostly-nan": {"X": (4, 6), "K": [[3]], "range": [[nan, nan, 1.0, 2.0]]},
    "onnx.Cast to-integers": {"input": (8,), "to": 6, "range": [[*NOT_FINITE, 3e9, -3e9]]},
}

KNOWN = {
    "Caffe's ReLU adds the slope times the negative part, and 0 times -inf is NaN": ["caffe.ReLU -inf"],
    "Caffe's Scale gives 0 for a factor of 0, whatever it multiplies": [
        "onnx.Attention -inf on caffe",
        *(f"onnx.LayerNormalization {value} on caffe" for value in VALUES),
        *(f"onnx.SimplifiedLayerNormalization {value} on caffe" for value in ("inf", "-inf")),
    ],
    "The reciprocal of a subnormal divisor overflows": ["onnx.Div subnormal"],
    "Caffe's max pooling never goes below the lowest finite float": ["onnx.MaxPool only--inf"],
    "ONNX leaves a Cast out of range undefined, and the rule saturates": [
        *("onnx.Cast nan on numpy", "onnx.Cast inf", "onnx.Cast to-integers"),
    ],
    "Caffe's max pooling skips NaN": ["onnx.MaxPool nan", "caffe.Pooling nan", "caffe.ROIPooling nan"],
    "Caffe's ArgMax has no order for NaN": [
        *("onnx.ArgMax nan on numpy", "onnx.ArgMin nan", "onnx.Hardmax nan", "caffe.ArgMax nan"),
        "caffe.CTCGreedyDecoder nan",
        *("onnx.ReduceMax nan", "onnx.ReduceMin nan on numpy"),
        *("onnx.TopK nan on caffe", "onnx.TopK mostly-nan on caffe"),
    ],
    "A weight of 0 spreads the value to its neighbours": [
        *(f"onnx.Col2Im {value}" for value in VALUES),
        *(f"onnx.GridSample {value} on numpy" for value in VALUES),
        *("caffe.Interp inf", "caffe.Interp -inf"),
        *(
            f"{op} {value} on numpy"
            for op in ("caffe.ROIAlign", "caffe.PassThrough", "onnx.SpaceToDepth")
            for value in VALUES
        ),
    ],
    "A matrix product and an FFT meet inf - inf in different places": [
        f"onnx.{op} {value}" for op in ("DFT", "STFT") for value in ("inf", "-inf")
    ],
    "onnxruntime's running sum carries the value on to later channels": [
        f"{op} {value} on numpy" for op in ("onnx.LRN", "caffe.LRN") for value in VALUES
    ],
    "A weighted sum is taken to be finite, so the Relu after it is Caffe's, which turns -inf into NaN": [
        f"{op} {value} on numpy"
        for op in ("com.microsoft.FusedConv", "com.microsoft.FusedGemm", "caffe.DenseBlock")
        for value in ("inf", "-inf")
    ],
    "onnxruntime gives 0 for a query whose scores are not finite": [
        f"com.microsoft.GroupQueryAttention {value} on numpy" for value in VALUES
    ],
    "No integer stands for the value, so what quantizing makes of it is undefined": [
        *(f"com.microsoft.DynamicQuantizeMatMul {value} on numpy" for value in ("nan", "-inf")),
        "com.microsoft.QuantizeLinear nan on numpy",
    ],
    "onnxruntime's gates turn NaN into a number": ["onnx.LSTM nan", "onnx.GRU nan", "caffe.Lstm nan"],
    "float16 cannot hold the largest float32, so for caffe-npu an absent bound lets infinity through": [
        "onnx.Clip one-bound on numpy"
    ],
}
REASONS = {name: reason for reason, names in KNOWN.items() for name in names}


def tables():
    first = {entry.name: entry for entry in reversed(ENTRIES) if not entry.refusal}
    for op, entry in sorted(first.items()):
        choices = {name: [choice] for name, choice in entry.grid[0].choices.items()}
        if op not in WITHOUT_FLOATS | WITHOUT_OUTPUTS:
            yield from ((f"{op} {name}", choices | {"range": [[value, *FINITE]]}) for name, value in VALUES.items())
    yield from FURTHER.items()


TABLES = dict(tables())


def expecting(name, runtime):
    reason = REASONS.get(name) or REASONS.get(f"{name} on {runtime}", "")
    failure = pytest.mark.xfail(bool(reason), reason=reason, strict=True, raises=AssertionError)
    return pytest.param(name, runtime, marks=[failure, *[pytest.mark.caffe] * (runtime == "caffe")])


def test_each_known_failure_has_a_case():
    assert {name.partition(" on ")[0] for name in REASONS} - TABLES.keys() == set()


@pytest.mark.parametrize(
    ("name", "runtime"),
    [expecting(name, "numpy") for name in TABLES] + [expecting(name, "caffe") for name in TABLES if "onnx." in name],
)
def test_a_conversion_gives_the_same_values_or_is_refused(name, runtime):
    grid = Grid(name.split()[0], TABLES[name])
    results = grid.run("caffe", "caffe") if runtime == "caffe" else grid.run("all", ["onnxruntime", "numpy"])
    assert [str(check) for check in results.failures] == []
    if not any(check.verdict in ("pass", "refuse") for check in results if check.route.target):
        pytest.fail(f"Nothing was checked: {results.checks[0]}")
