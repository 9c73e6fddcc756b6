"""Targets as data: lists of ops, limits, and repairs."""

from dataclasses import replace

import onnx
import pytest

import inspector
from inspector import Status, examples
from inspector.base.errors import InputError
from inspector.conversion.to_onnx import ONNX, Limit, Repair
from tests.onnx_to_onnx.models import converted, model, ops

IMAGE = "(float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y)"


def test_rules_decompose_into_a_vendors_list(tmp_path):
    (tmp_path / "ops.txt").write_bytes(b"\xef\xbb\xbf# Our chip\r\nMul\r\n  Add  # any rank\r\n\r\nMin\r\nai.onnx.Max")
    conversion, proto = converted(model(IMAGE, "y = HardSwish (x)"), ops=tmp_path / "ops.txt")
    assert ops(proto) == "Mul Add Max Min Mul"
    (step,) = conversion.steps
    assert step.status is Status.COMPOSED and "does not have Clip" in str(step.declined)


@pytest.mark.parametrize(
    ("text", "message"),
    [("Add\nRelU", "line 2: ONNX has no op 'RelU'. Did you mean 'Relu'"), ("# none", "names no op")],
)
def test_a_bad_list_is_bad_input(text, message, tmp_path):
    (tmp_path / "ops.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        inspector.convert(model(IMAGE, "y = Relu (x)"), "onnx", ops=tmp_path / "ops.txt")


def test_every_op_that_cannot_be_is_named_with_a_cut():
    source = model(IMAGE, "a = Relu (x)  b = Relu (a)  [wave] c = Sin (b)  [grow] y = Exp (c)")
    conversion = inspector.convert(source, "onnx", ops=["Relu"])
    assert [step.origins[0] for step in conversion.blockers] == ["wave", "grow"]
    assert str(conversion.cut).endswith("--end b")


def test_a_limit_on_attributes_picks_another_form():
    undilated = Limit("Conv", "has no dilation", lambda attrs, shapes: set(attrs["dilations"]) == {1})
    source = model(IMAGE, "y = Conv <dilations = [2, 2]> (x, w)", w=(2, 4, 2, 2))
    conversion, proto = converted(source, ONNX.derive("chip", limits=[undilated]))
    assert proto.graph.initializer[0].dims == [2, 4, 3, 3]
    assert conversion.steps[0].declined[0].reason == "The Conv of chip has no dilation."


@pytest.mark.parametrize(
    "body",
    ["a = Reshape (x, five)  b = Transpose <perm = [0, 2, 1, 3, 4]> (a)  y = Reshape (b, four)"]
    + [f"y = {op} <blocksize = 2> (x)" for op in ("DepthToSpace", "SpaceToDepth")],
)
def test_a_shuffle_takes_only_four_axes(body):
    target = ONNX.derive("chip", max_rank=4, remove=["DepthToSpace", "SpaceToDepth"])
    conversion, _ = converted(model(IMAGE, body, five=[1, 2, 2, 6, 6], four=[1, 4, 6, 6]), target)
    assert max(len(tensor.shape) for tensor in conversion.result.tensors.values()) == 4


def test_types_and_fixed_shapes():
    chip = ONNX.derive("chip", types=["float32"], fixed_shapes=True)
    conversion = inspector.convert(model("(float[N, 4] x) => (int64[?, ?] y)", "y = ArgMax (x)"), chip)
    assert conversion.source.tensors["x"].shape == (1, 4)
    assert "int64, which chip does not have" in conversion.blockers[0].reason
    with pytest.raises(InputError, match="chip needs a fixed size"):
        inspector.convert(model("(float[N, L] x) => (float[N, L] y)", "y = Relu (x)"), chip)


def test_a_caffe_net_is_decomposed_too():
    conversion = inspector.convert(
        examples.classifier("caffe"), ONNX.derive("chip", remove=["Gemm", "Relu", "Flatten"])
    )
    assert {"MatMul", "Clip", "Reshape"} <= {node.op for node in conversion.result.nodes}
    assert inspector.compare(conversion).ok


def test_a_target_without_identity_still_names_its_outputs():
    _, proto = converted(model(IMAGE, "y = Identity (x)"), ops=["Mul"])
    assert ops(proto) == "Mul"


@pytest.mark.parametrize(
    ("repair", "emitted"),
    [
        ({"barriers": {"HardSigmoid"}}, "HardSigmoid Identity Mul"),
        ({"avoid": {"HardSigmoid"}}, "Mul Add Clip Mul"),
        ({"avoid": {"HardSigmoid", "Clip"}, "barriers": {"Max"}}, "Mul Add Max Identity Min Mul"),
        ({"skip": 1}, "Mul Add Clip Mul"),
    ],
)
def test_a_repair_changes_one_step(repair, emitted):
    target = replace(ONNX, repairs={"gate": Repair("The runtime got it wrong.", **repair)})
    conversion, proto = converted(model(IMAGE, "[gate] g = HardSigmoid (x)  y = Mul (g, x)"), target)
    assert ops(proto) == emitted
    assert conversion.steps[0].repair == "The runtime got it wrong." and conversion.repairs == conversion.steps[:1]


def test_a_users_rule_replaces_ours():
    rules = inspector.Registry()
    rules.rule("Neg", to="onnx", source="onnx")(lambda node, b: b.op("Sub", [0, *b.inputs(node)]))
    assert ops(converted(model(IMAGE, "y = Neg (x)"), rules=rules)[1]) == "Sub"


@pytest.mark.parametrize(
    ("limit", "emitted"),
    [
        (Limit("Add", "takes its constant second", lambda a, shapes: shapes[0] == (2, 3)), "Add Softmax"),
        (Limit("Add", "does not broadcast", lambda a, shapes: shapes[0] == shapes[1]), "Add Softmax"),
        (Limit("Add", "takes images", lambda a, shapes: len(shapes[0]) == 4), "Reshape Add Reshape Softmax"),
        (Limit("Softmax", "counts from the front", lambda a, shapes: a["axis"] >= 0), "Add Softmax"),
    ],
    ids=lambda value: getattr(value, "reason", ""),
)
def test_the_same_op_is_written_another_way(limit, emitted):
    source = model("(float[2, 3] x) => (float[2, 3] y)", "a = Add (w, x)  y = Softmax (a)", w=(3,))
    conversion, proto = converted(source, ONNX.derive("chip", limits=[limit], remove=["Exp"]))
    assert ops(proto) == emitted and limit.reason in str([step.declined for step in conversion.steps])


def test_constant_indices_need_no_gather_nd():
    source = model("(float[2, 3, 4] x) => (float[2, 1, 4] y)", "y = GatherND (x, at)", at=[[[1, -1]], [[-2, 1]]])
    assert ops(converted(source, ONNX.derive("chip", remove=["GatherND"]))[1]) == "Reshape Gather"


def test_the_support_table_has_the_targets():
    row = inspector.support(ops=["And"])["And"]
    assert [row[name] for name in ("onnx-opencv", "onnx-opencv4", "onnx-rknn")] == ["direct", "composed", "direct"]


@pytest.mark.parametrize(
    "saved",
    [
        "Mul\r\nAdd\r\nClip\r\n".encode("utf-16"),
        b'"Mul",\r\n"Add",\r\n"Clip",\r\n',
        b"Mul, Add; Clip",
        b"onnx::Mul\nonnx.Add\nai.onnx::Clip\nai.onnx.ml.Scaler",
        "Mul\u200b\nAdd\xa0\nClip".encode(),
    ],
)
def test_a_list_is_read_as_people_save_it(saved, tmp_path):
    (tmp_path / "ops.txt").write_bytes(saved)
    conversion = inspector.convert(model(IMAGE, "y = HardSwish (x)"), "onnx", ops=tmp_path / "ops.txt")
    assert conversion.ok and conversion.target.ops - {"ai.onnx.ml.Scaler"} == {"Mul", "Add", "Clip"}


def test_a_mistake_in_a_limit_is_named():
    with pytest.raises(InputError, match=r"no op 'relu'.*'Relu'"):
        ONNX.derive("chip", limits=[Limit("relu", "is absent", lambda attrs, shapes: False)])
    chip = ONNX.derive("chip", limits=[Limit("Softmax", "is flat", lambda attrs, shapes: attrs["axes"] == 1)])
    (declined, *_) = inspector.convert(model(IMAGE, "y = Softmax (x)"), chip).steps[0].declined
    assert "'is flat' fails on it with KeyError: 'axes'" in declined.reason


def test_a_contrib_op_in_a_function_is_decomposed():
    function = """<domain: "local", opset_import: ["" : 18, "com.microsoft" : 1]>
        Gate (a) => (b) { b = com.microsoft.QuickGelu (a) }"""
    source = model(IMAGE, "y = local.Gate (x)", extra=function)
    source.opset_import.add(domain="com.microsoft", version=1)
    (gate,) = converted(source)[1].functions
    assert {node.domain for node in gate.node} == {""}


def test_an_input_with_a_default_does_not_go_in_silence():
    source = model("(float[2] x, float[2] gain) => (float[2] y)", "y = Mul (x, gain)", gain=(2,))
    assert "can no longer be fed: 'gain'" in " ".join(inspector.convert(source, "onnx").result.notes)


@pytest.mark.parametrize(
    ("op", "setting", "body"),
    [
        ("ConvTranspose", "auto_pad", 'y = ConvTranspose <strides = [2, 1], auto_pad = "SAME_UPPER"> (x, w)'),
        ("ConvTranspose", "auto_pad", 'y = ConvTranspose <strides = [2, 3], auto_pad = "SAME_LOWER"> (x, w)'),
        ("ConvTranspose", "output_shape", "y = ConvTranspose <strides = [2, 2], output_shape = [10, 13]> (x, w)"),
        ("MaxPool", "dilations", "y = MaxPool <kernel_shape = [2, 3], dilations = [2, 2], pads = [1, 0, 0, 1]> (x)"),
        (
            "MaxPool",
            "dilations",
            "y = MaxPool <kernel_shape = [2, 2], dilations = [3, 1], strides = [2, 4], ceil_mode = 1> (x)",
        ),
        ("Slice", "steps", "y = Slice (x, starts, ends, axes, steps)"),
        ("GRU", "direction", 's = Squeeze (x)  y = GRU <hidden_size = 1, direction = "reverse"> (s, k, r)'),
    ],
)
def test_a_setting_that_the_target_lacks_is_said_another_way(op, setting, body):
    bounds = {"starts": [-1, 1], "ends": [-99, 99], "axes": [1, -1], "steps": [-1, 2]}
    source = model(
        "(float[1, 2, 5, 6] x) => (float[?, ?, ?, ?] y)", body, w=(2, 1, 3, 3), k=(1, 3, 6), r=(1, 3, 1), **bounds
    )
    plain = (None, "NOTSET", "forward", [1], [1, 1])
    limit = Limit(op, f"has no {setting}", lambda attrs, shapes: attrs.get(setting) in plain)
    conversion, _ = converted(source, ONNX.derive("chip", limits=[limit]))
    assert f"has no {setting}" in str(conversion.steps[-1].declined)


def without_its_weights(folder, body, **weights):
    proto = model("(float[1, 4, 6, 6] x) => (float[?, ?, ?, ?] y)", body, **weights)
    onnx.save(proto, path := folder / "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    (folder / "m.data").unlink()
    return path


@pytest.mark.parametrize("target", ["caffe", "onnx-rknn"])
@pytest.mark.parametrize("body", ["y = Resize (x, , k)", "s = Abs (k)  y = Resize (x, , s)"])
def test_a_shape_that_needs_missing_weights_is_blamed_on_them(target, body, tmp_path):
    (step,) = inspector.convert(without_its_weights(tmp_path, body, k=(4,)), target).blockers
    assert "cannot be inferred without the values of" in step.reason
    assert "'m.data', which is missing" in step.reason
    assert step.way_out == "Put it beside the model."


def test_a_simplification_that_needs_missing_weights_is_no_blocker(tmp_path):
    path = without_its_weights(tmp_path, "p = Pad (x, pads)  y = Conv (p, w)", pads=[0, 0, 1, 1] * 2, w=(4, 4, 1, 1))
    assert inspector.convert(path, "onnx").ok
