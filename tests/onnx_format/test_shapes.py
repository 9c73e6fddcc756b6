import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats.onnx import infer, make_graph, make_node, read, with_shapes
from inspector.graph import Stored, Tensor
from tests.onnx_format.models import assert_agrees, judged, normal, one_op, parse, saved

HEADS = """g (float[batch,length,12] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}, int64[2] tail = {3, -1}> {
    shape = Shape(x)
    front = Slice(shape, zero, two)
    width = Gather(shape, two)
    target = Concat <axis = 0> (front, tail)
    heads = Reshape(x, target)
    y = Flatten <axis = 2> (heads)
}"""


def test_free_axes_go_through_shape_chains():
    graph = read(parse(HEADS))
    assert graph.tensors["heads"].shape == ("batch", "length", 3, 4)
    assert graph.tensors["y"].shape == ("batch*length", 12)
    assert graph.tensors["width"].read().tolist() == [12]
    assert not graph.tensors["front"].is_constant


def test_shapes_can_be_fixed_and_freed_again():
    graph = read(parse(HEADS), shapes={"x": (2, 5, 12)})
    assert graph.given == {"x"}
    assert_agrees(graph, judged(parse(HEADS), {"x": normal(2, 5, 12)}))
    assert graph.tensors["target"].is_constant
    freed = with_shapes(graph, {"x": ("N", 5, 12)})
    assert (freed.tensors["y"].shape, freed.sizes) == (("5*N", 12), {"N": 2})
    assert not freed.tensors["target"].is_constant


def test_an_axis_of_the_same_name_follows():
    graph = read(parse("g (float[N,3] x, float[2,N] s) => (y) { y = MatMul(s, x) }"), shapes={"x": (4, 3)})
    assert graph.tensors["s"].shape == (2, 4)


@pytest.mark.parametrize(("shapes", "said"), [({"X": (1, 2, 12)}, "Its inputs: 'x'"), ({"x": (1, 2)}, "has 3 axes")])
def test_shapes_that_do_not_fit(shapes, said):
    with pytest.raises(InputError, match=said):
        read(parse(HEADS), shapes=shapes)


def test_declared_shapes_serve_unknown_ops_until_they_are_stale():
    model = parse("g (float[1,3] x) => (float[1,7] y) <float[1,7] h> { h = local.Op(x)  y = Relu(h) }")
    assert read(model).tensors["y"].shape == (1, 7)
    assert read(model, shapes={"x": (1, 3)}).tensors["y"].shape == (1, 7)
    for stale in (read(model, shapes={"x": (4, 3)}), with_shapes(read(model), {"x": (4, 3)})):
        assert (stale.tensors["y"].shape, stale.tensors["y"].dtype) == (None, np.float32)
    named = parse("g (float[N,3] x) => (float[N,7] y) { y = local.Op(x) }")
    assert read(named, shapes={"x": (4, 3)}).tensors["y"].shape == (4, 7)


def test_sizes_from_one_traced_run_are_not_believed():
    graph = read(parse("g (float[N,3] x) => (int64[2,5] y) <float[1,3] h> { h = Relu(x)  y = NonZero(h) }"))
    assert (graph.tensors["h"].shape, graph.tensors["y"].shape) == (("N", 3), (2, None))


def test_a_shape_that_the_model_cannot_take_blocks_the_op():
    model = parse("g (float[1,6] x) => (y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }")
    (problem,) = read(model, shapes={"x": (2, 6)}).nodes[0].problems
    assert problem.blocks
    assert "2×6 to 2×3" in problem.reason


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["MaxPool", "AveragePool"]), st.sampled_from([10, 17, 19, 22]))
def test_ceil_mode_pooling(data, op, opset):
    kernel, stride = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 5))
    size, pads = (
        data.draw(st.integers(kernel, 9)),
        data.draw(st.lists(st.integers(0, kernel - 1), min_size=2, max_size=2)),
    )
    padding = data.draw(st.sampled_from([{"pads": pads}, {"auto_pad": "VALID"}, {"auto_pad": "SAME_UPPER"}]))
    assume(stride <= kernel or "pads" in padding)
    model, inputs = one_op(
        op, opset, [normal(1, 2, size)], kernel_shape=[kernel], strides=[stride], ceil_mode=1, **padding
    )
    assert_agrees(read(model), judged(model, inputs))


@pytest.mark.parametrize(("kernel", "stride", "extra"), [(3, 2, 1), (3, 2, 0), (1, 3, 1), (2, 3, 2)])
def test_transposed_convolution_with_same_padding(kernel, stride, extra):
    attrs = {"strides": [stride], "output_padding": [extra], "auto_pad": "SAME_UPPER"}
    model, inputs = one_op("ConvTranspose", 17, [normal(1, 1, 3), normal(1, 1, kernel)], **attrs)
    assert_agrees(read(model), judged(model, inputs))


_X, _I = normal(2, 3, 4), np.int64

