"""Small models for the tests of drawings and views."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import inspector

HOSTILE = '=<img src=x onerror="window.hit=1"> $\\frac{a$ \' "]; </script> ../..'

PARTS = ("conv", "relu", "two", "scale", "add")

_BRANCHES = """
<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
branches (bool flag, float[2, 3] x) => (float[2, 3] z) {
    [choose] y = If (flag) <
        then_branch = yes () => (float[2, 3] a) { [negate] a = Neg (x) },
        else_branch = no () => (float[2, 3] b) { [absolute] b = Abs (x) }
    >
    [call] z = local.Twice (y)
}
<domain: "local", opset_import: ["" : 17]>
Twice (p) => (q) { [double] q = Add (p, p) }
"""


def model_of(nodes, inputs, outputs, weights=None):
    """`inputs` maps names to shapes, and `weights` names to arrays."""
    graph = helper.make_graph(
        nodes,
        "made",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()],
    )
    return inspector.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8))


def corpus_graph(path):
    """The corpus keeps ONNX models without their weights' values. Drawing needs none, so zeros will do."""
    if path.suffix != ".onnx":
        return inspector.load(path)
    model = onnx.load(path)
    for weight in model.graph.initializer:
        if not any(field.name.endswith("_data") for field, _ in weight.ListFields()):
            weight.raw_data = np.zeros(weight.dims, helper.tensor_dtype_to_np_dtype(weight.data_type)).tobytes()
    return inspector.load(model)


def residual(blocks=3, unknown_in=None, shape=(1, 3, 8, 8)):
    """Blocks `/stage/blockN` of conv, relu, scale (by a Constant op) and add, between `stem` and `head`."""
    rng, weights, x = np.random.default_rng(0), {}, "stem"
    nodes = [helper.make_node("Relu", ["x"], [x], "stem")]
    for index in range(blocks):
        conv, relu, two, scale, add = (f"/stage/block{index}/{part}" for part in PARTS)
        weights[f"w{index}"] = rng.normal(size=(3, 3, 3, 3)).astype(np.float32)
        nodes += [
            helper.make_node("Conv", [x, f"w{index}"], [conv], conv, pads=[1, 1, 1, 1]),
            helper.make_node("Mystery" if index == unknown_in else "Relu", [conv], [relu], relu),
            helper.make_node("Constant", [], [two], two, value_float=2.0),
            helper.make_node("Mul", [relu, two], [scale], scale),
            helper.make_node("Add", [scale, x], [add], add),
        ]
        x = add
    return model_of([*nodes, helper.make_node("Sigmoid", [x], ["y"], "head")], {"x": shape}, ["y"], weights)


def masked(length=260):
    """A chain `op0`, `op1`... whose every fiftieth op also reads `mask`: too far for an edge."""
    nodes = [helper.make_node("Relu", ["m"], ["masking"], "mask")]
    for index in range(length):
        inputs = [f"t{index}", "masking"] if index % 50 == 0 else [f"t{index}"]
        nodes.append(helper.make_node("Add" if len(inputs) == 2 else "Tanh", inputs, [f"t{index + 1}"], f"op{index}"))
    return model_of(nodes, {"t0": [1, 4], "m": [1, 4]}, [f"t{length}"])


def forked():
    """`top` feeds `left` and `right`, which meet in `bottom`."""
    links = {"top": ("Relu", ["x"]), "left": ("Tanh", ["top"]), "right": ("Sigmoid", ["top"])}
    links["bottom"] = ("Add", ["left", "right"])
    nodes = [helper.make_node(op, inputs, [f"{name}"], name) for name, (op, inputs) in links.items()]
    return model_of(nodes, {"x": [1, 4]}, ["bottom"])


def branches():
    return inspector.load(onnx.parser.parse_model(_BRANCHES))


def hostile():
    """Markup, a formula, quotes and a path in every kind of name, and a string that is not UTF-8."""
    nodes = [
        helper.make_node("Mul", [f"in{HOSTILE}", HOSTILE], [f"mid{HOSTILE}"], HOSTILE),
        helper.make_node(f"Op{HOSTILE}", [f"mid{HOSTILE}"], ["y"], "$x^2$", raw=b"\xff", **{f"key{HOSTILE}": HOSTILE}),
    ]
    graph = model_of(nodes, {f"in{HOSTILE}": [HOSTILE, 20]}, ["y"], {HOSTILE: np.arange(20, dtype=np.float32)})
    return replace(graph, name=HOSTILE, metadata={HOSTILE: HOSTILE})
