"""The built-in targets, each judged by its own runtime, called as its users call it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import inspector
from benchmarks import harness
from benchmarks.score.judging import Wrong, check_outputs, run_in, run_onnx
from inspector import examples
from inspector.base import limits
from inspector.conversion import find_target
from tests.onnx_to_onnx.models import converted, model, ops, seeded

OPENCV = pytest.param("opencv")
OPENCV4 = pytest.param("opencv4", marks=pytest.mark.opencv4)

GATE = model(
    "(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y)",
    "g = GlobalAveragePool (x)  h = HardSigmoid <alpha = 0.16666667, beta = 0.5> (g)  y = Mul (h, x)",
)
GELU = model(
    "(float[1, 4, 8] x) => (float[1, 4, 8] y)",
    "d = Div (x, root)  e = Erf (d)  a = Add (e, one)  h = Mul (half, a)  y = Mul (x, h)",
    root=np.float32(2**0.5),
    one=np.float32(1),
    half=np.float32(0.5),
)
QUANTIZED = model(
    "(float[1, 8] x) => (float[1, 4] y)",
    """q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)  k = DequantizeLinear (w, step, zero)
       c = DequantizeLinear (b, fine, none)  g = Gemm (d, k, c)
       r = QuantizeLinear (g, step, zero)  y = DequantizeLinear (r, step, zero)""",
    w=np.arange(-16, 16, dtype=np.int8).reshape(8, 4),
    b=np.array([[-900, 100, 400, 700]], np.int32),
    step=np.float32(1 / 32),
    fine=np.float32(1 / 1024),
    zero=np.int8(0),
    none=np.int32(0),
)
NORMALISED = model(
    "(float[1, 2, 20] x) => (float[1, 4, 18] y)",
    "c = Conv <kernel_shape = [3]> (x, w)  y = InstanceNormalization (c, s, b)",
    w=(4, 2, 3),
    s=(4,),
    b=(4,),
)
MASKED = model(
    "(float[1, 4, 4] x) => (float[1, 4, 4] y)",
    "on = Greater (x, zero)  both = And (on, causal)  y = Where (both, x, low)",
    causal=np.tri(4, dtype=bool)[None],
    zero=np.float32(0),
    low=np.float32(-9),
)
REFLECTED = model(
    "(float[1, 2, 9] x) => (float[1, 2, 13] y)", 'y = Pad <mode = "reflect"> (x, pads)', pads=[0, 0, 2, 0, 0, 2]
)
TALL = model("(float[2, R, 2] x) => (float[2, R, 2] y)", "y = Trilu (x)")
RESIZED = model("(float[1, 2, H, W] x) => (float[1, 2, ?, ?] y)", "y = Resize (x, , s)", s=np.float32([1, 1, 2, 2]))


def judge(runtime, file, source, inputs, tolerance=1e-3):
    want = run_onnx(source, inputs)
    check_outputs(run_in(runtime, file.parent, file, inputs, want), want, tolerance, flat=True)


def written(proto, folder):
    onnx.save(proto, source := folder / "source.onnx")
    np.savez(inputs := folder / "inputs.npz", **seeded(proto, 3))
    return source, inputs


def without_known_faults(runtime):
    return replace(find_target(f"onnx-{runtime}"), faults=())


KNOWN = {"gate": GATE, "gelu": GELU, "gemm": QUANTIZED, "mask": MASKED, "pad": REFLECTED, "tall": TALL}


@pytest.mark.parametrize(
    ("runtime", "name"),
    [("opencv", name) for name in ("gate", "gelu", "gemm", "tall")]
    + [pytest.param("opencv4", name, marks=pytest.mark.opencv4) for name in ("gate", "gelu", "mask", "pad")],
)
def test_a_known_fault_is_avoided_with_no_run(runtime, name, tmp_path):
    source, inputs = written(KNOWN[name], tmp_path)
    with pytest.raises(Wrong):
        judge(runtime, source, source, inputs)
    inspector.convert(source, f"onnx-{runtime}").save(tmp_path / "out.onnx", verify=False)
    judge(runtime, tmp_path / "out.onnx", source, inputs)


@pytest.mark.parametrize(
    "proto", [GATE, GELU, QUANTIZED, NORMALISED, RESIZED], ids=["gate", "gelu", "gemm", "norm", "mode"]
)
def test_evidence_alone_repairs_it(proto, tmp_path):
    source, inputs = written(proto, tmp_path)
    assert "Repair: " in inspector.convert(source, without_known_faults("opencv")).save(tmp_path / "out.onnx")
    judge("opencv", tmp_path / "out.onnx", source, inputs)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["mnist_qdq", "mobilenet_v3_small", "swin_t"])
def test_evidence_alone_repairs_a_public_model(name, tmp_path, monkeypatch):
    for limit in ("MAX_REDUCTION_SECONDS", "MAX_REPAIR_SECONDS"):
        monkeypatch.setattr(limits, limit, np.inf)
    source = harness.corpus_model("onnx", name)
    conversion = inspector.convert(source, without_known_faults("opencv"))
    assert not conversion.repairs
    inputs = source.with_name("inputs.npz")
    assert "Repair: " in conversion.save(tmp_path / "out.onnx", inputs=inputs)
    judge("opencv", tmp_path / "out.onnx", source, inputs, 2e-2 if name == "mnist_qdq" else 1e-3)


@pytest.mark.parametrize("runtime", [OPENCV, OPENCV4])
def test_a_caffe_net_is_a_source_too(runtime, tmp_path):
    net = examples.classifier("caffe")
    inspector.convert(net, f"onnx-{runtime}").save(file := tmp_path / "out.onnx")
    arrays = {name: np.random.default_rng(0).normal(size=net.tensors[name].dims).astype("f4") for name in net.inputs}
    np.savez(inputs := tmp_path / "inputs.npz", **arrays)
    want = inspector.run(net, arrays)
    check_outputs(run_in(runtime, tmp_path, file, inputs, want), want, 1e-3, flat=True)


@pytest.mark.rknn
def test_rockchips_toolkit_takes_a_new_opset_with_a_dynamic_batch(tmp_path):
    body = "c = Conv <kernel_shape = [3, 3]> (x, w)  g = Gelu (c)  y = RMSNormalization (g, s)"
    proto = model("(float[N, 3, 8, 8] x) => (float[N, 4, 6, 6] y)", body, 23, w=(4, 3, 3, 3), s=(6,))
    source, inputs = written(proto, tmp_path)
    np.savez(inputs, x=np.load(inputs)["x"][:1])
    assert "whole on RKNN" in inspector.convert(source, "onnx-rknn").save(tmp_path / "out.onnx", inputs=inputs)
    judge("rknn", tmp_path / "out.onnx", source, inputs, 5e-2)


DEPTHWISE = "c = Conv <group = 8, kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, w)"
REORDERED = {
    "gather": f"{DEPTHWISE}  a = Add (c, x)  y = Gather <axis = 1> (a, order)",
    "exchange": f"{DEPTHWISE}  p, q = Split <axis = 1> (c, parts)  y = Concat <axis = 1> (q, p)",
    "shuffle": f"{DEPTHWISE}  r = Reshape (c, five)  t = Transpose <perm = [0, 2, 1, 3, 4]> (r)  y = Reshape (t, four)",
    "average": """r = Reshape (x, three)  a = GlobalAveragePool (r)  g = Gather <axis = 1> (a, order)
                  y = Unsqueeze (g, last)""",
}


def reordering(body):
    shapes = {"three": [1, 8, 36], "four": [1, 8, 6, 6], "five": [1, 2, 4, 6, 6], "parts": [3, 5], "last": [3]}
    weights = {"w": (8, 1, 3, 3), "order": [3, 6, 0, 7, 1, 2, 5, 4], **shapes}
    used = {name: values for name, values in weights.items() if f" {name})" in body}
    return model("(float[1, 8, 6, 6] x) => (float[?, ?, ?, ?] y)", body, **used)


@pytest.mark.rknn
@pytest.mark.parametrize("name", REORDERED)
def test_rockchip_gets_no_chance_to_reorder_a_grouped_convolution(name, tmp_path):
    source, inputs = written(reordering(REORDERED[name]), tmp_path)
    with pytest.raises(Wrong):
        judge("rknn", source, source, inputs, 5e-2)
    inspector.convert(source, "onnx-rknn").save(tmp_path / "out.onnx", verify=False)
    judge("rknn", tmp_path / "out.onnx", source, inputs, 5e-3)


@pytest.mark.rknn
def test_evidence_alone_finds_a_barrier_that_rockchip_respects(tmp_path):
    source, inputs = written(reordering(next(iter(REORDERED.values()))), tmp_path)
    assert "Repair: " in inspector.convert(source, without_known_faults("rknn")).save(tmp_path / "out.onnx")
    judge("rknn", tmp_path / "out.onnx", source, inputs, 5e-3)


def test_only_reordered_groups_get_a_barrier():
    for body in REORDERED.values():
        assert ops(converted(reordering(body), "onnx-rknn")[1]).count("LeakyRelu") == 1
    for rest in ("r = Relu (c)  y = Gather <axis = 1> (r, order)", "y = Transpose <perm = [0, 2, 3, 1]> (c)"):
        assert not inspector.convert(reordering(f"{DEPTHWISE}  {rest}"), "onnx-rknn").repairs


def test_an_absent_runtime_is_no_silent_pass(tmp_path, monkeypatch):
    monkeypatch.delenv("RKNN_PYTHON", raising=False)
    assert "Not run on the runtime of onnx-rknn" in inspector.convert(GATE, "onnx-rknn").save(tmp_path / "out.onnx")


@pytest.mark.opencv4
def test_windows_that_opencv_4_misreads_are_avoided_without_running_it(tmp_path):
    proto = model(
        "(float[1, 2, 6, 6] x) => (float[1, 6, ?, ?] y)",
        """c = Conv <auto_pad = "SAME_LOWER", kernel_shape = [2, 2]> (x, w)
           d = ConvTranspose <strides = [2, 2], dilations = [2, 1], group = 2, kernel_shape = [3, 3]> (c, v)
           p = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (d)
           y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER", kernel_shape = [3, 3]> (p, u)""",
        u=(6, 6, 3, 3),
        w=(4, 2, 2, 2),
        v=(4, 3, 3, 3),
    )
    source, inputs = written(proto, tmp_path)
    inspector.convert(source, "onnx-opencv4").save(tmp_path / "out.onnx", verify=False)
    judge("opencv4", tmp_path / "out.onnx", source, inputs)
