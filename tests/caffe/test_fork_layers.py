"""Layers that real Caffe 1.0 cannot judge, held to values worked out from their definitions."""

import itertools
import math

import numpy as np
import pytest

from inspector.base.errors import RunError
from inspector.formats import caffe
from tests.caffe.nets import blobs_text, inputs_text, layer, problems, run

IMAGE = np.arange(16).reshape(1, 1, 4, 4)
PAIR = np.array([1.0, 3.0]).reshape(1, 1, 1, 2)
STATISTICS = blobs_text([2], [1], [1], [3])  # Scale, shift, mean and variance.


def one(kind, fields="", *bottoms, dialect=None):
    inputs = {f"x{index}": values for index, values in enumerate(bottoms)}
    return run(layer(kind, " ".join(inputs), "y", fields), dialect, **inputs)["y"]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize(
    ("kind", "fields", "dialect", "function"),
    [
        ("Swish", "swish_param { beta: 2 }", None, lambda x: x * sigmoid(2 * x)),
        ("Clip", "clip_param { min: -1 max: 2 }", None, lambda x: max(-1, min(x, 2))),
        ("Mish", "", None, lambda x: x * math.tanh(math.log1p(math.exp(x)))),
        ("ReLU6", "", None, lambda x: max(0, min(x, 6))),
        ("ReLU6", "relu6_param { negative_slope: 0.5 }", "mobilenet_yolo", lambda x: min(x, 6) if x > 0 else x / 2),
        ("HSwish", "", None, lambda x: x * max(0, min(x + 3, 6)) / 6),
        ("HSigmoid", "", "ppl", lambda x: max(0, min(x / 5 + 0.5, 1))),
        ("ELU", "elu_param { alpha: 2 lambda: 3 }", None, lambda x: 3 * (x if x > 0 else 2 * math.expm1(x))),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", None, lambda x: 0.75 * x),
    ],
)
def test_activations(kind, fields, dialect, function):
    points = [-100, -7, -1.5, 0, 0.5, 2.5, 7, 100]
    np.testing.assert_allclose(one(kind, fields, points, dialect=dialect), list(map(function, points)), 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("kind", "fields", "bottoms", "expected"),
    [
        ("BN", f"bn_param {{ eps: 1 }} {STATISTICS}", [PAIR], [1, 3]),
        ("BN", f"bn_param {{ var_eps: 13 }} {STATISTICS}", [PAIR], [1, 2]),
        ("BN", f"bn_param {{ bn_mode: INFERENCE }} {blobs_text([2], [1])}", [PAIR], [3, 7]),
        ("BN", blobs_text([2], [1]), [PAIR], [-1, 3]),
        ("BatchNorm", f"batch_norm_param {{ eps: 1 }} {blobs_text([1], [3], [999], [4], [5])}", [PAIR], [5, 9]),
        ("InstanceNorm", f"instance_norm_param {{ eps: 3 }} {blobs_text([4], [1])}", [PAIR], [-1, 3]),
        ("Normalize", f"norm_param {{ eps: 6 }} {blobs_text(8)}", [PAIR], [2, 6]),
        ("Axpy", "", [[[2]], PAIR, PAIR * 10], [12, 36]),
        ("Div", "", [[[6], [12]], [2, 3]], [3, 2, 6, 4]),
        ("Add", "", [[[6], [12]], [2, 3]], [8, 9, 14, 15]),
        ("Mul", "", [[[6], [12]], [2, 3]], [12, 18, 24, 36]),
        ("MatMul", "", [[[[1, 2]], [[3, 4]]], [[10], [1]]], [12, 34]),
        ("ReduceL2", "reducel2_param { axes: 1 }", [[[3, 4], [5, 12]]], [5, 13]),
        ("Transpose", "transpose_param { dim: [1, 0] }", [[[1, 2], [3, 4]]], [1, 3, 2, 4]),
        ("ChannelShuffle", "channel_shuffle_param { group: 2 }", [[range(6)]], [0, 3, 1, 4, 2, 5]),
        ("Upsample", "upsample_param { scale: 2 }", [PAIR], [1, 1, 3, 3] * 2),
        ("NNUpsample", "", [PAIR], [1, 1, 3, 3] * 2),
        ("Upsample", "upsample_param { pad_out_w: true }", [PAIR, [[[[3, 2]]]]], [0, 0, 3, 1, 0, 0]),
        ("ReflectionPad", "pad_param { pad_w: 2 }", [[[[[1, 2, 3]]]]], [3, 2, 1, 2, 3, 2, 1]),
        ("Crop", "crop_param { crop_h: 2 crop_w: 2 }", [IMAGE], [5, 6, 9, 10]),
        ("Interp", "interp_param { zoom_factor: 4 }", [PAIR], [1, 1.5, 2, 2.5, 3]),
        ("Interp", "interp_param { shrink_factor: 3 }", [IMAGE], [0, 3, 12, 15]),
        ("Interp", "interp_param { height: 1 width: 4 align_corners: false }", [PAIR], [1, 1.5, 2.5, 3]),
        ("Pooling", "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }", [IMAGE], [10]),
        (
            "Convolution",
            f"convolution_param {{ num_output: 1 kernel_size: 3 stride: 2 tf_pad: SAME bias_term: false }} "
            f"{blobs_text(np.ones((1, 1, 3, 3)))}",
            [np.ones((1, 1, 4, 4))],
            [9, 6, 6, 4],
        ),
        (
            "ConvolutionDepthwise",
            f"convolution_param {{ num_output: 7 kernel_size: 1 }} {blobs_text([[[[2]]], [[[3]]]], [1, 0])}",
            [np.ones((1, 2, 1, 1))],
            [3, 3],
        ),
    ],
)
def test_by_hand(kind, fields, bottoms, expected):
    np.testing.assert_allclose(one(kind, fields, *bottoms).ravel(), expected, 1e-6)


