"""Faults beside something that excuses an error: a tie, an overflow, a mask, another branch or a dump's rounding."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import inspector
from tests.comparison.models import blamed, model, node, normal, proto, written

MASKS = [np.where(np.arange(16) < 12, 0, low).astype(np.float32) for low in (-1e9, np.finfo(np.float32).min)]


def clipping_relu():
    rules = inspector.Registry()

    @rules.rule("Relu", source="onnx", to="onnx")
    def relu(node, b):
        return b.op("Min", [b.op("Max", [b.inputs(node)[0], 0.0]), 20.0])

    return rules


class Device(inspector.StagedRuntime):
    """onnxruntime, on a model that `spoil` has changed."""

    name, formats = "device", ("onnx",)

    def __init__(self, folder, spoil):
        self.path, self.spoil = folder / "part.onnx", spoil

    def load(self, graph):
        inspector.save(graph, self.path)
        part = onnx.load(self.path)
        self.spoil(part.graph, {op.op_type: op for op in part.graph.node})
        session = onnxruntime.InferenceSession(part.SerializeToString())
        return lambda inputs: session.run(None, dict(inputs))


@pytest.mark.parametrize("branch", ["then_branch", "else_branch"])
@pytest.mark.parametrize("switch", ["flag", "mean"])
def test_a_wrong_rule_in_either_branch_meets_large_values(branch, switch):
    bodies = {
        name: helper.make_graph(
            [node("Relu" if name == branch else "Neg", "x", name)],
            name,
            [],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (2, 16))],
        )
        for name in ("then_branch", "else_branch")
    }
    nodes, inputs = [node("If", "c", "y", **bodies)], {"x": (2, 16)}
    if switch == "flag":
        inputs["c"] = ((1,), bool)
    else:
        nodes[:0] = [node("ReduceMean", "x", "mean", keepdims=0), node("Greater", "mean k", "c")]
    graph = model(nodes, inputs, weights={"k": 3.0})
    assert inspector.compare(inspector.convert(graph, to="onnx")).ok
    assert blamed(inspector.compare(inspector.convert(graph, to="onnx", rules=clipping_relu()))) == [{"y"}]


@pytest.mark.parametrize("mask", MASKS)
def test_a_wrong_rule_after_a_mask_meets_large_values(mask):
    graph = model([node("Add", "x m", "k"), node("Relu", "k", "y")], {"x": (2, 16)}, weights={"m": mask})
    assert blamed(inspector.compare(inspector.convert(graph, to="onnx", rules=clipping_relu()))) == [{"y"}]


def test_an_overflow_at_one_output_excuses_no_other(tmp_path):
    def fuse(graph, ops):
        if {"Abs", "Relu"} <= ops.keys():
            ops["Relu"].op_type = "Min"
            ops["Relu"].input.append("top")
            graph.initializer.append(numpy_helper.from_array(np.float32(20), "top"))

    nodes = [node("Abs", "x", "a"), node("Relu", "a", "y"), node("Exp", "x", "e"), node("Tanh", "e", "z")]
    graph = model(nodes, {"x": (2, 16)}, ["y", "z"])
    assert blamed(inspector.compare(graph, runtimes=("onnxruntime", Device(tmp_path, fuse)))) == [{"a", "y"}]


def quantized(op, operands, **attrs):
    nodes = [node(op, operands, "t", domain="com.microsoft", **attrs), node("Identity", "t", "y")]
    weights = {"s": 0.1, "o": 0.2, "z": np.uint8(128)}
    found = proto(nodes, dict.fromkeys("xv", ((8, 64), np.uint8)), weights=weights)
    found.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return inspector.load(found)


def other_ties(graph, ops):
    for tensor in (tensor for tensor in graph.initializer if tensor.name == "o"):
        tensor.CopyFrom(numpy_helper.from_array(np.float32(0.20001), "o"))


def test_ties_excuse_one_level_and_no_gross_error(tmp_path):
    def fuse(graph, ops):
        other_ties(graph, ops)
        if {"QLinearAdd", "Identity"} <= ops.keys():
            ops["Identity"].op_type = "Max"
            ops["Identity"].input.append("z")

    graph = quantized("QLinearAdd", "x s z v s z o z")
    assert inspector.compare(graph, runtimes=("onnxruntime", Device(tmp_path, other_ties))).ok
    assert not inspector.compare(graph, runtimes=("onnxruntime", Device(tmp_path, fuse))).ok


def test_ties_in_each_operand_of_a_quantized_concat(tmp_path):
    graph = quantized("QLinearConcat", "o z x s z v s z", axis=1)
    report = inspector.compare(graph, runtimes=("onnxruntime", Device(tmp_path, other_ties)))
    assert report.ok and report.flipped


@pytest.mark.parametrize("results", [None, [], {"y": np.zeros(4)}, np.zeros((1, 4)), [np.zeros(4)] * 2])
def test_a_runtime_that_gives_no_list_of_its_outputs_is_told_so(results, tmp_path):
    device = Device(tmp_path, None)
    device.load = lambda graph: lambda inputs: results
    with pytest.raises(inspector.RunError, match="`load` returns must give"):
        device.run(model([node("Relu", "x", "y")], {"x": (4,)}), {"x": normal(4)})


def printed(folder, form, **tensors):
    for name, values in tensors.items():
        np.savetxt(folder / f"{name}.txt", values.reshape(-1), form)
    return folder


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_does_not_set_the_last_digit_of_a_text_dump(mask, tmp_path):
    graph = model([node("Tanh", "x", "h"), node("Add", "h m", "y")], {"x": (8, 16)}, weights={"m": mask})
    h = np.tanh(x := normal(8, 16))
    assert inspector.compare(graph, printed(tmp_path, "%g", h=h, y=h + mask), x).ok
    assert blamed(inspector.compare(graph, printed(tmp_path, "%g", h=h, y=2 * h + mask), x)) == [{"y"}]


@pytest.mark.parametrize("form", ["%.3e", "%.4g", "%.3f", "%.2f", "%.2g"])
def test_a_large_channel_does_not_set_the_last_digit_of_a_text_dump(form, tmp_path):
    gain = np.repeat(np.float32([600, 0.05]), 4).reshape(1, 8, 1)
    graph = model([node("Tanh", "x", "h"), node("Mul", "h g", "y")], {"x": (1, 8, 50)}, weights={"g": gain})
    h = np.tanh(x := normal(1, 8, 50))
    assert inspector.compare(graph, printed(tmp_path, form, h=h, y=h * gain), x).ok
    assert blamed(inspector.compare(graph, printed(tmp_path, form, h=h, y=h * gain * (gain > 1)), x)) == [{"y"}]


@pytest.mark.parametrize("form", ["%.1f", "%.2f", "%.3f"])
def test_few_decimals_are_not_taken_for_int8(form, tmp_path):
    w, x = normal(256, 16, scale=0.02), normal(8, 256)
    w[0, 0], x[:, 0] = 4, 0  # In int8, this outlier would make the other weights coarse.
    graph = model([node("MatMul", "x w", "h"), node("Tanh", "h", "y")], {"x": x.shape}, weights={"w": w})
    np.savetxt(tmp_path / "x.txt", x)
    report = inspector.compare(graph, printed(tmp_path, form, h=x @ w, y=np.tanh(x @ w)))
    assert report.ok and "int" not in report.runtimes[1] and "last digit" in report.summary()
    h = x @ w * (1 + 10 * 0.1 ** int(form[2]))
    assert blamed(inspector.compare(graph, printed(tmp_path, form, h=h, y=np.tanh(h)))) == [{"h"}]
    arrays = {name: np.loadtxt(tmp_path / f"{name}.txt", np.float32) for name in "hy"}
    assert blamed(report := inspector.compare(graph, arrays, x)) == [{"h"}] and "int" not in report.runtimes[1]


@pytest.mark.parametrize("suffix", ["raw", "npy"])
@pytest.mark.parametrize("shape", [(1, 6, 6), (1, 4, 10), (1, 4, 5, 6)])
def test_a_skipped_transpose_does_not_pass_for_channels_last(shape, suffix, tmp_path):
    first, last = [0, len(shape) - 1, *range(1, len(shape) - 1)], [0, *range(2, len(shape)), 1]
    nodes = [node("Tanh", "x", "h"), node("Transpose", "h", "t", perm=first), node("Relu", "t", "y")]
    graph, x = model(nodes, {"x": shape}), normal(*shape)

    def culprits(h, t):
        for name, values in {"h": h, "t": t, "y": np.maximum(t, 0)}.items():
            np.save(tmp_path / name, values) if suffix == "npy" else values.tofile(tmp_path / f"{name}.raw")
        return blamed(inspector.compare(graph, tmp_path, x))

    t = (h := np.tanh(x)).transpose(first)
    assert culprits(h, t) == culprits(h.transpose(last), t.transpose(last)) == []
    assert culprits(h, h)[0] == {"t"}


def test_a_device_with_channels_last_needs_no_transpose_before_its_convolutions(tmp_path):
    nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("Conv", "t w", "c"), node("Add", "c t", "y")]
    x, w = normal(1, 10, 4), normal(4, 4, 1)
    x.tofile(tmp_path / "t.raw")
    (x @ w[:, :, 0].T + x).tofile(tmp_path / "y.raw")
    assert inspector.compare(model(nodes, {"x": x.shape}, weights={"w": w}), tmp_path, x).ok


def test_a_dump_without_the_output_is_not_called_the_same():
    graph, x = model([node("Neg", "x", "h"), node("Relu", "h", "y")], {"x": (4, 8)}), normal(4, 8)
    assert inspector.compare(graph, {"h": -x}, x).verdict.endswith("no fault; the dump lacks an output")


def test_a_file_that_is_named_output_is_compared_however_wrong():
    graph, x = written("Tanh x h; Relu h y"), normal(2, 16)
    assert blamed(inspector.compare(graph, {"h": np.tanh(x), "output_0": -x}, x)) == [{"y"}]


def test_the_last_digit_of_a_long_integer():
    a, b = (written("Add x k y", {"x": ((2, 16), np.int64)}, k=-(2**60) + last) for last in (0, 1))
    assert blamed(inspector.compare(a, b)) == [{"y"}]


@pytest.mark.parametrize(
    ("text", "inputs", "op", "wrong"),
    [
        ("Clip x zero top y", None, "Clip", "Relu"),
        ("MatMul x w m; Min m top y", None, "Min", "Identity"),
        ("Abs x y", {"x": ()}, "Abs", "Identity"),
    ],
)
def test_a_rule_of_the_user_is_tried_on_further_inputs(text, inputs, op, wrong):
    graph, rules = written(text, inputs, zero=0.0, top=5000.0, w=normal(16, 16)), inspector.Registry()
    rules.rule(op, source="onnx", to="onnx")(lambda node, b: b.op(op, b.inputs(node)))
    assert inspector.compare(inspector.convert(graph, "onnx", rules=rules)).verdict.endswith("no difference")
    rules.rule(op, source="onnx", to="onnx")(lambda node, b: b.op(wrong, b.inputs(node)[:1]))
    assert blamed(inspector.compare(inspector.convert(graph, "onnx", rules=rules))) == [{"y"}]


def test_a_rule_to_caffe_is_not_tried_on_integers_that_float32_rounds():
    graph, rules = written("Max x k y", {"x": ((2, 16), np.int64)}, k=2**24 - 1), inspector.Registry()
    rules.rule("Max", to="caffe")(rules.find("onnx", "", "Max", "caffe").function)
    inspector.compare(inspector.convert(graph, "caffe", rules=rules)).assert_ok()


def int8(values, rounding=np.rint):
    step = np.abs(values).max() / 127
    return (rounding(values / step) * step).astype(np.float32)


@pytest.mark.parametrize(("gain", "rounding", "ok"), [(1, np.rint, True), (1, np.floor, True), (1.012, np.rint, False)])
def test_errors_that_each_pass_for_int8_rounding_may_not_add_up(gain, rounding, ok):
    weights = {f"w{n}": np.linalg.qr(normal(32, 32, seed=n))[0] for n in range(40)}
    graph = model([node("MatMul", f"t{n} w{n}", f"t{n + 1}") for n in range(40)], {"t0": (8, 32)}, weights=weights)
    values = x = normal(8, 32)
    tensors = {f"t{n + 1}": (values := int8(values @ weights[f"w{n}"] * gain, rounding)) for n in range(40)}
    report = inspector.compare(graph, tensors, x)
    assert not report.culprits and report.ok == ok


@pytest.mark.parametrize(("size", "ok"), [(640, False), (2, True)])
def test_scores_that_an_int8_step_wipes_out_beside_boxes(size, ok):
    nodes = [node("Tanh", "x", "scores"), node("Mul", "scores k", "boxes"), node("Concat", "boxes scores", "y", axis=1)]
    graph, x = model(nodes, {"x": (1, 4, 50)}, weights={"k": float(size)}), normal(1, 4, 50)
    boxes = int8((scores := int8(np.tanh(x))) * size)
    tensors = {"scores": scores, "boxes": boxes, "y": int8(np.concatenate([boxes, scores], 1))}
    assert blamed(inspector.compare(graph, tensors, x)) == ([] if ok else [{"y"}])


@pytest.mark.parametrize(
    ("own", "values"),
    [
        (np.int64, np.int32([101, 7592, 2088, 102])),
        (np.int64, np.int32([101, 7592, 102])),
        (np.int64, np.int64([8_070_450_532_247_928_833 + 987_654_321, 5])),
        (np.float32, normal(8).astype(np.float64)),
        (np.float32, np.float32([2, 1, 0, 3])),
    ],
)
def test_files_with_no_type_for_an_input_with_no_size(own, values, tmp_path):
    graph = model([node("Abs", "x", "y")], {"x": ((1, "length"), own)})
    values.tofile(tmp_path / "x.raw")
    (tmp_path / "x.txt").write_text(" ".join(map(str, values)))
    for file in ("x.raw", "x.txt"):
        assert inspector.read_inputs(graph, tmp_path / file)[0]["x"].tolist() == [values.tolist()]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("values", [normal(300), normal(300, scale=1e-3), np.arange(300) % 256, np.arange(300) / 255])
def test_raw_float16_is_told_from_float32_where_the_size_cannot_tell(values, dtype, tmp_path):
    graph, values = model([node("Abs", "x", "y")], {"x": (1, "length")}), values.astype(dtype)
    values.tofile(tmp_path / "x.raw")
    assert inspector.read_inputs(graph, tmp_path / "x.raw")[0]["x"].tolist() == [values.tolist()]


@pytest.mark.parametrize("reduction", ["ReduceMean", "ReduceMax", "ReduceMin"])
def test_another_threshold_on_a_reduction_is_found(reduction):
    a, b = (written(f"{reduction} x r; Greater r k y", {"x": (8, 64)}, k=k) for k in (20.5, 20.6))
    assert blamed(inspector.compare(a, b)) == [{"y"}]
