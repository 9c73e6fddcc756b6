"""The built-in targets for particular runtimes, and what each is known to lack or get wrong."""

from inspector.conversion.target import Limit, add_target
from inspector.conversion.to_onnx.known_faults import (
    ERF_GELU,
    HARD_SIGMOID_GATE,
    QUANTIZED_GEMM_BIAS,
    REORDERED_GROUPS,
    TALL_TRIANGLE,
)
from inspector.conversion.to_onnx.target import ONNX

_NOT_IN_OPENCV4 = """
    AffineGrid And Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow CastLike CenterCropPad
    Col2Im Compress ConcatFromSequence ConvInteger DFT DeformConv Det EyeLike GatherND GlobalLpPool GridSample
    HammingWindow HannWindow Hardmax If ImageDecoder IsInf IsNaN Loop LpNormalization LpPool MatMulInteger MaxRoiPool
    MeanVarianceNormalization MelWeightMatrix Multinomial NegativeLogLikelihoodLoss NonMaxSuppression NonZero OneHot
    OptionalGetElement Or RNN RandomUniformLike RegexFullMatch ReverseSequence RoiAlign STFT Scan SequenceAt
    SequenceConstruct SequenceErase SequenceInsert SequenceLength SequenceMap Size SoftmaxCrossEntropyLoss
    SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer Trilu Unique Xor
"""
"""The ops up to opset 20 for which OpenCV 4.14 has no layer."""

OPENCV = ONNX.derive(
    "onnx-opencv",
    "OpenCV 5's dnn module.",
    runtime="opencv",
    functions=False,
    faults=(HARD_SIGMOID_GATE, ERF_GELU, QUANTIZED_GEMM_BIAS, TALL_TRIANGLE),
)

OPENCV4 = ONNX.derive(
    "onnx-opencv4",
    "OpenCV 4's dnn module.",
    runtime="opencv4",
    max_opset=20,
    bool_constants=False,
    remove=_NOT_IN_OPENCV4.split(),
    limits=[
        Limit("Pad", "reflects only tensors with four axes", lambda a, x: a["mode"] != "reflect" or len(x[0]) == 4),
        Limit("Conv", "pads SAME_LOWER on the wrong side", lambda a, _: a["auto_pad"] != "SAME_LOWER"),
        Limit("ConvTranspose", "gives another size with auto_pad", lambda a, _: not a["auto_pad"].startswith("SAME")),
        Limit(
            "ConvTranspose",
            "pads both ends alike",
            lambda a, _: list(a["pads"][: len(a["strides"])]) * 2 == list(a["pads"]),
        ),
        *(
            Limit(op, "ignores dilations", lambda a, _: set(a.get("dilations", ())) <= {1})
            for op in ("ConvTranspose", "MaxPool")
        ),
    ],
    faults=(HARD_SIGMOID_GATE, ERF_GELU),
)

RKNN = ONNX.derive(
    "onnx-rknn",
    "Rockchip's rknn-toolkit2, which computes in float16.",
    runtime="rknn",
    max_opset=19,
    fixed_shapes=True,
    remove=["Loop", "Scan"],
    faults=REORDERED_GROUPS,
)

for _target in (OPENCV, OPENCV4, RKNN):
    add_target(_target)
