"""A ready rule runs as given, and converts just what was converted before."""

import ast
import functools
import runpy

import onnx
import pytest

import inspector
from inspector import examples, formats
from inspector.conversion import Registry, Status
from inspector.formats import caffe

CONVERSIONS = {
    "to caffe": lambda **options: inspector.convert(examples.classifier(), "caffe", **options),
    "to onnx": lambda **options: inspector.convert(examples.classifier("caffe"), "onnx", **options),
    "detector": lambda **options: inspector.convert(examples.detector(), "onnx", **options),
    "caffe to caffe": lambda **options: inspector.convert(examples.classifier("caffe"), "caffe", **options),
    "blocked": lambda **options: inspector.convert(examples.blocked(), "caffe", **options),
}


def rules_from(text, folder, name="rules.py"):
    """Run the text as `--rules FILE` does."""
    (folder / name).write_text(text, "utf-8")
    rules = Registry()
    runpy.run_path(str(folder / name), {"rules": rules})
    return rules


def emitted(conversion):
    return [formats.node_text(conversion.result, node) for node in conversion.result.nodes]


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_the_rule_of_each_op_converts_it_as_before(convert, tmp_path):
    before = convert()
    single = {step.consumed[0].op: step for step in before.steps if step.kind == "rule"}
    fused = {node.op for step in before.steps for node in step.consumed[1:]}
    for op, step in single.items():
        after = convert(rules=rules_from(inspector.rule_template(before, step), tmp_path, f"{op}.py"))
        assert not after.step_of[step.origins[0]].rule.builtin
        assert [s.origins for s in after.blockers] == [s.origins for s in before.blockers]
        assert Status.CRASHED not in after.status.values()
        if op not in fused:  # A built-in rule leaves alone an op that has a rule of the user's.
            assert emitted(after) == emitted(before)


def test_every_built_in_rule_has_a_text_that_runs():
    conversion = CONVERSIONS["to caffe"]()
    functions = {rule.function: rule for rule in Registry()}
    assert len(functions) > 50
    for rule in functions.values():
        step = inspector.Step(0, "rule", "", Status.DIRECT, conversion.steps[0].consumed, rule=rule)
        rules = Registry()
        exec(inspector.rule_template(conversion, step), {"rules": rules, "__name__": "file"})
        assert not rules.find("onnx", "", "Conv", "caffe").builtin


def test_in_a_cell_it_registers_with_its_own_conversion():
    conversion, other = CONVERSIONS["to caffe"](), Registry()
    text = inspector.rule_template(conversion, "pool")
    exec(text, {"__name__": "__main__", "conversion": conversion, "rules": other})
    assert not conversion.rules.find("onnx", "", "MaxPool", "caffe").builtin
    assert other.find("onnx", "", "MaxPool", "caffe").builtin


def test_an_outline_refuses_until_its_example_takes_the_place_of_the_last_line(tmp_path):
    text = inspector.rule_template(CONVERSIONS["blocked"](), "above")
    assert "threshold=0.6" in text
    step = CONVERSIONS["blocked"](rules=rules_from(text, tmp_path)).step_of["above"]
    assert step.status is Status.UNSUPPORTED and "not written yet" in step.reason

    finished = rules_from(text.replace("#     return", "return"), tmp_path, "finished.py")
    assert CONVERSIONS["blocked"](rules=finished).status["above"] is Status.DIRECT


def test_a_removed_rule_is_gone_from_one_registry_until_it_is_written_again():
    rules = Registry()
    rules.remove("QuickGelu", to="caffe", domain="com.microsoft")
    conversion = CONVERSIONS["blocked"](rules=rules.copy())
    assert conversion.status["gelu"] is Status.NO_RULE
    assert CONVERSIONS["blocked"]().status["gelu"] is Status.COMPOSED
    assert len(list(rules)) == len(list(Registry())) - 1

    exec(
        inspector.rule_template(conversion, "gelu").replace("#     return", "return"),
        {"rules": rules, "__name__": "file"},
    )
    assert CONVERSIONS["blocked"](rules=rules).status["gelu"] is Status.DIRECT


