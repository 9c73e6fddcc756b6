"""Faster R-CNN and R-FCN, compared with OpenCV 4 as its users call it, and the stock Python layers."""

import os
import subprocess

import numpy as np
import pytest

import inspector
from inspector.base.errors import RunError
from inspector.formats import caffe
from tests.caffe.nets import inputs_text, layer, problems, run
from tests.to_onnx.nets import assert_same, converted, net, opencv_session, session

INPUTS = {"data": (1, 3, 160, 208), "im_info": (1, 3)}
NATIVE = "Proposal", "proposal_param { ratio: [0.5, 1, 2] scale: [8, 16, 32] }"

IN_OPENCV_4 = """
import sys, cv2, numpy as np
net = cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
for name, values in np.load("inputs.npz").items():
    net.setInput(values, name)
np.savez("outputs.npz", **dict(zip(sys.argv[1:], net.forward(sys.argv[1:]))))
"""


def python(param_str="'feat_stride': 16", module="rpn.proposal_layer", name="ProposalLayer"):
    return "Python", f'python_param {{ module: "{module}" layer: "{name}" param_str: "{param_str}" }}'


def convolution(bottom, top, channels, side=1):
    return layer(
        "Convolution", bottom, top, f"convolution_param {{ num_output: {channels} kernel_size: {side} stride: {side} }}"
    )


def reshape(bottom, top, dims):
    return layer("Reshape", bottom, top, f"reshape_param {{ shape {{ dim: {dims} }} }}")


def two_stage(head, proposal, reach=1.0):
    """`reach` scales the offsets. At 1, many boxes move out of the image."""
    return [
        convolution("data", "conv1", 8, 4),
        layer("ReLU", "conv1", "conv1", name="relu"),
        convolution("conv1", "features", 8, 4),
        convolution("features", "logits", 18),
        convolution("features", "offsets", 36),
        layer("Power", "offsets", "deltas", f"power_param {{ scale: {reach} }}"),
        reshape("logits", "pairs", [0, 2, -1, 0]),
        layer("Softmax", "pairs", "chances"),
        reshape("chances", "scores", [0, 18, -1, 0]),
        layer(proposal[0], "scores deltas im_info", "rois", proposal[1]),
        *HEADS[head],
        layer("Softmax", "classes", "prob"),
    ]


HEADS = {
    "Faster R-CNN": [
        layer(
            "ROIPooling", "features rois", "bins", "roi_pooling_param { pooled_h: 3 pooled_w: 3 spatial_scale: 0.0625 }"
        ),
        layer("InnerProduct", "bins", "classes", "inner_product_param { num_output: 4 }"),
        layer("InnerProduct", "bins", "boxes", "inner_product_param { num_output: 16 }"),
    ],
    "R-FCN": [
        text
        for top, size in (("classes", 4), ("boxes", 8))
        for text in (
            convolution("features", f"{top}_maps", 9 * size),
            layer(
                "PSROIPooling",
                f"{top}_maps rois",
                f"{top}_bins",
                f"psroi_pooling_param {{ spatial_scale: 0.0625 output_dim: {size} group_size: 3 }}",
            ),
            layer("Pooling", f"{top}_bins", top, "pooling_param { pool: AVE kernel_size: 3 stride: 3 }"),
        )
    ],
}


def image(height=160, width=208):
    data = np.random.default_rng(0).standard_normal((1, 3, height, width), np.float32)
    return {"data": data, "im_info": np.float32([[height, width, 1]])}


def in_opencv_4(folder, graph, inputs):
    inspector.save(graph, folder / "net.prototxt")
    np.savez(folder / "inputs.npz", **inputs)
    subprocess.run([os.environ["OPENCV4_PYTHON"], "-c", IN_OPENCV_4, *graph.outputs], cwd=folder, check=True)
    return dict(np.load(folder / "outputs.npz"))


