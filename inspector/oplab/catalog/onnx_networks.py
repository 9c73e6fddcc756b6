"""ONNX's matrix products, normalizations, recurrent layers, attention and quantized ops."""

from typing import Any

import numpy as np

from inspector.oplab.catalog.entry import FAINT, HALVES, IMAGE, CatalogEntry, onnx
from inspector.oplab.operands import OperandSpec, tensor


def weights(*shape: int, dtype: str = "float32") -> OperandSpec:
    return tensor(shape, dtype, range=(-1, 1) if dtype == "float32" else (-100, 100), constant=True)


def recurrent(op: str, gates: int, *variants: dict[str, Any]) -> list[CatalogEntry]:
    """Four steps of a batch of two, with three inputs and a state of five."""

    def layer(direction: str | None = None, **more: Any) -> dict[str, Any]:
        sides = 2 if direction == "bidirectional" else 1
        blobs = {"W": weights(sides, 5 * gates, 3), "R": weights(sides, 5 * gates, 5), "B": weights(sides, 10 * gates)}
        return {"X": (4, 2, 3), **blobs, "hidden_size": 5, "direction": direction, "Y_h": True, **more}

    return onnx(
        op,
        layer(),
        layer("reverse", B=None),
        layer("bidirectional", initial_h=[None, (2, 2, 5), weights(2, 2, 5)]),
        layer("bidirectional", sequence_lens=tensor([4, 2], "int32")),
        layer(clip=0.5),
        layer(Y=False),
        layer(X=(2, 4, 3), layout=1),
        *(layer(**variant) for variant in variants),
    )


HEADS = {"Q": (2, 4, 3, 4), "K": (2, 2, 5, 4), "V": (2, 2, 5, 3)}
BYTES = tensor((1, 2, 5, 5), "uint8", range=(0, 255))

