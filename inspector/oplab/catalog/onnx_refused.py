"""ONNX's control flow, and the ops that no Caffe net can say."""

import numpy as np
from onnx.parser import parse_graph

from inspector.oplab.catalog.entry import ALWAYS, onnx
from inspector.oplab.operands import tensor

BRANCHES = {
    "then_branch": parse_graph("ones () => (float[2] a) { a = Constant <value = float[2] {1, 1}> () }"),
    "else_branch": parse_graph("twos () => (float[2] b) { b = Constant <value = float[2] {2, 2}> () }"),
}

SQUARING = parse_graph(
    "squaring (int64 turn, bool go, float[2] x) => (bool on, float[2] y) { on = Identity (go) y = Mul (x, x) }"
)

SUMMING = parse_graph(
    "summing (float[2] total, float[2] x) => (float[2] next, float[2] y) { next = Add (total, x) y = Relu (next) }"
)

TABLE = [
    onnx("If", {"cond": tensor(True, constant=True)} | BRANCHES),
    onnx("If", {"cond": ()} | BRANCHES, refusal="a computed condition"),
    onnx("Loop", {"M": [tensor(turns, constant=True) for turns in (2, 1)], "v_initial": (2,), "body": SQUARING}),
    onnx("Loop", {"M": np.int64(2), "v_initial": (2,), "body": SQUARING}, refusal="a computed number of turns"),
    onnx(
        "Scan",
        {"initial_state_and_scan_inputs": [[(2,), (3, 2)]], "final_state_and_scan_outputs": 2, "body": SUMMING},
        num_scan_inputs=1,
        scan_input_directions=[None, [1]],
        scan_output_axes=[None, [1]],
    ),
    onnx("ConstantOfShape", {"input": tensor([2, 3], constant=True), "value": [np.array([1.5], "float32"), None]}),
    onnx("ConstantOfShape", {"input": [[2, 3]]}, refusal="a computed shape"),
    onnx("Range", {"start": tensor(1, constant=True), "limit": 7, "delta": 2}),
    onnx("Range", {"start": 1, "limit": 7, "delta": 2}, refusal="computed bounds"),
    onnx("NonZero Unique", {"X": (2, 3), "range": [[0.0, 1.0]]}, refusal=ALWAYS),
    onnx(
        "NonMaxSuppression", {"boxes": (1, 5, 4), "scores": (1, 2, 5), "max_output_boxes_per_class": 3}, refusal=ALWAYS
    ),
    onnx("BitwiseAnd BitwiseOr BitwiseXor", {"A": (2, 3), "B": (2, 3), "dtype": "int32"}, refusal=ALWAYS),
    onnx("BitwiseNot", {"X": (2, 3), "dtype": "int32"}, refusal=ALWAYS),
    onnx("BitShift", {"X": (2, 3), "Y": 1, "direction": "LEFT"}, refusal=ALWAYS),
    onnx("BitCast", {"input": (2, 3), "to": 6}, refusal=ALWAYS),
    onnx("Bernoulli Multinomial", {"input": (2, 3), "range": (0.1, 0.9)}, refusal=ALWAYS),
    onnx("RandomNormal RandomUniform", {"shape": [[2, 3]]}, refusal=ALWAYS),
    onnx("RandomNormalLike RandomUniformLike", {"input": (2, 3)}, refusal=ALWAYS),
]
