"""Targets as data: what each writes, what it refuses, and a user's own."""

import numpy as np
import pytest

from inspector import formats, runtimes
from inspector.base.errors import InputError
from inspector.conversion import Status, convert
from inspector.conversion.to_caffe import CAFFE, CAFFE_PPL, CAFFE_SSD, CaffeTarget, Limit
from tests.to_caffe.judges import assert_close, judged, misjudged, run
from tests.to_caffe.models import Model, parsed

IMAGE = np.random.default_rng(0).standard_normal((1, 4, 8, 8))
KERNELS = np.random.default_rng(1).standard_normal((4, 4, 3, 3))
GAINS = [0.5, 1.0, 2.0, 3.0]
HALVING = {"kernel_shape": [3, 3], "strides": [2, 2]}
DOUBLING = [None, [1.0, 1.0, 2.0, 2.0]]


def one_op(op, *operands, **attributes):
    """A model of one op on an image. The operand "x" is that image again."""
    model = Model()
    x = model.input(IMAGE)
    return model, model.op(op, x, *(x if isinstance(o, str) else o for o in operands), **attributes)


def layers(model, output, target):
    return [node.op for node in convert(model.graph(output), target).result.nodes]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "target", "wanted"),
    [
        ("MaxPool", [], HALVING, "caffe", ["Pooling", "Slice", "Slice", "Silence"]),
        ("MaxPool", [], HALVING, "caffe-master", ["Pooling"]),
        ("MaxPool", [], HALVING, CAFFE.derive("fork", add=["Pooling.ceil_mode"]), ["Pooling"]),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}, "caffe-ssd", ["Permute"]),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}, "caffe", ["Reshape", "Slice", "Concat", "Reshape"]),
        ("Resize", DOUBLING, {"mode": "nearest"}, "caffe", ["Deconvolution"]),
        ("Resize", DOUBLING, {"mode": "nearest"}, CAFFE_PPL.derive("ppl+", add=["NNUpsample"]), ["NNUpsample"]),
        (
            "Pad",
            [[0, 0, 1, 2] * 2],
            {"mode": "reflect"},
            CAFFE_PPL.derive("ppl+", add=["ReflectionPad"]),
            ["ReflectionPad"],
        ),
    ],
)
def test_a_rule_uses_the_best_form_that_the_target_has(op, operands, attributes, target, wanted):
    model, y = one_op(op, *operands, **attributes)
    assert layers(model, y, target) == wanted
    got = run(convert(model.graph(y), target), model.inputs, runtimes.get("numpy"))
    assert_close(got, {y: model.values[y]})


# Every op that PPQ's exporter covers, and the layer that it becomes.
PPL_OPS = [
    ("Conv", [KERNELS], {"dilations": [2, 1]}, "Convolution"),
    ("ConvTranspose", [KERNELS], {"strides": [2, 2], "output_padding": [1, 1], "pads": [1] * 4}, "Deconvolution"),
    ("BatchNormalization", [GAINS] * 4, {"epsilon": 0.1}, "BN"),
    ("InstanceNormalization", [GAINS] * 2, {"epsilon": 0.1}, "InstanceNorm"),
    ("Relu", [], {}, "Eltwise"),
    ("PRelu", [np.reshape(GAINS, (4, 1, 1))], {}, "PReLU"),
    ("LeakyRelu", [], {"alpha": 0.2}, "ReLU"),
    ("Sigmoid", [], {}, "Sigmoid"),
    ("Tanh", [], {}, "TanH"),
    ("Clip", [0.0, 6.0], {}, "ReLU6"),
    ("Clip", [-1.0, 1.0], {}, "Clip"),
    ("HardSwish", [], {}, "HSwish"),
    ("HardSigmoid", [], {"alpha": 1 / 6}, "Clip"),
    ("Softmax", [], {"axis": 2}, "Softmax"),
    ("MaxPool", [], HALVING, "Pooling"),
    ("AveragePool", [], HALVING | {"pads": [1] * 4}, "Pooling"),
    ("GlobalMaxPool", [], {}, "Pooling"),
    ("GlobalAveragePool", [], {}, "Pooling"),
    ("Concat", ["x"], {"axis": 1}, "Concat"),
    ("Concat", ["x"] * 120, {"axis": 1}, "Concat"),
    ("Slice", [[1], [3], [1]], {}, "Slice"),
    ("Transpose", [], {"perm": [0, 3, 1, 2]}, "Transpose"),
    ("Reshape", [[4, 64]], {}, "Reshape"),
    ("Flatten", [], {}, "Flatten"),
    ("Tile", [[1, 2, 1, 3]], {}, "Concat"),
    ("ReduceL2", [[1]], {}, "ReduceL2"),
    ("ReduceMean", [[1]], {}, "Pooling"),
    ("Add", [IMAGE[:, :1]], {}, "Scale"),
    ("Sub", [IMAGE[..., :1]], {}, "Scale"),
    ("Mul", ["x"], {}, "Eltwise"),
    ("Div", ["x"], {}, "Div"),
    ("Max", [IMAGE[0, ::-1]], {}, "Parameter"),
    ("Pow", [3.0], {}, "Power"),
    ("MatMul", ["x"], {}, "MatMul"),
    ("MatMul", [IMAGE[0, 0]], {}, "InnerProduct"),
    ("Pad", [[0, 0, 1, 2] * 2], {"mode": "reflect"}, "Concat"),
    ("Resize", DOUBLING, {"mode": "nearest"}, "Deconvolution"),
    ("Resize", DOUBLING, {"mode": "linear"}, "Interp"),
    ("Resize", DOUBLING, {"mode": "linear", "coordinate_transformation_mode": "align_corners"}, "Interp"),
    ("SpaceToDepth", [], {"blocksize": 2}, "Transpose"),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}, "SubpixelUp"),
    ("ArgMax", [], {"axis": 1}, "ArgMax"),
]


