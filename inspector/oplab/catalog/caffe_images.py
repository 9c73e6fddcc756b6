"""Caffe's convolution, pooling, resizing and detection layers."""

from typing import Any

import numpy as np

from inspector.oplab.catalog.entry import IMAGE, TIES, caffe
from inspector.oplab.operands import tensor

PICTURE = (2, 4, 7, 8)

WINDOWS: list[dict[str, Any]] = [
    {"x": PICTURE, "kernel_size": [[3], [1, 2]], "pad": [[1], None, [3, 0]], "stride": [None, [2, 3]]},
    {"x": PICTURE, "kernel_size": [[2]], "dilation": [[2], [1, 3]]},
    {"x": PICTURE, "kernel_h": 3, "kernel_w": 1, "pad_h": 1, "pad_w": 0, "stride_h": 1, "stride_w": 2},
    {"x": [(2, 4, 6), (1, 4, 3, 4, 3)], "kernel_size": [[2]], "pad": [None, [1]], "stride": [None, [2]]},
    {"x": (2, 2, 4, 5, 4), "kernel_size": [[2]], "axis": [2, -2]},
]


def priors(number: int) -> np.ndarray:
    """Squares that overlap their neighbours, above their variances."""
    starts = np.linspace(0.05, 0.5, number)[:, None]
    boxes = starts + np.array([0, 0, 0.4, 0.4])
    return np.stack([boxes.ravel(), np.tile([0.1, 0.1, 0.2, 0.2], number)])[None].astype(np.float32)


def detections(batch: int = 1, **choices: Any) -> dict[str, Any]:
    """Three classes at eight priors."""
    bottoms = {"locations": tensor((batch, 32), range=(-0.5, 0.5)), "confidences": tensor((batch, 24), range=(0, 1))}
    return {**bottoms, "priors": priors(8), "num_classes": 3, **choices}