FOLDED = [
    ("Softmax", 11, [_X], {}),
    ("LogSoftmax", 9, [_X], {"axis": 0}),
    ("BatchNormalization", 9, [_X, *np.abs(normal(4, 3))], {"momentum": 0.5}),
    ("Div", 17, [_I([7, -7, 7, -7, 2**62 + 1]), _I([2, 2, -2, -2, 1])], {}),
    ("Mod", 17, [_I([7, -7, 7]), _I([3, 3, -3])], {}),
    ("Mod", 17, [_I([7, -7, 7]), _I([3, 3, -3])], {"fmod": 1}),
    ("Cast", 17, [np.float32([1.9, -1.9, 0])], {"to": 7}),
    ("Slice", 9, [_X], {"starts": [1, -9], "ends": [99, -1], "axes": [1, 2]}),
    ("Slice", 17, [_X, _I([-9]), _I([-99]), _I([2]), _I([-1])], {}),
    ("Slice", 17, [_X, _I([2]), _I([2**63 - 1]), _I([2]), _I([-1])], {}),
    ("Squeeze", 9, [normal(1, 3, 1, 2)], {"axes": [2, 0]}),
    ("Squeeze", 13, [normal(1, 3, 1, 2), _I([])], {}),
    ("Unsqueeze", 9, [_X], {"axes": [-1, 1]}),
    ("Range", 17, [np.float32(0), np.float32(30), np.float32(0.1)], {}),
    ("Resize", 13, [normal(1, 1, 10, 10), None, np.float32([1, 1, 0.7, 1.3])], {}),
    ("Upsample", 7, [normal(1, 1, 2, 3)], {"scales": [1.0, 1.0, 2.0, 2.0]}),
    ("NonZero", 17, [_X > 0], {}),
    ("ScatterND", 18, [_X, _I([[1], [1]]), _X], {"reduction": "add"}),
    ("Gather", 17, [_X, _I([[-1, 0]])], {"axis": -1}),
    ("DequantizeLinear", 13, [np.int8([[-128, 5], [127, 0]]), np.float32([2, 3]), np.int8([4, -4])], {"axis": 0}),
    ("DequantizeLinear", 21, [np.uint8([[0, 5, 9]]), np.float32([[2, 3]]), np.uint8([[4, 9]])], {"block_size": 2}),
]


@pytest.mark.parametrize(("op", "opset", "operands", "attrs"), FOLDED, ids=[f"{c[0]}-{c[1]}" for c in FOLDED])
def test_folding_agrees_with_onnxruntime(op, opset, operands, attrs):
    model, _ = one_op(op, opset, operands, constants=True, **attrs)
    graph = read(model)
    assert graph.tensors["y0"].is_constant
    assert_agrees(graph, judged(model, {}))


@pytest.mark.parametrize("line", ["RandomNormal <shape = [2]> ()", "RandomUniformLike(c)", "Dropout(c, r, on)"])
def test_random_ops_are_not_folded(line):
    graph = read(parse(f"g () => (y) <float[2] c = {{1, 2}}, float r = {{0.5}}, bool on = {{1}}> {{ y = {line} }}"))
    assert graph.tensors["y"].shape == (2,)
    assert not graph.tensors["y"].is_constant


def test_quantized_weights_are_restored_only_when_read(tmp_path, monkeypatch):
    weights = {"q": (normal(64, 64) * 40).astype(np.int8), "scale": np.float32(0.5)}
    with monkeypatch.context() as patch:
        patch.delattr(Stored, "read")
        graph = read(saved(parse("g () => (w) { w = DequantizeLinear(q, scale) }", weights=weights), tmp_path))
    np.testing.assert_array_equal(graph.tensors["w"].read(), weights["q"] * 0.5)


def test_folding_stops_at_the_limit():
    lines = " ".join(f"c{index} = ConstantOfShape(s)" for index in range(4))
    graph = read(parse(f"g () => (c3) <int64[1] s = {{{limits.MAX_GENERATED_BYTES // 10}}}> {{ {lines} }}"))
    assert [graph.tensors[f"c{index}"].is_constant for index in range(4)] == [True, True, False, False]
    assert "not folded" in graph.nodes[3].problems[0].reason


def test_a_long_chain_that_forks_and_joins():
    nodes = [make_node(f"n{i}", "Max", [f"t{i}", f"t{i}"], [f"t{i + 1}"]) for i in range(1500)]
    graph = infer(make_graph("chain", nodes, [Tensor.of(normal(20000), name="t0")], [], ["t1500"]))
    np.testing.assert_array_equal(graph.tensors["t1500"].read(), normal(20000))


@pytest.mark.parametrize(
    ("op", "operands"),
    [("Gather", [_X, _I([9])]), ("Mod", [_I([1]), _I([0])]), ("ScatterND", [_X, _I([[1]]), normal(1, 1, 1)])],
)
def test_a_constant_that_cannot_be_worked_out(op, operands):
    graph = read(one_op(op, 17, operands, constants=True)[0])
    with pytest.raises(InputError, match=f"'{op}_0'"):
        graph.tensors["y0"].read()


def test_members_of_a_sequence():
    model = parse("""g (float[2,7] x) => (y, z) <int64 three = {3}, int64 last = {-1}> {
        parts = SplitToSequence <axis = 1> (x, three)
        y = SequenceAt(parts, last)
        more = SequenceInsert(parts, y)
        z = ConcatFromSequence <axis = 1> (more)
    }""")
    assert_agrees(read(model), judged(model, {"x": normal(2, 7)}))
