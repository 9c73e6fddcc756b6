"""Edits, judged by what the saved files compute."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector
from inspector import InputError, edits, examples
from inspector.edits.history import ArrayFile, EditCall, script
from inspector.formats import caffe
from inspector.graph import Held
from tests.caffe import nets

INPUTS = examples.classifier_inputs()
X = np.float32([[1, -2, 3, -4]])

HEAD = '<ir_version: 8, opset_import: ["" : 17]>'

FOLDED = """<ir_version: 8, opset_import: ["" : 17]> g (float[1, 4] x) => (float[1, 4] y) <float k = {9}> {
    [root] root = Sqrt (k)
    [times] z = Mul (x, root)
    [leak] y = LeakyRelu <alpha = 0.5> (z)
}"""

BRANCHES = """<ir_version: 8, opset_import: ["" : 17]> g (float[n, 4] x, float[2, n] state, bool c) => (float[n, 4] y) {
    [choose] y = If (c) <then_branch = t () => (float[n, 4] a) { a = Relu (x) },
                         else_branch = e () => (float[n, 4] b) { b = Neg (x) }>
}"""

both = pytest.mark.parametrize("format", ["onnx", "caffe"])


def parse(text):
    return inspector.load(onnx.parser.parse_model(text))


@pytest.fixture
def saved(tmp_path):
    """Runs a graph's saved files: ONNX in onnxruntime itself, and Caffe as read back."""

    def run(graph, inputs=INPUTS):
        path = tmp_path / f"saved.{'onnx' if graph.format == 'onnx' else 'prototxt'}"
        inspector.save(graph, path)
        if graph.format == "caffe":
            return inspector.run(path, inputs)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return dict(zip([out.name for out in session.get_outputs()], session.run(None, inputs), strict=True))

    return run


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@both
def test_renaming_changes_only_names(format, saved):
    original = examples.classifier(format)
    graph = edits.rename_tensor(edits.rename_tensor(original, "image", "pixels"), "probabilities", "scores")
    graph = edits.rename_op(graph, "conv1", "stem")
    found = saved(graph, {"pixels": INPUTS["image"]})
    assert list(found) == ["scores"] and "stem" in graph.by_name and "stem" not in original.by_name
    np.testing.assert_allclose(found["scores"], saved(original)["probabilities"], rtol=1e-6)


@both
def test_outputs_and_cuts(format, saved):
    original = examples.classifier(format)
    more = edits.add_output(original, "dense")
    found = saved(more)
    np.testing.assert_allclose(softmax(found["dense"]), found["probabilities"], rtol=1e-5)
    assert "softmax" not in edits.remove_output(more, "probabilities").by_name
    np.testing.assert_array_equal(saved(edits.remove_op(original, "softmax"))["probabilities"], found["dense"])
    head, tail = edits.cut(original, outputs="join"), edits.cut(original, inputs="join")
    np.testing.assert_allclose(saved(tail, saved(head))["probabilities"], found["probabilities"], rtol=1e-5)


def test_a_branch_is_saved_with_the_shapes_that_an_edit_gives_it(saved):
    graph = edits.set_shape(parse(BRANCHES), "x", [1, 6])
    found = saved(graph, {"x": np.ones((1, 6), "f4"), "state": np.ones((2, 1), "f4"), "c": np.array(False)})
    assert found["y"].tolist() == [[-1] * 6]


def test_an_operand_does_not_stand_in_for_a_mask():
    graph = parse("""<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) {
        [drop] kept, mask = Dropout (x)
        ones = Cast <to = 1> (mask)
        y = Add (kept, ones) }""")
    with pytest.raises(InputError, match="also writes 'mask'"):
        edits.remove_op(graph, "drop")


def test_an_overwritten_caffe_blob_can_be_an_output(saved):
    found = saved(edits.add_output(edits.add_output(examples.classifier("caffe"), "conv1@scale1"), "conv1"))
    assert found["conv1@scale1"].min() < 0
    np.testing.assert_array_equal(found["conv1"], np.maximum(found["conv1@scale1"], 0))


@both
def test_removing_an_op_takes_what_only_it_needed(format, saved):
    original = examples.classifier(format)
    with pytest.raises(InputError, match="keep='join' or 'conv3'"):
        edits.remove_op(original, "add")
    graph = edits.remove_op(original, "add", keep="join")
    assert "conv3" not in graph.by_name and "conv3.weight" not in graph.tensors
    silenced = edits.set_weight(original, "conv3.weight", np.zeros((16, 16, 3, 3)))
    silenced = edits.set_weight(silenced, "conv3.bias", np.zeros(16))
    np.testing.assert_allclose(saved(graph)["probabilities"], saved(silenced)["probabilities"], rtol=1e-5)