def everywhere(graph, inputs):
    """The outputs in the interpreter, and from our ONNX in onnxruntime and OpenCV 5."""
    model = converted(graph)
    yield inspector.run(graph, inputs)
    yield session(model, optimized=True)(inputs)
    yield opencv_session(model)(inputs, graph.outputs)


@pytest.mark.opencv4
@pytest.mark.parametrize("head", HEADS)
def test_with_a_proposal_layer_it_matches_opencv_4(head, tmp_path):
    graph = net(INPUTS, *two_stage(head, NATIVE))
    want = in_opencv_4(tmp_path, graph, image())
    assert len(np.unique(want["prob"], axis=0)) > 50
    for got in everywhere(graph, image()):
        assert_same(got, want)


@pytest.mark.opencv4
@pytest.mark.parametrize("head", HEADS)
def test_with_the_python_layer_it_matches_opencv_4_while_no_box_is_small(head, tmp_path):
    """OpenCV ignores min_size, and fills its result up with rows for a region of zeros."""
    want = in_opencv_4(tmp_path, net(INPUTS, *two_stage(head, NATIVE, reach=0.03)), image())
    for got in everywhere(net(INPUTS, *two_stage(head, python(), reach=0.03)), image()):
        count = len(got["prob"])
        assert count > 10 and np.ptp(want["prob"][count:], axis=0).max() < 1e-6
        assert_same(got, {name: values[:count] for name, values in want.items()})


