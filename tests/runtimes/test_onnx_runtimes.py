import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector import runtimes
from inspector.base.errors import InputError, RunError
from inspector.formats.onnx import read
from inspector.runtimes.builtin import OnnxRuntime
from inspector.runtimes.engines import ort
from tests.onnx_format.models import judged, normal, one_op, parse, saved

NET = """g (float[N,3,8,8] x) => (y) {
    [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w)
    [relu] r = Relu(c)
    [pool] p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (r)
    [mean] m = GlobalAveragePool(r)
    ["add \\"both\\""] y = Add(p, m)
}"""
WEIGHTS, INPUTS = {"w": normal(16, 3, 3, 3)}, {"x": normal(2, 3, 8, 8, seed=1)}
NAMES = ["onnxruntime", "onnxruntime-optimised", "reference", "opencv"]


@pytest.mark.parametrize("stage_bytes", [0, 1 << 30])
@pytest.mark.parametrize("name", NAMES)
def test_every_tensor(name, stage_bytes, tmp_path, monkeypatch):
    model, runtime = parse(NET, weights=WEIGHTS), runtimes.get(name)
    monkeypatch.setattr(runtime, "stage_bytes", stage_bytes)
    want = {**INPUTS, **WEIGHTS, **judged(model, INPUTS)}
    session = runtime.open(read(saved(model, tmp_path), shapes={"x": (2, 3, 8, 8)}), list(want))
    for _ in range(2):
        got = list(session(INPUTS))
        assert [tensor for tensor, _ in got] == list(want)
        for tensor, values in got:
            np.testing.assert_allclose(values, want[tensor], atol=1e-5, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_one_op_alone(name):
    model = parse(NET, weights=WEIGHTS)
    graph, want = read(model), judged(model, INPUTS)
    got = runtimes.get(name).run(graph.part([graph.node("pool")]), {"r": want["r"]})
    np.testing.assert_array_equal(got["p"], want["p"])


@pytest.mark.parametrize("name", ["onnxruntime", "reference"])
@pytest.mark.parametrize("line", ["Gather(a, nine)", "MatMul(a, a)", "local.Unknown(a)"])
def test_a_failure_midway_yields_what_came_before(name, line):
    text = f"g (float[2,3] x) => (y) <int64 nine = {{9}}> {{ a = Neg(x)  [bad] b = {line}  y = Neg(b) }}"
    got = {}
    with pytest.raises(RunError, match="cannot run 'bad'") as caught:
        got.update(runtimes.get(name).open(read(parse(text)), ["a", "b", "y"])({"x": normal(2, 3)}))
    assert caught.value.node == "bad"
    assert list(got) == ["a"]
    np.testing.assert_array_equal(got["a"], -normal(2, 3))


def test_memory_does_not_grow_with_the_tensors_asked_for(monkeypatch):
    lines = " ".join(f"t{index + 1} = Neg(t{index})" for index in range(64))
    graph = read(parse(f"g (float[N,262144] t0) => (t64) {{ {lines} }}"))
    monkeypatch.setattr(runtimes.get("reference"), "stage_bytes", 1 << 22)
    session = runtimes.get("reference").open(graph, list(graph.producers))
    runtimes.get("reference").run(graph, inputs := {"t0": normal(1, 262144)})
    tracemalloc.start()
    count = sum(1 for _ in session(inputs))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 64
    assert peak < 16 << 20


def test_inputs_that_do_not_fit():
    graph, runtime = read(parse(NET, weights=WEIGHTS)), runtimes.get("onnxruntime")
    with pytest.raises(InputError, match="needs values for its input 'x'"):
        runtime.run(graph, {})
    with pytest.raises(RunError, match="1×3×9×9, not N×3×8×8"):
        runtime.run(graph, {"x": normal(1, 3, 9, 9)})


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_types_that_numpy_lacks(dtype):
    code, values = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), np.float32([1, -2, 3])
    narrow, inputs = one_op("Cast", 21, [values], to=code)
    got = runtimes.get("onnxruntime").run(read(narrow), inputs)["y0"]
    assert got.dtype == dtype
    wide, inputs = one_op("Cast", 21, [got], to=onnx.TensorProto.FLOAT)
    np.testing.assert_array_equal(runtimes.get("onnxruntime").run(read(wide), inputs)["y0"], values)


