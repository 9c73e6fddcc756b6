"""Hard cases for pairing by values. Each needs one heuristic that the other tests can do without."""

from dataclasses import replace

import numpy as np
import pytest

import inspector
from benchmarks import planting
from inspector import examples
from inspector.comparison.align.by_values import Pairing
from inspector.comparison.execute.runner import Runner
from tests.comparison.models import blamed, model, node, normal

WEIGHTS = {name: normal(6, 6, seed=seed, scale=0.4) for seed, name in enumerate(("u", "v", "w", "other"))}
WEIGHTS |= {"bias": normal(6, scale=0.02), "tiny": 1e-8, "one": 1.0, "two": 2.0, "zero": 0.0}
WEIGHTS |= {"near": WEIGHTS["u"] + normal(6, 6, seed=9, scale=0.02), "narrow": normal(6, 4), "epsilon": 3e-6}
WEIGHTS |= {"far": 1e3, "rows": [0, 99], "fold": [2, 2, 6], "unfold": [4, 6], "small": 1e-3}
WEIGHTS |= {"bias": normal(6, scale=0.1), "near": WEIGHTS["u"] * 1.01, "cube": [2, 3, 4], "margin": [0, 1, 0, 1]}
WEIGHTS |= {
    "wide": normal(8, 6),
    "wrong": normal(8, 6, seed=1),
    "square": normal(4, 4),
    "first": 0,
    "square2": normal(4, 4, seed=1),
    "turned": normal(6, 4)[::-1],
    "second": 1,
}


def net(steps, batch=4):
    """Each step is an op, its operands and its result."""
    nodes = [node(op, " ".join(names[:-1]), names[-1]) for op, *names in map(str.split, steps.split("; "))]
    return model(nodes, {"x": (batch, 6)}, weights=WEIGHTS)


def compared(a, b, rename=planting.renamed):
    """The last op of B is one more than A has, so that the two never have one wiring."""
    return inspector.compare(net(a), rename(net(f"{b}; Identity y copy")), normal(4, 6))


