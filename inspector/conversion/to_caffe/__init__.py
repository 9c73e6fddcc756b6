"""To Caffe: the targets, their builder, the reusable forms, and the rules by op family."""

from inspector.conversion.to_caffe import rules as rules
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.target import CaffeTarget, Fence, Limit, Respelling
from inspector.conversion.to_caffe.targets import (
    CAFFE,
    CAFFE_MASTER,
    CAFFE_NNIE,
    CAFFE_NPU,
    CAFFE_OPENCV,
    CAFFE_PPL,
    CAFFE_SSD,
)

__all__ = [
    "CAFFE",
    "CAFFE_MASTER",
    "CAFFE_NNIE",
    "CAFFE_NPU",
    "CAFFE_OPENCV",
    "CAFFE_PPL",
    "CAFFE_SSD",
    "CaffeBuilder",
    "CaffeTarget",
    "Fence",
    "Limit",
    "Respelling",
]