TABLE = [
    onnx(
        "Gemm",
        {"A": (2, 4), "B": (3, 4), "C": (3,), "transB": 1, "constant": ["B C", "B", "C", "A C", None]},
        {"A": (3, 3), "B": (3, 3), "transA": [0, 1], "transB": [0, 1], "alpha": -0.5, "constant": ["B", "A", None]},
        {"A": (2, 4), "B": (4, 3), "C": [(), (2, 1), (2, 3), (1, 3)], "beta": [0.0, 2.5], "constant": ["B C", "B"]},
        {"A": (2, 4), "B": (4, 3), "constant": "B", "quantized": True},
    ),
    onnx(
        "MatMul",
        {
            "A, B": [
                ((2, 3, 4), (4, 5)),
                ((2, 4), (4, 3)),
                ((4,), (4,)),
                ((4,), (2, 4, 3)),
                ((2, 3, 4), (4,)),
                ((1, 2, 3, 4), (1, 2, 4, 3)),
                ((2, 1, 2, 3), (3, 3, 2)),
                ((3, 1), (2, 1, 1)),
            ],
            "constant": ["B", "A", None],
        },
        {"A": (2, 4), "B": (4, 3), "dtype": "int32"},
    ),
    onnx(
        "Einsum",
        {
            "equation, Inputs": [
                ("bij,bjk->bik", [(2, 3, 4), (2, 4, 2)]),
                ("bhqd,bhkd->bhqk", [(1, 2, 3, 4), (1, 2, 2, 4)]),
                ("i,j", [(2,), (3,)]),
                ("kj,ji", [(2, 3), (3, 4)]),
                ("...i, i -> ...", [(2, 3, 4), (4,)]),
                ("...i,...i->...", [(2, 1, 4), (1, 3, 4)]),
                ("ij,jk,kl->li", [(2, 3), (3, 2), (2, 4)]),
            ],
            "constant": [None, "Inputs_1"],
        },
        {"equation": ["ij->ji", "ii->i", "ii", "ij->", "ij->j", "ji"], "Inputs": [[(3, 3)]]},
    ),
    onnx(
        "DFT",
        {"input": [(2, 8, 1), (1, 5, 2)], "dft_length": [None, 6], "inverse": [None, 1]},
        {"input": (2, 4, 5, 1), "axis": [1, -2], "onesided": [None, 1], "opset": [21, 17]},
    ),
    onnx(
        "STFT",
        {"signal": (2, 20, 1), "frame_step": [4, 3], "window": [weights(8), (8,), None], "frame_length": 8},
        {"signal": (1, 16, 2), "frame_step": 5, "window": weights(6), "onesided": 0},
    ),
    onnx(
        "BatchNormalization",
        {"X": [IMAGE, (2, 4), (2, 4, 3), (1, 4, 2, 2, 3)], "epsilon": [None, 0.3]},
        {"X": IMAGE, "constant": ["input_mean input_var", "scale B", None]},
        {"X": IMAGE, "input_var": tensor((4,), range=(0, 1e-5))},
        scale=(4,),
        B=(4,),
        input_mean=(4,),
        input_var=(4,),
        constant="scale B input_mean input_var",
    ),
    onnx(
        "InstanceNormalization",
        {"input": [IMAGE, (2, 4, 3), (2, 4, 2, 2, 3)], "epsilon": [None, 0.3], "constant": ["scale B", None]},
        {"input": tensor(IMAGE, range=FAINT), "constant": "scale B"},
        scale=(4,),
        B=(4,),
    ),
    onnx(  # One value is its own mean. They are small, as onnxruntime scales by 300 before it subtracts.
        "InstanceNormalization",
        {"input": tensor((2, 4, 1, 1), range=(-0.03, 0.03)), "scale": weights(4), "B": weights(4)},
        expect=lambda x, scale, bias: np.broadcast_to(bias[:, None, None], x.shape),
    ),
    onnx(
        "BatchNormalization",
        {"X": IMAGE, "training_mode": 1, "running_mean": True, "running_var": True}
        | dict.fromkeys(["scale", "B", "input_mean", "input_var"], weights(4)),
        refusal="training mode",
    ),
    onnx(
        "LayerNormalization",
        {"X": (2, 3, 4), "Scale": (4,), "B": [(4,), None], "epsilon": [None, 0.3], "constant": ["Scale B", None]},
        {
            "X": tensor((2, 3, 4), range=FAINT),
            "axis, Scale": [(1, weights(3, 4)), (0, weights(2, 3, 4)), (-2, weights(4))],
        },
        {"X": [(5, 4), (4,)], "Scale": weights(4), "Mean": True, "InvStdDev": True},
    ),
    onnx(
        "RMSNormalization",
        {"X": [(2, 3, 4), tensor((2, 3, 4), range=FAINT)], "axis, scale": [(None, weights(4)), (1, (3, 4))]},
    ),
    onnx(
        "GroupNormalization",
        {
            "X": [IMAGE, tensor((2, 4, 3), range=FAINT)],
            "scale": weights(4),
            "bias": weights(4),
            "num_groups": [2, 1, 4],
        },
    ),
    onnx(
        "MeanVarianceNormalization",
        {"X": (2, 3, 4, 2), "axes": [None, [2, 3], [1], [1, 2, 3]], "range": [(-2, 2), FAINT]},
    ),
    onnx(
        "LpNormalization", {"input": [(2, 5), IMAGE], "axis": [None, 0, 1], "p": [None, 1], "range": [(-2, 2), [0.0]]}
    ),
    onnx("LRN", {"X": (2, 6, 2, 3), "size": [5, 1, 3], "alpha, beta, bias": [(None, None, None), (0.7, 0.6, 2.0)]}),
    recurrent(
        "LSTM",
        4,
        {"initial_h": (1, 2, 5), "initial_c": [(1, 2, 5), None], "Y_c": True},
        {"P": weights(1, 15)},
        {"activations": [["HardSigmoid", "Relu", "Softsign"]], "activation_alpha": [[0.3]], "activation_beta": [[0.4]]},
    ),
    onnx(
        "LSTM",
        {"X": (4, 2, 3), "W": weights(1, 20, 3), "R": weights(1, 20, 5), "hidden_size": 5, "input_forget": 1},
        refusal="input_forget",
    ),
    recurrent("GRU", 3, {"linear_before_reset": 1, "initial_h": (1, 2, 5)}, {"activations": [["Sigmoid", "Relu"]]}),
    recurrent("RNN", 1, {"activations": [["Relu"], ["Sigmoid"]]}),
    onnx(
        "Attention",
        HEADS | {"is_causal": [None, 1], "scale": [None, 0.3]},
        HEADS
        | {"attn_mask": [(3, 5), weights(2, 1, 3, 5), tensor(np.tri(3, 5, 1, bool)), tensor(np.tri(3, 5, -1, bool))]},
        HEADS | {"attn_mask": tensor(np.tri(3, 5, 1, bool), constant=False)},
        HEADS | {"softcap": [None, 0.8], "qk_matmul_output": True, "qk_matmul_output_mode": [0, 3]},
        HEADS | {"past_key": (2, 2, 2, 4), "past_value": (2, 2, 2, 3), "present_key": True, "present_value": True},
        {"Q": (2, 3, 8), "K": (2, 5, 8), "V": (2, 5, 6), "q_num_heads": 2, "kv_num_heads": 2},
    ),
    onnx(
        "QuantizeLinear",
        {"x": IMAGE, "y_scale": [0.01, 0.1], "y_zero_point": [np.int8(-3), np.uint8(128), None, np.int16(9)]},
        {"x": (25,), "y_scale": [1.0, 0.5], "y_zero_point": [np.int8(0), np.uint8(3)], "range": [HALVES]},
        {"x": (25,), "y_scale": 0.1, "y_zero_point": np.int8(5), "range": [[np.inf, -np.inf, 1e9, -1e9, 0.05, 0.25]]},
        {"x": (2, 2, 2), "y_scale": [[0.1, 0.03]], "y_zero_point": np.array([1, -7], "int8"), "axis": [None, 0, -1]},
        {"x": (2, 4), "y_scale": [[[0.1, 0.03], [0.2, 0.5]]], "block_size": 2, "output_dtype": 3},
    ),
    onnx(
        "DequantizeLinear",
        {"x": BYTES, "x_scale": [0.1, ()], "x_zero_point": [np.uint8(128), None]},
        {"x": tensor((2, 2, 2), "int8"), "x_scale": [[0.1, 0.03]], "x_zero_point": [[1, -7]], "axis": [None, 0, -1]},
        {"x": tensor((2, 4), "int8"), "x_scale": [[[0.1, 0.03], [0.2, 0.5]]], "block_size": 2},
        {"x": tensor((6,), "int32", range=(-99999, 99999)), "x_scale": 0.01},
    ),
    onnx(
        "ConvInteger",
        {"x": BYTES, "w": weights(3, 2, 3, 3, dtype="uint8"), "pads": [None, [1, 0, 1, 2]]},
        x_zero_point=[120, None],
        w_zero_point=[None, 7],
    ),
    onnx(
        "MatMulInteger",
        {"A": BYTES, "B": [weights(5, 3, dtype="int8"), tensor((5, 3), "int8")]},
        a_zero_point=[120, None],
        b_zero_point=[None, 7, [1, -2, 3]],
    ),
    onnx(
        "QLinearConv",
        {"x": BYTES, "x_scale": 0.02, "x_zero_point": 120, "w": weights(3, 2, 3, 3, dtype="int8")},
        w_scale=[0.01, [0.01, 0.02, 0.005]],
        w_zero_point=0,
        y_scale=0.13,
        y_zero_point=np.uint8(100),
        B=[None, [100, -2000, 30]],
        pads=[None, [1, 0, 1, 2]],
    ),
    onnx(
        "QLinearMatMul",
        {"a": BYTES, "a_scale": 0.02, "a_zero_point": 120, "b": weights(5, 3, dtype="int8"), "b_scale": 0.01},
        b_zero_point=[0, 3],
        y_scale=[0.13, 0.007],
        y_zero_point=np.uint8(100),
    ),
]