CASES = {
    "an activation is missing before a faulty op": (
        "MatMul x u a; Relu a b; MatMul b v c; Tanh c y",
        "MatMul x u a; MatMul a other c; Tanh c y",
        [{"b"}, {"c"}],
    ),
    "a step function hides a fault": (
        "Add x small a; Sign a y",
        "Add x epsilon a; Sign a y",
        [{"a"}],
    ),
    "a tiny factor hides another op": (
        "Tanh x a; MatMul a u b; Mul b tiny c; Add x c y",
        "Sigmoid x a; Neg a n; MatMul n u b; Mul b tiny c; Add x c y",
        [{"a"}],
    ),
    "a result has another shape": (
        "MatMul x u a; Tanh a b; Softmax b y",
        "MatMul x narrow a; Tanh a b; Softmax b y",
        [{"a"}],
    ),
    "another op touches a faulty one": (
        "Cos x a; MatMul a u b; Tanh b y",
        "Neg x a; MatMul a other b; Tanh b y",
        [{"a"}, {"b"}],
    ),
    "a bias is split off a faulty op": (
        "Gemm x u bias a; Gemm a v bias b; Tanh b y",
        "MatMul x near m; Add m bias a; Gemm a other bias b; Tanh b y",
        [{"a"}, {"b"}],
    ),
    "a faulty op is followed by a reshape on one side": (
        "MatMul x u a; Reshape a fold f; MatMul f v b; Reshape b unfold y",
        "MatMul x other a; MatMul a other y",
        [{"a"}, {"b"}],
    ),
    "a branch is all zero, as another is": (
        "Tanh x t; Mul t zero z; Add z x a; Sigmoid a s; Mul s one b; Add b x y",
        "Sigmoid x s; Mul s zero b; Add b x y",
        [{"b", "y"}],
    ),
    "a faulty op is followed by a transpose on one side": (
        "MatMul x narrow a; Transpose a t; MatMul t square b; Tanh b y",
        "MatMul x turned a; MatMul a square2 b; Tanh b y",
        [{"a"}, {"b"}],
    ),
    "a Pad is fused into a faulty op": (
        "Pad x margin p; MatMul p wide a; MatMul a u b; Tanh b y",
        "MatMul x v a; MatMul a other b; Tanh b y",
        [{"p", "a"}, {"b"}],
    ),
    "a wrong guess gives the zeros that a later tensor holds": (
        "Neg x n; Exp n e; Neg e m; Relu m z; Add z e y",
        "Abs x n; Exp n e; Neg e m; Relu m z; Add z e y",
        [{"n"}],
    ),
    "several ops without weights confirm a guess": (
        "Tanh x a; Sin a b; Sin b c; Sin c d; Sin d y",
        "Cos x a; Sin a b; Sin b c; Sin c d; Sin d y",
        [{"a"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_ops_at_fault_are_named(case):
    a, b, culprits = CASES[case]
    assert blamed(compared(a, b)) == culprits


def test_of_two_nearly_equal_tensors_the_nearer_is_the_partner():
    report = compared(
        "Gemm x u bias a; Add a epsilon b; Tanh b y", "MatMul x u m; Sum m bias epsilon b; Tanh b y", lambda g: g
    )
    assert ("b", "b") in {(layer.tensor_a, layer.tensor_b) for layer in report.layers}


def test_a_sequence_pairs_by_its_op():
    steps = "SplitToSequence x parts; SequenceAt parts first a; SequenceAt parts second b; Sub a b y"
    assert [layer.a for layer in compared(steps, steps).layers[:3]] == [("parts",), ("a",), ("b",)]


def test_a_transpose_that_gives_another_shape_is_the_culprit():
    def turned(order):
        nodes = [node("Reshape", "x cube", "a"), node("Transpose", "a", "t", perm=order)]
        return model(
            [*nodes, node("Softmax", "t", "s"), node("Flatten", "s", "y", axis=0)], {"x": (4, 6)}, None, WEIGHTS
        )

    assert blamed(inspector.compare(turned([0, 2, 1]), planting.renamed(turned([1, 0, 2])))) == [{"t"}]


def test_detections_in_another_order_pair():
    caffe = examples.detector()
    copy = planting.renamed(inspector.convert(caffe, "onnx").result)
    inspector.compare(caffe, copy, np.zeros(caffe.tensors[caffe.inputs[0]].shape, np.float32)).assert_ok()


def test_reading_a_shape_late_does_not_run_earlier_ops_again(monkeypatch):
    steps = "Tanh x a; Sin a b; Cos b c; Neg c d; Exp d e; Shape b size; Reshape e size f; Abs f y"
    ran, pair, run = [], Pairing.run, Runner.run

    def counting(self):
        with monkeypatch.context() as patch:
            patch.setattr(Runner, "run", lambda runner, nodes, *rest: ran.extend(nodes) or run(runner, nodes, *rest))
            pair(self)

    monkeypatch.setattr(Pairing, "run", counting)
    a, b = net(steps, "batch"), planting.renamed(net(f"{steps}; Identity y copy", "batch"))
    assert inspector.compare(a, b, normal(4, 6)).ok
    assert ran.count(b.nodes[1]) == 1


def test_op_names_pair_what_nothing_else_can():
    def keeping_op_names(graph):
        copy = planting.renamed(graph)
        return replace(
            copy, nodes=tuple(replace(new, name=old.name) for old, new in zip(graph.nodes, copy.nodes, strict=True))
        )

    a, b = "MatMul x u p; MatMul x v q; Sub p q y", "MatMul x near q; MatMul x w p; Sub p q y"
    for rename in (keeping_op_names, lambda graph: graph):
        assert [(c.a, c.b) for c in compared(a, b, rename).culprits] == [(("p",), ("p",)), (("q",), ("q",))]


def test_a_name_in_another_place_is_not_trusted():
    a = "MatMul x u p; Tanh p t; MatMul t v q; Tanh q s; MatMul s w y"
    b = "MatMul x other q; Tanh q t; MatMul t v p; Tanh p s; MatMul s w y"
    assert [(c.a, c.b) for c in compared(a, b, lambda graph: graph).culprits] == [(("p",), ("q",))]


def test_a_name_pairs_results_of_unlike_ops_between_two_faults():
    a, b = "Cos x a; MatMul a u b; Tanh b y", "Neg x n; Exp n a; MatMul a other b; Tanh b y"
    assert [(c.a, c.b) for c in compared(a, b, lambda graph: graph).culprits] == [
        (("a",), ("n", "a")),
        (("b",), ("b",)),
    ]
