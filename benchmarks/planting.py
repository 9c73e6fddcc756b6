"""Planting faults in a model, and disguising the copy as another tool would: fused, renamed, channels last."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnxruntime

from inspector import formats
from inspector.formats import caffe as caffe_format
from inspector.formats import onnx as onnx_format
from inspector.graph import Tensor

CONVOLUTIONS = ("Conv", "Convolution")
LINEAR = (*CONVOLUTIONS, "Gemm", "InnerProduct", "MatMul")
ACTIVATIONS = ("Relu", "ReLU", "HardSwish", "Gelu", "Clip", "PReLU", "PRelu", "LeakyRelu")


def rebuilt(graph, node, op=None, inputs=None, constants=None, **attrs):
    """The graph with one op changed. `constants` maps names of its weights to new values."""
    op, inputs, attrs = op or node.op, inputs or node.inputs, ({} if op else dict(node.attrs)) | attrs
    fresh = {name: Tensor.of(values, np.float32, f"{node.name}!{name}") for name, values in (constants or {}).items()}
    tensors = {**graph.tensors, **{tensor.name: tensor for tensor in fresh.values()}}
    inputs = [fresh[name].name if name in fresh else name for name in inputs]
    if graph.format == "onnx":
        new = onnx_format.make_node(node.name, op, inputs, node.outputs, attrs)
    else:
        blobs = [fresh.get(name, tensors[name]) for name in node.weights] if op == node.op else []
        bottoms = [tensors[name] for name in inputs]
        new, _ = caffe_format.make_node(node.name, op, bottoms, node.outputs, blobs, attrs, graph.native.dialect)
    return replace(graph, nodes=tuple(new if other is node else other for other in graph.nodes), tensors=tensors)


def weights(graph, node):
    """The names and values of the op's constant operands."""
    return [(name, graph.tensors[name].read()) for name in node.reads if graph.tensors[name].is_constant]


def _kernel(graph, node, kinds=CONVOLUTIONS):
    found = weights(graph, node) if node.op in kinds else []
    return found[0] if found and found[0][1].ndim > 1 else (None, np.zeros(0))


def transposed_weights(graph, node):
    name, w = _kernel(graph, node, LINEAR)
    if name and w.shape[-1] == w.shape[-2] > 1:
        return rebuilt(graph, node, constants={name: w.swapaxes(-1, -2)})
    return name and w.shape[0] == w.shape[1] > 1 and rebuilt(graph, node, constants={name: w.swapaxes(0, 1)})


def flipped_kernel(graph, node):
    name, w = _kernel(graph, node)
    return name and w.shape[-1] > 1 and rebuilt(graph, node, constants={name: w[..., ::-1, ::-1]})


def permuted_channels(graph, node):
    name, w = _kernel(graph, node)
    order = np.random.default_rng(0).permutation(len(w))
    return name and rebuilt(graph, node, constants={n: x[order] for n, x in weights(graph, node)})


def scaled_weights(graph, node):
    name, _ = _kernel(graph, node, LINEAR)
    return name and rebuilt(graph, node, constants={n: x * 1.02 for n, x in weights(graph, node)})


