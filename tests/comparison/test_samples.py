"""The samples that a comparison makes up, the branches that they take, and probes for single ops."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import inspector
from inspector import runtimes
from inspector.comparison import check
from inspector.comparison.execute.branches import all_bodies, bodies_run
from inspector.comparison.execute.probing import probes
from inspector.comparison.execute.runner import Runner
from inspector.comparison.execute.samples import samples_for
from inspector.runtimes.inputs import seeded_inputs
from tests.comparison.models import model, node, normal

RELU = [node("Relu", "x", "y")]


def test_samples_vary_in_magnitude_size_and_batch():
    samples = samples_for(model(RELU, {"x": ("N", 3, "H", "W")}), None, 0)
    arrays = [sample.arrays["x"] for sample in samples]
    assert {float(f"{x.std():.0e}") for x in arrays} == {0, 0.001, 1, 30}
    assert {x.shape[0] for x in arrays} == {1, 2} and {x.shape[2] % 2 for x in arrays} == {0, 1}
    assert len(samples) == 6 and samples[0].is_plain


def test_sizes_suit_both_models_and_given_inputs_are_judged_in_full():
    free, fixed = model(RELU, {"x": ("N", 3, "H", "W")}), model(RELU, {"x": ("N", 9, 7, 3)})
    assert {sample.arrays["x"].shape[1:] for sample in samples_for(free, None, 0, fixed)} == {(3, 9, 7)}
    given, *others = samples_for(free, normal(1, 3, 4, 4), 0)
    assert others and not (given.ignores_nan or given.ignores_overflow)


DOMAINS = {
    "gamma": [node("Div", "x k", "d"), node("Pow", "d g", "y")],
    "normalised log": [node("Sub", "x k", "s"), node("Mul", "s g", "m"), node("Log", "m", "y")],
    "negated root": [node("Sub", "g x", "s"), node("Sqrt", "s", "y")],
    "pooled angle": [node("Mul", "x k", "m"), node("MaxPool", "m", "p", kernel_shape=[2]), node("Acos", "p", "y")],
}


@pytest.mark.parametrize("nodes", DOMAINS.values(), ids=DOMAINS)
def test_seeded_inputs_stay_in_the_domains_of_later_ops(nodes):
    graph = model(nodes, {"x": (1, 2, 50)}, weights={"k": 255.0, "g": 2.2})
    y = inspector.run(graph, seeded_inputs(graph))["y"]
    assert np.isfinite(y).all() and y.std() > 0


def test_seeded_pixels_fit_their_cast_and_thresholds_are_fractions():
    graph = model([node("Mul", "x k", "m"), node("Cast", "m", "y", to=2)], {"x": (500,)}, weights={"k": 255.0})
    x = seeded_inputs(graph)["x"]
    assert 0 <= x.min() < 0.1 and 0.9 < x.max() <= 1
    inputs = {"boxes": (1, 6, 4), "scores": (1, 1, 6), "p": (1,), "q": (1,)}
    graph = model([node("NonMaxSuppression", "boxes scores most p q", "y")], inputs, weights={"most": [3]})
    assert all(0 < sample.arrays[name] < 1 for sample in samples_for(graph, None, 0) for name in "pq")


def test_integers_span_what_the_model_can_take():
    nodes = [
        node("Add", "ids two", "shifted"),
        node("Gather", "table shifted", "rows"),
        node("Mul", "keys two", "doubled"),
        node("Mul", "sides two", "shape"),
        node("ConstantOfShape", "shape", "zeros"),
    ]
    inputs = {"ids": ((8,), np.int64), "keys": ((64,), np.int64), "sides": ((3,), np.int64)}
    graph = model(nodes, inputs, ["rows", "doubled", "zeros"], {"table": normal(1000, 2), "two": 2})
    seen = {name: np.concatenate([s.arrays[name] for s in samples_for(graph, None, 0)]) for name in inputs}
    assert (seen["ids"].min(), seen["ids"].max()) == (-2, 997)
    assert seen["keys"].min() < -1000 and seen["keys"].max() > 1000
    assert seen["sides"].min() > 0 and seen["sides"].max() < 10


def body(*nodes, inputs=(), outputs=None):
    ends = outputs or [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
    return helper.make_graph(nodes, "body", inputs, ends)


def branch(condition, output, then=None):
    then = then or body(node("Relu", "x", output + "_then"))
    return node("If", condition, output, then_branch=then, else_branch=body(node("Neg", "x", output + "_else")))


FLAG, COUNT = ((), np.bool_), ((), np.int64)
CONDITIONS = {
    "a flag": ([branch("c", "y")], {"c": FLAG}),
    "two flags": ([node("Or", "p q", "c"), branch("c", "y")], {"p": FLAG, "q": FLAG}),
    "a switch": ([node("Equal", "rate n", "c"), branch("c", "y")], {"rate": COUNT}),
    "a value": ([node("ReduceMax", "x", "m", keepdims=0), node("Greater", "m k", "c"), branch("c", "y")], {}),
    "a size": ([node("Shape", "x", "s", start=1), node("Greater", "s n", "c"), branch("c", "y")], {}),
    "nested": ([branch("p", "y", body(branch("q", "inner")))], {"p": FLAG, "q": FLAG}),
}


@pytest.mark.parametrize(("nodes", "inputs"), CONDITIONS.values(), ids=CONDITIONS)
def test_samples_take_every_branch(nodes, inputs):
    graph = model(nodes, {"x": (1, "L")} | inputs, weights={"k": 100.0, "n": 700})
    plain = [sample.arrays for sample in samples_for(graph, None, 0) if sample.is_plain]
    results = [(arrays["x"], inspector.run(graph, arrays)["y"]) for arrays in plain]
    assert {np.array_equal(y, -x) for x, y in results} == {True, False}
    assert len(plain) == len(all_bodies(graph, graph.nodes[-1])) // 2 + 1


@pytest.mark.parametrize(
    ("trips", "ran"), [(0, []), (2, ["body", "else_branch"]), (4, ["body", "else_branch", "then_branch"])]
)
def test_the_bodies_that_ran_are_known_inside_a_loop(trips, ran):
    info = helper.make_tensor_value_info
    loop = body(
        node("Identity", "go", "again"),
        node("Greater", "i two", "late"),
        branch("late", "item"),
        inputs=[info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, [])],
        outputs=[info("again", TensorProto.BOOL, []), info("item", TensorProto.FLOAT, [2])],
    )
    nodes = [node("Constant", "", "two", value_int=2), node("Loop", "n c", "y", body=loop)]
    graph = model(nodes, {"x": (2,), "n": COUNT, "c": FLAG})
    feeds = {"x": normal(2), "n": np.array(trips), "c": np.array(True)}
    paths = bodies_run(Runner(graph, runtimes.default(graph)), graph.nodes[-1], feeds)
    assert sorted(path[-1][1] for path in paths) == ran
    assert paths <= set(bodies := all_bodies(graph, graph.nodes[-1])) and len(bodies) == 3


POOL = {"kernel_shape": [4], "strides": [4]}
ALIKE = {
    "Relu6": (node("Relu", "x", "y"), node("Clip", "x zero six", "y")),
    "a far clip": (node("Relu", "x", "y"), node("Clip", "x zero far", "y")),
    "epsilon": tuple(node("LayerNormalization", "x one", "y", epsilon=epsilon) for epsilon in (1e-9, 1e-12)),
    "ceil_mode": tuple(node("MaxPool", "x", "y", ceil_mode=mode, **POOL) for mode in (0, 1)),
    "the batch": (node("ReduceMean", "x last", "y"), node("ReduceMean", "x ends", "y")),
    "or equal": (node("Less", "x six", "y"), node("LessOrEqual", "x six", "y")),
}


@pytest.mark.parametrize("pair", ALIKE.values(), ids=ALIKE)
def test_a_probe_tells_apart_ops_that_agree_on_usual_inputs(pair):
    weights = {"zero": 0.0, "six": 6.0, "far": 1e8, "one": [1.0], "last": [2], "ends": [0, 2]}
    a, b = (model([op], {"x": ("N", 2, "L")}, weights=weights) for op in pair)

    def agree(feeds):
        return check(*(inspector.run(graph, feeds)["y"] for graph in (a, b))).ok

    assert agree(feeds := {"x": normal(1, 2, 8)})
    assert not all(agree(probe) for _, probe in probes(a, a.nodes, feeds, (b, b.nodes)))


def test_probes_leave_indices_alone():
    graph = model([node("Gather", "x i", "y")], {"x": (5, 2), "i": ((3,), np.int64)})
    found = [probe["i"].tolist() for _, probe in probes(graph, graph.nodes, {"x": normal(5, 2), "i": np.arange(3)})]
    assert found and all(indices == [0, 1, 2] for indices in found)
