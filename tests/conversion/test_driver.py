"""The record of a conversion, whatever the rules do."""

import gc
from dataclasses import replace

import numpy as np
import onnx
import pytest

import inspector
from inspector import Refusal, Status


def model(body, outputs="float[1, 4] y", extra=""):
    header = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
    return inspector.load(onnx.parser.parse_model(f"{header} g (float[1, 4] x) => ({outputs}) {{ {body} }} {extra}"))


def with_rule(op, function):
    rules = inspector.Registry()
    rules.rule(op, to="caffe")(function)
    return rules


def test_preparation_is_made_of_steps():
    graph = model(
        """[two] two = Constant <value_float = 2.0> ()  [call] a = local.Twice (x)  [dead] d = Exp (x)
           [same] b = Identity (a)  [scale] y = Mul (b, two)""",
        extra='<domain: "local", opset_import: ["" : 18]> Twice (p) => (q) { r = Relu (p) q = Add (r, r) }',
    )
    conversion = inspector.convert(graph, to="caffe")
    assert [step.kind for step in conversion.steps] == ["expand", "fold", "drop", "rule", "rule", "rule", "rule"]
    assert conversion.status == dict.fromkeys(["two", "call", "dead", "same"], "folded") | {"scale": "direct"}
    assert conversion.detail("two") == "by step 1, Fold constants"
    assert [node for step in conversion.steps for node in step.emitted] == list(conversion.result.nodes)
    assert inspector.compare(conversion).ok


def test_the_pass_goes_on_after_a_refusal_and_tells_blocked_from_blocker():
    graph = model(
        "[find] i = NonZero (x)  [cast] z = Cast <to = 1> (i)  [odd] a = Sigmoid (x)  [fine] y = Relu (a)",
        "float[1, 4] y, float[2, n] z",
    )

    def refuse(node, b):
        raise Refusal("Not today.", "Ask tomorrow.")

    conversion = inspector.convert(graph, to="caffe", rules=with_rule("Sigmoid", refuse))
    assert conversion.status == {"find": "unsupported", "cast": "blocked", "odd": "unsupported", "fine": "direct"}
    assert conversion.step_of["cast"].blocked_by == "find"
    assert [step.origins for step in conversion.blockers] == [("find",), ("odd",)]
    assert conversion.blockers[1].outcome == "Not today. Ask tomorrow."


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (lambda node, b: 1 / 0, "ZeroDivisionError"),
        (lambda node, b: None, "returns the tensors"),
        (lambda node, b: [], "none for 'y'"),
        (lambda node, b: b.layer("Tile", b.inputs(node), tiles=2), "1×8, not 1×4"),
    ],
)
def test_a_faulty_rule_is_a_blocker(rule, said):
    conversion = inspector.convert(model("y = Relu (x)"), to="caffe", rules=with_rule("Relu", rule))
    (blocker,) = conversion.blockers
    assert blocker.status is Status.CRASHED
    assert said in blocker.reason
    assert conversion.result.nodes == ()


def test_a_declined_form_is_rolled_back():
    def rule(node, b):
        def with_a_fork_layer():
            return b.layer("Permute", [b.layer("TanH", b.inputs(node))], order=[0, 1])

        return b.first(with_a_fork_layer, lambda: b.layer("ReLU", b.inputs(node)))

    (step,) = inspector.convert(model("[r] y = Relu (x)"), to="caffe", rules=with_rule("Relu", rule)).steps
    assert [(node.name, node.op, node.outputs) for node in step.emitted] == [("r", "ReLU", ("y",))]
    assert [form.form for form in step.declined] == ["with a fork layer"]


def test_outputs_that_no_rule_computes(tmp_path):
    graph = model(
        "y = Identity (x)  c = Constant <value_floats = [1.0, 2.0]> ()  z = Relu (y)",
        "float[1, 4] y, float[2] c, float[1, 4] z",
    )
    inspector.convert(graph, to="caffe").save(tmp_path / "out.prototxt")
    got = inspector.run(tmp_path / "out.prototxt", {"x": np.float32([[-1, 2, -3, 4]])})
    assert {k: v.tolist() for k, v in got.items()} == {"y": [[-1, 2, -3, 4]], "c": [1, 2], "z": [[0, 2, 0, 4]]}