def test_the_default_is_onnxruntime_where_it_has_the_ops(monkeypatch):
    def default(*case, **attrs):
        return runtimes.default(read(one_op(*case, **attrs)[0])).name

    assert default("Relu", onnx.defs.onnx_opset_version(), [normal(2)]) == "onnxruntime"
    assert default("Celu", 17, [normal(2)]) == "onnxruntime"
    assert default("Conv", 17, [np.ones((1, 1, 3)), np.ones((1, 1, 2))]) == "reference"
    monkeypatch.setattr(ort, "newest_opset", lambda: 21)
    assert default("Relu", 23, [normal(2)]) == "onnxruntime"
    assert default("RMSNormalization", 23, [normal(2), normal(2)]) == "reference"


def test_no_runtime_is_remote():
    assert not [runtime for runtime in runtimes.every() if "azure" in runtime.name]
    with pytest.raises(InputError, match="no runtime named"):
        runtimes.get("onnxruntime-azure")
    with pytest.raises(RunError, match="another machine"):
        OnnxRuntime("AzureExecutionProvider")


def test_time_by_op():
    graph = read(parse(NET, weights=WEIGHTS))
    times = runtimes.time_by_op(graph, INPUTS)
    assert times.keys() == graph.by_name.keys()
    assert times["conv"] > 0


def assert_reference_agrees(model, inputs):
    got = runtimes.get("reference").run(read(model), inputs)
    for name, want in judged(model, inputs).items():
        np.testing.assert_allclose(got[name], want, atol=1e-5, strict=True)


_X = normal(2, 4, 5)
FAULTS = [
    ("Softmax", 11, [_X], {}),
    ("LogSoftmax", 9, [_X], {"axis": 0}),
    ("Hardmax", 11, [_X], {"axis": 1}),
    ("BatchNormalization", 7, [_X, *np.abs(normal(4, 4))], {}),
    ("BatchNormalization", 9, [_X, *np.abs(normal(4, 4))], {"momentum": 0.5}),
    ("Unsqueeze", 11, [_X], {"axes": [3, 0]}),
    ("Squeeze", 11, [normal(1, 3, 1, 2)], {"axes": [2, 0]}),
    ("ConvTranspose", 17, [_X, normal(4, 3, 2), normal(6)], {"group": 2}),
    ("DequantizeLinear", 13, [np.int8([[1, 2], [3, 4]]), np.float32([2, 3]), np.int8([1, 0])], {}),
    ("LSTM", 14, [_X, normal(1, 12, 5), normal(1, 12, 3), None, np.int32([2] * 4)], {"hidden_size": 3}),
]


@pytest.mark.parametrize(("op", "opset", "operands", "attrs"), FAULTS, ids=[f"{c[0]}-{c[1]}" for c in FAULTS])
def test_the_reference_evaluator_is_corrected(op, opset, operands, attrs):
    assert_reference_agrees(*one_op(op, opset, operands, **attrs))


@settings(max_examples=120)
@given(st.data(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.integers(1, 3), st.integers(0, 1))
def test_the_reference_evaluator_pools_as_onnxruntime_does(data, op, rank, ceil_mode):
    def numbers(low, high, length=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=length, max_size=length))

    attrs = {"kernel_shape": numbers(2, 3), "strides": numbers(1, 2), "ceil_mode": ceil_mode}
    if mode := data.draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])):
        attrs["auto_pad"] = mode
    else:
        attrs |= {"pads": numbers(0, 1, 2 * rank), "dilations": numbers(1, 2)}
    if op == "AveragePool":
        attrs["count_include_pad"] = data.draw(st.integers(0, 1))
    assert_reference_agrees(*one_op(op, 19, [normal(2, 2, *numbers(5, 7))], 1 + (op == "MaxPool"), **attrs))


def test_the_reference_evaluator_refuses_what_it_would_ignore():
    model, inputs = one_op("GRU", 14, [_X, normal(1, 9, 5), normal(1, 9, 3)], hidden_size=3, clip=0.1)
    with pytest.raises(RunError, match="would ignore the op's clip"):
        runtimes.get("reference").run(read(model), inputs)
