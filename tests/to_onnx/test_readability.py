"""The ONNX reads as a person would have written it."""

import numpy as np
import pytest
from onnx import helper

from inspector.conversion import Status, convert
from inspector.formats import caffe
from tests.caffe.nets import blobs_text, inputs_text, layer
from tests.to_onnx.nets import assert_same, converted, net, ops, session

IMAGE = {"x": (1, 2, 6, 6)}
NORMALIZE = layer("BatchNorm", "x", "z", name="bn")


def test_nodes_and_initializers_are_named_after_their_layers():
    model = converted(
        net(
            IMAGE,
            layer("Convolution", "x", "conv", "convolution_param { num_output: 2 kernel_size: 3 }"),
            layer("BatchNorm", "conv", "conv", name="bn"),
            layer("Scale", "conv", "conv", "scale_param { bias_term: true }", name="scale"),
            layer("ReLU", "conv", "conv", name="relu"),
            layer("Dropout", "conv", "conv", name="drop"),
            layer("InnerProduct", "conv", "fc", "inner_product_param { num_output: 2 }"),
        )
    )
    assert [(node.name, node.op_type) for node in model.graph.node] == [
        ("conv", "Conv"),
        ("bn", "BatchNormalization"),
        ("relu", "Relu"),
        ("fc/flatten", "Flatten"),
        ("fc", "Gemm"),
    ]
    assert {tensor.name for tensor in model.graph.initializer} == {
        *("conv.weight", "conv.bias", "fc.weight", "fc.bias"),
        *("bn.running_mean", "bn.running_var", "scale.scale", "scale.bias"),
    }
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]


@pytest.mark.parametrize(("scale", "shift"), [(blobs_text([3, 5]), 0), (blobs_text([3, 5], [1, 1]), 1)])
def test_batchnorm_and_scale_are_one_op(scale, shift):
    statistics = "batch_norm_param { eps: 0 } " + blobs_text([2, 4], [8, 32], [2])
    graph = caffe.parse(
        inputs_text(x=(1, 2))
        + layer("BatchNorm", "x", "z", statistics)
        + layer("Scale", "z", "y", f"scale_param {{ bias_term: {str(bool(shift)).lower()} }} {scale}")
    )
    model = converted(graph)
    assert ops(model) == ["BatchNormalization"]
    assert_same(session(model)({"x": np.float32([[3, 10]])}), {"y": np.float32([[3, 10]]) + shift})
    assert convert(graph, "onnx").status == {"z": Status.DIRECT, "y": Status.FOLDED}


@pytest.mark.parametrize(
    "after",
    [
        layer("Scale", "z") + layer("ReLU", "z", "other"),
        layer("Scale", "z", fields="scale_param { axis: 2 }"),
        layer("Scale", "z", fields="scale_param { num_axes: 2 }"),
        layer("Scale", "z", fields="scale_param { num_axes: 0 }"),
        layer("Scale", "z x", fields="scale_param { axis: 0 }"),
    ],
)
def test_other_scales_stay_apart(after):
    assert ops(converted(net(IMAGE, NORMALIZE, after)))[:2] == ["BatchNormalization", "Mul"]


def test_shared_weights_are_written_once():
    fields = 'param { name: "w" } inner_product_param { num_output: 3 bias_term: false }'
    graph = net({"x": (1, 3)}, layer("InnerProduct", "x", "z", fields), layer("InnerProduct", "z", "y", fields))
    assert len(converted(graph).graph.initializer) == 1


@pytest.mark.parametrize(("steps", "is_scan"), [(16, False), (17, True)])
def test_a_recurrent_layer_holds_its_weights_once(steps, is_scan):
    lstm = layer("LSTM", "x cont", fields="recurrent_param { num_output: 5 }")
    graph = net({"x": (steps, 1, 3), "cont": (steps, 1)}, lstm)
    model = converted(graph)
    assert ("Scan" in ops(model)) == is_scan
    assert sum(list(tensor.dims) == [20, 5] for tensor in model.graph.initializer) == 1
    assert "starts from zero states" in convert(graph, "onnx").notes[-1]


@pytest.mark.parametrize(
    ("fields", "attributes", "why"),
    [
        ("kernel_size: 2 stride: 2", {"pads": [0, 0, 0, 0]}, "no difference"),
        ("kernel_size: 3 stride: 2", {"pads": [0, 0, 0, 0], "ceil_mode": 1}, "ceil_mode"),
        ("pool: AVE kernel_size: 3 stride: 2", {"pads": [0, 0, 1, 1]}, "not counted"),
        ("pool: AVE kernel_size: 3 pad: 1", {"pads": [1, 1, 1, 1], "count_include_pad": 1}, "count_include_pad"),
    ],
)
def test_pooling_is_one_op_and_says_why(fields, attributes, why):
    graph = net(IMAGE, layer("Pooling", fields=f"pooling_param {{ {fields} }}"))
    (node,) = converted(graph).graph.node
    written = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    assert {name: written[name] for name in written.keys() - {"kernel_shape", "strides"}} == attributes
    assert why in convert(graph, "onnx").step_of["y"].why


def test_status_reads_no_weights():
    text = inputs_text(**IMAGE) + NORMALIZE + layer("Scale", "z", "w") + layer("PReLU", "w", "v")
    text += layer("InnerProduct", "v", fields="inner_product_param { num_output: 2 axis: 2 }")
    assert convert(caffe.parse(text), "onnx").ok