def test_an_attribute_means_the_same_in_both_formats(saved):
    ours = edits.set_attribute(examples.classifier(), "conv4", "strides", [1, 1])
    theirs = edits.set_attribute(examples.classifier("caffe"), "conv4", "stride", None)
    assert ours.tensor("relu4").shape[1:] == theirs.tensor("conv4").shape[1:] == (24, 12, 12)
    np.testing.assert_allclose(saved(ours)["probabilities"], saved(theirs)["probabilities"], atol=1e-5)
    for graph in (ours, theirs):
        report = inspector.compare(examples.classifier(graph.format), graph)
        assert "conv4" in report.culprits[0].a and report.titles[1].endswith("(edited)")


def test_a_caffe_field_can_drop_or_add_a_blob(saved):
    original = examples.classifier("caffe")
    without = edits.set_attribute(original, "dense", "bias_term", False)
    zeroed = edits.set_attribute(without, "dense", "bias_term", True)
    assert without.node("dense").weights == ("dense.weight",) and not zeroed.tensor("dense.bias").read().any()
    expected = saved(edits.set_weight(original, "dense.bias", np.zeros(4)))["probabilities"]
    np.testing.assert_array_equal(saved(without)["probabilities"], expected)


def test_constants_are_folded_again(saved):
    graph = edits.set_weight(parse(FOLDED), "k", 4)
    assert graph.tensor("root").read() == 2
    assert saved(graph, {"x": X})["y"].tolist() == [[2, -2, 6, -4]]
    assert saved(edits.set_weight(graph, "root", 1), {"x": X})["y"].tolist() == [[1, -1, 3, -2]]


@both
def test_an_edit_that_breaks_an_op_is_refused_unless_another_mends_it(format, saved):
    original, rows = examples.classifier(format), np.ones((2, 24))
    with pytest.raises(edits.MisfitError, match="would break the op 'dense'"):
        edits.set_weight(original, "dense.weight", rows.T)
    graph = edits.set_weight(original, "dense.weight", rows, check=False)
    if format == "caffe":
        graph = edits.set_attribute(graph, "dense", "num_output", 2)
    assert saved(edits.set_weight(graph, "dense.bias", [0, 0]))["probabilities"].tolist() == [[0.5, 0.5]]


@both
@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edits.rename_op, ("conv1", "conv2"), "already has an op"),
        (edits.rename_tensor, ("image", "join"), "already has a tensor"),
        (edits.rename_tensor, ("image", ""), "one line of text"),
        (edits.set_attribute, ("conv1", "grup", 1), "Did you mean 'group'"),
        (edits.set_attribute, ("conv1", "group", "many"), "group.*int"),
        (edits.set_weight, ("join", 1), "not a weight"),
        (edits.set_weight, ("dense.bias", [1e60] * 4), "cannot hold 1e"),
        (edits.set_weight, ("dense.bias", ["a"] * 4), "cannot take these values"),
        (edits.set_shape, ("image", "1 3 24 24"), "would break the op 'conv1'"),
        (edits.remove_output, ("probabilities",), "only output"),
        (edits.add_output, ("image",), "not computed"),
    ],
)
def test_refusals(format, edit, arguments, message):
    with pytest.raises(InputError, match=message):
        edit(examples.classifier(format), *arguments)


def test_subgraphs_follow_a_name_and_inputs_follow_an_axis(saved):
    with pytest.raises(InputError, match="already has a tensor"):
        edits.rename_tensor(parse(BRANCHES), "x", "a")
    graph = edits.rename_tensor(edits.set_shape(parse(BRANCHES), "x", "3,4"), "x", "sound")
    assert graph.tensor("state").shape == (2, 3)
    graph = edits.set_shape(graph, "sound", "1,4")
    inputs = {"sound": X, "state": np.zeros((2, 1), "f"), "c": np.array(False)}
    assert saved(graph, inputs)["y"].tolist() == (-X).tolist()


