"""onnxruntime's contrib ops, and those of ai.onnx.ml."""

from functools import partial
from typing import Any

import numpy as np

from inspector.oplab.catalog.entry import FAINT, IMAGE, onnx
from inspector.oplab.catalog.onnx_networks import weights
from inspector.oplab.operands import OperandSpec, tensor

microsoft = partial(onnx, domain="com.microsoft")
ml = partial(onnx, domain="ai.onnx.ml")

TOKENS = (2, 3, 8)


def integers(values: Any, dtype: str = "int32") -> OperandSpec:
    return tensor(np.array(values), dtype, constant=False)


def scales(*shape: int) -> OperandSpec:
    return tensor(shape, range=(0.01, 0.05), constant=True)


def packed(*shape: int) -> OperandSpec:
    return tensor(shape, "uint8", range=(0, 255), constant=True)


def grid_of(name: str, scale: float, zero: int | None, dtype: str = "uint8") -> dict[str, Any]:
    """A tensor's scale and zero point."""
    return {f"{name}_scale": tensor(scale), f"{name}_zero_point": None if zero is None else tensor(zero, dtype)}


def activations(shape: tuple[int, ...], dtype: str = "uint8") -> OperandSpec:
    """Of 7 bits, with which no CPU saturates a sum of two products."""
    return tensor(shape, dtype, range=(0, 127) if dtype == "uint8" else (-64, 63))


BYTES, SIGNED = activations(IMAGE), activations(IMAGE, "int8")
IN, OUT = grid_of("x", 0.0413, 60), grid_of("y", 0.0297, 110)
MASKS = [integers([[1, 1, 1], [1, 0, 1]]), integers([3, 2]), integers([[[1, 0, 1]] * 3, [[0, 1, 1]] * 3])]
PROJECTION = {"input": TOKENS, "weights": weights(8, 24), "bias": weights(24), "num_heads": 2}
HEADS = {"query": TOKENS, "key": (2, 4, 8), "value": (2, 4, 6), "num_heads": 2}
CACHES: dict[str, Any] = {"cos_cache": weights(9, 8), "sin_cache": weights(9, 8)}
GROUPS = {"query": (2, 3, 64), "key": (2, 3, 32), "value": (2, 3, 32), "num_heads": 4, "kv_num_heads": 2}
GROUPS |= {"present_key": True, "present_value": True}
PROMPT = GROUPS | {"seqlens_k": integers([2, 2]), "total_sequence_length": tensor(3, "int32")}
STEP = GROUPS | {"query": (2, 1, 64), "key": (2, 1, 32), "value": (2, 1, 32), "seqlens_k": integers([4, 2])}
STEP |= {"past_key": (2, 2, 4, 16), "past_value": (2, 2, 4, 16), "total_sequence_length": tensor(5, "int32")}
CHUNK = STEP | {"query": (1, 2, 64), "key": (1, 2, 32), "value": (1, 2, 32), "seqlens_k": integers([4])}
CHUNK |= {"past_key, past_value": [((1, 2, 3, 16),) * 2, ((1, 2, 7, 16),) * 2]}
del CHUNK["past_key"], CHUNK["past_value"]
IDS = {"input_ids": integers([[1, 4, 0], [6, 2, 2]])}
EMBEDDINGS = {"word_embedding": weights(7, 8), "position_embedding": weights(5, 8), "mask_index": True}
EMBEDDINGS |= IDS | {"gamma": weights(8), "beta": weights(8)}
TABLES = IDS | {"word_embedding_quant": packed(7, 8), "position_embedding_quant": packed(5, 8), "mask_index_out": True}
TABLES |= {"gamma_quant": packed(8), "beta_quant": packed(8), **grid_of("gamma", 0.01, 9), **grid_of("beta", 0.02, 99)}
TABLES |= grid_of("word_embedding", 0.02, 120) | grid_of("position_embedding", 0.01, 130)
SEGMENTS = {"segment_ids": integers([[0, 0, 1], [0, 1, 1]])}
PRODUCT = {"A": activations((3, 4)), "B": weights(4, 5, dtype="int8"), **grid_of("a", 0.0413, 60)}
PRODUCT |= grid_of("b", 0.0117, 0, "int8")
COLUMNS = {"b_scale": scales(5), "b_zero_point": tensor([0, 1, -2, 3, 0], "int8")}
BLOCKS = {"A": (2, 3, 48), "B": packed(5, 3, 8), "scales": scales(5, 3), "K": 48, "N": 5, "block_size": 16}
ROWS = {"indices": integers([[3, 0], [1, 3]], "int64"), "scales": scales(4, 3), "block_size": 16}
LINEAR = {"X": (4, 2), "coefficients": [[0.1, -0.2, 0.05, 0.02, -0.1, 0.1]], "intercepts": [[0.5, 0.4, 0.6]]}
SPARSE = {"X": (4, 2), "coefficients": [[0.1, -0.2, 0.0, 0.0, -0.1, 0.1]], "intercepts": [[0.5, 0.0, 0.6]]}
SINGLE = {"X": (4, 2), "coefficients": [[1.0, -2.0]], "intercepts": [[0.25]]}

