"""Users' own ops."""

import enum

import numpy as np
import onnx
import pytest

import inspector
from inspector import InputError, schemas

Mode = enum.Enum("Mode", "fast exact")

MODEL = """<ir_version: 8, opset_import: ["" : 17, "tests.own" : 1]>
g (float[2, 3] x) => (float[?, ?] y) { t = tests.own.Op <%s> (x) y = Relu (t) }"""


@pytest.fixture(autouse=True)
def _forgotten():
    yield
    if schemas.find("Op", "tests.own"):
        schemas.forget("Op", "tests.own")


def test_types_come_from_the_defaults():
    defaults = {"n": 2, "gain": 0.5, "on": True, "tag": "a", "table": np.ones(2), "sizes": [1, 2], "mix": [1, 0.5]}
    others = {"mode": schemas.one_of("x", "y"), "speed": Mode.exact, "axis": int, "names": list[str]}
    attributes = schemas.declare("Op", "tests.own", **defaults, **others).attributes
    assert {name: attribute.type for name, attribute in attributes.items()} == {
        "n": "int",
        "gain": "float",
        "on": "bool",
        "tag": "string",
        "table": "tensor",
        "sizes": "list of int",
        "mix": "list of float",
        "mode": "enum",
        "speed": "enum",
        "axis": "int",
        "names": "list of string",
    }
    assert [name for name, attribute in attributes.items() if attribute.required] == ["axis", "names"]
    assert (attributes["speed"].default, attributes["speed"].choices) == ("exact", ("fast", "exact"))


def test_ports_are_required_optional_or_repeatable():
    schema = schemas.declare("Op", "tests.own", "x, bias?, more*", {"y": "The result."})
    assert [(port.optional, port.repeatable) for port in schema.inputs] == [
        (False, False),
        (True, False),
        (False, True),
    ]
    assert schema.outputs[0].doc == "The result."
    assert schemas.get("Op", "tests.own") is schema


def test_declaring_twice_is_an_error_unless_replacing():
    schemas.declare("Op", "tests.own", gain=1.0)
    with pytest.raises(InputError, match=r"already declared in 'tests.own'. Pass replace=True"):
        schemas.declare("Op", "tests.own", gain=2.0)
    schemas.declare("Op", "tests.own", gain=2.0, replace=True)
    assert onnx.defs.get_schema("Op", "tests.own").attributes["gain"].default_value.f == 2


@pytest.mark.parametrize(
    ("arguments", "attributes", "message"),
    [
        (("Relu", "onnx"), {}, "ONNX's own"),
        (("Pooling", "caffe"), {}, "already declared"),
        (("Op", "tests.own", "x*, y"), {}, "only the last"),
        (("Op", "tests.own", "x", "x"), {}, "'x' is used twice"),
        (("Op", "tests.own"), {"gain": None}, "'gain' cannot take a type from None"),
    ],
)
def test_a_bad_declaration_says_why(arguments, attributes, message):
    with pytest.raises(InputError, match=message):
        schemas.declare(*arguments, **attributes)


def test_the_panel_and_validation_read_a_declaration():
    schemas.declare("Op", "tests.own", doc="Mine.", gain=0.5, mode=schemas.one_of("near", "far"))
    graph = inspector.load(onnx.parser.parse_model(MODEL % 'mode = "nea"'))
    description = schemas.describe(graph, graph.nodes[0])
    assert description.doc == "Mine."
    assert [(each.name, each.value, each.is_set) for each in description.attributes] == [
        ("mode", "nea", True),
        ("gain", 0.5, False),
    ]
    assert "Did you mean 'near'?" in schemas.validate(graph, graph.nodes[0])[0]


def test_with_a_forward_function_a_model_gets_its_shapes_and_runs():
    def forward(x, copies, gain):
        return np.tile(x, copies) * np.float32(gain)

    schemas.declare("Op", "tests.own", forward=forward, copies=1, gain=-1.0)
    graph = inspector.load(onnx.parser.parse_model(MODEL % "copies = 2"))
    assert graph.tensor("y").shape == (2, 6)
    x = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
    np.testing.assert_array_equal(inspector.run(graph, {"x": x})["y"], [[0, 2, 0, 0, 2, 0], [4, 0, 6, 4, 0, 6]])


def test_a_free_axis_keeps_its_name():
    schemas.declare("Op", "tests.own", forward=lambda x, copies: np.tile(x, copies), copies=1)
    graph = inspector.load(onnx.parser.parse_model(MODEL % "copies = 2"), shapes={"x": ("N", 3)})
    assert graph.tensor("t").shape == ("N", 6)


def test_a_domain_that_only_borrows_onnxs_name_takes_declarations():
    assert schemas.declare("Op", "ai.onnx.contrib") is schemas.get("Op", "ai.onnx.contrib")
    schemas.forget("Op", "ai.onnx.contrib")
