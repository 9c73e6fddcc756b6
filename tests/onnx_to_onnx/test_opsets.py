"""Whole models at another opset: dynamic axes, bodies, functions, metadata, and opsets before 7."""

import numpy as np
import onnx
import pytest

import inspector
from inspector import Status
from inspector.formats.onnx import to_proto
from inspector.formats.onnx.model import all_protos
from tests.onnx_to_onnx.models import converted, model, ops, run

IMAGE = "(float[N, 4, H, W] x) => (float[?, ?, ?, ?] y)"
TOKENS = "(float[N, L, 4] x) => (float[?, ?, ?] y)"

DYNAMIC = {
    "layer norm": (18, TOKENS, "y = LayerNormalization (x, s, s)"),
    "group norm": (21, IMAGE, "y = GroupNormalization <num_groups = 2> (x, s, s)"),
    "softmax down": (13, IMAGE, "y = Softmax <axis = 1> (x)"),
    "softmax up": (11, IMAGE, "y = Softmax <axis = 2> (x)"),
    "split": (18, "(float[N, L, 4] x) => (float[?, ?, ?] y, float[?, ?, ?] z)", "y, z = Split <num_outputs = 2> (x)"),
    "wrap": (19, IMAGE, 'y = Pad <mode = "wrap"> (x, pads)'),
    "trilu": (14, TOKENS, "y = Trilu <upper = 0> (x)"),
    "einsum": (12, TOKENS, 'y = Einsum <equation = "bik,bjk->bji"> (x, x)'),
    "resize": (18, IMAGE, 'y = Resize <axes = [3, 2], mode = "linear"> (x, , , sizes)'),
    "upsample": (9, IMAGE, 'y = Upsample <mode = "linear"> (x, scales)'),
    "last index": (12, "(float[N, L, 4] x) => (int64[?, ?, ?] y)", "y = ArgMax <axis = 1, select_last_index = 1> (x)"),
    "grid": (16, "(float[N, 4, H, W] x, float[N, A, B, 2] g) => (float[?, ?, ?, ?] y)", "y = GridSample (x, g)"),
    "attention": (23, "(float[N, 2, L, 4] x) => (float[?, ?, ?, ?] y)", "y = Attention <is_causal = 1> (x, x, x)"),
    "shape": (15, "(float[N, L, 4] x) => (int64[2] y)", "y = Shape <end = -1> (x)"),
}
CONSTANTS = {"s": (4,), "pads": [0, 0, 1, 2, 0, 0, 2, 1], "sizes": [5, 7], "scales": np.float32([1, 1, 2, 3])}


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_axes_stay_dynamic(name, opset):
    own, signature, body = DYNAMIC[name]
    source = model(signature, body, own, **CONSTANTS)
    _, proto = converted(source, opset=opset)
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", opset)]
    assert proto.graph.input == source.graph.input


BODIES = """
    a = Identity (x)
    y = Loop (turns, , a) <body = turn (int64 i, bool go, float[N, L, 4] v) => (bool on, float[N, L, 4] next) {
        on = Identity (go)
        next = If (flag) <
            then_branch = yes () => (float[N, L, 4] p) { [norm] p = LayerNormalization (v, s) },
            else_branch = no () => (float[N, L, 4] q) { m = ReduceMean (a, last)  h = HardSwish (m)  q = Add (h, v) }>
    }>"""


@pytest.mark.parametrize("simplify", [True, False])
@pytest.mark.parametrize("flag", ["Identity (given)", "Not (given)"])
def test_bodies_are_converted_and_read_weights_from_around_them(flag, simplify):
    signature = "(float[N, L, 4] x, int64 turns, bool given) => (float[N, L, 4] y)"
    source = model(signature, f"flag = {flag} {BODIES}", s=(4,), last=[-1])
    _, proto = converted(source, opset=11, simplify=simplify)
    inner = {node.name: node.op_type for node in all_protos(proto.graph.node)}
    assert {"Loop", "If", "HardSigmoid"} <= set(inner.values()) and inner["norm"] == "Mul"
    assert "s" in [weight.name for weight in proto.graph.initializer]


def test_a_scan_keeps_its_body():
    body = """last, y = Scan <num_scan_inputs = 1, body = step (float[4] h, float[4] item) => (float[4] a, float[4] b) {
        t = Add (h, item)  a = Mish (t)  b = Identity (a) }> (s, x)"""
    assert ops(converted(model("(float[L, 4] x) => (float[L, 4] y)", body, s=(4,)), opset=11)[1]) == "Scan"


