"""The Caffes that we know."""

from dataclasses import replace

from inspector.conversion.target import add_target
from inspector.conversion.to_caffe.limits import (
    NNIE_LIMITS,
    NPU_LIMITS,
    NPU_RESPELLINGS,
    OPENCV_FENCES,
    OPENCV_LIMITS,
    OPENCV_RESPELLINGS,
    PPL_LIMITS,
)
from inspector.conversion.to_caffe.target import CaffeTarget


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMMON = _names(
    "BatchNorm Concat Convolution Deconvolution Eltwise Flatten InnerProduct Pooling Power PReLU ReLU Reshape Scale "
    "Sigmoid Slice Softmax TanH"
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
        "Proposal PSROIPooling ROIPooling ShuffleChannel Silence Split Swish"
    ),
    absent_fields=_names(
        "Concat.concat_dim Deconvolution.dilation Flatten.end_axis Log.base Log.scale Log.shift LRN.k "
        "PriorBox.img_size ReLU6.negative_slope Reshape.axis Reshape.num_axes Slice.slice_dim Swish.beta"
    ),
    min_rank=2,
    limits=OPENCV_LIMITS,
    fences=OPENCV_FENCES,
    respellings=OPENCV_RESPELLINGS,
    outputs_are_layers=True,
    runtime="opencv4",
)

CAFFE_NPU = CaffeTarget(
    name="caffe-npu",
    description="What Rockchip's and MNN's Caffe importers both read rightly, in forms that survive float16.",
    layers=_COMMON | _names("BNLL Crop LRN Silence"),
    absent_fields=CAFFE.absent_fields
    | _names("Concat.concat_dim Convolution.axis Deconvolution.axis Deconvolution.dilation LRN.k Slice.slice_dim"),
    min_rank=1,
    max_rank=4,
    limits=NPU_LIMITS,
    respellings=NPU_RESPELLINGS,
    keeps_batch=True,
    float16=True,
)

CAFFE_NNIE = CAFFE_NPU.derive(
    "caffe-nnie",
    "For HiSilicon's NNIE: caffe-npu with the rules and the layers that its users report. Its mapper was not run.",
    add=_names("Normalize PassThrough Permute PSROIPooling ROIPooling Upsample"),
    dialect="nnie",
)
CAFFE_NNIE = replace(CAFFE_NNIE, limits=NNIE_LIMITS)

# The layers whose meaning is certain and that PPQ's importer reads. That lists NNUpsample, ReflectionPad and Tile too,
# but fails on them; the rules write them for a target that adds them.
CAFFE_PPL = CaffeTarget(
    name="caffe-ppl",
    description="The PPL dialect, as PPQ reads and writes it.",
    dialect="ppl",
    layers=(_COMMON - {"BatchNorm"})
    | _names(
        "ArgMax BN ChannelShuffle Clip Div HSwish InstanceNorm Interp MatMul Parameter ReduceL2 ReLU6 SubpixelUp "
        "Transpose"
    ),
    absent_fields=_names(
        "ArgMax.out_max_val Concat.concat_dim Flatten.end_axis ReLU6.negative_slope Reshape.axis Reshape.num_axes "
        "Slice.slice_dim"
    ),
    min_rank=1,
    limits=PPL_LIMITS,
)

for _target in (CAFFE, CAFFE_MASTER, CAFFE_SSD, CAFFE_OPENCV, CAFFE_NPU, CAFFE_NNIE, CAFFE_PPL):
    add_target(_target)
