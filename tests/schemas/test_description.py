"""A node under its schema."""

import onnx.parser

import inspector
from inspector import schemas
from inspector.formats import caffe


def onnx_graph(body, opset=17):
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "my" : 1]> g (float[2, 3] x, float s) => (float[2, 3] y)'
    return inspector.load(onnx.parser.parse_model(f"{header} {{ {body} }}"))


def caffe_graph(layer):
    inputs = 'input: "x" input_shape { dim: [2, 3, 4, 4] } input: "s" input_shape { dim: 3 }'
    return caffe.parse(f'{inputs} layer {{ name: "it" top: "y" {layer} }}', random_weights=0)


def described(graph):
    return schemas.describe(graph, graph.nodes[0])


def settings(graph):
    return {each.name: (each.type, each.value, each.is_set) for each in described(graph).attributes}


def test_attributes_are_set_or_default_at_the_models_opset():
    assert settings(onnx_graph("y = Softmax (x)", 11)) == {"axis": ("int", 1, False)}
    assert settings(onnx_graph("y = Softmax (x)", 13)) == {"axis": ("int", -1, False)}
    assert settings(onnx_graph("y = Softmax <axis = 0> (x)")) == {"axis": ("int", 0, True)}


def test_operands_have_their_schema_names():
    clip = described(onnx_graph("y = Clip (x, , s)"))
    assert [(each.name, each.tensor and each.tensor.name) for each in clip.inputs] == [
        ("input", "x"),
        ("min", None),
        ("max", "s"),
    ]
    assert "interval" in clip.doc
    assert [each.name for each in described(onnx_graph("y = Sum (x, s)")).inputs] == ["data_0[0]", "data_0[1]"]


def test_an_unknown_op_is_described_from_what_it_has():
    graph = onnx_graph("y = my.Warp <sizes = [1, 2], gain = 0.5> (x, s)")
    assert settings(graph) == {"sizes": ("list of int", [1, 2], True), "gain": ("float", 0.5, True)}
    assert [each.name for each in described(graph).inputs] == ["input 0", "input 1"]
    assert settings(caffe_graph('type: "Warp" bottom: "x" warp_param { gain: 2 }')) == {"gain": ("int", 2, True)}


def test_a_caffe_layer_has_its_fields_and_blobs():
    graph = caffe_graph('type: "Convolution" bottom: "x" convolution_param { num_output: 2 kernel_size: 3 }')
    assert settings(graph)["kernel_size"] == ("list of int", [3], True)
    assert settings(graph)["group"] == ("int", 1, False)
    assert {each.name: each.tensor.shape for each in described(graph).weights} == {"weight": (2, 3, 3, 3), "bias": (2,)}
    assert schemas.validate(graph, graph.nodes[0]) == []


def test_the_only_blob_of_a_scale_with_two_bottoms_is_its_bias():
    graph = caffe_graph('type: "Scale" bottom: "x" bottom: "s" scale_param { bias_term: true }')
    assert [each.name for each in described(graph).weights] == ["bias"]


def test_validation_lists_every_departure():
    graph = onnx_graph('y = MaxPool <stride = [2], auto_pad = "same_upper", ceil_mode = 0.5> (x, s)')
    assert schemas.validate(graph, graph.nodes[0]) == [
        "MaxPool has no attribute 'stride'. Did you mean 'strides'?",
        "MaxPool: 'auto_pad' is one of NOTSET, SAME_UPPER, SAME_LOWER, VALID, not 'same_upper'. "
        "Did you mean 'SAME_UPPER'?",
        "MaxPool: 'ceil_mode' has the type int, and 0.5 does not.",
        "MaxPool needs the attribute 'kernel_shape'.",
        "MaxPool has at most 1 input, not 2.",
    ]


def test_the_examples_are_valid():
    for graph in (
        inspector.examples.classifier(),
        inspector.examples.classifier("caffe"),
        inspector.examples.detector(),
    ):
        assert [complaint for node in graph.nodes for complaint in schemas.validate(graph, node)] == []
