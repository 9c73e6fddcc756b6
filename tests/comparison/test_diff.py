"""What differs between two models with no run: in `diff`, in a culprit's clues, and inside subgraphs and functions."""

import json
import random

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import inspector
from inspector.comparison.align.by_structure import op_by_op
from inspector.comparison.diagnose.static import static_differences
from inspector.comparison.segments import Link, Segment
from tests.comparison.models import WEIGHTS, model, node, normal, proto, residual_net


def parsed(body, opset=17, outputs="float[3, 3, 3] y", more=""):
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]> g (float[3, 3, 3] x) => ({outputs})'
    return inspector.load(onnx.parser.parse_model(f"{header} {{ {body} }} {more}"))


def function(body, name="F"):
    return f'<domain: "own", opset_import: ["" : 17, "own" : 1]> {name} (a) => (b) {{ {body} }}'


def nested(slope=0.1, source="s", last="Neg", name="s"):
    """An If inside a Loop, whose else branch reads a tensor of the main graph."""
    return parsed(
        f"""n = Constant <value = int64 {{2}}> () r = Abs (x) go = Constant <value = bool {{1}}> ()
        [loop] y = Loop (n, go, x) <
            body = inner (int64 i, bool c, float[3, 3, 3] {name}) => (bool d, float[3, 3, 3] t) {{
            d = Identity (c) later = Cast <to = 9> (i)
            [choose] t = If (later) <
                then_branch = yes () => (float[3, 3, 3] u) {{ [leaky] u = LeakyRelu <alpha = {slope}> ({name}) }},
                else_branch = no () => (float[3, 3, 3] w) {{ [add] v = Sub (r, {source}) [last] w = {last} (v) }}>
        }}>"""
    )


