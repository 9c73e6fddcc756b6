"""Costs, against figures that are worked out by hand or published with the networks."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import inspector
from inspector.drawing.costs import Costs
from tests.conftest import SHARED
from tests.drawing import models


@pytest.mark.parametrize(
    ("op", "x", "weights", "attributes", "expected"),
    [
        ("Conv", [1, 4, 8, 8], [(6, 2, 3, 3)], {"group": 2}, 6 * 6 * 6 * 2 * 9),
        ("Conv", ["N", 4, 8, 8], [(6, 4, 1, 1)], {}, 6 * 64 * 4),
        ("Conv", [1, 4, "H", "W"], [(6, 4, 1, 1)], {}, None),
        ("ConvTranspose", [1, 4, 8, 8], [(4, 5, 2, 2)], {"strides": [2, 2]}, 4 * 64 * 5 * 4),
        ("Gemm", [7, 2], [(3, 7)], {"transA": 1, "transB": 1}, 2 * 7 * 3),
        ("MatMul", [5, 2, 7], [(7, 3)], {}, 5 * 2 * 7 * 3),
        ("Einsum", [5, 2, 7], [(7, 3)], {"equation": "...k,kj->...j"}, 5 * 2 * 7 * 3),
        ("LSTM", [9, 2, 5], [(1, 12, 5), (1, 12, 3)], {"hidden_size": 3}, 9 * 2 * 12 * (5 + 3)),
        ("Relu", [2, 3], [], {}, 0),
    ],
)
def test_multiply_adds(op, x, weights, attributes, expected):
    arrays = {f"w{index}": np.ones(shape, np.float32) for index, shape in enumerate(weights)}
    graph = models.model_of([helper.make_node(op, ["x", *arrays], ["y"], "op", **attributes)], {"x": x}, ["y"], arrays)
    cost = Costs(graph)["op"]
    assert cost.multiply_adds == expected
    assert cost.parameters == sum(array.size for array in arrays.values())


def test_a_shared_weight_counts_once_and_through_constant_ops():
    nodes = [
        helper.make_node("Transpose", ["w"], ["turned"], "turn"),
        helper.make_node("MatMul", ["x", "turned"], ["h"], "first"),
        helper.make_node("MatMul", ["h", "w"], ["y"], "second"),
    ]
    costs = Costs(models.model_of(nodes, {"x": [1, 4]}, ["y"], {"w": np.ones((5, 4), np.float32)}))
    assert dict(costs.by_op) == {"turn": (0, 0, 0), "first": (20, 20, 20), "second": (0, 20, 16)}


def test_totals_say_when_they_are_incomplete():
    graph = inspector.examples.blocked()
    unknown = tuple(replace(node, op="Unheard") if node.domain else node for node in graph.nodes)
    assert dict(Costs(replace(graph, nodes=unknown)).totals())["Multiply-adds"].startswith("at least")


def test_both_formats_of_the_classifier_take_the_same_work():
    totals = [dict(Costs(inspector.examples.classifier(format)).totals()) for format in ("onnx", "caffe")]
    assert totals[0]["Multiply-adds"] == totals[1]["Multiply-adds"] != "0"


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("path", "parameters", "multiply_adds"),
    [
        ("onnx/resnet50/graph.onnx", "25.5 M", "4.09 G"),  # torchvision's table, less the folded BatchNorm scales
        ("onnx/mobilenet_v2/graph.onnx", "3.49 M", "301 M"),
        ("caffe/resnet50/model.prototxt", "25.6 M", "3.86 G"),
    ],
)
def test_published_figures(path, parameters, multiply_adds):
    totals = dict(Costs(models.corpus_graph(SHARED / "corpus" / path)).totals())
    assert (totals["Parameters"], totals["Multiply-adds"]) == (parameters, multiply_adds)