def test_a_users_rule_stays_in_its_registry_and_tells_watchers():
    class Watcher:
        def tell(self):
            told.append(1)

    told, watcher, rules = [], Watcher(), inspector.Registry()
    rules.watch(watcher.tell)
    rules.rule("Relu", to="caffe")(lambda node, b: None)
    del watcher
    gc.collect()
    rules.rule("Relu", to="caffe")(lambda node, b: None)
    assert told == [1]
    assert not rules.copy().find("onnx", "", "Relu", "caffe").builtin
    assert inspector.Registry().find("onnx", "", "Relu", "caffe").builtin


def test_a_shape_chain_after_a_blocker_is_blocked_and_no_blocker():
    graph = model(
        """[find] i = NonZero (x)  s = Shape (i)  one = Constant <value_ints = [1]> ()  n = Gather (s, one)
           y = ConstantOfShape (n)""",
        "float[k] y",
    )
    conversion = inspector.convert(graph, to="caffe")
    assert [step.origins for step in conversion.blockers] == [("find",)]
    assert [step.blocked_by for step in conversion.steps if step.status is Status.BLOCKED] == ["find"] * 3


def test_a_targets_own_rules_come_between_a_users_and_the_built_in_ones():
    graph = model("a = Relu (x)  b = Tanh (a)  y = Sigmoid (b)")
    own = with_rule("Relu", lambda node, b: b.layer("AbsVal", b.inputs(node)))
    own.rule("Tanh", to="caffe")(lambda node, b: b.layer("AbsVal", b.inputs(node)))
    target = replace(inspector.find_target("caffe"), rules=own)
    users = with_rule("Tanh", lambda node, b: b.layer("Exp", b.inputs(node)))
    conversion = inspector.convert(graph, to=target, rules=users)
    assert [node.op for node in conversion.result.nodes] == ["AbsVal", "Exp", "Sigmoid"]
    assert conversion.rules is users


def test_a_targets_passes_run_in_order():
    def count_pending(work):
        seen.append(len(work.pending))

    seen, caffe = [], inspector.find_target("caffe")
    target = replace(caffe, passes=(count_pending, *caffe.passes, count_pending))
    assert inspector.convert(model("d = Exp (x)  y = Relu (x)"), to=target).ok
    assert seen == [2, 1]


@pytest.mark.parametrize(("expected", "is_ok"), [(0, False), (1e-3, False), (2e-2, True)])
def test_verification_allows_the_error_that_a_step_expects(expected, is_ok):
    def one_percent_off(node, b):
        b.expect_error(expected)
        return b.layer("Power", b.inputs(node), scale=-1.01)

    conversion = inspector.convert(model("y = Neg (x)"), to="caffe", rules=with_rule("Neg", one_percent_off))
    assert conversion.steps[0].expected_error == expected
    assert inspector.compare(conversion).ok is is_ok


@pytest.mark.parametrize(
    ("ops", "inputs", "outputs"),
    [
        ("Relu Tanh Exp local.Odd Relu", (), ("c",)),
        ("Relu local.Odd Tanh Exp Relu", ("b",), ()),
        ("local.Odd Relu Tanh Exp local.Odd", ("a",), ("d",)),
    ],
)
def test_the_suggested_cut_is_the_largest_part_without_blockers(ops, inputs, outputs):
    body = "  ".join(f"{y} = {op} ({x})" for x, op, y in zip("xabcd", ops.split(), "abcdy", strict=True))
    header = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
    text = f"{header} g (float[1, 4] x) => (float[1, 4] y) <float[1, 4] a, float[1, 4] b, float[1, 4] d> {{ {body} }}"
    graph = inspector.load(onnx.parser.parse_model(text))
    cut = inspector.convert(graph, to="caffe").cut
    assert (cut.inputs, cut.outputs, cut.kept) == (inputs, outputs, 3)
    assert inspector.convert(graph.cut(cut.inputs, cut.outputs), to="caffe").ok


def test_no_cut_is_suggested_where_nothing_would_be_left():
    assert inspector.convert(model("y = local.Odd (x)"), to="caffe").cut is None