def test_weights_that_the_files_lack_can_be_supplied(saved, tmp_path):
    text = nets.inputs_text(x=(1, 4)) + nets.layer("Scale", "x", "h", name="gain")
    text += nets.layer("InnerProduct", "h", "y", "inner_product_param { num_output: 1 }", name="sum")
    stored = nets.stored_layer("gain", "Scale", nets.blob_bytes(np.full(4, 2, "f")))
    graph = edits.set_weight(nets.opened(tmp_path, text, stored), "sum.weight", [[1, 1, 1, 1]])
    assert saved(graph, {"x": X})["y"].tolist() == [[-4]] and "filler" in graph.notes[-1]

    bare = inspector.load(examples.classifier("caffe").files[0], weights=False)
    with pytest.raises(InputError, match=r"still lacks 'norm1\.variance'"):
        saved(edits.set_weight(bare, "norm1.mean", np.zeros(8)))
    with pytest.raises(inspector.InspectorError, match="no weights"):
        inspector.run(edits.set_weight(bare, "dense.weight", np.zeros((4, 24))))
    for weight in examples.classifier("caffe").weights:
        bare = edits.set_weight(bare, weight.name, weight.read())
    np.testing.assert_array_equal(saved(bare)["probabilities"], saved(examples.classifier("caffe"))["probabilities"])


def test_an_onnx_file_without_weights_can_be_given_them(saved, tmp_path):
    whole = examples.classifier()
    model = onnx.load(whole.files[0])
    for weight in model.graph.initializer:
        weight.ClearField("raw_data")
    onnx.save(model, tmp_path / "bare.onnx")
    graph = inspector.load(tmp_path / "bare.onnx")
    for weight in whole.weights:
        assert graph.blocking
        graph = edits.set_weight(graph, weight.name, weight.read())
    assert inspector.compare(whole, graph).ok
    np.testing.assert_array_equal(saved(graph)["probabilities"], saved(whole)["probabilities"])


def test_a_replaced_weight_or_attribute_is_never_ignored(saved):
    original = parse(FOLDED)
    changed = replace(original, tensors={**original.tensors, "k": replace(original.tensor("k"), data=Held(X[0, :1]))})
    assert inspector.run(changed, {"x": X})["y"].tolist() == [[1, -1, 3, -2]]
    for runtime in ("onnxruntime", "reference"):
        assert inspector.runtimes.get(runtime).run(changed, {"x": X})["y"].tolist() == [[1, -1, 3, -2]]
    assert not inspector.compare(original, changed).ok and not inspector.diff(original, changed).ok
    assert inspector.compare(changed, inspector.convert(changed, "caffe").result).ok

    original = caffe.parse(nets.inputs_text(x=(1, 4)) + nets.layer("ReLU"))
    for change, expected in ({"attrs": {"negative_slope": 0.5}}, [1, -1, 3, -2]), ({"op": "AbsVal"}, [1, 2, 3, 4]):
        changed = replace(original, nodes=(replace(original.nodes[0], **change),))
        assert inspector.runtimes.get("numpy").run(changed, {"x": X})["y"].tolist() == [expected]
        assert saved(changed, {"x": X})["y"].tolist() == [expected]
        assert not inspector.compare(original, changed).ok


def test_a_replaced_name_and_metadata_are_saved(tmp_path):
    inspector.save(replace(parse(FOLDED), name="other", metadata={"author": "me"}), tmp_path / "a.onnx")
    model = onnx.load(tmp_path / "a.onnx")
    assert (model.graph.name, model.metadata_props[0].value) == ("other", "me")
    inspector.save(replace(examples.classifier("caffe"), name="other"), tmp_path / "a.prototxt")
    assert inspector.load(tmp_path / "a.prototxt").name == "other"


def test_an_input_smaller_than_a_window_is_refused():
    graph = edits.set_attribute(examples.classifier(), "conv1", "pads", None)
    with pytest.raises(edits.MisfitError, match="'conv1'"):
        edits.set_shape(graph, "image", "1,1,2,2")


def test_a_replacement_that_cannot_hold_is_an_error():
    graph = parse(FOLDED)
    wrong = replace(graph.tensor("root"), data=Held(np.array(4, "f")))
    with pytest.raises(InputError, match="the op 'root' computes it"):
        inspector.run(replace(graph, tensors={**graph.tensors, "root": wrong}))
    with pytest.raises(InputError, match="'leak' reads 'z', which is no"):
        inspector.run(replace(graph, nodes=graph.nodes[::2]))


def test_the_script_repeats_the_edits(tmp_path):
    np.save(path := tmp_path / "it's.npy", np.arange(4))
    calls = [
        EditCall(edits.set_weight, ("dense.bias", ArrayFile(str(path)))),
        EditCall(edits.rename_op, ("add", '"); import os #')),
        EditCall(edits.set_attribute, ("norm1", "epsilon", float("inf")), {"check": False}),
    ]
    graph, names = examples.classifier(), {}
    for call in calls:
        graph = call(graph)
    exec(script(calls, "graph = inspector.examples.classifier()"), names)
    assert inspector.diff(graph, names["graph"]).ok and names["graph"].by_name.keys() == graph.by_name.keys()
    assert len(inspector.diff(examples.classifier(), graph).changes) == 2