TABLE = [
    microsoft(
        "FusedConv",
        {"B": weights(6), "activation": ["Relu", "Tanh", "Sigmoid"], "pads": [[1, 0, 1, 2]], "strides": [[2, 1]]},
        {"activation, activation_params": [("LeakyRelu", [0.2]), ("Clip", [0.0, 0.5]), ("HardSigmoid", [0.3, 0.4])]},
        {"B": [None, weights(6)], "Z": (1, 6, 3, 4), "activation": [None, "Relu"]},
        {"activation": "Relu", "auto_pad": "SAME_UPPER", "kernel_shape": [[3, 3]]},
        {"activation": "Relu", "dilations": [[2, 1]]},
        X=IMAGE,
        W=weights(6, 2, 3, 3),
        group=2,
    ),
    microsoft(
        "FusedGemm",
        {"activation": ["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], "C": weights(3)},
        {"activation": ["LeakyRelu", "Elu", "ThresholdedRelu"], "activation_alpha": 0.3, "transA": 1, "alpha": 0.5},
        {
            "activation": ["HardSigmoid", "ScaledTanh", "ParametricSoftplus"],
            "activation_alpha": 0.3,
            "activation_beta": 0.6,
        },
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.1, "C": (3, 3), "beta": 2.0, "transB": 1},
        A=(3, 3),
        B=weights(3, 3),
    ),
    microsoft(
        "FusedMatMul",
        {"A": (2, 3, 4), "B": (2, 5, 4), "transB": 1, "alpha": 0.25},
        {"A": (3, 3, 3, 3), "B": (3, 3, 3, 3), "transA, transBatchA": [(1, 0), (0, 1), (1, 1)], "transBatchB": [0, 1]},
        {"A": (4,), "B": weights(5, 4), "transA": 1, "transB": 1},
    ),
    microsoft("Gelu", {"X": TOKENS}),
    microsoft("BiasGelu", {"A": TOKENS, "B": [weights(8), (8,)]}),
    microsoft("FastGelu", {"X": TOKENS, "bias": [weights(8), None]}),
    microsoft("QuickGelu", {"X": TOKENS, "alpha": [None, 1.0, -0.5]}),
    onnx(
        "SimplifiedLayerNormalization",
        {"X": TOKENS, "scale": weights(8), "inv_std_var": [None, True]},
        {"X": TOKENS, "scale": weights(3, 8), "axis": 1},
        {"X": tensor(TOKENS, range=FAINT), "scale": weights(8), "epsilon": [None, 1e-6]},
    ),
    microsoft(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        {"skip": [TOKENS, (1, 3, 8), (3, 8)], "bias": weights(8), "input_skip_bias_sum": True},
        {"skip": TOKENS, "epsilon": 0.1, "inv_std_var": [None, True]},
        input=TOKENS,
        gamma=weights(8),
    ),
    microsoft(
        "SkipLayerNormalization",
        {"input": (3, 8), "skip": (3, 8), "gamma": weights(8), "beta": weights(8), "mean": [None, True]},
    ),
    microsoft(
        "EmbedLayerNormalization",
        EMBEDDINGS | SEGMENTS | {"segment_embedding": weights(2, 8), "mask": MASKS[0], "mask_index_type": [None, 0]},
        EMBEDDINGS | {"embedding_sum": True, "epsilon": 0.1},
        EMBEDDINGS | {"position_ids": [integers([[4, 0, 2]]), integers([[4, 0, 2], [1, 1, 3]])]},
    ),
    microsoft(
        "Attention",
        PROJECTION | {"mask_index": [None, *MASKS, integers([3, 2, 1, 0])], "unidirectional": [0, 1]},
        PROJECTION | {"mask_index": [MASKS[0], integers([0, 1])], "mask_filter_value": -2.0, "scale": 0.2},
        PROJECTION | {"weights": weights(8, 14), "bias": weights(14), "qkv_hidden_sizes": [[4, 4, 6]]},
        PROJECTION | {"attention_bias": [(2, 2, 3, 3), (1, 1, 3, 3)]},
        PROJECTION | {"past": (2, 2, 2, 2, 4), "present": True, "unidirectional": [0, 1]},
    ),
    microsoft(
        "MultiHeadAttention",
        HEADS | {"bias": [None, weights(22)], "unidirectional": [0, 1]},
        HEADS | {"key": TOKENS, "value": TOKENS, "key_padding_mask": MASKS, "mask_filter_value": [None, -2.0]},
        HEADS | {"attention_bias": (1, 2, 3, 4), "scale": 0.2},
        HEADS | {"query": (2, 1, 8), "unidirectional": 1},
        HEADS | {"key": (2, 2, 4, 4), "value": (2, 2, 4, 4), "bias": [None, weights(24)]},
        HEADS
        | {"key": TOKENS, "value": TOKENS, "past_key": (2, 2, 2, 4), "past_value": (2, 2, 2, 4), "bias": weights(24)}
        | {"present_key": True, "present_value": True, "unidirectional": [0, 1]},
    ),
    microsoft(
        "RotaryEmbedding",
        {"input": [(2, 3, 32), (2, 2, 3, 16)], "position_ids": integers([[0, 1, 2], [8, 3, 5]], "int64")},
        {"input": (2, 3, 32), "position_ids": integers([4], "int64")},
        {
            "input": (1, 3, 40),
            "position_ids": integers([[3, 1, 2]], "int64"),
            "num_heads": 2,
            "rotary_embedding_dim": 16,
        },
        interleaved=[0, 1],
        **CACHES,
    ),
    microsoft(
        "GroupQueryAttention",
        PROMPT | {"seqlens_k": [integers([2, 2]), integers([2, 0])], "local_window_size": [None, 2]},
        PROMPT | {"query": (2, 3, 128), "key": None, "value": None, "scale": 0.1, "causal": [None, 0]},
        PROMPT | CACHES | {"do_rotary": 1, "position_ids": [None, integers([[2, 3, 4], [5, 6, 7]], "int64")]},
        STEP
        | CACHES
        | {"do_rotary": 1, "rotary_interleaved": 1, "position_ids": [None, integers([[7], [1]], "int64")]},
        STEP | {"softcap": 0.7, "attention_bias": [None, (2, 1, 1, 5)]},
        STEP | {"smooth_softmax, head_sink": [(1, None), (None, weights(4))]},
        CHUNK | CACHES | {"do_rotary": 1, "local_window_size": [None, 2]},
    ),
    microsoft("QuantizeLinear", {"x": IMAGE, **OUT}, {"x": IMAGE, **grid_of("y", 0.0413, 5, "int16")}),
    microsoft(
        "DequantizeLinear",
        {"x": BYTES, **IN},
        {"x": SIGNED, "x_scale": scales(4), "x_zero_point": tensor([0, 1, -2, 3], "int8"), "axis": 1},
    ),
    microsoft(
        "QLinearAdd QLinearMul",
        {"A": BYTES, "B": [BYTES, activations((4, 1, 1)), packed(6)]}
        | (grid_of("A", 0.04137, 60) | grid_of("B", 0.01171, 70) | grid_of("C", 0.02973, 110)),
        {"A": SIGNED, "B": SIGNED}
        | grid_of("A", 0.04137, -3, "int8")
        | grid_of("B", 0.01171, -3, "int8")
        | grid_of("C", 0.02973, -3, "int8"),
    ),
    microsoft(
        "QLinearSigmoid QLinearLeakyRelu",
        {"X": BYTES, **grid_of("X", 0.0413, 60), **grid_of("Y", 0.0047, 10)},
        {"X": SIGNED, **grid_of("X", 0.0413, -3, "int8"), **grid_of("Y", 0.0097, -3, "int8")},
    ),
    microsoft("QLinearLeakyRelu", {"X": BYTES, **grid_of("X", 0.0413, 60), **grid_of("Y", 0.0297, 99), "alpha": 0.3}),
    microsoft(
        "QLinearSoftmax",
        {"X": BYTES, **grid_of("y", 1 / 256, 0), "opset": [13, 11], "axis": [None, 2]},
        {"X": SIGNED, **grid_of("y", 0.0097, -128, "int8"), "opset": 13},
        X_scale=tensor(0.0413),
    ),
    microsoft("QLinearGlobalAveragePool", {"X": BYTES, **IN, **OUT, "channels_last": [0, 1]}),
    microsoft(
        "QLinearAveragePool",
        {"channels_last": [0, 1], "strides": [[2, 2]], "ceil_mode": [0, 1]},
        {"pads": [[1, 1, 1, 0]], "count_include_pad": [0, 1]},
        {"pads": [[1, 1, 0, 0]], "count_include_pad": [0, 1], "strides": [[2, 2]], "ceil_mode": 1},
        {"auto_pad": "SAME_UPPER"},
        X=BYTES,
        kernel_shape=[[2, 3]],
        **IN,
        **OUT,
    ),
    microsoft(
        "QLinearConcat",
        {"inputs": [[BYTES, tensor(0.0413), tensor(60, "uint8"), BYTES, tensor(0.0297), tensor(9, "uint8")]]},
        axis=[1, -1],
        **grid_of("Y", 0.0297, 9),
    ),
    microsoft(
        "QLinearWhere",
        {"condition": tensor((5, 6), "bool"), "X": BYTES, "Y": BYTES, **IN, **OUT, **grid_of("z", 0.0371, 90)},
    ),
    microsoft(
        "QLinearConv",
        {"x, channels_last": [(BYTES, 0), (activations((1, 5, 6, 4)), 1)], "pads": [[1, 0, 1, 0]], **IN, **OUT},
        w=weights(3, 4, 2, 2, dtype="int8"),
        B=[None, weights(3, dtype="int32")],
        **grid_of("w", 0.00117, 0, "int8"),
    ),
    microsoft(
        "QGemm",
        PRODUCT | {"C": [weights(5, dtype="int32"), None], **OUT},
        PRODUCT | COLUMNS | {"A": activations((4, 3)), "transA": 1, "alpha": 0.5},
        PRODUCT | COLUMNS | {"B": weights(5, 4, dtype="int8"), "transB": 1, **OUT},
    ),
    microsoft(
        "MatMulIntegerToFloat",
        PRODUCT | {"A": activations((2, 3, 4)), "bias": [weights(5), None]},
        PRODUCT | COLUMNS | {"a_zero_point": None},
    ),
    microsoft(
        "DynamicQuantizeMatMul",
        {"b_scale": tensor(0.0117), "bias": [weights(5), None]},
        COLUMNS,
        A=(2, 3, 4),
        B=tensor((4, 5), "int8", range=(-63, 63), constant=True),
    ),
    microsoft(
        "QAttention",
        {"mask_index": [None, *MASKS[:2]], **grid_of("weight", 0.0047, 3, "int8")},
        {"past": (2, 2, 2, 2, 4), "present": True, "unidirectional": 1, "weight_scale": scales(24), "scale": 0.02},
        input=activations(TOKENS),
        weight=weights(8, 24, dtype="int8"),
        bias=weights(24),
        num_heads=2,
        **grid_of("input", 0.0213, 60),
    ),
    microsoft(
        "QEmbedLayerNormalization",
        TABLES
        | SEGMENTS
        | {"segment_embedding": packed(2, 8), "mask": MASKS[0], **grid_of("segment_embedding", 0.01, 7)},
        TABLES | {"epsilon": 0.1},
    ),
    microsoft(
        "MatMulNBits",
        BLOCKS | {"zero_points": [None, packed(5, 2), packed(10), weights(5, 3)], "bias": weights(5)},
        BLOCKS | {"A": (3, 40), "K": 40, "scales": scales(15), "accuracy_level": 1},
        BLOCKS | {"bits, B, zero_points": [(8, packed(5, 3, 16), packed(5, 3)), (2, packed(5, 3, 4), packed(5, 1))]},
        BLOCKS | {"g_idx": tensor(np.arange(48) % 3, "int32")},
    ),
    microsoft(
        "MatMulNBits",
        BLOCKS | {"g_idx": tensor(np.arange(48) % 3, "int32"), "zero_points": packed(5, 2)},
        refusal="zero points with g_idx",
    ),
    microsoft(
        "GatherBlockQuantized",
        ROWS | {"data": packed(4, 24), "zero_points": [None, packed(4, 2)]},
        ROWS | {"data": packed(4, 48), "bits": 8, "zero_points": [None, packed(4, 3)]},
        ROWS | {"data": tensor((4, 48), "int4", range=(-8, 7), constant=True)},
    ),
    ml(
        "Scaler",
        {"X": [(4, 3), (3,), tensor((4, 3), "int32")], "offset, scale": [([1.0, 0.0, -2.0], [0.5, 2.0, 3.0])]},
        {"X": (2, 4, 3), "offset": [[0.5]], "scale": [[3.0]]},
    ),
    ml("Normalizer", {"X": [(4, 3), (5,), np.array([[0, 0], [-1, -2], [3, -4]], "f4")], "norm": ["L2", "L1", "MAX"]}),
    ml(
        "LinearRegressor",
        LINEAR | {"targets": 3, "post_transform": [None, "SOFTMAX", "LOGISTIC", "PROBIT"]},
        SPARSE | {"targets": 3, "post_transform": "SOFTMAX_ZERO"},
        SINGLE | {"X": [(4, 2), (2,)], "intercepts": [None, [0.25]]},
    ),
    ml(
        "LinearClassifier",
        LINEAR | {"classlabels_ints": [[7, 3, 5]], "post_transform": [None, "SOFTMAX", "LOGISTIC"], "multi_class": 1},
        SINGLE | {"classlabels_ints": [[4, 9]]},
    ),
]
