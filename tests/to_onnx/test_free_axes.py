"""One converted model with free axes is right at every size.

The interpreter gives the expected values here, since real Caffe lacks the forks' layers. It shares no arithmetic with
the rules, and test_against_caffe.py holds the stock layers to real Caffe.
"""

import numpy as np
import pytest

from inspector.conversion import convert
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import layer
from tests.to_onnx.free_cases import CASES, IMAGE
from tests.to_onnx.nets import assert_same, converted, net, opencv_session, ops, session


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize("name", CASES)
def test_one_model_serves_every_size(name, opset):
    case = CASES[name]
    run = session(converted(case.graph({}), opset))
    for sizes in case.sizes:
        inputs = case.values(sizes)
        assert_same(run(inputs), Interpreter().run(case.graph(sizes), inputs))


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_gives_the_same_with_its_optimizer_on(name):
    case = CASES[name]
    graph, inputs = case.graph(case.sizes[1]), case.values(case.sizes[1])
    for model in (converted(graph), converted(case.graph({}))):
        assert_same(session(model, optimized=True)(inputs), Interpreter().run(graph, inputs))


@pytest.mark.parametrize("name", CASES)
def test_opencv_gives_the_same_at_free_and_fixed_sizes(name):
    case = CASES[name]
    free = opencv_session(converted(case.graph({})))
    for sizes in case.sizes:
        graph, inputs = case.graph(sizes), case.values(sizes)
        want = Interpreter().run(graph, inputs)
        assert_same(free(inputs, want), want)
        assert_same(opencv_session(converted(graph))(inputs, want), want)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("detections")])
def test_fixed_sizes_need_no_shape_arithmetic(name):
    case = CASES[name]
    assert not {"Shape", "Range", "Scan"} & set(ops(converted(case.graph(case.sizes[0]))))


@pytest.mark.parametrize("shapes", [{"x": (2, 3, 19, 30), "rois": (200, 5)}, {"x": ("N", 3, "H", "W")}])
def test_roi_pooling_is_written_out_for_runtimes_that_lack_max_roi_pool(shapes):
    """It is held to onnxruntime's MaxRoiPool. Corners fall on halves, outside the image, and inside out."""
    rng = np.random.default_rng(0)
    rois = np.column_stack([rng.integers(0, 2, 200), rng.integers(-9, 70, (200, 4))])
    inputs = {"x": np.float32(rng.normal(-2, 1, (2, 3, 19, 30))), "rois": np.float32(rois)}
    pooling = layer("ROIPooling", "x rois", fields="roi_pooling_param { pooled_h: 7 pooled_w: 3 spatial_scale: 0.5 }")
    graph = net({name: values.shape for name, values in inputs.items()}, pooling, shapes=shapes)
    native, written_out = converted(graph), converted(graph, 22)
    assert ops(native) == ["MaxRoiPool"]
    want = session(native)(inputs)
    assert_same(session(written_out)(inputs), want, tolerance=0)
    assert_same(opencv_session(written_out)(inputs, want), want, tolerance=0)


def test_bnll_does_not_overflow_in_opencv():
    x = np.float32([[-200, 0, 200]])
    run = opencv_session(converted(net({"x": x.shape}, layer("BNLL"))))
    np.testing.assert_allclose(run({"x": x}, ["y"])["y"], [[0, np.log(2), 200]], atol=1e-6)


def test_each_item_gets_an_empty_row_only_when_the_whole_batch_has_no_detection():
    settings = "detection_output_param { num_classes: 2 confidence_threshold: 0.5 }"
    shapes = {"loc": (1, 4), "conf": (1, 2), "priors": (1, 2, 4)}
    graph = net(shapes, layer("DetectionOutput", "loc conf priors", fields=settings), shapes={"priors": (1, 2, 4)})
    run = session(converted(graph))
    inputs = {"loc": np.zeros((2, 4), np.float32), "priors": np.float32([[[0.25, 0.25, 0.5, 1], [1, 1, 1, 1]]])}
    at_threshold = run(inputs | {"conf": np.float32([[0.9, 0.1], [0.5, 0.5]])})["y"]
    assert at_threshold.tolist() == [[[[0, *[-1] * 6], [1, *[-1] * 6]]]]
    one_above = run(inputs | {"conf": np.float32([[0.9, 0.1], [0.25, 0.75]])})["y"]
    assert one_above.tolist() == [[[[1, 1, 0.75, 0.25, 0.25, 0.5, 1]]]]


@pytest.mark.parametrize(
    ("type", "fields", "dialect", "cause"),
    [
        ("Crop", "crop_param { crop_h: 4 crop_w: 4 }", "ppl", "centre"),
        (
            "Convolution",
            "convolution_param { num_output: 1 kernel_size: 3 stride: 2 dilation: 2 tf_pad: SAME }",
            "ssd_relu6",
            "tf_pad",
        ),
    ],
)
def test_what_is_exact_only_at_a_fixed_size_is_refused_at_a_free_one(type, fields, dialect, cause):
    arguments = {"x": (1, 4, 8, 8)}, layer(type, fields=fields)
    assert convert(net(*arguments, dialect=dialect), "onnx").ok
    (blocker,) = convert(net(*arguments, dialect=dialect, shapes={"x": IMAGE}), "onnx").blockers
    assert cause in blocker.reason
    assert "fixed height and width" in blocker.way_out


def test_yolos_saturated_classes_and_boxes_of_no_area_come_out_alike_everywhere():
    head = np.zeros((1, 7, 1, 2), np.float32)
    head[0, :, 0] = np.transpose([[0, 0, -200, -200, 2, 18, 30], [0, 0, -200, -200, 1, 30, 18]])
    fields = "num_classes: 2 num_box: 1 biases: [1, 1] mask: 0 anchors_scale: 1 mask_group_num: 1"
    graph = net(
        {"x": head.shape}, layer("Yolov3DetectionOutput", fields=f"yolov3_detection_output_param {{ {fields} }}")
    )
    want = Interpreter().run(graph, {"x": head})
    assert want["y"][0, 0, :, 1].tolist() == [2, 1]
    assert_same(session(converted(graph))({"x": head}), want)
    assert_same(opencv_session(converted(graph))({"x": head}, want), want)
