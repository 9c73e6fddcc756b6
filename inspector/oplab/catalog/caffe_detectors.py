"""The layers of Faster R-CNN, R-FCN and YOLO."""

from typing import Any

from inspector.oplab.catalog.entry import caffe
from inspector.oplab.operands import tensor

REGIONS = [[0, 0, 0, 7, 6], [1, 1.5, 2.5, 4, 3], [1, -3, 2, 30, 2], [0, 5, 5, 2, 2], [0, 40, 40, 50, 50]]

BIASES = [1, 1.5, 2.5, 2]


def proposals(anchors: int, offsets: int = 4, **choices: Any) -> dict[str, Any]:
    """A map of 4×5 cells. Some of its boxes move out of the image."""
    scores, deltas = (1, 2 * anchors, 4, 5), (1, offsets * anchors, 4, 5)
    return {"scores": tensor(scores, range=(0, 1)), "deltas": tensor(deltas, range=(-1, 1)), **choices}


TABLE = [
    caffe(
        "Proposal",
        {"roi_scores": [None, True], "dialect": ["intel", "opencv"], "pre_nms_topn": [None, 30]},
        {"post_nms_topn": 5, "min_size": [0, 30], "nms_thresh": 0.3, "feat_stride": 20, "base_size": 9},
        **proposals(4, im_info=[[[64, 80, 1, 1.5]]], ratio=[[0.5, 2]], scale=[[1, 2.5]]),
    ),
    caffe(
        "Python",
        proposals(9, param_str="'feat_stride': 16", roi_scores=[None, True]),
        proposals(2, param_str="{feat_stride: 8, scales: !!python/tuple [1, 3], ratios: [2]}"),
        im_info=[[[64, 80, 1.5]]],
        module="rpn.proposal_layer",
        layer="ProposalLayer",
    ),
    caffe(
        "PSROIPooling",
        {"x": (2, 18, 7, 8), "output_dim, group_size": [(2, 3), (18, 1)], "spatial_scale": [0.5, 1, 0.01]},
        rois=[REGIONS],
    ),
    caffe(
        "ROIAlign",
        {"x": (2, 3, 7, 8), "sampling_ratio": [2, 0, None], "spatial_scale": [None, 0.5]},
        rois=[REGIONS],
        pooled_h=2,
        pooled_w=3,
    ),
    caffe(
        "YoloDetectionOutput",
        {"x": (1, 16, 3, 3), "finer": [None, (1, 16, 4, 5)], "confidence_threshold": [0.3, None, 1]},
        num_classes=3,
        num_box=2,
        biases=[BIASES],
    ),
    caffe(
        "Yolov3DetectionOutput",
        {"x": [[(1, 14, 2, 2), (1, 14, 4, 4)]], "confidence_threshold": [0.3, 1], "nms_threshold": [None, 0.1]},
        num_classes=2,
        num_box=2,
        biases=[[10, 14, 23, 27, 37, 58]],
        mask=[[1, 2, 0, 1]],
        anchors_scale=[[32, 16]],
    ),
    caffe(
        "PriorBoxClustered",
        {"width": [[9.4, 25]], "height": [[15, 39.6]], "step": [16, None], "clip": [None, True]},
        features=(2, 4, 3, 2),
        image=(2, 3, 60, 40),
    ),
]
