"""Small models for the comparison's tests, built with ONNX's own helpers."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import inspector


def node(op, inputs, output, **attrs):
    """An op that is named after its result."""
    return helper.make_node(op, inputs.split(), output.split(), output.split()[0], **attrs)


def proto(nodes, inputs, outputs=None, weights=None, opset=20):
    """`inputs` maps names to shapes, or to (shape, type). The output defaults to the last op's result."""
    ports = []
    for name, form in inputs.items():
        shape, dtype = form if form and isinstance(form[0], tuple) else (form, np.float32)
        ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
    read = {name for op in nodes for name in op.input}
    constants = [
        numpy_helper.from_array(_typed(values), name) for name, values in (weights or {}).items() if name in read
    ]
    ends = [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output]
    graph = helper.make_graph(nodes, "test", ports, ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model) if all(not op.domain for op in nodes) else model


def model(*args, **options):
    return inspector.load(proto(*args, **options))


def written(text, inputs=None, outputs=None, **weights):
    """A model from steps such as "Add x k sum; Cast sum y to=6": an op, its operands, its result and attributes."""
    nodes = []
    for op, *words in map(str.split, text.split("; ")):
        *operands, result = (word for word in words if "=" not in word)
        attrs = {key: int(value) for key, value in (word.split("=") for word in words if "=" in word)}
        nodes.append(node(op, " ".join(operands), result, **attrs))
    return model(nodes, inputs or {"x": (2, 16)}, outputs, weights)


def _typed(values):
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


WEIGHTS = {
    "w1": normal(6, 3, 3, 3, scale=0.3),
    "b1": normal(6),
    "gain": 1 + normal(6, seed=1, scale=0.1),
    "shift": normal(6, seed=2),
    "mean": normal(6, seed=3),
    "variance": 0.5 + np.abs(normal(6, seed=4)),
    "w2": normal(6, 6, 3, 3, scale=0.2),
    "b2": normal(6, seed=5),
    "w3": normal(6, 6, 1, 1, scale=0.4),
    "w4": normal(216, 5, scale=0.1),
    "b4": normal(5),
}


def residual_net(weights=None, **changes):
    """A small residual classifier. Each keyword names an op, and gives the ops that take its place."""
    nodes = [
        node("Conv", "x w1 b1", "conv1", pads=[1] * 4),
        node("BatchNormalization", "conv1 gain shift mean variance", "norm"),
        node("Relu", "norm", "relu1"),
        node("Conv", "relu1 w2 b2", "conv2", pads=[1] * 4),
        node("Conv", "conv2 w3", "conv3"),
        node("Add", "conv3 relu1", "sum"),
        node("Relu", "sum", "relu2"),
        node("AveragePool", "relu2", "pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Flatten", "pool", "flat"),
        node("MatMul", "flat w4", "product"),
        node("Add", "product b4", "logits"),
        node("Softmax", "logits", "scores"),
    ]
    nodes = [new for old in nodes for new in changes.get(old.name, [old])]
    return model(nodes, {"x": (1, 3, 12, 12)}, weights=WEIGHTS | (weights or {}))


def blamed(report, side="a"):
    return [set(getattr(culprit, side)) for culprit in report.culprits]


def kinds(culprit):
    return {clue.kind for clue in culprit.clues}


def transformer(blocks=3, width=32, tokens=8):
    """A small encoder, as a ModelProto. Each name begins with the number of its block."""
    steps = (
        "MatMul x wq q0; Add q0 bq q; MatMul x wk k0; Add k0 bk k; MatMul x wv v0; Add v0 bv v; "
        "Reshape q heads q1; Transpose q1 q2; Reshape k heads k1; Transpose k1 k2; Reshape v heads v1; "
        "Transpose v1 v2; MatMul q2 k2 s0; Mul s0 scale s; Softmax s p; MatMul p v2 c0; Transpose c0 c1; "
        "Reshape c1 whole c; MatMul c wo o0; Add o0 bo o; Add o x r; LayerNormalization r g1 h1 n; "
        "MatMul n wu u0; Add u0 bu u; Erf u e; Mul u e act; MatMul act wd d0; Add d0 bd d; Add d n t; "
        "LayerNormalization t g2 h2 y"
    )
    nodes, weights = [], {"heads": [1, tokens, 4, -1], "whole": [1, tokens, width], "scale": 0.35}
    for block in range(blocks):
        names = {name: name for name in ("heads", "whole", "scale")} | {"x": f"{block - 1}.y" if block else "x"}
        for op, *own in map(str.split, steps.split("; ")):
            *operands, result = (names.get(name, f"{block}.{name}") for name in own)
            order = {"perm": [0, 2, 3, 1] if own[0] == "k1" else [0, 2, 1, 3]} if op == "Transpose" else {}
            nodes.append(node(op, " ".join(operands), result, **order))
        for name in "wq wk wv wo wu wd bq bk bv bo bu bd g1 g2 h1 h2".split():  # noqa: SIM905
            values = normal(*[width] * (1 + (name[0] == "w")), seed=len(weights), scale=0.08)
            if name[0] == "w":
                values[0, 0] = 6  # One outlier makes the steps of the whole matrix coarse.
            weights[f"{block}.{name}"] = values + (name[0] == "g")
    return proto(nodes, {"x": (1, tokens, width)}, weights=weights, opset=17)
