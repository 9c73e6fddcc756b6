"""caffe-npu in Rockchip's and MNN's real importers, and caffe-nnie by the rules that its users report."""

import shlex

import numpy as np
import pytest

import inspector
from inspector import runtimes
from inspector.conversion import convert
from inspector.conversion.to_caffe import CAFFE_NPU
from inspector.conversion.to_caffe.limits import window_limit
from inspector.formats import caffe
from tests.caffe.nets import inputs_text, layer
from tests.to_caffe.judges import assert_close, judged, run
from tests.to_caffe.models import Model
from tests.to_caffe.random_graphs import random_graph

TOLERANCES = {"rknn": 1e-2, "mnn": 1e-3}
"""Rockchip's simulator computes in float16, and MNN approximates its sigmoid."""


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def focus(m):
    x = m.input(normal(1, 3, 8, 12))
    starts = ([0, 0], [1, 0], [0, 1], [1, 1])
    return m.op("Concat", *(m.op("Slice", x, start, [99, 99], [2, 3], [2, 2]) for start in starts), axis=1)


def yolo_cells(m):
    maps = m.op("Conv", m.input(normal(1, 2, 4, 5)), normal(21, 2, 1, 1))
    return m.op("Sigmoid", m.op("Transpose", m.op("Reshape", maps, [1, 3, 7, 4, 5]), perm=[0, 1, 3, 4, 2]))


def yolo_head(m):
    xy, wh, scores = m.op("Split", yolo_cells(m), [2, 2, 3], axis=4, outputs=3)
    xy = m.op("Add", m.op("Mul", xy, 2.0), normal(1, 3, 4, 5, 2))
    wh = m.op("Mul", m.op("Pow", wh, 2.0), normal(1, 3, 1, 1, 2))
    return m.op("Reshape", m.op("Concat", xy, wh, scores, axis=4), [1, 60, 7])


def channel_shuffle(m):
    groups = m.op("Reshape", m.input(normal(2, 6, 3, 3)), [2, 2, 3, 3, 3])
    return m.op("Reshape", m.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), [2, 6, 3, 3])


def squeeze_and_excite(m):
    x = m.input(normal(1, 4, 48, 37) + 1)
    return m.op("Mul", x, m.op("HardSigmoid", m.op("GlobalAveragePool", x)))


def biases_and_gains_off_the_channels(m):
    x = m.op("Mul", m.op("Add", m.input(normal(1, 3, 4, 5)), normal(5)), normal(4, 5))
    return m.op("Add", x, m.input(normal(1, 3, 1, 1)))


def exponential(m):
    return m.op("Exp", m.input(normal(1, 2, 3, 4)))


def scalar_input(m):
    return m.op("Mul", m.input(normal(1, 6)), m.input(0.75))


def upsampling_of_many_channels(m):
    return m.op("Resize", m.input(normal(1, 512, 3, 3)), None, [1.0, 1.0, 2.0, 2.0], mode="nearest")


def linear_layer_after_a_reshape(m):
    return m.op("MatMul", m.op("Reshape", m.input(normal(1, 30, 1, 1)), [1, 3, 5, 2]), normal(2, 4))


def flattened_and_joined(m):
    return m.op("Concat", m.op("Flatten", m.input(normal(1, 2, 2, 2))), m.input(normal(1, 3)), axis=1)


def average_with_padded_rows(m):
    x = m.input(normal(1, 2, 6, 6))
    return m.op("AveragePool", x, kernel_shape=[3, 3], pads=[1, 0, 1, 0], count_include_pad=1)


def space_to_depth(m):
    return m.op("SpaceToDepth", m.input(normal(1, 3, 4, 6)), blocksize=2)


def transformer_block(m):
    x = m.op("LayerNormalization", m.input(normal(1, 5, 8)), normal(8), normal(8) / 2)
    heads = m.op("Transpose", m.op("Reshape", m.op("MatMul", x, normal(8, 8) / 4), [1, 5, 2, 4]), perm=[0, 2, 1, 3])
    weights = m.op("Softmax", m.op("MatMul", heads, m.op("Transpose", heads, perm=[0, 1, 3, 2])))
    return m.op("Erf", m.op("MatMul", weights, heads))


def depthwise_then_channels_last(m):
    maps = m.op("Conv", m.input(normal(1, 32, 17, 17)), normal(32, 1, 3, 3), group=32, pads=[1] * 4)
    return m.op("Transpose", maps, perm=[0, 2, 3, 1])


