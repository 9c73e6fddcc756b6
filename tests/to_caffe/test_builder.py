"""The net as a whole, what is refused, and rules that users write."""

import numpy as np
import pytest
from onnx import TensorProto

from inspector import formats, runtimes
from inspector.conversion import Registry, Status, convert
from inspector.formats import caffe
from tests.to_caffe.judges import assert_close, run
from tests.to_caffe.models import Model, parsed

IMAGE = np.random.default_rng(0).standard_normal((1, 2, 6, 6))
KERNELS = np.random.default_rng(1).standard_normal((2, 2, 3, 3))


def prototxt(model, outputs, folder, target="caffe"):
    formats.write(convert(model.graph(*outputs), target).result, folder / "net.prototxt")
    return (folder / "net.prototxt").read_text()


def test_caffe_sees_exactly_the_models_outputs(tmp_path):
    model = Model()
    x, _unused = model.input(IMAGE), model.input([1, 2])
    y, mean, _ = model.op("LayerNormalization", x, np.ones(6), outputs=3)
    half, _ = model.op("Split", y, axis=1, num_outputs=2, outputs=2)
    outputs = [y, mean, model.op("Relu", half), model.op("Identity", half), model.op("Shape", x)]
    lines = prototxt(model, outputs, tmp_path).splitlines()
    net = caffe.parse("\n".join(line for line in lines if not line.startswith("#")), random_weights=0)
    assert sorted(net.outputs) == sorted(outputs)


def test_an_activation_works_in_place_only_on_a_blob_of_its_own(tmp_path):
    model = Model()
    private = model.op("Conv", model.input(IMAGE), KERNELS, pads=[1] * 4)
    shared = model.op("Conv", model.op("Relu", private), KERNELS, pads=[1] * 4)
    view = model.op("Reshape", shared, [1, 2, 36, 1])
    y = model.op("Add", model.op("Reshape", model.op("Relu", view), [1, 2, 6, 6]), model.op("Relu", shared))
    prototxt(model, [y], tmp_path)
    net = formats.load(tmp_path / "net.prototxt")
    blobs = [[net.tensors[name].file_name for name in (*n.inputs, *n.outputs)] for n in net.nodes if n.op == "ReLU"]
    assert [bottom == top for bottom, top in blobs] == [True, False, False]


def test_caffe_opencv_names_a_layer_after_each_output():
    model = Model()
    first, second = model.op("Split", model.input(IMAGE), axis=1, num_outputs=2, outputs=2)
    outputs = [first, second, model.op("Neg", IMAGE)]
    result = convert(model.graph(*outputs), "caffe-opencv").result
    assert [result.producers[name].name for name in outputs] == outputs


def test_a_users_rule_can_give_plain_arrays_as_bottoms_and_blobs():
    rules, model = Registry(), Model()

    @rules.rule("Neg", to="caffe")
    def neg(node, b):
        (x,) = b.inputs(node)
        doubled = b.layer("Scale", x, blobs=[[2, 2]])
        return b.layer("Eltwise", [doubled, np.full(x.dims, -0.5)], operation="PROD")

    y = model.op("Neg", model.input(IMAGE))
    conversion = convert(model.graph(y), "caffe", rules)
    assert [node.op for node in conversion.result.nodes] == ["Scale", "Parameter", "Eltwise"]
    assert_close(run(conversion, model.inputs, runtimes.get("numpy")), {y: -IMAGE})