def test_ppls_eltwise_scales_each_bottom_and_broadcasts():
    product = "eltwise_param { operation: PROD coeff: 3 }"
    assert one("Eltwise", product, [1, 2], dialect="ppl").tolist() == [3, 6]
    assert one("Eltwise", product, [1, 2], [[1], [10]], dialect="ppl").tolist() == [[3, 6], [30, 60]]
    assert one("Reduce", "", [[1, 2], [3, 6]], dialect="ppl").tolist() == [[1.5], [4.5]]


def test_deeplabs_interp_crops_before_it_resizes():
    fields = "interp_param { pad_beg: -1 pad_end: -1 zoom_factor: 2 }"
    assert one("Interp", fields, IMAGE, dialect="deeplab")[0, 0].tolist() == [[5, 5.5, 6], [7, 7.5, 8], [9, 9.5, 10]]


def test_the_orders_of_depth_to_space():
    x = np.arange(8 * 2 * 3).reshape(1, 8, 2, 3)
    crd = one("SubpixelUp", "subpixel_up_param { upsample: 2 }", x)
    dcr = one("Reorg", "reorg_param { stride: 2 reverse: true }", x)
    for c, h, w, i, j in itertools.product(range(2), range(2), range(3), range(2), range(2)):
        assert crd[0, c, 2 * h + i, 2 * w + j] == x[0, 4 * c + 2 * i + j, h, w]
        assert dcr[0, c, 2 * h + i, 2 * w + j] == x[0, (2 * i + j) * 2 + c, h, w]
    assert one("SubpixelDown", "subpixel_down_param { downsample: 2 }", crd, dialect="ppl").tolist() == x.tolist()


def test_roi_pooling_rounds_halves_away_from_zero_and_gives_zero_outside():
    fields = "roi_pooling_param { pooled_h: 1 pooled_w: 2 spatial_scale: 0.5 }"
    rois = [[0, 1, 0, 5, 1], [0, 6, 0, 10, 0]]
    assert one("ROIPooling", fields, IMAGE, rois).reshape(2, 2).tolist() == [[6, 7], [3, 0]]


@pytest.mark.parametrize(
    ("dialect", "extra", "side"), [("ssd", "", 4), ("opencv", "", 4.5), ("ssd_relu6", "reduce_boxes: true", 2)]
)
def test_prior_boxes_sizes(dialect, extra, side):
    fields = f"prior_box_param {{ min_size: 4.5 clip: false {extra} }}"
    corners, variances = one("PriorBox", fields, np.ones((1, 1, 1, 1)), np.ones((1, 1, 10, 20)), dialect=dialect)[0]
    np.testing.assert_allclose(corners, [0.5 - side / 40, 0.5 - side / 20, 0.5 + side / 40, 0.5 + side / 20], 1e-6)
    np.testing.assert_allclose(variances, 0.1)