def channels_exchanged_after_a_mean_over_time(m):
    means = m.op("GlobalAveragePool", m.input(normal(1, 8, 6)))
    return m.op("Concat", *reversed(m.op("Split", means, [4, 4], axis=1, outputs=2)), axis=1)


def channels_exchanged_after_groups(m):
    def grouped(x, groups):
        return m.op("Conv", x, normal(24, 24 // groups, 3, 3), group=groups, pads=[1] * 4)

    def exchanged(x):
        return m.op("Concat", *reversed(m.op("Split", x, [8, 16], axis=1, outputs=2)), axis=1)

    x = exchanged(m.op("Mul", grouped(m.input(normal(1, 24, 7, 7)), 2), normal(24, 1, 1)))
    x = exchanged(m.op("Add", grouped(x, 24), x))
    return m.op("Mul", exchanged(m.op("GlobalAveragePool", x)), m.input(normal(1, 24, 1, 1)))


def normalized_blank_picture(m):
    return m.op("InstanceNormalization", m.input(np.full((1, 2, 40, 40), 0.7)), [1.0, 2.0], [1.0, -1.0])


def unused_input(m):
    first, _, last = (m.input(normal(1, 2, 3, 3) + shift) for shift in range(3))
    return m.op("Sub", m.op("Sigmoid", first), last)


NETS = [
    *(focus, yolo_head, channel_shuffle, squeeze_and_excite, biases_and_gains_off_the_channels, exponential),
    *(scalar_input, upsampling_of_many_channels, linear_layer_after_a_reshape, flattened_and_joined),
    *(average_with_padded_rows, space_to_depth, transformer_block, unused_input),
    *(depthwise_then_channels_last, channels_exchanged_after_groups, channels_exchanged_after_a_mean_over_time),
]


def converted(make, target="caffe-npu"):
    model = Model()
    y = make(model)
    return convert(model.graph(y), target), model.inputs, {y: model.values[y]}


def ops(conversion):
    return [node.op for node in conversion.result.nodes]


def reshapes(conversion):
    return [node.attrs["shape"]["dim"] for node in conversion.result.nodes if node.op == "Reshape"]


IN_IMPORTERS = pytest.mark.parametrize(
    ("target", "judge"), [judged("caffe-npu", name) for name in TOLERANCES], indirect=["judge"]
)


@IN_IMPORTERS
@pytest.mark.parametrize("make", [*NETS, normalized_blank_picture])
def test_a_real_importer_reads_the_net_rightly(make, target, judge):
    conversion, inputs, wanted = converted(make, target)
    assert_close(run(conversion, inputs, judge), wanted, TOLERANCES[judge.name])


@pytest.mark.mnn
def test_mnn_reads_random_graphs_rightly(mnn):
    taken = 0
    for seed in range(200):
        model, (y, *_) = random_graph(seed)
        if (conversion := convert(model.graph(y), "caffe-npu")).ok:
            taken += 1
            assert_close(run(conversion, model.inputs, mnn), {y: model.values[y]}, 2 * TOLERANCES["mnn"])
    assert taken > 70


@IN_IMPORTERS
def test_a_caffe_net_is_rewritten_for_the_importers(target, judge):
    layers = [
        layer("Deconvolution", "x", "up", "convolution_param { num_output: 3 kernel_size: 4 stride: 2 }"),
        layer("Crop", "up x", "cropped"),
        layer("Bias", "cropped", "shifted", "bias_param { axis: 2 }"),
        layer("Pooling", "x", "gains", "pooling_param { pool: AVE global_pooling: true }"),
        layer("Flatten", "gains", "flat"),
        layer("Scale", "shifted flat", "y", "scale_param { axis: 0 }"),
    ]
    source = caffe.parse(inputs_text(x=(1, 3, 6, 6)) + "".join(layers), random_weights=0)
    inputs = {"x": normal(1, 3, 6, 6).astype(np.float32)}
    assert_close(run(convert(source, target), inputs, judge), inspector.run(source, inputs), TOLERANCES[judge.name])


@pytest.mark.parametrize("target", ["caffe-npu", "caffe-nnie"])
@pytest.mark.parametrize("make", NETS)
def test_the_net_is_verified_and_keeps_the_batch(make, target, tmp_path):
    conversion, inputs, wanted = converted(make, target)
    assert_close(run(conversion, inputs, runtimes.get("numpy")), wanted)
    conversion.save(tmp_path / "net.prototxt", runtimes=("onnxruntime", "numpy"))
    assert all(dims[0] == 0 and len(dims) <= 4 for dims in reshapes(conversion))
    if target == "caffe-nnie":
        assert all(len(dims) == 4 for dims in reshapes(conversion))
        assert all(node.attrs["order"] == [0, 2, 3, 1] for node in conversion.result.nodes if node.op == "Permute")


@pytest.mark.caffe
def test_real_caffe_verifies_a_net_with_a_scalar_input(tmp_path):
    conversion, _, _ = converted(scalar_input)
    assert "Caffe 1.0" in conversion.save(tmp_path / "net.prototxt")
    assert conversion.result.tensors["x1"].shape == (1,) and "scalar input 'x1'" in conversion.notes[0]


def test_an_input_that_rockchip_drops_is_named():
    (note,) = converted(unused_input)[0].notes
    assert "No output needs the input 'x1'" in note


@pytest.mark.parametrize("target", ["caffe-npu", "caffe-nnie"])
def test_focus_is_one_convolution(target):
    assert ops(converted(focus, target)[0]) == ["Convolution"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda m: m.op("Log", m.input([[1.0, 2.0]])), "needs the layer Log"),
        (lambda m: m.op("MatMul", *[m.input(normal(1, 130, 130))] * 2), "two computed matrices"),
        (lambda m: m.op("Round", m.input([[1.2, 2.6]])), "float16"),
        (lambda m: m.op("Softmax", m.input([1.0, 2.0, 3.0])), "first axis"),
        (lambda m: m.op("Reshape", m.input(normal(1, 6)), [2, 3]), "keeps the first axis for the batch"),
    ],
)
def test_what_an_importer_would_get_wrong_is_refused(make, cause):
    (blocker,) = converted(make)[0].blockers
    assert cause in blocker.reason


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GlobalAveragePool", {}),
        ("GlobalMaxPool", {}),
        ("AveragePool", {"kernel_shape": [23, 18]}),
        ("AveragePool", {"kernel_shape": [9, 9], "strides": [4, 4]}),
        ("MaxPool", {"kernel_shape": [13, 13], "pads": [6] * 4}),
        ("MaxPool", {"kernel_shape": [12, 7], "strides": [3, 2], "pads": [1, 0, 4, 2]}),
    ],
)
def test_a_window_above_the_limit_is_split(op, attributes):
    chip = CAFFE_NPU.derive("chip", limits=[window_limit(5)])
    conversion, inputs, wanted = converted(lambda m: m.op(op, m.input(normal(1, 2, 23, 18)), **attributes), chip)
    assert_close(run(conversion, inputs, runtimes.get("numpy")), wanted)