@pytest.mark.caffe
def test_real_caffe_computes_an_edited_net_as_onnxruntime_does(saved, tmp_path):
    def edited(format, stride):
        graph = edits.set_attribute(examples.classifier(format), "conv4", stride, [1, 1])
        graph = edits.set_weight(edits.rename_op(graph, "conv2", "second"), "dense.bias", [1, 2, 3, 4])
        return edits.rename_tensor(edits.remove_op(edits.remove_op(graph, "relu3"), "softmax"), "image", "pixels")

    inputs = {"pixels": INPUTS["image"]}
    inspector.save(edited("caffe", "stride"), path := tmp_path / "net.prototxt")
    found = inspector.run(path, inputs, runtime="caffe")["probabilities"]
    np.testing.assert_allclose(found, saved(edited("onnx", "strides"), inputs)["probabilities"], rtol=1e-4)


@pytest.mark.parametrize(("size", "runs"), [(2, False), (3, False), (4, True)])
def test_a_window_that_overhangs_by_less_than_a_stride_is_refused(size, runs):
    text = "(float[1, 1, n] x) => (float[1, 1, m] y) <float[1, 1, 4] w = {1, 1, 1, 1}> "
    model = onnx.parser.parse_model(f"{HEAD} g {text} {{ y = Conv <strides = [3]> (x, w) }}")
    with nullcontext() if runs else pytest.raises(Exception, match="Invalid input shape"):
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.ones((1, 1, size), "f")})
    with nullcontext() if runs else pytest.raises(edits.MisfitError, match="window does not fit"):
        edits.set_shape(inspector.load(model), "x", (1, 1, size))


@pytest.mark.parametrize("condition", ["known", "c"])
def test_a_shape_must_suit_a_branch_only_if_that_is_sure_to_be_taken(condition):
    text = f"""g (float[n] x, bool c) => (float[m] y) <bool known = {{1}}, float[2] k = {{1, 2}}> {{
        y = If ({condition}) <then_branch = t () => (float[m] a) {{ a = Add (x, k) }},
                              else_branch = e () => (float[m] b) {{ b = Neg (x) }}> }}"""
    with nullcontext() if condition == "c" else pytest.raises(edits.MisfitError, match=r"\(Add\)"):
        edits.set_shape(inspector.load(onnx.parser.parse_model(HEAD + text)), "x", (3,))


@pytest.mark.parametrize(("op", "strides"), [("conv4", [1, 2]), ("conv1", [2, 1])])
def test_one_side_of_a_caffe_window_leaves_the_other_as_it_was(saved, op, strides):
    graphs = (examples.classifier(format) for format in ("onnx", "caffe"))
    ours, theirs = (edits.cut(graph, outputs=graph.node(op).outputs) for graph in graphs)
    changed = edits.set_attribute(theirs, op, "stride_h", strides[0])
    (expected,) = saved(edits.set_attribute(ours, op, "strides", strides)).values()
    np.testing.assert_allclose(*saved(changed).values(), expected, atol=1e-4)
    assert inspector.compare(theirs, edits.set_attribute(changed, op, "stride", strides[1])).ok
    with pytest.raises(edits.MisfitError, match="only one of stride_h and stride_w"):
        edits.set_attribute(changed, op, "stride_w", None)


def test_a_pooling_layer_takes_one_side_too():
    graph = edits.cut(examples.classifier("caffe"), outputs="pool")
    attrs = edits.set_attribute(graph, "pool", "kernel_w", 2).node("pool").attrs
    assert (attrs["kernel_h"], attrs["kernel_w"], "kernel_size" in attrs) == (3, 2, False)


def test_the_script_says_what_it_cannot_repeat(tmp_path):
    np.save(path := tmp_path / "bias.npy", np.arange(4))
    given = np.ones(4)
    calls = [EditCall(edits.set_weight, ("dense.bias", values)) for values in (ArrayFile(str(path)), given)]
    calls[0](examples.classifier())
    given[:] = 7
    assert "#" not in script(calls, "") and "[1.0, 1.0, 1.0, 1.0]" in script(calls, "")
    np.save(path, np.arange(4)[::-1])
    assert "has changed since" in script(calls, "")
    text = script([EditCall(edits.set_weight, ("w", np.zeros((500, 500), "f")))], "")
    assert "float32 500×500 array that you gave" in text and len(text) < 300
