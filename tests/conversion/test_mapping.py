"""How a step's attributes and weights are paired with what it emitted."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import inspector
from inspector import examples
from inspector.conversion import mapping
from inspector.conversion.mapping import attribute_maps, weight_maps
from inspector.graph import Computed


def attributes(conversion, op):
    def side(fields):
        return {field.name if field.is_set else f"default {field.name}": field.value for field in fields}

    return [(side(found.source), side(found.target)) for found in attribute_maps(conversion, conversion.step_of[op])]


def weights(conversion, op):
    maps = weight_maps(conversion, conversion.step_of[op])
    return [(found.source and found.source.role, found.target and found.target.role, found.change) for found in maps]


def model(text, **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in constants.items())
    return inspector.load(proto)


def product(matrix):
    rows, columns = matrix.shape
    return model(f"(float[1, {rows}] x) => (float[1, {columns}] y) {{ [op] y = MatMul (x, w) }}", w=matrix)


def test_fields_pair_by_meaning_and_a_dropped_one_stands_alone():
    found = attributes(inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules()), "pool")
    assert ({"kernel_shape": [3, 3]}, {"kernel_size": 3}) in found
    assert ({"strides": [2, 2]}, {"stride": 2}) in found
    assert ({}, {"pool": "MAX"}) in found
    (pad,) = [target for source, target in found if source == {"pads": [1, 1, 1, 1]}]
    assert "pad" not in pad


def test_a_default_shows_where_the_other_side_sets_the_field():
    conversion = inspector.convert(examples.classifier(), "caffe")
    assert attributes(conversion, "softmax") == [({"default axis": -1}, {"axis": 1})]


def test_a_small_constant_operand_counts_as_a_field():
    graph = model("(float[1, 6] x) => (float[1, 2, 3] y) { [op] y = Reshape (x, s) }", s=np.array([1, 2, -1]))
    conversion = inspector.convert(graph, "caffe")
    ((source, target),) = attributes(conversion, "op")
    assert source == {"shape": [1, 2, -1]} and "shape" in target
    assert weights(conversion, "op") == []


def test_batch_norms_statistics_are_divided_by_its_factor():
    found = weights(inspector.convert(examples.classifier("caffe"), "onnx"), "norm1")
    assert ("mean", "input_mean", "divided by 1000") in found
    assert ("variance", "input_var", "divided by 1000") in found
    assert ("scale", "scale", "copied") in found
    assert [target for source, target, _ in found if source == "factor"] == [None]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda w: w, "copied"),
        (lambda w: w.T, "transposed"),
        (lambda w: w[::-1], "same values in another order"),
        (lambda w: w * 4, "multiplied by 4"),
        (lambda w: w**2, "made by the rule"),
        (np.ones_like, "made by the rule: all 1"),
    ],
)
def test_what_a_users_rule_did_to_a_weight_is_read_from_the_values(change, expected):
    rules = inspector.Registry()

    @rules.rule("MatMul", to="caffe")
    def mat_mul(node, b):
        x, w = b.inputs(node)
        return b.layer("InnerProduct", [x], [change(w.read())], num_output=3, bias_term=False)

    matrix = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    assert weights(inspector.convert(product(matrix), "caffe", rules=rules), "op")[0][1:] == ("weight", expected)


def test_a_large_weight_is_not_read():
    graph = product(np.ones((2, mapping.MAX_READ), np.float32))
    unreadable = replace(graph.tensors["w"], data=Computed(lambda: pytest.fail("It was read.")))
    conversion = inspector.convert(replace(graph, tensors={**graph.tensors, "w": unreadable}), "caffe")
    assert [found[:2] for found in weights(conversion, "op")] == [("B", "weight")]


def test_a_net_without_weights_is_still_mapped(tmp_path):
    examples.write(tmp_path)
    (tmp_path / "alone").mkdir()
    alone = (tmp_path / "classifier.prototxt").rename(tmp_path / "alone" / "classifier.prototxt")
    found = weights(inspector.convert(alone, "onnx"), "conv1")
    assert [entry[:2] for entry in found] == [("weight", "W"), ("bias", "B")]