@pytest.mark.parametrize(
    ("target", "judge"), [judged("caffe-ppl", "numpy"), judged("caffe-ppl", "ppq")], indirect=["judge"]
)
@pytest.mark.parametrize(("op", "operands", "attributes", "layer"), PPL_OPS, ids=[row[0] for row in PPL_OPS])
def test_caffe_ppl_covers_what_ppq_exports(op, operands, attributes, layer, target, judge):
    model, y = one_op(op, *operands, **attributes)
    conversion = convert(model.graph(y), target)
    got = run(conversion, model.inputs, judge)
    assert layer in layers(model, y, target)
    assert list(got) == [y]
    assert_close(got, {} if misjudged(conversion, judge) else {y: model.values[y]})


def test_caffe_ppl_keeps_dilation_and_rounding_in_the_prototxt(tmp_path):
    model, y = one_op("Conv", KERNELS, dilations=[2, 1])
    y = model.op("MaxPool", y, **HALVING)
    formats.write(convert(model.graph(y), "caffe-ppl").result, tmp_path / "net.prototxt")
    text = (tmp_path / "net.prototxt").read_text()
    assert "hole_h: 2" in text and "ceil_mode: false" in text and "input_shape" in text


def test_caffe_npu_shuffles_channels_without_a_fifth_axis():
    model, y = one_op("Reshape", [1, 2, 2, 8, 8])
    shuffled = model.op("Reshape", model.op("Transpose", y, perm=[0, 2, 1, 3, 4]), [1, 4, 8, 8])
    result = convert(model.graph(shuffled), "caffe-npu").result
    assert max(len(tensor.dims) for tensor in result.tensors.values()) == 4
    assert "1×2×2×8×8" in convert(model.graph(y), "caffe-npu").blockers[0].reason


def test_a_users_limit_turns_a_form_down_and_says_so():
    limit = Limit("Permute", "only moves the channels last", lambda fields, shapes: fields["order"] == [0, 2, 3, 1])
    chip = CAFFE_SSD.derive("chip", limits=[limit])
    assert layers(*one_op("Transpose", perm=[0, 2, 3, 1]), chip) == ["Permute"]
    model, y = one_op("Transpose", perm=[0, 1, 3, 2])
    (step,) = convert(model.graph(y), chip).steps
    assert step.status is Status.COMPOSED
    assert step.declined[0].reason == "The Permute layer of chip only moves the channels last."


def test_a_target_from_scratch_refuses_what_it_lacks():
    model, y = one_op("Sigmoid")
    (blocker,) = convert(model.graph(y), CaffeTarget(name="tiny", layers=["ReLU"])).blockers
    assert blocker.reason == "It needs the layer Sigmoid, which tiny does not have."


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CAFFE.derive("x", remove=["Relu"]), "no layer 'Relu'"),
        (lambda: CAFFE.derive("x", dialect="sdd"), "Did you mean 'ssd'"),
        (lambda: CaffeTarget(name="x", layers="ReLU"), "list of names"),
    ],
)
def test_a_slip_in_a_target_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_free_batch_axis_becomes_one_wherever_it_appears():
    conversion = convert(parsed("(float[N, 3] x, float[2, N, 4] state) => (y)", "y = Relu(x)"), "caffe")
    assert [conversion.result.tensors[name].shape for name in ("x", "state", "y")] == [(1, 3), (2, 1, 4), (1, 3)]
    assert "batch axis of 'x' is set to 1" in conversion.notes[0]


def test_any_other_free_axis_asks_for_its_size():
    with pytest.raises(InputError, match=r"'x' is N×3×H×W.*--shape x=1,3,224,224"):
        convert(parsed("(float[N, 3, H, W] x) => (y)", "y = Relu(x)"), "caffe")