TWO = "float[3, 3, 3] y, float[3, 3, 3] z"
CHANGES = {
    "function body": (
        [parsed("y = own.F (x)", more=function(f"[inner] b = {op} (a)")) for op in ("Relu", "Abs")],
        "In the op 'inner' (Relu), in the function F that 'F_0' calls: The op is Relu in A and Abs in B.",
    ),
    "function in a function": (
        [
            parsed("y = own.F (x)", more=function("b = own.G (a)") + function(f"b = Elu <alpha = {x}> (a)", "G"))
            for x in (1.0, 2.0)
        ],
        "in the function G that 'G_0' calls, in the function F that 'F_0' calls: The attribute alpha is 1 in A",
    ),
    "further operand": ([parsed(f"y = Sum ({x})") for x in ("x, x", "x, x, x")], "operands is 2 in A and 3 in B"),
    "repeated operand": (
        [parsed(f"n = Neg (x) y = Sum (x, n, {name})") for name in "xn"],
        "It reads 'x' in A, and in B what A calls 'n'",
    ),
    "swapped outputs": (
        [parsed(f"[r] {p} = Relu (x) [n] {q} = Neg (x)", outputs=TWO) for p, q in ("yz", "zy")],
        "y (output): In B it is what A calls 'z'",
    ),
    "order of outputs": (
        [parsed("y = Relu (x) z = Neg (x)", outputs=x) for x in (TWO, "float[3, 3, 3] z, float[3, 3, 3] y")],
        "position 1 in A and 0 in B",
    ),
    "bias of another shape": (
        [parsed(f"k = Constant <value = float[{x}] {{1, 2, 3}}> () y = Add (x, k)") for x in ("3, 1, 1", "3")],
        "3×1×1 in A and 3 in B",
    ),
    "constant on the other side": (
        [parsed(f"k = Constant <value = float {{2}}> () y = Div ({x})") for x in ("x, k", "k, x")],
        "B has the operands in other positions",
    ),
    "constant output": (
        [parsed(f"y = Constant <value = float[1] {{{x}}}> ()", outputs="float[1] y") for x in (1, 2)],
        "is 1 in A and 2 in B",
    ),
    "opset": ([parsed("y = Softmax <axis = 1> (x)", opset) for opset in (11, 13)], "as before opset 13"),
    "nested attribute": (
        [nested(), nested(slope=0.3)],
        "In the op 'leaky' (LeakyRelu), in the then_branch of 'choose', in the body of 'loop': The attribute alpha",
    ),
    "nested op": ([nested(), nested(last="Exp")], "in the else_branch of 'choose', in the body of 'loop': The op is"),
    "nested wiring": ([nested(), nested(source="x")], "In the op 'add' (Sub)"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_diff_says_what_changed(change):
    (a, b), words = CHANGES[change]
    assert words in inspector.diff(a, b).summary()
    assert not inspector.diff(b, a).ok
    assert inspector.diff(a, a).ok


def test_other_words_for_the_same_model_are_no_change():
    assert inspector.diff(nested(), nested(name="state", source="state")).ok
    assert inspector.diff(*(parsed("y = Softmax <axis = 2> (x)", opset) for opset in (11, 13))).ok
    assert inspector.diff(*(parsed(f"y = own.{f} (x)", more=function("b = Relu (a)", f)) for f in "FG")).ok
    assert inspector.diff(
        *(parsed(f"k = Constant <value = float {{2}}> () y = Mul ({x})") for x in ("x, k", "k, x"))
    ).ok


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["w2", "b2"])
def test_rounded_weights_are_called_that(name, dtype):
    (change,) = inspector.diff(residual_net(), residual_net({name: WEIGHTS[name].astype(dtype).astype("f")})).changes
    assert change.details[0].endswith(f"are A's rounded to {np.dtype(dtype)}.")


def test_quantized_weights_are_told_by_their_type():
    table = normal(8, 4)
    a, b = (
        model([node("Gather", "table x", "y")], {"x": ((2,), np.int64)}, weights={"table": values})
        for values in (table, (table * 40).astype(np.int8))
    )
    assert "The weights data are float32 in A and int8 in B." in inspector.diff(a, b).summary()


def test_weights_that_barely_differ_are_not_called_permuted():
    (change,) = inspector.diff(
        residual_net(), residual_net({"w2": WEIGHTS["w2"] + normal(6, 6, 3, 3, seed=1) * 1e-7})
    ).changes
    assert "values, by up to" in change.details[0]


def test_a_culprit_names_the_op_inside_as_data():
    report = inspector.compare(nested(), nested(0.3))
    clue = json.loads(report.to_json())["culprits"][0]["clues"][0]
    assert (clue["kind"], clue["name"], clue["node"]) == ("attribute", "alpha", "loop/body/choose/then_branch/leaky")
    assert (clue["a"], clue["b"]) == pytest.approx((0.1, 0.3))


def test_static_differences_leave_out_folded_ops_and_large_weights():
    def listed(a, b, **options):
        segments = op_by_op(a, b, [Link("x", "x")]) or [Segment(a.nodes, b.nodes, (Link("x", "x"),), (), (), ())]
        return [clue.text for segment in segments for clue in static_differences(a, b, segment, **options)]

    def net(*nodes, **weights):
        return model(list(nodes), {"x": (1, 3, 12, 12)}, weights=WEIGHTS | weights)

    low, high = (net(node("Clip", "x low high", "y"), low=0.0, high=high) for high in (6.0, 600.0))
    assert listed(low, high) == ["The constant max is 6 in A and 600 in B."]
    assert listed(net(node("Relu", "x", "y")), low) == ["The op is Relu in A and Clip in B."]
    conv, norm = node("Conv", "x w1 b1", "c"), node("BatchNormalization", "c gain shift mean variance", "y")
    assert listed(net(conv, norm), net(conv, w1=WEIGHTS["w1"] * 2)) == []
    assert listed(net(conv, node("Relu", "c", "y")), net(conv)) == ["B lacks the op Relu."]
    spoilt = residual_net({"w4": WEIGHTS["w4"] * 2})
    assert listed(residual_net(), spoilt) == []
    assert len(listed(residual_net(), spoilt, weights=True)) == 1


KINDS = {"Relu": 1, "Tanh": 1, "Elu": 1, "Softmax": 1, "Transpose": 1, "Sub": 2, "MatMul": 2, "Max": 2, "Sum": 3}
SETTINGS = {"Elu": ("alpha", [0.5, 2.0]), "Softmax": ("axis", [0, 1]), "Transpose": ("perm", [[0, 2, 1], [1, 0, 2]])}


def random_op(chance, names, result):
    op = chance.choice(list(KINDS))
    operands = [chance.choice(names), *(chance.choice([*names, "j", "k"]) for _ in range(KINDS[op] - 1))]
    settings = {SETTINGS[op][0]: chance.choice(SETTINGS[op][1])} if op in SETTINGS else {}
    return node(op, " ".join(operands), result, **settings)


def random_model(seed):
    """Twelve ops. Four of them are in the branch of an If, where they read tensors from around it."""
    chance, names, nodes = random.Random(seed), ["x"], []
    for number in range(12):
        nodes.append(random_op(chance, names[-4:], f"v{number}"))
        names.append(f"v{number}")
    then, other = (
        onnx.helper.make_graph(ops, "branch", [], [onnx.helper.make_tensor_value_info(ops[-1].name, 1, None)])
        for ops in (nodes[8:], [node("Neg", "x", "minus")])
    )
    nodes[8:] = [node("If", "flag", "y", then_branch=then, else_branch=other)]
    inputs = {"x": (3, 3, 3), "flag": ((), np.bool_)}
    result = proto(nodes, inputs, ["y", "v7", "v6"], opset=13)
    result.graph.initializer.extend(onnx.numpy_helper.from_array(normal(3, 3, seed=ord(x)), x) for x in "jk")
    del result.graph.value_info[:]
    return result


def mutate(source, chance):
    copy = onnx.ModelProto.FromString(source.SerializeToString())
    graph = copy.graph
    ops = [*graph.node[:-1], *next(a.g for a in graph.node[-1].attribute if a.name == "then_branch").node]
    number = chance.randrange(len(ops))
    op, earlier = ops[number], ["x", *(other.name for other in ops[:number])]
    match chance.randrange(8):
        case 0 | 1:
            op.CopyFrom(random_op(chance, list(op.input[:1]), op.name))
        case 2:
            op.input[chance.randrange(len(op.input))] = chance.choice(earlier)
        case 3:
            op.input[:] = [*op.input, chance.choice(earlier)] if op.op_type in ("Sum", "Max") else op.input[::-1]
        case 4:
            graph.initializer[0].dims[:] = [3, 1, 3] if "MatMul" not in str(graph) else [1, 3, 3]
        case 5:
            graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(normal(3, 3), "k"))
        case 6:
            copy.opset_import[0].version = 12
        case 7:
            graph.output[1].name, graph.output[2].name = "v6", chance.choice(["v7", "v5"])
    return copy


def test_diff_sees_every_mutation_that_onnxruntime_can_tell():
    def results(source):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(source.SerializeToString(), options)
        return session.run(None, {"x": normal(3, 3, 3), "flag": np.array(True)})

    told = 0
    for seed in range(120):
        source = random_model(seed)
        mutant = mutate(source, random.Random(-seed))
        a, b = inspector.load(source), inspector.load(mutant)
        assert inspector.diff(a, inspector.load(random_model(seed))).ok, seed
        if not all(np.allclose(x, y, atol=1e-5) for x, y in zip(results(source), results(mutant), strict=True)):
            told += 1
            assert not inspector.diff(a, b).ok, seed
            assert not inspector.diff(b, a).ok, seed
    assert told > 50
