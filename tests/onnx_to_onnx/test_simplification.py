"""What simplification removes, and what it must leave."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import inspector
from inspector import Status
from inspector.formats.onnx import to_proto
from tests.onnx_to_onnx.models import converted, model, ops, run

IMAGE = "(float[N, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"
ROWS = "(float[N, 4] x) => (float[?, ?] y)"
TOKENS = "(float[N, L, 4] x) => (float[?, ?, ?] y)"
STATISTICS = {"s": (4,), "t": (4,), "m": (4,), "v": (4,)}
HEADS = """s = Shape (x)  n = Slice (s, zero, two)  wanted = Concat <axis = 0> (n, tail)"""
CUTS = {"zero": [0], "one": [1], "two": [2], "tail": [2, 2]}

CASES = {
    "batch norm": (IMAGE, "c = Conv (x, w, b)  y = BatchNormalization (c, s, t, m, v)", "Conv"),
    "grouped deconvolution": (
        IMAGE,
        "c = ConvTranspose <group = 2> (x, half)  y = BatchNormalization (c, s, t, m, v)",
        "ConvTranspose",
    ),
    "scale and shift": (IMAGE, "c = Conv (x, w)  d = Mul (k, c)  e = Sub (d, k)  y = Div (e, k)", "Conv"),
    "subtracted from a constant": (IMAGE, "c = Conv (x, w)  y = Sub (k, c)", "Conv Sub"),
    "a bias along the width": (IMAGE, "c = Conv (x, w)  y = Add (c, s)", "Conv Add"),
    "a result with two readers": (IMAGE, "c = Conv (x, w)  d = Add (c, k)  y = Mul (c, d)", "Conv Add Mul"),
    "batch norm and scale": (IMAGE, "c = BatchNormalization (x, s, t, m, v)  y = Mul (c, k)", "BatchNormalization"),
    "zero padding": (IMAGE, "p = Pad (x, pads)  y = Conv <pads = [1, 0, 0, 2]> (p, w)", "Conv"),
    "reflection": (IMAGE, 'p = Pad <mode = "reflect"> (x, pads)  y = Conv (p, w)', "Pad Conv"),
    "bias of a product": (ROWS, "p = MatMul (x, square)  y = Add (p, b)", "Gemm"),
    "gemm and batch norm": (
        ROWS,
        "p = Gemm <alpha = 2.0, beta = 3.0, transB = 1> (x, square, b)  y = BatchNormalization (p, s, t, m, v)",
        "Gemm",
    ),
    "no-ops": (
        ROWS,
        "a = Identity (x)  c = Cast <to = 1> (a)  d = Dropout (c)  e = Mul (ones, d)  f = Relu (e)  y = Identity (f)",
        "Relu",
    ),
    "ones that broadcast": ("(float[N, 1] x) => (float[N, 4] y)", "y = Mul (x, ones)", "Mul"),
    "dead and constant": (ROWS, "d = Exp (x)  c = Sqrt (b)  y = Mul (x, c)", "Mul"),
    "repeats": (ROWS, "a = Exp (x)  c = Exp (x)  y = Sub (a, c)", "Exp Sub"),
    "transposes": (TOKENS, "a = Transpose <perm = [1, 2, 0]> (x)  y = Transpose <perm = [0, 2, 1]> (a)", "Transpose"),
    "transposes that cancel": (TOKENS, "a = Transpose (x)  c = Transpose (a)  y = Exp (c)", "Exp"),
    "slices": (TOKENS, "a = Slice (x, zero, two, one)  y = Slice (a, one, two, two)", "Slice"),
    "slices of one axis": (TOKENS, "a = Slice (x, zero, two, one)  y = Slice (a, one, two, one)", "Slice Slice"),
    "a computed shape": ("(float[N, L, 4] x) => (float[?, ?, ?, ?] y)", f"{HEADS}  y = Reshape (x, wanted)", "Reshape"),
    "there and back": (TOKENS, f"{HEADS}  h = Reshape (x, wanted)  r = Reshape (h, s)  y = Exp (r)", "Exp"),
    "quantized weights": (ROWS, "q = DequantizeLinear (whole, step)  y = MatMul (x, q)", "DequantizeLinear MatMul"),
    "a quantized bias": (
        IMAGE,
        "q = DequantizeLinear (four, step)  c = Conv (x, w, q)  y = Add (c, k)",
        "DequantizeLinear Conv Add",
    ),
    "a large constant": (
        "(float[1] x) => (float[600, 600] y)",
        "c = ConstantOfShape <value = float[1] {2}> (vast)  y = Mul (x, c)",
        "ConstantOfShape Mul",
    ),
}

WEIGHTS = {
    **STATISTICS,
    **CUTS,
    "w": (4, 4, 3, 3),
    "half": (4, 2, 3, 3),
    "b": (4,),
    "k": (4, 1, 1),
    "square": (4, 4),
    "pads": [0, 0, 1, 2, 0, 0, 2, 1],
    "ones": np.ones(4, np.float32),
    "whole": np.arange(16, dtype=np.int8).reshape(4, 4),
    "four": np.arange(4, dtype=np.int8),
    "step": np.float32(0.1),
    "vast": [600, 600],
}


def case(name):
    signature, body, _ = CASES[name]
    written = {line.split()[-1] for line in body.split(" = ")[:-1]}
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    return model(signature, body, **{key: WEIGHTS[key] for key in WEIGHTS if key in words - written})


@pytest.mark.parametrize("name", CASES)
def test_it_leaves_these_ops(name):
    assert ops(converted(case(name))[1]) == CASES[name][2]


@pytest.mark.parametrize("name", CASES)
def test_without_it_the_graph_is_left_alone(name):
    conversion, proto = converted(source := case(name), simplify=False)
    wiring = [[(n.op_type, n.input, n.output) for n in one.graph.node] for one in (source, proto)]
    assert wiring[0] == wiring[1]
    assert set(conversion.status.values()) == {Status.DIRECT}


def test_the_steps_say_what_became_of_each_op():
    conversion, _ = converted(case("a computed shape"))
    assert [status.value for status in conversion.status.values()] == ["folded", "folded", "folded", "direct"]
    assert "no longer need it" in conversion.steps[0].why
    (step,) = converted(case("batch norm"))[0].steps
    assert [node.op for node in step.consumed] == ["Conv", "BatchNormalization"]
    assert "fused into its weights" in step.why


def test_random_ops_are_no_repeats():
    source = model(ROWS, "a = RandomNormalLike (x)  c = RandomNormalLike (x)  y = Sub (a, c)")
    assert len(inspector.convert(source, "onnx").result.nodes) == 3


@pytest.mark.parametrize("name", ["unk", "dynamic", "?"])
def test_a_placeholder_name_does_not_make_two_axes_equal(name):
    source = model("(float[N, 4] x, float[N, 4] z) => (float[N, 4] y)", "s = Shape (z)  y = Expand (x, s)")
    for info in source.graph.input:
        info.type.denotation, info.type.tensor_type.shape.dim[0].dim_param = "TENSOR", name
    proto = to_proto(inspector.convert(source, "onnx").result)
    assert run(proto, {"x": np.ones((1, 4), np.float32), "z": np.ones((3, 4), np.float32)})[0].shape == (3, 4)
    assert proto.graph.input == source.graph.input


def test_a_merged_reshape_still_takes_no_detections():
    source = model(
        "(float[N] x, float[N, L, 2] masks) => (float[K, 1, L, 2] y) <float[K, L, 2] kept>",
        """on = Greater (x, low)  kept = Compress <axis = 0> (masks, on)
           a = Unsqueeze (kept, zero)  c = Squeeze (a, zero)  y = Unsqueeze (c, one)""",
        low=np.float32(0),
        zero=[0],
        one=[1],
    )
    proto = to_proto(inspector.convert(source, "onnx").result)
    (y,) = run(proto, {"x": -np.ones(3, np.float32), "masks": np.ones((3, 5, 2), np.float32)})
    assert y.shape == (0, 1, 5, 2)


@pytest.mark.parametrize(("op", "factor"), [("Div", 0), ("Mul", np.inf)])
def test_an_infinite_scale_stays_out_of_the_weights(op, factor):
    source = model(ROWS, f"p = MatMul (x, w)  y = {op} (p, k)", w=(4, 4), k=np.float32([1, factor, 2, 3]))
    assert ops(converted(source)[1]) == f"MatMul {op}"


def test_the_command_imports_nothing_that_runs_a_model(tmp_path):
    onnx.save(case("batch norm"), source := tmp_path / "in.onnx")
    command = ["-m", "inspector", "convert", source, "--to", "onnx", "-o", tmp_path / "out.onnx", "--no-verify"]
    done = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnx" in imported
    assert not imported & {"inspector.runtimes.runtime", "inspector.formats.caffe", "networkx", "onnxruntime"}


def assert_same_at(source, *shapes):
    proto = to_proto(inspector.convert(source, "onnx").result)
    onnx.checker.check_model(proto, full_check=True)
    for shape in shapes:
        inputs = {"x": np.arange(np.prod(shape), dtype=np.float32).reshape(shape)}
        np.testing.assert_array_equal(run(proto, inputs)[0], run(source, inputs)[0], strict=True)


def test_a_merged_reshape_takes_an_empty_batch():
    source = model(
        "(float[N, L, 4] x) => (float[?, ?, ?, ?, ?] y)",
        "a = Unsqueeze (x, one)  y = Unsqueeze (a, one)",
        one=[1],
    )
    assert_same_at(source, (0, 3, 4), (2, 0, 4), (2, 3, 4))


@pytest.mark.parametrize("body", ["y = Squeeze (x)", "s = Squeeze (x)  y = Transpose <perm = [0]> (s)"])
def test_a_squeeze_of_every_axis_stays(body):
    assert_same_at(model("(float[N] x) => (float[N] y)", body), (3,), *[(1,)] * ("perm" not in body))


@pytest.mark.parametrize("simplify", [True, False])
@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("float[N, 4] y, float[4] b", "y = Mul (x, b)"),
        ("float[N, 4] y, float[4] c", "c = Sqrt (b)  y = Mul (x, c)"),
        ("float[N, 4] y, float[N, 4] y", "y = Mul (x, b)"),
        ("seq(float[N, 4]) y, seq(float[N, 4]) z", "y = SequenceConstruct (x)  z = SequenceConstruct (x)"),
    ],
    ids=["a weight", "a folded constant", "listed twice", "equal sequences"],
)
def test_an_output_with_a_second_role(outputs, body, simplify):
    converted(model(f"(float[N, 4] x) => ({outputs})", body, b=(4,)), opset=13, simplify=simplify)


def test_a_sparse_weight_is_written_in_full():
    source = model(ROWS, "y = Add (x, k)")
    values, places = onnx.numpy_helper.from_array(np.float32([2]), "k"), onnx.numpy_helper.from_array(np.int64([1]))
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [4]))
    converted(source)


def test_a_slice_of_a_dynamic_axis_may_be_shorter_than_asked():
    source = model(
        "(float[N, L] x) => (float[?, ?] y)",
        """rows = Shape <end = 1> (x)  cut = Slice (x, zero, rows, one)
           square = Concat <axis = 0> (rows, rows)  y = Expand (cut, square)""",
        zero=[0],
        one=[1],
    )
    assert_same_at(source, (3, 5), (3, 1))
