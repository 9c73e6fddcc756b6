"""Forms that depend on what a tensor can hold, and on what later ops make of its last bit."""

import numpy as np
import pytest
from onnx import TensorProto

from inspector.conversion import Status, convert
from inspector.conversion.to_caffe.ranges import Ranges
from inspector.formats import load
from inspector.graph import Stored
from tests.to_caffe.judges import judged, run
from tests.to_caffe.models import Model, parsed, run_onnx
from tests.to_caffe.random_graphs import random_graph

in_caffe = pytest.mark.parametrize(
    ("target", "judge"),
    [judged("caffe", "numpy"), judged("caffe", "caffe"), judged("caffe-master", "numpy")],
    indirect=["judge"],
)

EDGES = np.array([np.nan, np.inf, -np.inf, 0, -1.5, 2, 0.25, 9])
DOUBLE, FLOAT, INT64 = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT64


@pytest.fixture
def check(target, judge):
    def same_as_onnxruntime(model, output):
        got = run(convert(model.graph(output), target), model.inputs, judge)[output]
        np.testing.assert_array_equal(got, model.values[output].astype(np.float32))

    return same_as_onnxruntime


def chain(model, x, ops):
    """Each op is its type, its further operands and perhaps its attributes."""
    for op, *operands in ops:
        attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
        x = model.op(op, x, *operands, **attributes)
    return x


def layers(model, output, target="caffe"):
    return [node.op for node in convert(model.graph(output), target).result.nodes]


@in_caffe
@pytest.mark.parametrize(
    "ops",
    [
        [("Relu",)],
        [("Neg",), ("Reshape", [2, 4]), ("Relu",)],
        [("Sqrt",)],
        [("Mul", [[0.0], [2.0]])],
        [("Div", [[np.inf], [2.0]])],
        [("Clip", 0.0)],
        [("Clip", None, 1.0)],
        [("Clip", -1.0, 1.0)],
        [("HardSigmoid", {"alpha": 0.25})],
    ],
)
def test_an_input_can_bring_infinities_and_nan(check, ops):
    model = Model()
    check(model, chain(model, model.input(EDGES), ops))


@in_caffe
@pytest.mark.parametrize(
    "ops",
    [
        [("Add", [0, -np.inf, 0, 0])],
        [("Sub", [0, np.inf, 0, 0])],
        [("Pad", [0, 1, 0, 1], -np.inf)],
        [("Relu",), ("Log",)],
        [("Relu",), ("Reciprocal",), ("Neg",)],
        [("Mul", 100.0), ("Exp",), ("Neg",)],
        [("Tanh",), ("Add", -3e38), ("Add", -3e38)],
        [("Gemm", np.eye(4), [0, -np.inf, 0, 0])],
    ],
)
def test_relu_of_a_minus_infinity_that_the_model_makes(check, ops):
    model = Model()
    scores = chain(model, model.input([[-1, 0, 1, 1]]), [("MatMul", np.eye(4)), *ops])
    assert np.isneginf(model.values[scores]).any()
    check(model, model.op("Relu", scores))


@in_caffe
def test_a_computed_factor_of_zero_keeps_a_nan(check):
    model = Model()
    check(model, model.op("Mul", model.input(np.tile(EDGES, (2, 1))), model.input([[0], [2]])))


def test_after_weights_a_relu_is_one_layer():
    model = Model()
    x = model.op("Conv", model.input(np.ones((1, 2, 3, 3))), np.ones((2, 2, 1, 1)))
    gate = chain(model, x, [("GlobalAveragePool",), ("Sigmoid",)])
    y = model.op("Relu", model.op("Add", model.op("Mul", x, gate), x))
    assert layers(model, y) == ["Convolution", "Pooling", "Sigmoid", "Reshape", "Scale", "Eltwise", "ReLU"]
    assert layers(model, model.op("Clip", x, 0.0, 6.0), "caffe-master") == ["Convolution", "Clip"]


@in_caffe
@pytest.mark.parametrize(
    "mean",
    [
        ("ReduceMean", [3]),
        ("ReduceMean", [2, 3]),
        ("GlobalAveragePool",),
        ("AveragePool", {"kernel_shape": [7, 7], "pads": [3] * 4}),
        ("AveragePool", {"kernel_shape": [1, 41]}),
    ],
)
@pytest.mark.parametrize(
    "later",
    [
        [("GreaterOrEqual", 1.0)],
        [("Sub", 1.0), ("Sqrt",)],
        [("Div", 0.5), *[("Neg",)] * 8, ("Floor",)],
        [("ReduceMin",), ("Cast", {"to": INT64})],
    ],
)
def test_the_mean_of_ones_is_one_where_that_counts(check, mean, later):
    model = Model()
    check(model, chain(model, model.input(np.ones((1, 2, 11, 41))), [mean, *later]))