@pytest.mark.opencv4
def test_detections_in_pixels_end_the_net_as_in_opencvs_sample(tmp_path):
    settings = "num_classes: 4 share_location: false background_label_id: 0 code_type: CENTER_SIZE keep_top_k: 40 "
    settings += "variance_encoded_in_target: true normalized_bbox: false nms_param { nms_threshold: 0.3 }"
    tail = [
        layer("Slice", "rois", "items corners", "slice_param { slice_point: 1 }", name="split"),
        layer("Silence", "items", ""),
        reshape("corners", "priors", [1, 1, -1]),
        layer("Power", "boxes", "moves", "power_param { scale: 0.05 }"),
        reshape("moves", "locations", [1, -1]),
        reshape("prob", "confidences", [1, -1]),
        layer("DetectionOutput", "locations confidences priors", "y", f"detection_output_param {{ {settings} }}"),
    ]
    graph = net(INPUTS, *two_stage("Faster R-CNN", NATIVE, reach=0.1), *tail)
    want = in_opencv_4(tmp_path, graph, image())["y"][0, 0]
    want = want[want.any(1)]
    assert len(want) > 10
    for got in everywhere(graph, image()):
        rows = got["y"][0, 0]
        np.testing.assert_allclose(rows[rows.sum(1).argsort()], want[want.sum(1).argsort()], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("opset", [11, 17, 22])
def test_one_model_serves_every_image_size_and_no_region_at_all(head, opset):
    graph = net(INPUTS, *two_stage(head, python(), reach=0.3), shapes={"data": (1, 3, "H", "W")})
    in_onnx = session(converted(graph, opset))
    for inputs in (image(), image(96, 64), image() | {"im_info": np.float32([[160, 208, 99]])}):
        assert_same(in_onnx(inputs), inspector.run(graph, inputs))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("proposal", [NATIVE, python()], ids=["native", "python"])
def test_the_conversion_is_verified(head, proposal, tmp_path):
    conversion = inspector.convert(net(INPUTS, *two_stage(head, proposal, reach=0.3)), "onnx")
    conversion.save(tmp_path / "net.onnx")
    assert inspector.load(tmp_path / "net.onnx").outputs == ("boxes", "prob")


def test_im_info_has_no_batch_axis():
    graph = net(INPUTS, *two_stage("R-FCN", python()), shapes={"data": INPUTS["data"]})
    assert inspector.convert(graph, "onnx").result.tensors["im_info"].shape == (1, 3)


def two_boxes(kind, fields, info, dialect=None):
    """Two cells with a 16-pixel anchor each. The better box shrinks to a quarter of its width."""
    scores, deltas = np.reshape([0, 0, 0.9, 0.5], (1, 2, 1, 2)), np.zeros((1, 4, 1, 2))
    deltas[0, 2, 0, 0] = np.log(0.25)
    return run(
        layer(kind, "scores deltas info", "rois best", fields), dialect, scores=scores, deltas=deltas, info=[info]
    )


@pytest.mark.parametrize(
    ("kind", "fields", "info", "rois", "scores"),
    [
        (*python("{feat_stride: 16, scales: [1], ratios: [1]}"), [20, 30, 0.5], [[0, 16, 0, 29, 16]], [[0.5]]),
        (
            *("Proposal", "proposal_param { ratio: 1 scale: 1 }", [20, 30, 1, 0.5]),
            *([[0, 16, 0, 29, 16], [0, 6, 0, 10, 16]], [0.5, 0]),
        ),
        (
            *("Proposal", "proposal_param { ratio: 1 scale: 1 post_nms_topn: 3 }", [20, 30, 0.5]),
            *([[0, 6, 0, 10, 16], [0, 16, 0, 29, 16], [0] * 5], [[0.9], [0.5], [0]]),
        ),
    ],
    ids=["python drops it", "intel scores it 0", "opencv keeps it"],
)
def test_a_small_box(kind, fields, info, rois, scores):
    assert_same(two_boxes(kind, fields, info), {"rois": np.float32(rois), "best": np.float32(scores)})


def test_the_stock_anchors_are_the_published_ones():
    anchors = net(INPUTS, *two_stage("R-FCN", python())).node("rois").native.anchors
    corners = np.hstack([anchors[:, :2] - anchors[:, 2:] / 2, anchors[:, :2] + anchors[:, 2:] / 2 - 1])
    assert corners[[0, 4, 8]].tolist() == [[-84, -40, 99, 55], [-120, -120, 135, 135], [-168, -344, 183, 359]]


def test_the_python_layer_is_said_to_be_assumed_and_is_saved_as_it_was(tmp_path):
    graph = net(INPUTS, *two_stage("R-FCN", python()))
    assert "stock algorithm and test settings are assumed" in " ".join(graph.notes)
    inspector.save(graph, tmp_path / "net.prototxt")
    assert inspector.load(tmp_path / "net.prototxt").node("rois").attrs == graph.node("rois").attrs


@pytest.mark.parametrize(
    ("proposal", "cause"),
    [
        (python(module="fpn.my_proposals"), "whose code is not in the model"),
        (python("{feat_stride: 16, post_nms_topN: 50}"), "sets 'post_nms_topN'"),
        (python("feat_stride: [4, 8]"), "whole, positive feat_stride"),
        (python("feat_stride: !!python/object/apply:os.getpid []"), "whole, positive feat_stride"),
        (python("{feat_stride: 16, scales: [[8]]}"), "must be a number"),
        (python("{feat_stride: 16, scales: [8]}"), "18 scores for 3 anchors"),
        (python("[" * 399), "not valid YAML"),
        (python(""), "names and their values"),
    ],
)
def test_another_python_layer_is_blocked(proposal, cause):
    assert cause in problems(net(INPUTS, *two_stage("R-FCN", proposal)))


def test_a_declaration_replaces_the_stock_algorithm():
    caffe.declare_layer("ProposalLayer", shapes=lambda bottoms, fields: [(7, 5)])
    try:
        graph = net(INPUTS, *two_stage("R-FCN", python()))
        blockers = inspector.convert(graph, "onnx").blockers
    finally:
        caffe.forget_layer("ProposalLayer")
    assert graph.tensors["rois"].shape == (7, 5)
    assert [(step.consumed[0].name, step.rule) for step in blockers] == [("rois", None)]


@pytest.mark.caffe
def test_real_caffe_is_never_given_a_python_layer():
    with pytest.raises(RunError, match="code is never run"):
        inspector.run(net(INPUTS, *two_stage("R-FCN", python())).cut(outputs="rois"), runtime="caffe")


def test_ctpn_moves_and_stretches_each_anchor_vertically():
    deltas = np.zeros((1, 20, 2, 1), np.float32)
    deltas[0, 2:4, 1, 0] = 0.5, np.log(2)  # The second anchor of the lower cell spans the rows 16 to 31.
    inputs = {"scores": np.arange(40, dtype=np.float32).reshape(deltas.shape), "deltas": deltas}
    inputs["info"] = np.float32([[100, 12, 1]])
    kind, fields = python(module="layers.text_proposal_layer")
    graph = net({name: x.shape for name, x in inputs.items()}, layer(kind, "scores deltas info", "rois best", fields))
    for got in everywhere(graph, inputs):
        np.testing.assert_allclose(got["rois"][[0, 11]], [[0, 1.5, 11, 12.5], [0, 15.5, 11, 47.5]], atol=1e-4)
        assert got["best"][[0, 11], 0].tolist() == [20, 23]


def test_enets_spatial_dropout_scales_at_test_time():
    kind, fields = python("{'phase': 'TEST', 'p': '0.5'}", "spatial_dropout", "SpatialDropoutLayer")
    for got in everywhere(net({"x": (1, 2)}, layer(kind, fields=fields)), {"x": np.float32([[1, -3]])}):
        assert got["y"].tolist() == [[2, -6]]
    assert "at random" in problems(net({"x": (1, 2)}, layer(kind, fields=fields.replace("TEST", "TRAIN"))))


def test_roi_align_is_blocked_until_something_says_that_it_averages():
    text = inputs_text(x=(1, 1, 4, 4), rois=(1, 5))
    text += layer("ROIAlign", "x rois", fields="roi_align_param { pooled_h: 2 pooled_w: 2 }")
    assert "dialect ascend" in problems(caffe.parse(text))
    assert not problems(caffe.parse(text, dialect="ascend"))
    graph = caffe.parse(text.replace("pooled_h", "sampling_ratio: 2 pooled_h"))
    ramp = {"x": np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4), "rois": np.float32([[0, 0, 1, 2, 3]])}
    for got in everywhere(graph, ramp):  # On a ramp, each bin gives the value at its centre.
        np.testing.assert_allclose(got["y"].ravel(), [6.5, 7.5, 10.5, 11.5], rtol=1e-6)


