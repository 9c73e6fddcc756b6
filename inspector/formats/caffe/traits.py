"""The traits of Caffe's layers, those of forks included."""

from collections.abc import Sequence
from math import prod

from inspector.graph import Node, TraitTable
from inspector.graph.traits import Dims


def _convolution(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    bottoms = len(node.inputs)
    positions = operands[0] if node.op == "Deconvolution" else result
    return bottoms * prod(positions) * prod(operands[bottoms][1:])


def _recurrent(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    return prod(operands[0][:2]) * sum(prod(dims) for dims in operands[len(node.inputs) :] if len(dims) > 1)


def _dense_block(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    stages = (stage for index in range(node.native.numTransition) for stage in node.native.stages(operands[1:], index))
    return result[0] * prod(result[2:]) * sum(prod(stage[-1]) for stage in stages)


TRAITS = TraitTable()
add = TRAITS.add

add("Convolution ConvolutionDepthwise DepthwiseConvolution", family="Conv", heavy=True, multiply_adds=_convolution)
add("Deconvolution", family="ConvTranspose", heavy=True, multiply_adds=_convolution)
add("InnerProduct", family="Gemm", heavy=True, multiply_adds=lambda node, x, y: prod(x[0]) * y[-1])
add("MatMul", family="Gemm", heavy=True, multiply_adds=lambda node, x, y: prod(y) * x[0][-1])
add("LSTM RNN", category="recurrent", roles={1: "continuation"}, multiply_adds=_recurrent)
add("Lstm", family="LSTM", category="recurrent", approximated=True, multiply_adds=_recurrent)
add("DenseBlock", category="convolution", multiply_adds=_dense_block)
add("BatchNorm BN", family="BatchNormalization")
add("ReLU", family="Relu")
add("PReLU", family="PRelu")
add("ReLU6", family="Clip")
add("TanH", family="Tanh")
add("ELU", family="Elu")
add("AbsVal", family="Abs")
add("Add", family="Eltwise")
add("PassThrough", family="SpaceToDepth")
add("Permute", family="Transpose")
add("ReflectionPad", family="Pad")
add("Flatten", family="Reshape")
add("Upsample Interp NNUpsample", family="Resize")
add("Split Alias", family="Identity")  # Split hands its whole bottom to every top. It is Slice that cuts one up.

add("Alias Dropout Split", identity=True)
add(
    "Alias Dropout Split Flatten PassThrough Permute Reshape Reverse Transpose",
    rearranges=True,
    pointwise=True,
    linear=True,
)
add("Alias Concat CropCenter Flatten PassThrough Permute Reshape Reverse Slice Split Tile Transpose", copies=True)
add("AbsVal Clip ELU PReLU ReLU ReLU6 Sigmoid Swish TanH", activation=True, pointwise=True)
add("Add BNLL Bias Concat Crop CropCenter Div Eltwise Exp Log Mish Mul Power Scale Slice Tile", pointwise=True)
add("Add BatchNorm Bias Convolution InnerProduct MatMul Scale", linear=True)
add("BNLL ELU LSTM Log Mish RNN Sigmoid SigmoidCrossEntropyLoss SoftmaxWithLoss Swish TanH", approximated=True)
add("Add Eltwise Mul", commutative=True)
add("Deconvolution MatMul", filter_axis=lambda node: 1)
add("LSTMUnit", even_axes=1)
add("MVN", statistics=True)
add("Threshold", stepwise=True)
add("Python", scripted=True)
add("Accuracy ArgMax CTCGreedyDecoder", ranking=True)
add("DetectionOutput Proposal YoloDetectionOutput Yolov3DetectionOutput", detecting=True)
add("DetectionOutput", boxes=lambda node: "corners" if getattr(node.native, "normalized_bbox", True) else "pixels")
add("YoloDetectionOutput", boxes=lambda node: "corners" if getattr(node.native, "is_ranked", True) else "centres")
add("Yolov3DetectionOutput", boxes=lambda node: "corners")
add("Proposal", boxes=lambda node: "regions")

add("BatchReindex", roles={1: "index"})
add("Embed", roles={0: "token"})
add("Accuracy HingeLoss InfogainLoss MultinomialLogisticLoss SoftmaxWithLoss", roles={1: "label"})
add("SigmoidCrossEntropyLoss", roles={1: "binary"})
add("ContrastiveLoss", roles={2: "binary"})
add("Log", roles={0: "positive"})
add("Div", roles={1: "positive"})
add("Power", roles={0: "base"})
add("CTCGreedyDecoder", roles={1: "continuation"})
add("ROIPooling PSROIPooling ROIAlign", roles={1: "regions"})
add("Proposal", roles={2: "image_info"})

add("InnerProduct Embed", category="matrix")
add("ReLU ReLU6 PReLU ELU Sigmoid HSigmoid HSwish Swish Mish TanH Softmax BNLL Clip Threshold", category="activation")
add("LRN MVN BN Scale Bias", category="normalisation")
add("SPP Resize Upsample NNUpsample Interp Reduction ArgMax", category="pooling")
add("Add Mul Div Power Exp Log AbsVal Eltwise Axpy", category="arithmetic")
add("Reshape Flatten Transpose Permute Concat Split Slice Crop Tile BatchReindex Reorg", category="arrangement")
add("ShuffleChannel ChannelShuffle Alias Dropout Silence Reverse CropCenter PassThrough", category="arrangement")
add("PriorBox PriorBoxClustered Proposal Region ROIAlign CTCGreedyDecoder Accuracy", category="detection")
add("Parameter DummyData", category="constant")