def test_a_variance_under_a_root_needs_no_exact_mean():
    model = Model()
    y = chain(model, model.input(np.ones((2, 41))), [("Pow", 2.0), ("ReduceMean", [1]), ("Add", 1e-5), ("Sqrt",)])
    assert "BatchNorm" not in layers(model, y)


def refusal(model, output):
    (step, *_) = convert(model.graph(output), "caffe").blockers
    assert step.status is Status.UNSUPPORTED and step.way_out
    return f"{step.consumed[0].op}: {step.reason}"


def test_a_power_of_two_that_is_rounded_down_is_refused():
    model = Model()
    assert "last bit" in refusal(model, model.op("Floor", model.op("Pow", 2.0, model.input([3]))))


@pytest.mark.parametrize(
    ("ops", "culprit"),
    [
        ([("Mul", 10007), ("Mod", 1000)], "Mod"),
        ([("Mul", 31), ("Add", 7), ("Reshape", [2, 1]), ("Div", 64)], "Div"),
        ([("Clip", 0, 5000), ("Pow", 2), ("Mod", 7)], "Mod"),
        ([("Mul", 4099), ("Add", [0, 1]), ("ArgMax",)], "ArgMax"),
        ([("Mul", 4099), ("Cast", {"to": DOUBLE}), ("Floor",), ("Cast", {"to": FLOAT})], "Floor"),
    ],
)
def test_the_last_digits_of_a_large_integer_are_refused(ops, culprit):
    model = Model()
    assert refusal(model, chain(model, model.input([30000, 5], np.int64), ops)).startswith(culprit)


@pytest.mark.parametrize("op", ["Sub", "Equal"])
def test_two_large_integers_are_not_told_apart(op):
    model = Model()
    products = [model.op("Mul", model.input([30000], np.int64), 10007) for _ in range(2)]
    assert "16,777,216" in refusal(model, model.op(op, *products))


@in_caffe
@pytest.mark.parametrize(
    "ops",
    [
        [("Clip", 0, 1600), ("Mul", 10007), ("Mod", 1000)],
        [("Mod", 1000), ("Mul", 7), ("Mod", 1000)],
        [("Add", 1), ("Div", 2)],
        [("Mul", 10007), ("Greater", 60000)],
        [("Mul", 10007), ("Cast", {"to": FLOAT})],
        [("Greater", 5), ("Cast", {"to": INT64}), ("CumSum", 0), ("Mod", 2)],
    ],
)
def test_integers_that_are_small_or_stay_large_convert(check, ops):
    model = Model()
    check(model, chain(model, model.input([30521, 5, 1599, 0], np.int64), ops))


def in_float64(model, ops):
    x = model.input([[1013.1, 1013.3, 1012.9]])
    return chain(model, x, [("Cast", {"to": DOUBLE}), *ops, ("Cast", {"to": FLOAT})])


@pytest.mark.parametrize("ops", [[("ReduceMean",)], [("Exp",), ("Log",)], [("Sqrt",), ("Floor",)], [("CumSum", 1)]])
def test_a_float64_section_is_refused(ops):
    model = Model()
    assert "float64" in refusal(model, in_float64(model, ops))


def test_a_float64_constant_that_float32_rounds_is_not_subtracted():
    body = "k = Constant<value = double {1013.00001}>() d = Cast<to = 11>(x) e = Sub(d, k) y = Cast<to = 1>(e)"
    (step,) = convert(parsed("(float[3] x) => (float[3] y)", body), "caffe").blockers
    assert "'k' in float64" in step.reason


@in_caffe
@pytest.mark.parametrize("ops", [[("Sqrt",), ("Transpose",)], [("Abs",), ("ReduceMax",), ("Floor",)]])
def test_one_float64_op_between_float32_ends_converts(check, ops):
    model = Model()
    check(model, in_float64(model, ops))


def test_a_large_constant_is_not_read(tmp_path, monkeypatch):
    model = Model()
    y = chain(model, model.input(np.ones((300, 300))), [("Tanh",), ("Add", np.ones((300, 300))), ("Relu",)])
    (tmp_path / "m.onnx").write_bytes(model.proto(y).SerializeToString())
    graph = load(tmp_path / "m.onnx")
    monkeypatch.setattr(Stored, "read", None)
    assert convert(graph, "caffe").ok


def test_every_value_of_a_random_graph_lies_in_its_range():
    for seed in range(60):
        model, _ = random_graph(seed)
        names = [name for node in model.nodes for name in node.output]
        ranges = Ranges(model.graph(*names))
        for name, values in zip(names, run_onnx(model.proto(*names), model.inputs), strict=True):
            found, values = ranges[name], values.astype(np.float64)
            slack = 1e-5 * (1 + abs(values))
            assert not ((values < found.low - slack) | (values > found.high + slack)).any(), (seed, name, found)
            assert not found.whole or (values == np.trunc(values)).all(), (seed, name, found)