# The second box overlaps the first by 0.6, and the third overlaps the second by 0.6 and the first by 1/3.
BOXES = [[0, 0, 4, 1], [1, 0, 5, 1], [2, 0, 6, 1]]


def detect(fields, scores, offsets=0):
    priors = np.stack([np.ravel(BOXES), np.full(12, 0.5)])[None]
    scores = np.reshape(scores, (len(scores), -1))
    offsets = np.broadcast_to(offsets, (len(scores), 12))
    fields = f"detection_output_param {{ num_classes: {scores.shape[1] // 3} {fields} }}"
    return one("DetectionOutput", fields, offsets, scores, priors)[0, 0]


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ("nms_param { nms_threshold: 0.7 }", [0, 1, 2]),
        ("nms_param { nms_threshold: 0.5 }", [0, 2]),
        ("", [0]),
        ("nms_param { nms_threshold: 0.7 eta: 0.5 }", [0, 2]),
        ("nms_param { nms_threshold: 0.5 top_k: 2 }", [0]),
        ("nms_param { nms_threshold: 0.7 } keep_top_k: 2", [0, 1]),
        ("nms_param { nms_threshold: 0.7 } confidence_threshold: 0.5", [0]),
    ],
)
def test_suppression(fields, kept):
    scores = [0.75, 0.5, 0.25]
    rows = detect(fields, [[[1 - score, score] for score in scores]])
    assert rows.tolist() == [[0, 1, scores[index], *BOXES[index]] for index in kept]


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ("", [1, 0, 4, 2]),
        ("variance_encoded_in_target: true", [2, 0, 4, 3]),
        ("code_type: CORNER_SIZE", [4, 0, 4, 2]),
        ("code_type: CENTER_SIZE", [4, 0.5 - math.e / 2, 8, 0.5 + math.e / 2]),
    ],
)
def test_box_codes(fields, box):
    rows = detect(f"{fields} confidence_threshold: 0.5", [[[0, 1], [1, 0], [1, 0]]], [2, 0, 0, 2] * 3)
    np.testing.assert_allclose(rows, [[0, 1, 1, *box]], 1e-6)


def test_no_detection_at_all_gives_a_row_of_minus_one_for_each_item():
    assert detect("confidence_threshold: 0.5", np.zeros((2, 3, 2))).tolist() == [[0] + [-1] * 6, [1] + [-1] * 6]


def test_an_index_out_of_range_stops_the_run():
    with pytest.raises(RunError, match="the index 2, outside 0 to 1"):
        one("BatchReindex", "", [1, 2], [2])


@pytest.mark.parametrize(
    ("kind", "fields", "bottoms", "expected"),
    [
        ("Reverse", "reverse_param { axis: 1 }", [[[1, 2, 3], [4, 5, 6]]], [3, 2, 1, 6, 5, 4]),
        ("CropCenter", "crop_center_param { crop_size: [0, 0, 1, 1] }", [IMAGE], [5, 6, 9, 10]),
        ("Upsample", "upsample_param { upsample_h: 1 upsample_w: 5 }", [PAIR], [1, 1, 1, 3, 3]),
        ("Upsample", "upsample_param { height: 1 width: 3 }", [PAIR], [1, 2, 3]),
        ("Upsample", "upsample_param { height_scale: 1 width_scale: 2 mode: NEAREST }", [PAIR], [1, 1, 3, 3]),
        (
            "PassThrough",
            "pass_through_param { block_height: 2 block_width: 2 }",
            [IMAGE.reshape(1, 2, 2, 4)],
            [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15],
        ),
        (
            "Convolution",
            f"convolution_param {{ num_output: 1 kernel_size: 2 hole: 3 }} {blobs_text(np.ones((1, 1, 2, 2)), [0])}",
            [IMAGE],
            [0 + 3 + 12 + 15],
        ),
        ("CTCGreedyDecoder", "", [np.eye(3)[[[1], [1], [0], [1], [2]]]], [1, 1, 2, -1, -1]),
        ("CTCGreedyDecoder", "", [np.eye(3)[[[0], [0], [2], [0], [1]]], [[0], [1], [1], [1], [0]]], [0, 0, -1, -1, -1]),
    ],
)
def test_the_layers_of_text_nets_and_converters(kind, fields, bottoms, expected):
    np.testing.assert_allclose(one(kind, fields, *bottoms).ravel(), expected, 1e-6)


