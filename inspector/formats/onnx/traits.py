"""The traits of ONNX's ops, and of those of onnxruntime's own that optimised models hold."""

from collections.abc import Sequence
from math import prod

from inspector.formats.onnx.contrib.fused import operand_order
from inspector.graph import Node, TraitTable
from inspector.graph.traits import Dims


def _einsum(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    sizes: dict[str | int, int] = {}
    for term, dims in zip(node.attrs["equation"].replace(" ", "").split("->")[0].split(","), operands, strict=True):
        before, _, after = term.partition("...")
        axes = [*before, *range(len(before) + len(after) - len(dims), 0), *after]
        sizes.update({axis: max(size, sizes.get(axis, 0)) for axis, size in zip(axes, dims, strict=True)})
    return prod(sizes.values()) if len(operands) > 1 else 0


def _attention(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    if not node.domain:
        return (prod(operands[0]) + prod(result)) * operands[1][-2]
    (batch, tokens, _), weights = operands[0], operands[1]
    width = node.attrs.get("qkv_hidden_sizes", [weights[1] // 3])[0]
    past = _operand(node, operands, 8 if node.op == "QAttention" else 4)
    return batch * tokens * (prod(weights) + (width + result[2]) * (tokens + (past[3] if past else 0)))


def _multi_head(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    key, past = _operand(node, operands, 1) or operands[0], _operand(node, operands, 6)
    keys = key[2 if len(key) == 4 else 1] + (past[2] if past else 0)
    return (prod(operands[0]) + prod(result)) * keys


def _group_query(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    past = _operand(node, operands, 3)
    return 2 * prod(result) * (result[1] + (past[2] if past else 0))


def _fused_matmul(node: Node, operands: Sequence[Dims], result: Dims) -> int:
    order = operand_order(len(operands[0]), node.attrs.get("transA", 0), node.attrs.get("transBatchA", 0))
    return prod(result) * operands[0][order[-1]]


def _operand(node: Node, operands: Sequence[Dims], index: int) -> Dims | None:
    """The shape of the input at this position. `operands` skips those that are left out."""
    return operands[sum(map(bool, node.inputs[:index]))] if any(node.inputs[index : index + 1]) else None


def _with_attention(node: Node, name: str) -> Node | None:
    from inspector.formats.onnx.body import make_node

    if node.domain:
        return None
    outputs = [*node.outputs, "", ""][:3]
    return make_node(node.name, node.op, node.inputs, [*outputs, name], {**node.attrs, "qk_matmul_output_mode": 3})


TRAITS = TraitTable()
add = TRAITS.add

add("Conv ConvInteger FusedConv QLinearConv", family="Conv", heavy=True)
add("ConvTranspose", heavy=True)
add("Gemm MatMul FusedGemm FusedMatMul QLinearMatMul MatMulInteger", family="Gemm", category="matrix", heavy=True)
add("MaxPool AveragePool GlobalMaxPool GlobalAveragePool", family="Pooling")
add("LeakyRelu", family="Relu")
add("Add Sum", family="Eltwise")
add("Flatten Squeeze Unsqueeze", family="Reshape")
add("Upsample", family="Resize")
add("Split", family="Slice")

add("Dropout Identity", identity=True)
add("Dropout Flatten Identity Reshape Squeeze Transpose Unsqueeze", rearranges=True, pointwise=True, linear=True)
add("Cast Concat Expand Flatten Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze", copies=True)
add("Abs Clip Elu Gelu HardSigmoid HardSwish LeakyRelu PRelu Relu Selu", activation=True, pointwise=True)
add("Sigmoid Softplus Swish Tanh", activation=True, pointwise=True)
add("Add Cast Celu Concat Constant DequantizeLinear Div Erf Exp Expand Gather Log Max MaxPool Min", pointwise=True)
add("Mish Mul Neg Pad Reciprocal Slice Softsign Split Sqrt Sub Sum Tile Where", pointwise=True)
add("Add BatchNormalization Conv Gemm MatMul", linear=True)
add("Acos Acosh Asin Asinh Atan Atanh Celu Cos Elu Erf GRU Gelu HardSigmoid LSTM Log LogSoftmax", approximated=True)
add("Mish RNN Selu Sigmoid Sin Sinh Softplus Swish Tanh", approximated=True)
add("GroupNormalization InstanceNormalization MeanVarianceNormalization", statistics=True)
add("Add And Equal Max Mean Min Mul Or Sum Xor", commutative=True)
add("DFT STFT", even_axes=2)
add("CumSum", cumulative=True)
add("ArgMax ArgMin Hardmax TopK", ranking=True)
add("Cast DequantizeLinear DynamicQuantizeLinear QuantizeLinear", quantizing=True)
add("DequantizeLinear DynamicQuantizeLinear QuantizeLinear ConvInteger MatMulInteger", quantized=True)
add("QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu", quantized=True)
add("QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere QGemm MatMulNBits", quantized=True)
add("ConvTranspose MatMul", filter_axis=lambda node: 1)
add("Gemm", filter_axis=lambda node: 0 if node.attrs.get("transB") else 1)
add("Ceil DynamicQuantizeLinear Floor QuantizeLinear Round", rounding=True)
add("Ceil Floor Greater GreaterOrEqual Less LessOrEqual Round Sign ThresholdedRelu", stepwise=True)
add("DetectionOutput NonMaxSuppression Proposal", detecting=True)
add("Shape Size", reads_shape=True)

add("Gather GatherElements Scatter ScatterElements", roles={1: "index"})
add("GatherND ScatterND", roles={1: "coordinates"})
add("OneHot", roles={0: "one_hot_index"})
add("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", roles={1: "label"})
add("Log Sqrt Reciprocal ReduceLogSum", roles={0: "positive"})
add("Div", roles={1: "positive"})
add("BatchNormalization", roles={4: "positive"})
add("Pow", roles={0: "base"})
add("Acos Asin Atanh", roles={0: "unit"})
add("Acosh", roles={0: "at_least_one"})
add("DequantizeLinear QuantizeLinear", roles={1: "step"})
add("NonMaxSuppression", roles={3: "fraction", 4: "fraction"})
add("Bernoulli", roles={0: "fraction"})
add("Dropout", roles={1: "fraction", 2: "training"})
add("TopK", roles={1: "count"})
add("MaxRoiPool", roles={1: "regions"})
add("RoiAlign", roles={1: "regions", 2: "index"})
add("LSTM GRU RNN", roles={4: "sequence_lengths"}, category="recurrent")
add("Loop", roles={0: "trip_count"})
add("Equal", roles={0: "compared", 1: "compared"})

add("Conv ConvInteger DeformConv FusedConv", multiply_adds=lambda node, x, y: prod(y) * prod(x[1][1:]))
add("QLinearConv", multiply_adds=lambda node, x, y: prod(y) * prod(x[3][1:]))
add("ConvTranspose", multiply_adds=lambda node, x, y: prod(x[0]) * prod(x[1][1:]))
add("MatMul MatMulInteger QLinearMatMul", multiply_adds=lambda node, x, y: prod(y) * x[0][-1])
add("Gemm", multiply_adds=lambda node, x, y: prod(x[0]) * y[-1])
add("LSTM GRU RNN", multiply_adds=lambda node, x, y: prod(x[0][:2]) * sum(map(prod, x[1:3])))
add("Einsum", multiply_adds=_einsum, category="matrix")
add("Attention", multiply_adds=_attention)

add("RotaryEmbedding", category="matrix")
add("Attention", with_attention=_with_attention)
add("Relu LeakyRelu PRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Swish Mish Tanh Clip", category="activation")
add("Softmax LogSoftmax Hardmax Softplus Softsign ThresholdedRelu", category="activation")
add("LRN", category="normalisation")
add("Resize Upsample GridSample ArgMax ArgMin TopK CumSum", category="pooling")
add("Add Sub Mul Div Pow Sqrt Exp Log Abs Neg Reciprocal Erf Sum Mean Min Max Mod", category="arithmetic")
add("Floor Ceil Round Sign Sin Cos Tan Atan", category="arithmetic")
add("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not Where IsNaN IsInf NonZero", category="logic")
add("Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Pad Tile Expand Trilu", category="arrangement")
add("Gather GatherElements GatherND ScatterND ScatterElements DepthToSpace SpaceToDepth", category="arrangement")
add("Shape Size Cast CastLike Identity Dropout", category="arrangement")
add("NonMaxSuppression RoiAlign", category="detection")
add("If Loop Scan", category="control")
add("Constant ConstantOfShape Range", category="constant")

# onnxruntime's contrib ops, and ai.onnx.ml
_QLINEAR = """QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
    QLinearSigmoid QLinearSoftmax QLinearWhere"""
_NORMS = """EmbedLayerNormalization QEmbedLayerNormalization SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization Normalizer Scaler"""
_GELUS = "BiasGelu FastGelu QuickGelu"

add("DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits QGemm", family="Gemm", category="matrix", heavy=True)
add("Attention GroupQueryAttention MultiHeadAttention QAttention LinearClassifier LinearRegressor", category="matrix")
add("DynamicQuantizeMatMul GatherBlockQuantized MatMulIntegerToFloat", quantized=True)
add("QAttention QEmbedLayerNormalization", quantized=True)
add(f"{_QLINEAR} DynamicQuantizeMatMul QGemm", rounding=True)
add(_GELUS, activation=True, pointwise=True, approximated=True, category="activation")
add("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", category="activation")
add("QLinearAdd QLinearMul", category="arithmetic")
add("QLinearConcat GatherBlockQuantized", category="arrangement")
add("QLinearConcat", result_scale=0)
add("QLinearWhere", category="logic")
add(_NORMS, category="normalisation")
add("GatherBlockQuantized", roles={1: "index"})
add("EmbedLayerNormalization", roles={0: "index", 1: "index", 8: "index"}, tables={0: 2, 1: 4, 8: 3})
add("QEmbedLayerNormalization", roles={0: "index", 1: "index"}, tables={0: 2, 1: 4})
add("DynamicQuantizeMatMul FusedMatMul MatMulIntegerToFloat", filter_axis=lambda node: 1)
add("FusedGemm", filter_axis=TRAITS["Gemm"].filter_axis)

add(f"{_QLINEAR} {_NORMS} {_GELUS} Gelu RotaryEmbedding", no_products=True)
add("DequantizeLinear QuantizeLinear GatherBlockQuantized", no_products=True)
add("DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits", multiply_adds=TRAITS["MatMul"].multiply_adds)
add("FusedGemm QGemm", multiply_adds=TRAITS["Gemm"].multiply_adds)
add("FusedMatMul", multiply_adds=_fused_matmul)
add("QAttention", multiply_adds=_attention)
add("MultiHeadAttention", multiply_adds=_multi_head)
add("GroupQueryAttention", multiply_adds=_group_query)
add("LinearClassifier LinearRegressor", multiply_adds=lambda node, x, y: y[0] * len(node.attrs["coefficients"]))
