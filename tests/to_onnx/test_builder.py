"""The builder as a user meets it, writing a rule in a cell; and the target's opsets."""

import numpy as np
import pytest

from inspector.base.errors import InputError
from inspector.conversion import Registry, Status, convert
from inspector.conversion.to_onnx import OnnxTarget
from inspector.formats import caffe
from tests.caffe.nets import layer
from tests.to_onnx.nets import assert_same, converted, net, ops, session, shape_of

X = np.arange(-6, 6, dtype=np.float32).reshape(2, 6)


def ruled(function):
    rules = Registry()
    rules.rule("Mine", to="onnx")(function)
    return rules


def mine(**options):
    return net({"x": X.shape}, layer("Mine", fields="mine_param { gain: 3 }"), **options)


def test_every_layer_type_has_a_rule_that_explains_itself():
    rules = [Registry().find("caffe", "", type, "onnx") for type in caffe.BUILTIN]
    assert [type for type, rule in zip(caffe.BUILTIN, rules, strict=True) if not (rule and rule.summary)] == []


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_keywords_become_attributes_or_inputs_as_the_opset_wants(opset):
    def rule(node, b):
        (x,) = b.inputs(node)
        left, right = b.op("Split", [b.op("Clip", [x], max=4)], axis=1, split=[2, 4], outputs=2)
        return b.op("Add", [b.op("Mul", [left, node.attrs["gain"]]), b.op("ReduceMean", [right], axes=[1])])

    clipped = np.minimum(X, 4)
    want = 3 * clipped[:, :2] + clipped[:, 2:].mean(1, keepdims=True)
    assert_same(session(converted(mine(), opset, ruled(rule)))({"x": X}), {"y": want})


def test_layers_after_an_unknown_one_get_their_shapes_from_its_rule():
    graph = net(
        {"x": X.shape},
        layer("Mine", "x", "z"),
        layer("Reshape", "z", "w", "reshape_param { shape { dim: [-1, 2] } axis: 1 }"),
        layer("Reduction", "w", "y", "reduction_param { axis: -1 }"),
    )
    model = converted(graph, rules=ruled(lambda node, b: b.op("Transpose", b.inputs(node))))
    assert shape_of(model.graph.output[0]) == (6, 1)
    assert_same(session(model)({"x": X}), {"y": X.sum(0)[:, None]})


def test_arithmetic_on_sizes_serves_fixed_and_free_axes():
    def rule(node, b):
        (x,) = b.inputs(node)
        rows, columns = b.dims(x)
        return b.reshape(x, [columns // 2, rows * 2])

    assert ops(converted(mine(), rules=ruled(rule))) == ["Reshape"]
    run = session(converted(mine(shapes={"x": ("N", "W")}), rules=ruled(rule)))
    assert run({"x": X})["y"].shape == (3, 4)
    assert run({"x": X[:1, :4].copy()})["y"].shape == (2, 2)


def test_a_declined_form_leaves_behind_neither_its_sizes_nor_its_notes():
    def rule(node, b):
        (x,) = b.inputs(node)
        sizes = b.dims(x)

        def too_new():
            b.note("It uses BitCast.")
            return b.op("BitCast", [b.op("Expand", [x, sizes])], to=np.float32)

        return b.first(too_new, lambda: b.op("Neg", [b.op("Expand", [x, sizes])]))

    graph = mine(shapes={"x": ("N", 6)})
    assert_same(session(converted(graph, rules=ruled(rule)))({"x": X}), {"y": -X})
    assert "It uses BitCast." not in convert(graph, "onnx", ruled(rule)).notes


@pytest.mark.parametrize(
    ("emit", "status", "message"),
    [
        (lambda b, x: b.op("BitCast", [x], to=np.int32), Status.UNSUPPORTED, "Ask for opset 26"),
        (
            lambda b, x: b.op(
                "ScatterND",
                [
                    x,
                    [[0, 0]],
                    [1],
                ],
                reduction="max",
                opset=18,
            ),
            Status.UNSUPPORTED,
            "Ask for opset 18",
        ),
        (lambda b, x: b.op("ReLU", [x]), Status.CRASHED, "no operator 'ReLU'"),
        (lambda b, x: b.op("LeakyRelu", [x], alfa=1), Status.CRASHED, "Did you mean 'alpha'?"),
        (lambda b, x: b.op("Clip", [x, 0], min=0), Status.CRASHED, "'min' twice"),
        (lambda b, x: b.op("Add", [x, np.ones(5)]), Status.CRASHED, "its Add is not valid"),
        (lambda b, x: b.op("Concat", [x, x]), Status.CRASHED, "axis"),
    ],
)
def test_a_mistake_in_a_rule_is_reported_at_its_step(emit, status, message):
    (blocker,) = convert(mine(), "onnx", ruled(lambda node, b: emit(b, *b.inputs(node)))).blockers
    assert blocker.status is status
    assert message in blocker.outcome


@pytest.mark.parametrize(("opset", "emitted"), [(17, ["Softplus", "Tanh", "Mul"]), (18, ["Mish"])])
def test_a_newer_opset_gets_the_newer_op(opset, emitted):
    (step,) = convert(net({"x": (1, 2)}, layer("Mish")), OnnxTarget(opset=opset)).steps
    assert [node.op for node in step.emitted] == emitted
    assert bool(step.declined) == (opset == 17)


@pytest.mark.parametrize("opset", [10, 999, "17", 13.0])
def test_an_opset_out_of_range_is_bad_input(opset):
    with pytest.raises(InputError, match="Choose from 11 to"):
        OnnxTarget(opset=opset)


def test_a_built_in_rule_does_not_apply_to_a_type_that_was_declared_anew():
    caffe.declare_layer("TanH", forward=lambda bottoms, blobs, fields: [2 * bottoms[0]])
    try:
        (blocker,) = convert(net({"x": (1, 2)}, layer("TanH")), "onnx").blockers
    finally:
        caffe.forget_layer("TanH")
    assert "declared anew" in blocker.reason