def test_the_text_nets_lstm_has_its_gates_in_the_order_i_f_o_g():
    weights = blobs_text([[1], [2], [3], [4]], [[0.4], [0.3], [0.2], [0.1]], [0, 0.5, 0, -1])
    hidden, cell, expected = 0, 0, []
    for x in (0.5, -0.25):
        cell = sigmoid(2 * x + 0.3 * hidden + 0.5) * cell + sigmoid(x + 0.4 * hidden) * math.tanh(
            4 * x + 0.1 * hidden - 1
        )
        expected.append(hidden := sigmoid(3 * x + 0.2 * hidden) * math.tanh(cell))
    y = one("Lstm", f"lstm_param {{ num_output: 1 }} {weights}", [[[0.5]], [[-0.25]]])
    np.testing.assert_allclose(y.ravel(), expected, 1e-5)


def test_a_dense_block_mirrors_its_filters_and_groups_its_blobs_by_kind():
    first, second = np.zeros((1, 1, 3, 3)), np.zeros((1, 2, 3, 3))
    first[0, 0, 1, 0] = second[0, 1, 1, 1] = 1  # The pixel to the right, and a copy of the new channel.
    # The scales, shifts, means and variances of both transitions. The last two are doubled, as the factor is.
    channels = [[4], [1, 1], [0], [0, 5], [2], [0, 0], [8], [2, 2]]
    blobs = blobs_text(first, second, *(np.reshape(each, (1, -1, 1, 1)) for each in channels), [2])
    y = one("DenseBlock", f"denseblock_param {{ numTransition: 2 growthRate: 1 }} {blobs}", PAIR)
    np.testing.assert_allclose(y.ravel(), [1, 3, 4, 0, 9, 5], 1e-4)


@pytest.mark.parametrize(
    ("kind", "fields", "rows"),
    [
        (
            "YoloDetectionOutput",
            "yolo_detection_output_param { biases: [6, 1] %s }",
            [[0, 2, sigmoid(3) * sigmoid(5), -0.75, 0, 2.25, 0.5]],
        ),
        (
            "Yolov3DetectionOutput",
            "yolov3_detection_output_param { biases: [1, 1, 48, 8] mask: 1 anchors_scale: 8 mask_group_num: 1 %s }",
            [[0, 2, sigmoid(3) * sigmoid(4), -0.75, 0, 2.25, 0.5]],
        ),
        (
            "DetectionOutput",
            "detection_output_param { biases: [6, 1] side: 2 %s }",
            [[0, 0, sigmoid(1) * sigmoid(5), 0.25, 0.25, 3, 0.5]],
        ),
    ],
)
def test_yolos_boxes_suppress_each_other_across_classes(kind, fields, rows):
    """Two wide boxes in the upper cells. The later one is better, and only caffe-yolov2 keeps the earlier."""
    head = np.full((1, 7, 2, 2), -9.0)
    head[0, :, 0, 0], head[0, :, 0, 1] = [0, 0, 0, 0, 1, 4, -1], [0, 0, 0, 0, 3, -1, 4]
    settings = fields % "num_classes: 2 num_box: 1 confidence_threshold: 0.3"
    np.testing.assert_allclose(one(kind, settings, head)[0, 0], rows, atol=1e-6)
    assert one(kind, settings, head - 20).tolist() == [[[[0, *[-1] * 6]]]]


def test_a_dense_block_of_too_many_transitions_is_refused_at_once():
    text = inputs_text(x=PAIR.shape) + layer("DenseBlock", fields="denseblock_param { numTransition: 2000000000 }")
    assert "1 to 200 transitions" in problems(caffe.parse(text))