@pytest.mark.opencv4
@pytest.mark.parametrize(
    "fields",
    [
        "min_size: 12.5 max_size: 20 aspect_ratio: [2, 3] offset_h: [0.5, 1] offset_w: [0.25, 0.5] clip: false",
        "width: [9.4, 25] height: [15, 39.6] offset_h: 0.25 offset_w: 1",
        "width: [9.4, 25] height: [15, 39.6] step: 10 clip: false",
    ],
)
def test_priors_with_offsets_or_listed_sizes_match_opencv_4(fields, tmp_path):
    inputs = {"map": np.zeros((1, 1, 3, 4), np.float32), "image": np.zeros((1, 3, 48, 64), np.float32)}
    shapes = {name: values.shape for name, values in inputs.items()}
    block = f"prior_box_param {{ {fields} variance: [0.1, 0.1, 0.2, 0.2] }}"
    want = in_opencv_4(tmp_path, net(shapes, layer("PriorBox", "map image", "y", block)), inputs)
    for kind in ["PriorBox"] if "offset" in fields else ["PriorBox", "PriorBoxClustered"]:
        graph = net(shapes, layer(kind, "map image", "y", block))
        assert_same(inspector.run(graph, inputs), want)
        assert_same(session(converted(graph))(inputs), want)


@pytest.mark.opencv4
@pytest.mark.parametrize("head", HEADS)
def test_a_net_for_opencv_converts_to_caffe_opencv(head, tmp_path):
    graph = net(INPUTS, *two_stage(head, NATIVE))
    conversion = inspector.convert(graph, "caffe-opencv")
    conversion.check_complete()
    assert_same(in_opencv_4(tmp_path, conversion.result, image()), inspector.run(graph, image()))
