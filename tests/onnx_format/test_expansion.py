from dataclasses import replace

import numpy as np
import onnx
import pytest

from inspector.formats.onnx import bodies, expand, is_expandable, node_text, read, to_proto
from tests.onnx_format.models import assert_agrees, function, judged, normal, parse

INPUTS = {"x": normal(3, 4)}

CALLS = (
    "g (float[3,4] x) => (y) { [call] y = local.Outer <slope = 0.3> (x) }"
    + function("Outer <slope> (a) => (b) { t = local.Inner <alpha: float = @slope> (a)  b = local.Inner(t) }")
    + function(
        "Inner <alpha: float = 0.5> (a, low) => (b) { t = LeakyRelu <alpha: float = @alpha> (a)  b = Clip(t, low) }"
    )
)
BRANCHES = """g (float[3,4] x) => (y, z) <int64 twelve = {12}> {
    size = Size(x)
    c = Equal(size, twelve)
    y, z = If(c) <then_branch = yes () => (a, b) <float k = {2}> { t = Mul(x, k)  a = Transpose(t)  b = Identity(x) },
                  else_branch = no () => (a, b) { a = Neg(x)  b = Abs(x) }>
}"""
BRANCH_IN_FUNCTION = "g (float[3,4] x) => (y) { t = Relu(x)  y = local.F(t) }" + function("""F (a) => (b) {
    s = ReduceSum <keepdims = 0> (a)
    c = Cast <to = 9> (s)
    b = If(c) <then_branch = yes () => (t) { t = Neg(a) }, else_branch = no () => (t) { t = Abs(a) }>
}""")
FOR = """g (float[3,4] x) => (y, all) <int64 turns = {3}> {
    y, all = Loop(turns, "", x) <body = b (int64 i, bool go, float[?,4] v) => (bool on, float[?,4] w, float[3,4] each) {
        on = Identity(go)  w = Concat <axis = 0> (v, x)  f = Cast <to = 1> (i)  each = Mul(x, f) }>
}"""
WHILE = """g (float[3,4] x) => (y) <bool yes = {1}, int64 two = {2}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[3,4] v) => (bool on, float[3,4] w) {
        on = Less(i, two)  w = Add(v, x) }>
}"""
SCAN = """g (float[3,4] x) => (y, all) <float[3] zeros = {0, 0, 0}> {
    y, all = Scan(zeros, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [1], body = b (float[3] s, float[3] item) => (float[3] t, float[3] u) {
        t = Add(s, item)  u = Neg(t) }>
}"""
DEFINED = """g (float[3,4] x) => (y) <float[4] gain = {1, 2, 3, 4}> {
    n, "", spread = LayerNormalization(x, gain)
    h = HardSwish(n)
    y = Selu(h)
}"""


def inlined(graph, every_op):
    """The graph with all that can be expanded replaced, as a conversion does it."""
    nodes, tensors, waiting = [], dict(graph.tensors), [(graph, node) for node in reversed(graph.nodes)]
    while waiting:
        owner, node = waiting.pop()
        if body := expand(owner, node) if every_op or is_expandable(owner, node) else None:
            assert body.outputs == node.writes
            assert tensors.keys() & body.producers.keys() == set(node.writes)
            tensors |= body.tensors
            waiting += [(body, inner) for inner in reversed(body.nodes)]
        else:
            nodes.append(node)
    assert len({node.name for node in nodes}) == len(nodes)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


@pytest.mark.parametrize(
    ("text", "gone"),
    [
        (CALLS, "Inner"),
        (BRANCHES, "If"),
        (BRANCH_IN_FUNCTION, "F"),
        (FOR, "Loop"),
        (WHILE, "Loop"),
        (SCAN, "Scan"),
        (DEFINED, "LayerNormalization"),
    ],
    ids=["calls", "if", "if in a function", "for", "while", "scan", "defined by ONNX"],
)
def test_expansion_computes_the_same(text, gone):
    model = parse(text)
    graph, want = read(model), judged(model, INPUTS)
    assert_agrees(graph, want)
    flat = inlined(graph, every_op=text is DEFINED)
    assert gone not in {node.op for node in flat.nodes}
    onnx.checker.check_model(proto := to_proto(flat))
    got = judged(proto, INPUTS)
    assert_agrees(flat, got)
    for name in graph.outputs:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-5, atol=1e-6)


def test_new_names_avoid_those_of_the_model():
    text = 'g (float[3,4] x) => (y) { "a/t" = Relu(x)  [a] h = local.F("a/t")  ["a#1"] y = local.F(h) }'
    flat = inlined(read(parse(text + function("F (a) => (b) { t = Neg(a)  b = Exp(t) }"))), every_op=False)
    assert len(flat.producers) == 5


def test_what_depends_on_the_data_is_not_expanded():
    graph = read(parse(FOR.replace("(float[3,4] x)", "(float[3,4] x, int64 n)").replace("Loop(turns", "Loop(n")))
    assert not is_expandable(graph, graph.nodes[0])
    assert expand(graph, graph.nodes[0]) is None
    assert [graph.tensors[name].shape for name in graph.outputs] == [(None, 4), (None, 3, 4)]

    graph = read(parse(BRANCHES), shapes={"x": ("N", 4)})
    assert not is_expandable(graph, graph.nodes[-1])
    assert [graph.tensors[name].shape for name in graph.outputs] == [(None, None), ("N", 4)]


def test_a_long_loop_has_shapes_but_stays_a_loop():
    graph = read(parse(FOR.replace("{3}", "{100000}")))
    assert not is_expandable(graph, graph.nodes[0])
    assert graph.tensors["all"].shape == (100000, 3, 4)


def test_bodies_have_shapes():
    graph = read(parse(BRANCHES))
    inside = bodies(graph, graph.nodes[-1])
    assert graph.nodes[-1].captures == inside["then_branch"].inputs == ("x",)
    assert [body.tensors["a"].shape for body in inside.values()] == [(4, 3), (3, 4)]
    assert "a = Transpose (t)" in node_text(graph, graph.nodes[-1])

    graph = read(parse(CALLS))
    outer = bodies(graph, graph.nodes[0])["Outer"]
    inner = bodies(outer, outer.nodes[0])["Inner"]
    assert inner.nodes[0].attrs["alpha"] == pytest.approx(0.3)
    assert inner.tensors["b"].shape == (3, 4)

    graph = read(parse(SCAN))
    assert bodies(graph, graph.nodes[0])["body"].tensors["u"].shape == (3,)