def test_a_blocker_in_a_body_is_named():
    body = """y = If (c) <then_branch = t () => (int32[2] a) { [mask] a = BitwiseAnd (x, x) },
                         else_branch = e () => (int32[2] b) { b = Neg (x) }>"""
    (blocker,) = inspector.convert(model("(int32[2] x, bool c) => (int32[2] y)", body), "onnx", opset=13).blockers
    assert "In its then_branch, mask (BitwiseAnd)" in blocker.reason and "opset 18" in blocker.way_out


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 18]> Centre <axis> (p) => (q) {
        k = Constant <value_ints: ints = @axis> ()  m = ReduceMean (p, k)  q = Sub (p, m) }
    <domain: "local", opset_import: ["" : 18]> Wave (p) => (q) { q = Sin (p) }"""
CALLS = """a = local.Centre <axis = [1]> (x)  b = local.Wave (a)  c = local.Centre <axis = [2]> (b)
           y = local.Centre <axis = [1]> (c)"""


@pytest.mark.parametrize(("opset", "names"), [(None, "Centre Wave"), (13, "Centre Centre_2 Wave")])
def test_functions_survive(opset, names):
    _, proto = converted(model(TOKENS, CALLS, extra=FUNCTIONS), opset=opset)
    assert " ".join(function.name for function in proto.functions) == names
    assert len(proto.graph.node) == 4


def test_functions_are_inlined_for_a_list_of_ops():
    _, proto = converted(model(TOKENS, CALLS, extra=FUNCTIONS), ops=["ReduceMean", "Sub", "Sin"])
    assert not proto.functions and [entry.domain for entry in proto.opset_import] == [""]


@pytest.mark.parametrize(("opset", "version"), [(11, 6), (13, 7), (17, 8), (None, 8), (21, 10)])
def test_names_and_metadata_survive_at_the_lowest_ir_version(opset, version, tmp_path):
    source = model(TOKENS, "[first] a = Mul (x, s)  [second] y = Tanh (a)", s=(4,))
    source.producer_name, source.doc_string, source.graph.node[0].doc_string = "maker", "About it.", "A scale."
    onnx.helper.set_model_props(source, {"labels": "cat,dog"})
    inspector.convert(source, "onnx", opset=opset).save(tmp_path / "out.onnx")
    proto = onnx.load(tmp_path / "out.onnx")
    assert (proto.ir_version, proto.producer_name, proto.doc_string) == (version, "maker", "About it.")
    assert (proto.metadata_props, proto.graph.node) == (source.metadata_props, source.graph.node)
    assert proto.graph.initializer == source.graph.initializer


def test_external_weights_stay_external(tmp_path):
    source = model("(float[N, 64] x) => (float[N, 64] y)", "a = MatMul (x, w)  y = Mish (a)", w=(64, 64))
    onnx.save(source, tmp_path / "in.onnx", save_as_external_data=True, location="in.bin")
    inspector.convert(tmp_path / "in.onnx", "onnx", opset=13).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == 64 * 64 * 4


def test_a_custom_op_stays_with_a_note():
    conversion = inspector.convert(model(TOKENS, "y = local.Mine (x)"), "onnx", opset=13)
    assert set(conversion.status.values()) == {Status.DIRECT} and "Mine of the domain local" in conversion.notes[0]


X = np.arange(-13, 14, dtype=np.float32).reshape(1, 3, 3, 3)
K = np.float32([1, 2, 3])
OLD = {
    "y = Add <broadcast = 1, axis = 1> (x, k)": X + K[:, None, None],
    "y = Mul <broadcast = 1> (x, k)": X * K,
    "y = PRelu (x, k)": np.where(X > 0, X, X * K[:, None, None]),
    "y = Clip <min = -1.0> (x)": np.maximum(X, -1),
    "y = Pad <pads = [0, 0, 0, 1, 0, 0, 0, 0], value = 2.0> (x)": np.insert(X, 0, 2, axis=3),
    "y = Slice <starts = [1], ends = [3], axes = [2]> (x)": X[:, :, 1:],
    "y = Upsample <height_scale = 2.0, width_scale = 1.0> (x)": X.repeat(2, 2),
    "y = BatchNormalization <is_test = 1, epsilon = 0.0> (x, k, k, k, k)": (
        (X - K[:, None, None]) * np.sqrt(K)[:, None, None] + K[:, None, None]
    ),
    "d, mask = Dropout <is_test = 1> (x)  y = Relu (d)": np.maximum(X, 0),
}


@pytest.mark.parametrize("body", OLD)
def test_opset_6_is_raised(body, tmp_path):
    source = model("(float[1, 3, 3, 3] x) => (float[?, ?, ?, ?] y)", body, 6, k=K)
    conversion = inspector.convert(source, "onnx")
    np.testing.assert_allclose(run(to_proto(conversion.result), {"x": X})[0], OLD[body], rtol=1e-5, atol=1e-6)
    conversion.save(tmp_path / "out.onnx")
    inspector.convert(source, "caffe").save(tmp_path / "out.prototxt")
    np.testing.assert_allclose(inspector.run(tmp_path / "out.prototxt", {"x": X})["y"], OLD[body], 1e-5, 1e-6)


@pytest.mark.parametrize("to", ["onnx", "caffe"])
def test_an_old_op_that_cannot_be_raised_is_a_blocker(to):
    source = model("(float[2, 3] x) => (float[?, ?] y)", "y = Tile (x, k, k)", 5, k=np.float32(1))
    (blocker,) = inspector.convert(source, to).blockers
    assert "cannot be raised" in blocker.reason


def test_onnxruntime_does_not_quantize_anew_the_weights_that_became_floats():
    body = """q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)
              k = DequantizeLinear <axis = 0> (w, scales)  c = Conv (d, k)
              r = QuantizeLinear (c, step, zero)  y = DequantizeLinear (r, step, zero)"""
    weights = np.random.default_rng(0).integers(-127, 127, (2, 3, 3, 3), np.int8)
    constants = {"w": weights, "scales": np.float32([0.1, 0.001]), "step": np.float32(1 / 32), "zero": np.uint8(128)}
    source = model("(float[1, 3, 8, 8] x) => (float[1, 2, 6, 6] y)", body, 13, **constants)
    _, proto = converted(source, opset=11)
    assert ops(proto) == "QuantizeLinear Cast Sub Mul Conv QuantizeLinear DequantizeLinear"