@pytest.mark.parametrize(
    ("layer", "fields", "reason"),
    [
        ("Permute", {}, "needs the layer Permute, which caffe does not have"),
        ("Pooling", {"kernel_size": 2, "round_mode": "FLOOR"}, "cannot have round_mode: FLOOR"),
        ("Pooling", {"kernel": 2}, "cannot have kernel: 2"),
        ("Pooling", {"kernel_size": 2, "pad": 2}, "Caffe would reject the Pooling layer"),
    ],
)
def test_a_layer_that_cannot_be_is_refused_with_the_reason(layer, fields, reason):
    rules, model = Registry(), Model()
    rules.rule("Relu", to="caffe")(lambda node, b: b.layer(layer, b.inputs(node), **fields))
    (blocker,) = convert(model.graph(model.op("Relu", model.input(IMAGE))), "caffe", rules).blockers
    assert blocker.status is Status.UNSUPPORTED and reason in blocker.reason


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        ("(float[4] x) => (y)", "y = NonZero(x)", "size of its result depends on the data"),
        ("(float[4] x, int64[2] s) => (y)", "y = Reshape(x, s)", "'shape' depends on the data"),
        (
            "(float[16] x, int64[1] s) => (y) <int64[5] k = {1, 2, 2, 2, 2}>",
            "a = Reshape(x, k) t = Transpose(a) y = Reshape(t, s)",
            "'shape' depends on the data",
        ),
        ("(int64[4] x) => (y) <int64 c = {16777217}>", "y = Add(x, c)", "16777217, which Caffe's float32 cannot hold"),
        ("(uint8[4] x) => (y)", "y = Add(x, x)", "uint8, which wraps around"),
        ("(int8[4] x) => (y)", "y = Abs(x)", "int8, which wraps around"),
        ("(float[4] x) => (y)", "y = Shrink<lambd = -1.0>(x)", "two sides overlap"),
        ("(float[1, 8, 2, 2] x) => (y)", 'y = DepthToSpace<blocksize = 2, mode = "dcr">(x)', "not one of DCR, CRD"),
        ("(float[4] x) => (y) <int64[2] p = {1, 1}>", 'y = Pad<mode = "mean">(x, p)', "mode is 'mean'"),
        ("(float[4, 1] x) => (y) <int64[1] n = {5}>", "y = ReverseSequence(x, n)", "outside a sequence of 4"),
        ("(int32[4] x) => (y)", f"y = Cast<to = {TensorProto.INT8}>(x)", "wraps some int32 values around"),
        ("(double[4] x) => (y)", "y = Exp(x)", "float64"),
        ("(string[4] x) => (y)", "y = Identity(x)", "holds strings"),
        ("(float[0, 4] x) => (y)", "y = Relu(x)", "empty blobs"),
        (
            "(float[4] x) => (y) <int64[1] s = {3000000000}>",
            "z = ReduceSum(x) y = Expand(z, s)",
            "at most 2,147,483,647",
        ),
        ("(float[3000, 3000] x, bool[3000, 3000] c) => (y)", "y = Where(c, x, x)", "exact only up to 16,777,216"),
    ],
)
def test_what_caffe_cannot_say_is_refused_with_a_way_out(signature, body, reason):
    (blocker,) = convert(parsed(signature, body), "caffe").blockers
    assert blocker.status is Status.UNSUPPORTED
    assert reason in blocker.reason and blocker.way_out


def test_an_index_table_is_the_last_resort_and_shows_its_cost():
    (sliced,) = convert(parsed("(float[96, 3136] x) => (y)", "y = Transpose(x)"), "caffe").steps
    (tabled,) = convert(parsed("(float[101, 103] x) => (y)", "y = Transpose(x)"), "caffe").steps
    assert (sliced.status, sliced.added_bytes) == (Status.COMPOSED, 0)
    assert (tabled.status, tabled.added_bytes) == (Status.EMULATED, 4 * 101 * 103)


def test_a_transposition_past_the_index_limit_does_without_a_table():
    conversion = convert(parsed("(float[1031, 16411] x) => (y)", "y = Transpose(x)"), "caffe")
    values = np.arange(1031 * 16411, dtype=np.float32).reshape(1031, 16411)
    assert "BatchReindex" not in {node.op for node in conversion.result.nodes}
    np.testing.assert_array_equal(run(conversion, {"x": values}, runtimes.get("numpy"))["y"], values.T)