TABLE = [
    caffe("Convolution Deconvolution", *WINDOWS, num_output=6),
    caffe(
        "Convolution Deconvolution",
        {"x, y": [(PICTURE, 1), ([PICTURE, PICTURE], 2)], "group": [2, 4], "bias_term": [None, False]},
        {"x": PICTURE, "hole_h": 2, "hole_w": 3, "dialect": "ppl"},
        {"x": PICTURE, "hole": 2, "dialect": "deeplab"},
        kernel_size=[[2]],
        num_output=4,
    ),
    caffe(
        "Convolution",
        {
            "x": PICTURE,
            "kernel_size": [[3], [2]],
            "stride": [None, [2]],
            "tf_pad": ["SAME", "VALID"],
            "dialect": "ssd_relu6",
        },
        {"x": (1, 2, 2, 2), "kernel_size": [[3]], "stride": [[2]]},
        num_output=2,
    ),
    caffe("ConvolutionDepthwise DepthwiseConvolution", *WINDOWS[:3], num_output=4, group=4),
    caffe("Im2col", *WINDOWS[:4]),
    caffe(
        "Pooling",
        {
            "x": [(1, 2, 8, 8), (2, 1, 7, 6)],
            "pool": [None, "AVE"],
            "kernel_size, pad": [(2, None), (3, 1), (3, 2), (2, 1), (5, None)],
            "stride": [2, None, 3],
        },
        {"x": (1, 2, 7, 6), "pool": [None, "AVE"], "kernel_h": 3, "kernel_w": 2, "stride_h": 2, "stride_w": [1, 4]}
        | {"pad_h, pad_w": [(1, 0), (0, 1)]},
        {"x": (1, 2, 6, 8), "kernel_size": 1, "stride": [2, 3]},
        {"x": IMAGE, "pool": [None, "AVE"], "global_pooling": True},
        {"x": (1, 2, 8, 7), "pool": [None, "AVE"], "kernel_size": 3, "stride": 2, "pad": [None, 1]}
        | {"round_mode, ceil_mode, dialect": [("FLOOR", None, None), (None, False, "opencv")]},
        {"x": PICTURE, "kernel_size": 3, "stride": 2, "pad": [None, 1], "mask": True, "range": [(-2, 2), TIES]},
        range=(-3, -1),
    ),
    caffe("SPP", {"x": [(2, 2, 8, 8), (1, 2, 7, 11)], "pyramid_height": [2, 1, 3], "pool": [None, "AVE"]}),
    caffe(
        "ROIPooling",
        {
            "x": PICTURE,
            "rois": [[[0, 0, 0, 7, 6], [1, 1.5, 2.5, 4, 3], [1, -3, 2, 30, 2], [0, 5, 5, 2, 2], [0, 40, 40, 50, 50]]],
        },
        pooled_h=[2, 3],
        pooled_w=2,
        spatial_scale=[None, 0.5],
        range=(-3, -1),
    ),
    caffe(
        "Interp",
        {
            "x": IMAGE,
            "zoom_factor, shrink_factor": [(2, None), (None, 2), (3, 2)],
            "pad_beg, pad_end": [(0, 0), (-1, -1)],
        },
        {"x": IMAGE, "height, width": [(8, 3), (1, 1), (5, 6)]},
        {"x": IMAGE, "height, width": [(8, 3), (1, 12)], "align_corners": [None, False], "dialect": "ppl"},
        {"x": IMAGE, "like": (1, 1, 7, 4), "dialect": "ppl"},
        {"x": IMAGE, "zoom_factor": 2, "shrink_factor": [None, 2], "pad_beg": [None, -1], "dialect": "intel"},
    ),
    caffe("Upsample", {"x": IMAGE, "scale": [2, None, 3]}),
    caffe(
        "Upsample",
        {"scale": [None, 3]},
        {"scale_h": 1, "scale_w": 3},
        {"upsample_h": [10, 7, 3], "upsample_w": [None, 12]},
        x=IMAGE,
        dialect="pytorch2caffe",
    ),
    caffe(
        "Upsample",
        {"height_scale": 2, "width_scale": 3},
        {"height": 7, "width": 4},
        {"like": (1, 1, 10, 9)},
        x=IMAGE,
        mode=["NEAREST", None],
        dialect="caffe_plus",
    ),
    caffe("PassThrough", {"x": (2, 3, 4, 6), "block_height": [2, 1], "block_width": [2, 3]}),
    caffe(
        "DenseBlock",
        {"x": IMAGE, "numTransition": 1, "growthRate": 3, "factor": [2, 0], "t0_variance": tensor(range=(0.5, 2))},
    ),
    caffe(
        "Upsample",
        {"x": (2, 2, 2, 2), "mask": tensor((2, 2, 2, 2), range=[0, 2, 3, 5, 6, 8]), "dialect": "segnet"}
        | {"pad_out_h, upsample_h, upsample_w": [(None, None, None), (True, None, None), (None, 3, 5)]},
    ),
    caffe("NNUpsample", {"x": IMAGE, "resize": [None, 1, 3]}),
    caffe("Reorg", {"x": [(2, 8, 4, 6), (1, 4, 2, 2)], "stride": [2, 1], "reverse": [None, True]}),
    caffe("SubpixelUp", {"x": (2, 8, 2, 3), "upsample": [2, None]}),
    caffe("SubpixelDown", {"x": (2, 2, 4, 6), "downsample": [2, None]}),
    caffe("ReflectionPad", {"x": IMAGE, "pad_h": [1, 4], "pad_w": [2, None]}),
    caffe(
        "PriorBox",
        {
            "min_size, max_size": [([30], [60]), ([10.7, 20], None)],
            "aspect_ratio": [[2, 3], None],
            "flip": [None, False],
        },
        {"min_size": [[90]], "clip": [True, False], "variance": [[0.1, 0.1, 0.2, 0.2], [0.3]], "offset": 0.2},
        {"min_size": [[20]], "step": [None, 16], "img_size": [None, 300]},
        {"min_size": [[20.5]], "dialect": ["opencv", "ppl"]},
        {
            "min_size": [[20]],
            "aspect_ratio": [[3]],
            "offset_h": [[0.5, 1]],
            "offset_w": [[0.5, 0]],
            "dialect": "opencv",
        },
        {"width": [[9.4, 25]], "height": [[15, 39.6]], "dialect": "opencv"},
        features=(2, 4, 3, 2),
        image=(2, 3, 60, 40),
    ),
    caffe(
        "DetectionOutput",
        detections(
            code_type=["CENTER_SIZE", None, "CORNER_SIZE"],
            nms_param=[{"nms_threshold": 0.45, "top_k": 100}, {"nms_threshold": 0.7, "top_k": 3}],
            keep_top_k=[100, 2],
            confidence_threshold=0.3,
        ),
        detections(2, confidence_threshold=[None, 0.8, 1.5], keep_top_k=[None, 3], background_label_id=[None, -1, 1]),
        detections(variance_encoded_in_target=True),
        detections(normalized_bbox=False, code_type="CENTER_SIZE", dialect="opencv"),
        detections(2, locations=tensor((2, 96), range=(-0.5, 0.5)), share_location=False),
    ),
    caffe(
        "DetectionOutput",
        {"x": (1, 16, 3, 3), "confidence_threshold": [0.3, 1], "dialect": "yolov2"},
        side=3,
        num_classes=3,
        num_box=2,
        biases=[[1, 1.5, 2.5, 2]],
    ),
]
