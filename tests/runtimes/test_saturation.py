"""Products of uint8 and int8, which onnxruntime saturates on x86 CPUs without VNNI. All of this holds on any CPU."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import quantize_dynamic

import inspector
from inspector import runtimes
from inspector.oplab.catalog import ENTRIES
from inspector.runtimes.engines import ort, saturation
from tests.comparison.models import node, normal, proto

BRIGHT = {"x": np.random.default_rng(0).integers(200, 256, (2, 16, 3, 3)).astype(np.uint8)}


@pytest.fixture(autouse=True, params=["this CPU", "as if it saturated"])
def cpu(request, monkeypatch):
    if request.param != "this CPU":
        monkeypatch.setattr(saturation, "_cpu_saturates", lambda python: True)


def convolution():
    weights = {"w": np.full((4, 16, 1, 1), 120, np.int8), "w_zero": np.int8(0), "zero": np.uint8(0)}
    weights |= {"scale": 0.01, "y_scale": 0.25}
    nodes = [node("QLinearConv", "x scale zero w scale w_zero y_scale zero", "y")]
    return proto(nodes, {"x": ((2, 16, 3, 3), np.uint8)}, weights=weights, opset=17)


def plain(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_op_by_op_the_largest_factors_give_the_exact_product(op, types):
    x, w = (np.full((1, 1, 16, 16), np.iinfo(dtype).max, dtype) for dtype in types)
    graph = inspector.load(proto([node(op, "x w", "y")], {"x": (x.shape, x.dtype)}, weights={"w": w}))
    terms = 16 if op == "MatMulInteger" else 256
    assert np.all(runtimes.get("onnxruntime").run(graph, {"x": x})["y"] == terms * 255 * 127)


@pytest.mark.parametrize("op", ["QGemm", "QLinearConv", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QAttention"])
def test_a_contrib_op_gives_the_same_with_unsigned_factors(op):
    """These cases have factors of 7 bits, so that onnxruntime is right on them as they are."""
    cases = [case for entry in ENTRIES if entry.op == op and entry.domain for case in entry.grid.cases]
    signed = [case for case in cases if len(saturation.unsigned(case.graph).nodes) > len(case.graph.nodes)]
    assert signed
    for case in signed:
        got = runtimes.get("onnxruntime").run(case.graph, case.inputs)
        for name, want in zip(case.graph.outputs, ort.GraphSession(case.graph)(case.inputs), strict=True):
            np.testing.assert_allclose(got[name], want, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_lstm_gives_the_same_with_unsigned_factors(tmp_path, per_channel):
    """With a batch of one, as onnxruntime quantizes the state apart for each thread's share of a batch."""
    weights, inputs = {"w": normal(1, 16, 6), "r": normal(1, 16, 4)}, {"x": normal(3, 1, 6)}
    model = proto([node("LSTM", "x w r", "y", hidden_size=4)], {"x": (3, 1, 6)}, weights=weights, opset=17)
    quantize_dynamic(model, path := tmp_path / "int8.onnx", per_channel=per_channel, reduce_range=True)
    graph = inspector.load(path)
    assert [op.op for op in graph.nodes] == ["DynamicQuantizeLSTM"]
    got = runtimes.get("onnxruntime").run(graph, inputs)["y"]
    np.testing.assert_allclose(got, plain(onnx.load(path), inputs), atol=1e-6)


def test_a_right_conversion_passes_and_says_why_the_source_differs_only_where_it_does():
    model = convolution()
    saturates = not np.array_equal(plain(model, BRIGHT), ReferenceEvaluator(model).run(None, BRIGHT)[0])
    report = inspector.compare(inspector.convert(inspector.load(model), "caffe"), inputs=BRIGHT)
    assert report.ok
    assert (saturation.CAUSE in report.notes) == saturates


def test_the_whole_model_is_judged_as_this_cpu_runs_it():
    model = convolution()
    saturates = not np.array_equal(plain(model, BRIGHT), ReferenceEvaluator(model).run(None, BRIGHT)[0])
    report = inspector.compare(inspector.load(model), inputs=BRIGHT, runtimes=("reference", "onnxruntime"))
    assert report.ok != saturates
    assert (saturation.CAUSE in report.notes) == saturates
