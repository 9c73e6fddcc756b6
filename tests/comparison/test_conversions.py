"""Verifying a conversion passes no wrong one and refuses no right one."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import inspector
from inspector import examples
from inspector.comparison import Verdict
from inspector.comparison.execute.runner import Runner
from inspector.comparison.numerics.tolerances import Judge
from inspector.formats import caffe
from inspector.graph import Held
from inspector.oplab.catalog import entries_of
from inspector.runtimes.interpreter import Interpreter
from tests.comparison.models import blamed, model, node, normal, proto, residual_net


def verify(graph, inputs=None, rules=None, to="caffe"):
    return inspector.compare(inspector.convert(graph, to, rules=rules), inputs=inputs)


def rules_with(op, layer, **fields):
    rules = inspector.Registry()
    rules.rule(op, to="caffe")(lambda node, b: b.layer(layer, b.inputs(node)[:1], **fields))
    return rules


def test_a_right_conversion_is_ok_and_every_op_is_compared():
    report = verify(residual_net())
    assert report.ok
    assert report.by_node().keys() == residual_net().by_name.keys()
    assert "all-zero inputs" in report.samples


def test_a_wrong_rule_is_the_only_culprit():
    graph = examples.classifier()
    report = verify(graph, rules=examples.wrong_rules())
    assert report.culprits
    assert all(graph.node(name).op == "MaxPool" for culprit in report.culprits for name in culprit.a)


def test_a_clip_that_usual_inputs_never_reach_is_still_checked():
    graph = model([node("Clip", "x low high", "y")], {"x": (1, 64)}, weights={"low": 0.0, "high": 6.0})
    assert blamed(verify(graph, rules=rules_with("Clip", "ReLU"))) == [{"y"}]


def test_a_rule_that_wrongly_emits_nothing_is_caught():
    rules = inspector.Registry()
    rules.rule("Relu", to="caffe")(lambda node, b: b.inputs(node)[0])
    assert blamed(verify(residual_net(), rules=rules)) == [{"relu1"}, {"relu2"}]


RIGHT = {
    "ties in ArgMax": ([node("Relu", "x", "r"), node("ArgMax", "r", "y", axis=1)], {}),
    "halves in a quantizer": (
        [node("Round", "x", "r"), node("QuantizeLinear", "r s z", "q"), node("DequantizeLinear", "q s z", "y")],
        {"s": 0.4, "z": np.int8(0)},
    ),
    "a large mean under a normalisation": (
        [node("Add", "x big", "a"), node("InstanceNormalization", "a one zero", "y")],
        {"big": 1000.0, "one": np.ones(3), "zero": np.zeros(3)},
    ),
    "a sigmoid far from zero": ([node("Sub", "x big", "a"), node("Sigmoid", "a", "y")], {"big": 14.0}),
    "a Where that discards NaN": (
        [node("Sqrt", "x", "root"), node("Greater", "x zero", "is"), node("Where", "is root x", "y")],
        {"zero": 0.0},
    ),
    "a mask of -1e9": (
        [node("Add", "x mask", "a"), node("Softmax", "a", "y")],
        {"mask": np.where(np.arange(40) % 3, 0, -1e9)},
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_rounding_and_ties_are_no_fault(case):
    nodes, weights = RIGHT[case]
    verify(model(nodes, {"x": (2, 3, 40, 40)}, weights=weights)).assert_ok()


def test_a_wrong_index_is_not_taken_for_a_tie():
    rules = rules_with("ArgMin", "ArgMax", axis=1)
    assert blamed(verify(model([node("ArgMin", "x", "y", axis=1)], {"x": (4, 9)}), rules=rules)) == [{"y"}]


def test_a_dead_tensor_is_weak_evidence():
    graph = model([node("Abs", "x", "a"), node("Neg", "a", "n"), node("Relu", "n", "y")], {"x": (1, 8)})
    report = verify(graph)
    assert report.ok
    assert [layer.name for layer in report.weak] == ["y"]


def test_with_blockers_it_compares_the_rest_and_is_not_ok():
    conversion = inspector.convert(examples.blocked(), "caffe")
    report = inspector.compare(conversion)
    assert not report.ok and not report.culprits
    assert {step.origins[0] for step in conversion.blockers} <= {layer.name for layer in report.not_compared}
    assert any(layer.verdict is Verdict.OK for layer in report.layers)


def test_a_written_model_that_is_wired_otherwise_is_caught():
    conversion = inspector.convert(residual_net(), "caffe")
    result = conversion.result
    nodes = tuple(replace(op, inputs=("conv3", "conv2")) if op.name == "sum" else op for op in result.nodes)
    report = inspector.compare(conversion.with_result(replace(result, nodes=nodes)))
    assert blamed(report) == [{"sum"}]
    assert report.culprits[0].layer.verdict is Verdict.WIRING


def test_a_lost_output_is_a_problem():
    conversion = inspector.convert(residual_net(), "caffe")
    report = inspector.compare(replace(conversion, result=replace(conversion.result, outputs=("logits",))))
    assert "The result lacks the output 'scores'." in report.problems


def test_a_wrongly_folded_constant_is_caught():
    graph = model([node("Sqrt", "k", "root"), node("Mul", "x root", "y")], {"x": (1, 4)}, weights={"k": 9.0})
    assert verify(graph).ok
    wrong = replace(graph.tensors["root"], data=Held(np.array(4, np.float32)))
    assert blamed(verify(replace(graph, tensors={**graph.tensors, "root": wrong}, basis=None))) == [{"root"}]


def test_an_expansion_is_held_to_the_op_itself():
    body = [node("Tanh", "u", "t"), node("Add", "t u", "v")]
    source = proto([helper.make_node("Block", ["x"], ["y"], "call", domain="own")], {"x": (1, 4)})
    source.functions.append(helper.make_function("own", "Block", ["u"], ["v"], body, source.opset_import))
    source.opset_import.append(helper.make_opsetid("own", 1))
    conversion = inspector.convert(source, "caffe")
    assert inspector.compare(conversion).ok
    nodes = tuple(replace(op, inputs=("x", "x")) if op.op == "Add" else op for op in conversion.prepared.nodes)
    report = inspector.compare(replace(conversion, prepared=replace(conversion.prepared, nodes=nodes)))
    assert report.culprits[0].layer.op == "Block"


POOLED = """input: "data" input_shape { dim: 1 dim: 2 dim: 12 dim: 12 }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }"""


def test_free_axes_are_verified_at_a_second_size():
    rules = inspector.Registry()

    @rules.rule("Pooling", to="onnx")
    def rounding_down(node, b):
        return b.op("MaxPool", b.inputs(node), kernel_shape=[2, 2], strides=[2, 2])

    free = caffe.parse(POOLED, shapes={"data": ("N", 2, "H", "W")})
    assert verify(caffe.parse(POOLED), rules=rules, to="onnx").ok
    assert verify(free, to="onnx").ok
    report = verify(free, normal(1, 2, 12, 12), rules=rules, to="onnx")
    assert report.culprits[0].layer.verdict is Verdict.SHAPE


def test_long_free_axes_are_verified_at_a_larger_size_and_in_another_batch():
    relu = 'layer { name: "y" type: "ReLU" bottom: "x" top: "y" }'
    text = f'input: "x" input_shape {{ dim: 1 dim: 1 dim: 256 dim: 256 }} {relu}'
    graph = caffe.parse(text, shapes={"x": ("N", 1, "H", "W")})

    def cut_at(axis, end):
        rules = inspector.Registry()

        @rules.rule("ReLU", to="onnx")
        def cutting(node, b):
            return b.op("Slice", [b.op("Relu", b.inputs(node)), [0], [end], [axis]])

        return verify(graph, rules=rules, to="onnx")

    assert cut_at(2, 10**6).ok
    for axis, end in ((0, 1), (2, 256), (3, 256)):
        assert blamed(cut_at(axis, end)) == [{"y"}]


def test_a_model_that_gives_other_values_as_a_whole_is_caught():
    class Clobbering(Interpreter):
        optimises = True

        def open(self, graph, tensors=None):
            session, is_whole = super().open(graph, tensors), len(graph.nodes) > 5
            return lambda inputs: ((name, values + is_whole) for name, values in session(inputs))

    report = inspector.compare(inspector.convert(residual_net(), "caffe"), runtimes=(None, Clobbering()))
    assert report.culprits
    assert all(len(culprit.b) == 6 and culprit.clues[0].kind == "together" for culprit in report.culprits)


def test_a_long_running_sum_may_round_more():
    verify(model([node("CumSum", "x axis", "y")], {"x": (1, 1_000_000)}, weights={"axis": 1})).assert_ok()


@pytest.mark.caffe
def test_a_long_sum_in_real_caffe_is_excused_at_the_outputs_too():
    nodes = [node("Add", "x blank", "scores"), node("Softmax", "scores", "y", axis=2)]
    graph = model(nodes, {"x": (1, 12, 20_000)}, weights={"blank": 17.0 * (np.arange(20_000) == 0)})
    verify(graph).assert_ok()


def test_a_detector_verifies():
    verify(examples.detector(), to="onnx").assert_ok()


@pytest.mark.caffe
def test_real_caffe_is_the_judge_where_there_is_one():
    assert "Caffe 1.0" in verify(residual_net()).runtimes[1]


@pytest.mark.parametrize(
    ("source", "op", "case"),
    [
        ("onnx", "DFT", "DFT"),
        ("onnx", "STFT", "STFT"),
        ("onnx", "ReduceLogSum", "data=1x4x5x6-range"),
        ("onnx", "Flatten", "uint64"),
        ("caffe", "LSTMUnit", "LSTMUnit"),
        ("caffe", "Proposal", "roi_scores=True-dialect=opencv"),
    ],
)
def test_right_conversions_that_seeded_inputs_could_hold_back(source, op, case):
    graph = next(x for entry in entries_of(op, source) for x in entry.grid if case in repr(x)).graph
    inspector.compare(inspector.convert(graph, "caffe" if source == "onnx" else "onnx")).assert_ok()


def test_a_loud_signal_does_not_hide_a_fault_in_the_spectrum_of_a_quiet_one():
    x = normal(2, 32, 1) * np.float32([1000, 1])[:, None, None]
    gains = [np.float32([1, gain])[:, None, None] for gain in (1, 1.001)]
    a, b = (model([node("Mul", "x k", "m"), node("DFT", "m", "y")], {"x": x.shape}, weights={"k": k}) for k in gains)
    want, got = (inspector.run(graph, x)["y"] for graph in (a, b))
    judge = Judge(Runner(a, inspector.runtimes.get("onnxruntime")), a.nodes[1:], {"m": x})
    assert not judge.check("y", want, got).ok
