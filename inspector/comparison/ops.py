"""What a comparison needs to know about kinds of op, under their ONNX and their Caffe names."""

from collections.abc import Iterable

from inspector.graph import Node


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = _names("Dropout Flatten Identity Permute Reshape Squeeze Transpose Unsqueeze")
"""They give back all the values that they get."""

POINTWISE = MOVES | _names(
    """Abs AbsVal Add BNLL Bias Cast Celu Clip Concat Constant Crop DequantizeLinear Div ELU Eltwise Elu Erf Exp Expand
    Gather Gelu HardSigmoid HardSwish LeakyRelu Log Max MaxPool Min Mish Mul Neg PReLU PRelu Pad Power ReLU ReLU6
    Reciprocal Relu Scale Selu Sigmoid Slice Softplus Softsign Split Sqrt Sub Sum Swish TanH Tanh Tile Where"""
)
"""They sum no long rows, so they round very little."""

LINEAR = MOVES | _names("Add BatchNorm BatchNormalization Bias Conv Convolution Gemm InnerProduct MatMul Scale")

ACTIVATIONS = _names("Abs Clip Elu Gelu HardSigmoid HardSwish PRelu Relu Selu Sigmoid Softplus Swish Tanh")
"""By family."""

APPROXIMATED = _names(
    """Acos Acosh Asin Asinh Atan Atanh BNLL Celu Cos ELU Elu Erf GRU Gelu HardSigmoid LSTM Log LogSoftmax Mish RNN Selu
    Sigmoid SigmoidCrossEntropyLoss Sin Sinh SoftmaxWithLoss Softplus Swish TanH Tanh"""
)
"""Runtimes compute these to an absolute accuracy, however small the result."""

STATISTICS = _names("GroupNormalization InstanceNormalization MVN MeanVarianceNormalization")
"""They sum over a whole feature map."""

RUNNING = _names("CumSum")
"""Their last element sums a whole axis."""

RANKING = _names("Accuracy ArgMax ArgMin Hardmax TopK")
"""Formats break their ties differently."""

QUANTIZING = _names("Cast DequantizeLinear DynamicQuantizeLinear QuantizeLinear")
ROUNDING = _names("Ceil DynamicQuantizeLinear Floor QuantizeLinear Round")

DETECTING = _names("DetectionOutput NonMaxSuppression Proposal")
"""Their rows come in no particular order."""

SIZES = _names("Shape Size")
"""They read the shape of their operand and none of its values."""

_FAMILIES = {
    "Conv": "Convolution ConvolutionDepthwise DepthwiseConvolution FusedConv QLinearConv ConvInteger",
    "ConvTranspose": "Deconvolution",
    "Gemm": "InnerProduct MatMul FusedGemm FusedMatMul QLinearMatMul MatMulInteger",
    "BatchNormalization": "BatchNorm BN",
    "Pooling": "MaxPool AveragePool GlobalMaxPool GlobalAveragePool",
    "Relu": "ReLU LeakyRelu",
    "PRelu": "PReLU",
    "Clip": "ReLU6",
    "Tanh": "TanH",
    "Elu": "ELU",
    "Abs": "AbsVal",
    "Eltwise": "Add Sum",
    "Transpose": "Permute",
    "Reshape": "Flatten Squeeze Unsqueeze",
    "Resize": "Upsample Interp NNUpsample",
    "Slice": "Split",
}
_FAMILY_OF = {op: family for family, ops in _FAMILIES.items() for op in ops.split()}


def family(node: Node) -> str:
    """A name that is the same for ops that do the same job, in either format."""
    return _FAMILY_OF.get(node.op, node.op)


def any_of(kind: frozenset[str], nodes: Iterable[Node]) -> bool:
    return any(node.op in kind for node in nodes)


def is_heavy(node: Node) -> bool:
    """Whether it mixes channels with weights. No tool fuses two of those into one."""
    return family(node) in ("Conv", "ConvTranspose", "Gemm")
