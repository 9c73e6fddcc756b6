"""The schemas of ONNX's ops and Caffe's layers, held to the ONNX specification and to caffe.proto."""

import pytest

from inspector import InputError, schemas
from inspector.formats import caffe


def test_every_op_has_a_schema():
    for namespace in schemas.namespaces():
        for op in schemas.names(namespace):
            schema = schemas.get(op, namespace)
            assert schema.signature.startswith(f"{op}(")
            for attribute in schema.attributes.values():
                if attribute.default is not None:
                    assert attribute.check(attribute.default, op) == attribute.default


def test_an_onnx_op_has_the_form_of_its_opset():
    assert schemas.get("Softmax", opset=11).defaults == {"axis": 1}
    assert schemas.get("Softmax", opset=13).defaults == {"axis": -1}
    assert [str(port) for port in schemas.get("Clip", opset=6).inputs] == ["input"]
    assert [str(port) for port in schemas.get("Clip", opset=13).inputs] == ["input", "min?", "max?"]


def test_onnx_ports_and_attributes_are_typed_and_documented():
    pool = schemas.get("MaxPool", opset=12)
    assert pool.inputs[0].dtypes == ("float16", "float32", "float64", "int8", "uint8")
    assert pool.outputs[1].optional and "Indices" in pool.outputs[1].doc
    assert pool.attributes["kernel_shape"].type == "list of int" and pool.attributes["kernel_shape"].required
    assert pool.attributes["auto_pad"].choices == ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    assert schemas.get("Concat").inputs[0].repeatable
    assert schemas.get("ConstantOfShape").attributes["value"].type == "tensor"
    assert schemas.get("LeakyRelu").defaults == {"alpha": 0.01}


def test_a_caffe_layer_has_the_defaults_of_caffe_proto():
    lrn = schemas.get("LRN", "caffe")
    assert lrn.defaults == {"local_size": 5, "alpha": 1.0, "beta": 0.75, "norm_region": "ACROSS_CHANNELS", "k": 1.0}
    assert lrn.attributes["norm_region"].choices == ("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    convolution = schemas.get("Convolution", "caffe")
    assert [str(port) for port in convolution.weights] == ["weight", "bias?"]
    assert convolution.attributes["kernel_size"].type == "list of int"
    assert convolution.attributes["bias_term"].type == "bool"
    assert all(attribute.doc for attribute in convolution.attributes.values())


def test_the_dialect_chooses_among_a_layers_meanings():
    assert schemas.get("Upsample", "caffe", dialect="segnet").defaults["scale"] == 2
    assert schemas.get("Upsample", "caffe", dialect="darknet2caffe").defaults["scale"] == 1


def test_a_layer_that_a_user_declares_is_in_the_registry():
    caffe.declare_layer("Warp", doc="Bends it.")
    try:
        assert schemas.get("Warp", "caffe").doc == "Bends it."
    finally:
        caffe.forget_layer("Warp")
    assert schemas.find("Warp", "caffe") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("MaxPol",), "Did you mean 'MaxPool'"),
        (("Pooling",), "It is in the namespace 'caffe'"),
        (("Relu", "cafe"), "no namespace 'cafe'. Did you mean 'caffe'"),
        (("Gelu", "onnx", 17), "Gelu is newer than opset 17"),
    ],
)
def test_an_unknown_op_gets_the_nearest(arguments, message):
    with pytest.raises(InputError, match=message):
        schemas.get(*arguments)


def test_onnx_documentation_is_plain_text():
    mode = schemas.get("Resize", opset=11).attributes["coordinate_transformation_mode"].doc
    assert 'is "asymmetric",\nx_original' in mode
    assert 'if input "sizes" is not specified' in schemas.get("Resize").doc