@pytest.mark.parametrize("target", ["caffe-npu", "caffe-nnie"])
@pytest.mark.parametrize("make", [yolo_cells, lambda m: m.op("Reshape", m.op("Round", yolo_cells(m)), [1, 60, 7])])
def test_the_cut_before_a_head_with_five_axes_can_be_pasted(make, target):
    conversion, _, _ = converted(make, target)
    assert shlex.split(str(conversion.cut).partition(": ")[2]) == ["--end", "t0_0"]
    assert ops(convert(conversion.source.cut(outputs="t0_0"), target)) == ["Convolution"]


def test_caffe_nnie_uses_its_own_layers():
    assert ops(converted(space_to_depth, "caffe-nnie")[0]) == ["PassThrough"]
    last = converted(lambda m: m.op("Transpose", m.input(normal(1, 3, 4, 5)), perm=[0, 2, 3, 1]), "caffe-nnie")[0]
    assert ops(last) == ["Permute"]


def test_caffe_nnie_passes_its_own_layers_through(tmp_path):
    layers = [
        layer("Normalize", "x", "unit", "norm_param { across_spatial: false }"),
        layer("Pooling", "unit", "pooled mask", "pooling_param { kernel_size: 2 stride: 2 }"),
        layer("Upsample", "pooled mask", "maps", "upsample_param { scale: 2 }"),
        layer("ROIPooling", "maps rois", "bins", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"),
        layer("InnerProduct", "bins", "y", "inner_product_param { num_output: 3 }"),
        layer("PSROIPooling", "maps rois", "z", "psroi_pooling_param { spatial_scale: 1 output_dim: 1 group_size: 2 }"),
    ]
    source = caffe.parse(inputs_text(x=(1, 4, 8, 8), rois=(3, 5)) + "".join(layers), random_weights=0)
    conversion = convert(source, "caffe-nnie")
    assert ops(conversion) == [node.op for node in source.nodes]
    rois = np.float32([[0, 0, 0, 7, 7], [0, 1, 2, 5, 6], [0, 3, 0, 6, 4]])
    conversion.save(tmp_path / "net.prototxt", inputs={"x": normal(1, 4, 8, 8).astype(np.float32), "rois": rois})
