"""The Caffes that we know."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inspector.conversion.target import add_target
from inspector.conversion.to_caffe.target import CaffeTarget, Fence, Limit


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _images_only(*layers: str) -> list[Limit]:
    reason = "takes only blobs with four axes"
    return [Limit(layer, reason, lambda _, shapes: len(shapes[0]) == 4) for layer in layers]


def _sizes(fields: Mapping[str, Any], *names: str) -> list[int]:
    """The numbers that these fields hold; some are lists."""
    return [size for name in names for size in np.ravel(fields.get(name, []))]


def _is_lightly_padded(fields: Mapping[str, Any], _: object) -> bool:
    kernel = _sizes(fields, "kernel_size", "kernel_h", "kernel_w")
    return "pad_h" not in fields and all(2 * fields.get("pad", 0) <= size for size in kernel)


def _has_kernel_or_no_pad(fields: Mapping[str, Any], _: object) -> bool:
    return max(_sizes(fields, "kernel_size", "kernel_h", "kernel_w")) > 1 or not any(
        _sizes(fields, "pad", "pad_h", "pad_w")
    )


def _has_no_empty_window(fields: Mapping[str, Any], shapes: Sequence[tuple[int, ...]]) -> bool:
    if fields.get("global_pooling") or not fields.get("ceil_mode", True):
        return True
    for side, size in zip("hw", shapes[0][2:], strict=False):
        stride, pad = (
            fields.get(f"stride_{side}", fields.get("stride", 1)),
            fields.get(f"pad_{side}", fields.get("pad", 0)),
        )
        room = size + 2 * pad - fields.get(f"kernel_{side}", fields.get("kernel_size", 1))
        if not pad and math.ceil(room / stride) * stride >= size:
            return False
    return True


_NO_EMPTY_WINDOW = Limit("Pooling", "differs from Caffe's when the last window is empty", _has_no_empty_window)

_COMMON = _names(
    "BatchNorm Concat Convolution Deconvolution Eltwise Flatten InnerProduct Pooling Power PReLU ReLU Reshape Scale "
    "Sigmoid Slice Softmax TanH"
)

_POWER_READS_ITS_BOTTOM = Limit(
    "Power", "multiplies by a scale of 0, which turns infinity into NaN", lambda fields, _: fields.get("scale") != 0
)

CAFFE = CaffeTarget(
    name="caffe",
    description="BVLC Caffe 1.0. What it runs, nearly every fork runs too.",
    layers=_COMMON
    | _names(
        "AbsVal Accuracy ArgMax BatchReindex Bias BNLL ContrastiveLoss Crop Dropout DummyData ELU Embed EuclideanLoss "
        "Exp Filter HingeLoss Im2col InfogainLoss Log LRN LSTM LSTMUnit MultinomialLogisticLoss MVN Parameter "
        "Reduction RNN SigmoidCrossEntropyLoss Silence SoftmaxWithLoss Split SPP Threshold Tile"
    ),
    absent_fields=_names("Pooling.round_mode"),
)

CAFFE_MASTER = CAFFE.derive(
    "caffe-master",
    "BVLC Caffe's master branch, which adds Clip, Swish and pooling that rounds down.",
    add=["Clip", "Swish", "Pooling.round_mode"],
)

CAFFE_SSD = CAFFE.derive(
    "caffe-ssd",
    "The SSD fork, which adds Permute, Normalize, PriorBox and DetectionOutput.",
    add=["Permute", "Normalize", "PriorBox", "DetectionOutput"],
    dialect="ssd",
)

CAFFE_OPENCV = CaffeTarget(
    name="caffe-opencv",
    description="What OpenCV 4's readNetFromCaffe loads and computes as Caffe does.",
    dialect="opencv",
    layers=_COMMON
    | _names(
        "AbsVal BNLL Crop DetectionOutput Dropout ELU Exp Interp Log LRN Mish Normalize Permute PriorBox ReLU6 "
        "ROIPooling ShuffleChannel Silence Split Swish"
    ),
    absent_fields=_names("Deconvolution.dilation LRN.k Log.base Log.scale Log.shift Swish.beta"),
    min_rank=2,
    limits=(
        *_images_only("Convolution", "Deconvolution"),
        _POWER_READS_ITS_BOTTOM,
        _NO_EMPTY_WINDOW,
        Limit("Eltwise", "takes at most five axes", lambda _, shapes: len(shapes[0]) <= 5),
        Limit("Deconvolution", "ignores the pad of a 1×1 kernel", _has_kernel_or_no_pad),
        Limit(
            "BatchNorm",
            "has epsilon outside the root with batch statistics",
            lambda fields, _: fields.get("use_global_stats", True),
        ),
    ),
    outputs_are_layers=True,
    fences=(
        # A BatchNorm or PReLU that follows is applied along its last axis.
        Fence("InnerProduct", "after", lambda fields: fields.get("axis", 1) != 1),
        # A scale or shift that follows is moved inside the power.
        Fence("Power", "after", lambda fields: fields.get("power", 1) != 1 and not fields.get("shift")),
        # Whatever its axes, it is folded into the layer before it as if they were the channels.
        Fence("Scale", "before", lambda fields: (fields.get("axis", 1), fields.get("num_axes", 1)) != (1, 1)),
    ),
)

CAFFE_NPU = CaffeTarget(
    name="caffe-npu",
    description="The common CNN layers and at most four axes, for accelerators. It is no vendor's official list.",
    layers=_COMMON | _names("AbsVal Bias Crop Dropout ELU Exp Log LRN Silence Split"),
    absent_fields=CAFFE.absent_fields,
    max_rank=4,
    limits=tuple(_images_only("Convolution", "Deconvolution")),
)

# The layers that PPQ's importer reads and whose meaning is certain. It lists Tile, and fails on it.
CAFFE_PPL = CaffeTarget(
    name="caffe-ppl",
    description="The PPL dialect, as PPQ reads and writes it.",
    dialect="ppl",
    min_rank=1,
    layers=(_COMMON - {"BatchNorm"})
    | _names(
        "ArgMax BN ChannelShuffle Clip Div HSwish InstanceNorm Interp MatMul NNUpsample Parameter ReduceL2 "
        "ReflectionPad ReLU6 SubpixelUp Transpose"
    ),
    absent_fields=_names("ArgMax.out_max_val Flatten.end_axis Reshape.axis Reshape.num_axes ReLU6.negative_slope"),
    limits=(
        *_images_only("BN", "Convolution", "Deconvolution"),
        _POWER_READS_ITS_BOTTOM,
        _NO_EMPTY_WINDOW,
        Limit("Deconvolution", "needs one pad for both axes", lambda fields, _: "pad_h" not in fields),
        Limit("Pooling", "needs one pad for both axes, of at most half the kernel", _is_lightly_padded),
        Limit("ArgMax", "needs an axis", lambda fields, _: "axis" in fields),
        Limit("Flatten", "gives two axes, whatever its axis", lambda fields, _: fields.get("axis", 1) == 1),
        Limit("Slice", "needs slice_point", lambda fields, _: "slice_point" in fields),
        Limit("InstanceNorm", "needs more than one value a channel", lambda _, shapes: max(shapes[0][2:]) > 1),
    ),
)

for _target in (CAFFE, CAFFE_MASTER, CAFFE_SSD, CAFFE_OPENCV, CAFFE_NPU, CAFFE_PPL):
    add_target(_target)