def test_a_users_rule_comes_with_its_helpers_and_constants(tmp_path):
    original = (
        "import math\nSLOPE = 0.25\n\ndef slope():\n    return math.fabs(SLOPE)\n\n"
        '@rules.rule("Relu", to="caffe")\n'
        'def leaky(node, b):\n    return b.layer("ReLU", b.inputs(node), negative_slope=slope())\n'
    )
    text = inspector.rule_template(CONVERSIONS["to caffe"](rules=rules_from(original, tmp_path, "first.py")), "relu1")
    copied = CONVERSIONS["to caffe"](rules=rules_from(text, tmp_path))
    assert copied.result.node("relu1").attrs["negative_slope"] == 0.25


def test_a_users_rule_with_no_source_gets_an_outline(tmp_path):
    rules = Registry()
    rules.rule("Relu", to="caffe")(functools.partial(lambda kind, node, b: b.layer(kind, b.inputs(node)), "ReLU"))
    text = inspector.rule_template(CONVERSIONS["to caffe"](rules=rules), "relu1")
    assert not rules_from(text, tmp_path).find("onnx", "", "Relu", "caffe").builtin


def test_it_does_not_let_through_a_layer_that_the_reader_objects_to(tmp_path):
    net = caffe.parse("""
        layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 4] } } }
        layer { name: "plain" type: "ReLU" bottom: "x" top: "y" }
        layer { name: "odd" type: "ReLU" bottom: "y" top: "z" relu_param { some_forks_ceiling: 6 } }""")
    before = inspector.convert(net, "onnx")
    for name in ("plain", "odd"):
        rules = rules_from(inspector.rule_template(before, name), tmp_path, f"{name}.py")
        assert [step.origins for step in inspector.convert(net, "onnx", rules=rules).blockers] == [("odd",)]


@pytest.mark.parametrize("name", ['a"\nraise SystemExit\n#', "b'''\rraise SystemExit", '"""\\', "coding: rot13", "3 é"])
def test_names_from_the_model_stay_text(name, tmp_path):
    helper = onnx.helper
    node = helper.make_node(name, ["x"], ["y"], name, domain=name, **{name: name})
    x, y = (helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, [name, 2]) for port in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(name, 1)]
    graph = inspector.load(helper.make_model(helper.make_graph([node], name, [x], [y]), opset_imports=opsets))
    conversion = inspector.convert(graph, "caffe")
    text = inspector.rule_template(conversion, conversion.blockers[0])
    assert [type(statement) for statement in ast.parse(text).body] == [ast.If, ast.ImportFrom, ast.FunctionDef]
    assert rules_from(text, tmp_path).find("onnx", name, name, "caffe") is not None


def test_a_step_without_a_rule_has_no_text():
    conversion = CONVERSIONS["to caffe"]()
    with pytest.raises(inspector.InputError, match="No rule takes part"):
        inspector.rule_template(conversion, inspector.Step(0, "fold", "Fold", Status.FOLDED))
    with pytest.raises(inspector.InputError, match="Did you mean 'pool'"):
        inspector.rule_template(conversion, "pol")


@pytest.mark.parametrize("order", [1, -1])
def test_rules_in_one_notebook_leave_each_other_alone(order):
    """Conv's and MaxPool's each have a helper named `_windows`."""
    conversion = CONVERSIONS["to caffe"]()
    notebook = {"__name__": "__main__", "conversion": conversion, "np": "mine", "pooling": "mine"}
    for op in ("conv1", "pool")[::order]:
        exec(inspector.rule_template(conversion, op), notebook)
    after = CONVERSIONS["to caffe"](rules=conversion.rules)
    assert not after.step_of["conv1"].rule.builtin and not after.step_of["pool"].rule.builtin
    assert inspector.compare(after).ok
    assert (notebook["np"], notebook["pooling"], "_windows" in notebook) == ("mine", "mine", False)


def test_an_offered_rule_is_offered_again_as_it_was_edited(tmp_path):
    edited = inspector.rule_template(CONVERSIONS["to caffe"](), "pool").replace("_windows(", "_my_windows(", 1)
    edited = edited.replace(" _windows(", " _my_windows(")
    assert "def _my_windows(" in edited
    conversion = CONVERSIONS["to caffe"](rules=rules_from(edited, tmp_path))
    assert conversion.ok and inspector.rule_template(conversion, "pool") == edited
