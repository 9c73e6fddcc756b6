"""The families of ops, which give boxes their colours. ONNX and Caffe names stand together."""

from functools import cache

FAMILY_COLOURS = {
    "convolution": "#3465a8",
    "matrix": "#5a55b0",
    "recurrent": "#8a4a9e",
    "activation": "#b0503c",
    "normalisation": "#2f7d62",
    "pooling": "#25788c",
    "arithmetic": "#96691c",
    "logic": "#687529",
    "arrangement": "#6d6a78",
    "quantisation": "#a8457a",
    "detection": "#9c3f55",
    "control": "#7a5138",
    "constant": "#7b828a",
    "other": "#4a525c",
    "block": "#3d4b63",
}

_OPS = {
    "matrix": "Gemm MatMul MatMulInteger QLinearMatMul Einsum InnerProduct Embed Attention RotaryEmbedding",
    "recurrent": "LSTM GRU RNN",
    "activation": """Relu ReLU ReLU6 LeakyRelu PRelu PReLU Elu ELU Selu Celu Gelu Sigmoid HardSigmoid HSigmoid HardSwish
        HSwish Swish Mish Tanh TanH Softmax LogSoftmax Hardmax Softplus Softsign BNLL Clip Threshold ThresholdedRelu""",
    "normalisation": "LRN MVN BN Scale Bias",
    "pooling": "SPP Resize Upsample NNUpsample Interp GridSample Reduction ArgMax ArgMin TopK CumSum",
    "arithmetic": """Add Sub Mul Div Pow Power Sqrt Exp Log Abs AbsVal Neg Reciprocal Erf Sum Mean Min Max Mod Floor
        Ceil Round Sign Sin Cos Tan Atan Eltwise Axpy""",
    "logic": "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not Where IsNaN IsInf NonZero",
    "arrangement": """Reshape Flatten Squeeze Unsqueeze Transpose Permute Concat Split Slice Crop Pad Tile Expand Gather
        GatherElements GatherND ScatterND ScatterElements BatchReindex ShuffleChannel ChannelShuffle DepthToSpace
        SpaceToDepth Reorg Shape Size Cast CastLike Identity Dropout Silence Trilu""",
    "detection": "PriorBox DetectionOutput NonMaxSuppression RoiAlign Proposal Region Accuracy",
    "control": "If Loop Scan",
    "constant": "Constant ConstantOfShape Parameter DummyData Range",
}
_FAMILY_OF = {op: family for family, ops in _OPS.items() for op in ops.split()}

_WORDS = {
    "conv": "convolution",
    "pool": "pooling",
    "reduce": "pooling",
    "norm": "normalisation",
    "quantize": "quantisation",
    "attention": "matrix",
    "matmul": "matrix",
    "gelu": "activation",
    "loss": "detection",
    "detection": "detection",
}
"""Parts of a name that tell the family, so that forks' layers and other domains' ops get one too."""


@cache
def family_of(op: str) -> str:
    return _FAMILY_OF.get(op) or next((family for word, family in _WORDS.items() if word in op.lower()), "other")
