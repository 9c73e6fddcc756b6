"""SSD nets written for caffe-opencv. OpenCV 4 requires fields for which SSD has defaults."""

import numpy as np
import pytest

import inspector
from inspector.conversion import convert
from inspector.formats import caffe
from tests.caffe.nets import inputs_text, layer
from tests.caffe.test_two_stage import in_opencv_4

SHAPES = {"image": (1, 3, 32, 32), "features": (1, 2, 3, 3), "moves": (1, 36), "scores": (1, 27)}


def ssd(settings, priors=""):
    detection = f"detection_output_param {{ num_classes: 3 {settings} }}"
    layers = [
        layer("PriorBox", "features image", "priors", f"prior_box_param {{ min_size: 20 {priors} }}"),
        layer("DetectionOutput", "moves scores priors", "y", detection, name="detect"),
    ]
    return caffe.parse(inputs_text(**SHAPES) + "".join(layers), dialect="ssd", random_weights=0)


@pytest.mark.opencv4
@pytest.mark.parametrize(
    "settings",
    [
        "",
        "nms_param { top_k: 5 } keep_top_k: 4",
        "code_type: CENTER_SIZE variance_encoded_in_target: true",
        "code_type: CENTER_SIZE background_label_id: -1 confidence_threshold: 0.2 nms_param { nms_threshold: 0.6 }",
    ],
)
def test_opencv_gives_the_same_detections_where_the_net_leaves_fields_out(settings, tmp_path):
    random = np.random.default_rng(0)
    inputs = {name: random.uniform(-0.2, 0.8, shape).astype(np.float32) for name, shape in SHAPES.items()}
    source = ssd(settings)
    wanted = inspector.run(source, inputs)["y"][0, 0]
    conversion = convert(source, "caffe-opencv")
    cut = ["Slice"] * ("variance" in settings)
    assert [node.op for node in conversion.result.nodes] == ["PriorBox", *cut, "DetectionOutput", "Split"]
    got = in_opencv_4(tmp_path, conversion.result, inputs)["y"][0, 0]
    got = got[got.any(1)]  # OpenCV fills its result up with zeros.
    assert len(wanted) > 3
    np.testing.assert_allclose(got[got[:, 2].argsort()], wanted[wanted[:, 2].argsort()], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [("code_type: CORNER_SIZE", "CORNER_SIZE"), ("nms_param { nms_threshold: 0.7 eta: 0.9 }", "eta")],
)
def test_what_opencv_cannot_do_is_refused_by_name(settings, cause):
    (blocker,) = convert(ssd(settings), "caffe-opencv").blockers
    assert cause in blocker.reason


@pytest.mark.opencv4
@pytest.mark.parametrize("size", ["img_h: 32 img_w: 32", "img_h: 64 img_w: 48"])
def test_priors_are_right_though_opencv_ignores_their_image_size(size, tmp_path):
    source = ssd("", size).cut(outputs=["priors"])
    inputs = {name: np.ones(SHAPES[name], np.float32) for name in source.inputs}
    got = in_opencv_4(tmp_path, convert(source, "caffe-opencv").result, inputs)["priors"]
    np.testing.assert_allclose(got, inspector.run(source, inputs)["priors"], atol=1e-6)


@pytest.mark.opencv4
def test_only_the_layer_that_writes_an_output_has_its_name(tmp_path):
    layers = [
        layer("Sigmoid", "x", "a", name="y"),
        layer("TanH", "a", "y", name="a"),
        layer("Upsample", "x", "z", "upsample_param { upsample_h: 9 upsample_w: 5 }", name="z"),
        layer("PSROIPooling", "x rois", "r", "psroi_pooling_param { output_dim: 1 group_size: 2 spatial_scale: 0.7 }"),
    ]
    source = caffe.parse(inputs_text(x=(1, 4, 6, 6), rois=(2, 5)) + "".join(layers), random_weights=0)
    x = np.random.default_rng(0).normal(size=(1, 4, 6, 6)).astype(np.float32)
    inputs = {"x": x, "rois": np.float32([[0, 0, 0, 5, 5], [0, -3, 2.5, 40, 3.5]])}
    got = in_opencv_4(tmp_path, convert(source, "caffe-opencv").result, inputs)
    for name, wanted in inspector.run(source, inputs).items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-5)