def one_channel(graph, node):
    name, w = _kernel(graph, node)
    factors = np.where(np.arange(len(w)) == len(w) // 2, 1.5, 1).reshape(-1, *[1] * (w.ndim - 1))
    return name and len(w) > 1 and rebuilt(graph, node, constants={name: w * factors})


def wrong_bias(graph, node):
    found = weights(graph, node) if node.op in (*LINEAR, "Scale") else []
    return len(found) == 2 and rebuilt(graph, node, constants={found[1][0]: found[1][1] + 0.1})


def nan_weight(graph, node):
    name, w = _kernel(graph, node)
    return name and rebuilt(graph, node, constants={name: np.where(w == w.flat[0], np.nan, w)})


def shifted_padding(graph, node):
    is_padded = node.op in ("Conv", "MaxPool") and list(node.attrs.get("pads", ())) == [1] * 4
    return is_padded and rebuilt(graph, node, pads=[2, 2, 0, 0] if node.op == "Conv" else [0, 0, 2, 2])


def wrong_dilation(graph, node):
    if _kernel(graph, node)[1].shape[2:] != (3, 3):
        return None
    if node.op == "Conv":
        return list(node.attrs.get("pads", ())) == [1] * 4 and rebuilt(graph, node, pads=[2] * 4, dilations=[2, 2])
    return np.ravel(node.attrs.get("pad", 0)).tolist() == [1] and rebuilt(graph, node, pad=[2], dilation=[2])


def wrong_epsilon(graph, node):
    if node.op == "BatchNorm":
        return rebuilt(graph, node, eps=1e-2)
    return node.op.endswith("Normalization") and rebuilt(graph, node, epsilon=1e-2)


def wrong_setting(graph, node):
    changes = {
        "Gelu": {"approximate": "tanh"},
        "HardSigmoid": {"alpha": 0.25},
        "ReLU": {"negative_slope": 0.02},
        "LRN": {"beta": 0.5},
        "Softmax": {"axis": -2},
        "Resize": {"coordinate_transformation_mode": "align_corners"},
        "AveragePool": {"count_include_pad": 1 - node.attrs.get("count_include_pad", 0)},
        "Eltwise": {"coeff": [1, 0.9]},
    }
    return node.op in changes and rebuilt(graph, node, **changes[node.op])


def wrong_activation(graph, node):
    other = "Tanh" if graph.format == "onnx" else "TanH"
    return node.op in (*ACTIVATIONS, "Sigmoid") and rebuilt(graph, node, other, node.inputs[:1])


def wrong_pooling(graph, node):
    if node.op == "MaxPool":
        kept = {
            name: node.attrs[name] for name in ("kernel_shape", "strides", "pads", "ceil_mode") if name in node.attrs
        }
        return rebuilt(graph, node, "AveragePool", **kept)
    if node.op == "GlobalAveragePool":
        return rebuilt(graph, node, "GlobalMaxPool")
    return node.op == "Pooling" and rebuilt(graph, node, pool="MAX" if node.attrs.get("pool") == "AVE" else "AVE")


def wrong_arithmetic(graph, node):
    if node.op == "Eltwise":
        return rebuilt(graph, node, operation="MAX")
    return node.op == "Add" and not weights(graph, node) and rebuilt(graph, node, "Sub")


def dropped_activation(graph, node):
    other = "Identity" if graph.format == "onnx" else "Dropout"
    return node.op in ACTIVATIONS and rebuilt(graph, node, other, node.inputs[:1])


def swapped_operands(graph, node):
    return node.op == "Concat" and not weights(graph, node) and rebuilt(graph, node, inputs=node.inputs[::-1])


def wrong_operand(graph, node):
    is_sum = node.op in ("Add", "Eltwise") and not weights(graph, node)
    return is_sum and rebuilt(graph, node, inputs=[node.inputs[0]] * 2)


def wrong_transpose(graph, node):
    order = list(node.attrs.get("perm", node.attrs.get("order", ())))
    return len(order) > 2 and rebuilt(
        graph, node, **{"perm" if node.op == "Transpose" else "order": [order[0], order[2], order[1], *order[3:]]}
    )


FAULTS = {
    transposed_weights: ("transposed",),
    flipped_kernel: ("flipped",),
    permuted_channels: ("permuted",),
    scaled_weights: ("factor of 1.02",),
    one_channel: ("one channel",),
    wrong_bias: ("offset",),
    nan_weight: ("NaN",),
    shifted_padding: ("attribute pads",),
    wrong_dilation: ("attribute dilation",),
    wrong_epsilon: ("attribute eps",),
    wrong_setting: ("The attribute", "The op is", "extra op"),
    wrong_activation: ("in A and Tan",),
    wrong_pooling: ("The op is", "attribute pool"),
    wrong_arithmetic: ("The op is", "attribute operation"),
    dropped_activation: ("lacks the op",),
    swapped_operands: ("permuted", "another order"),
    wrong_operand: ("wired",),
    wrong_transpose: ("attribute perm", "attribute order", "transposed"),
}
"""Each kind of fault, and words of which a right explanation has some."""


@dataclass(frozen=True)
class Copy:
    path: object
    kept: frozenset
    """The names, before renaming, of the ops that are still ops of their own."""


def renamed(graph):
    """The same model, in which no name says anything."""
    names = {"": ""} | {name: f"t{index}" for index, name in enumerate(sorted(graph.tensors, key=lambda n: n[::-1]))}
    nodes = [
        replace(
            node,
            name=f"n{index}",
            label=None,
            **{key: tuple(map(names.get, getattr(node, key))) for key in ("inputs", "outputs", "weights", "captures")},
        )
        for index, node in enumerate(graph.nodes)
    ]
    tensors = {names[name]: replace(tensor, name=names[name], label="") for name, tensor in graph.tensors.items()}
    ports = {key: tuple(map(names.get, getattr(graph, key))) for key in ("inputs", "outputs")}
    return replace(graph, nodes=tuple(nodes), tensors=tensors, **ports)


def fuse(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def channels_last(path):
    """Rewrite a file so that its input, its activations and its sums are channels last, as TensorFlow's tools do."""
    model = onnx.load(path)
    tensors, nodes, twins = formats.load(path).tensors, [], {}

    def is_image(name):
        return len(tensors[name].shape or ()) == 4 and not tensors[name].is_constant

    def transpose(source, target, order):
        nodes.append(onnx.helper.make_node("Transpose", [source], [target], f"{target} moved", perm=order))

    for port in model.graph.input:
        if is_image(port.name):
            dims = [
                onnx.TensorShapeProto.Dimension.FromString(d.SerializeToString())
                for d in port.type.tensor_type.shape.dim
            ]
            port.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[dims[axis] for axis in (0, 2, 3, 1)]))
            twins[port.name] = f"{port.name} last"
            transpose(twins[port.name], port.name, [0, 3, 1, 2])
            port.name = twins[port.name]
    for node in model.graph.node:
        if node.op_type not in ("Relu", "Tanh", "Sigmoid", "Add", "Sub", "Mul") or not all(map(is_image, node.input)):
            nodes.append(node)
            continue
        for name in node.input:
            if name not in twins:
                twins[name] = f"{name} last"
                transpose(name, twins[name], [0, 2, 3, 1])
        (name,) = node.output
        twins[name] = f"{name} last"
        nodes.append(onnx.helper.make_node(node.op_type, [twins[n] for n in node.input], [twins[name]], node.name))
        transpose(twins[name], name, [0, 3, 1, 2])
    graph = model.graph
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    onnx.save(model, path)


def disguise(graph, folder, *, move_channels=False):
    """Write a copy of the graph: fused if it is ONNX, and renamed."""
    if graph.format == "onnx":
        formats.write(graph, folder / "plain.onnx")
        fuse(folder / "plain.onnx", folder / "fused.onnx")
        if move_channels:
            channels_last(folder / "fused.onnx")
        graph = formats.load(folder / "fused.onnx")
    path = folder / ("copy.onnx" if graph.format == "onnx" else "copy.prototxt")
    formats.write(renamed(graph), path)
    return Copy(path, frozenset(node.name for node in graph.nodes if node.op not in ("Dropout", "Identity")))
