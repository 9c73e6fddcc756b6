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
