import os
import time

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from inspector.base.errors import InputError
from inspector.formats.onnx import attributes, node_text, opset, read, to_proto
from inspector.graph import Stored
from tests.onnx_format import hostile
from tests.onnx_format.models import normal, parse, saved

PRODUCT = "g (float[2,30] x) => (float[2,40] y) { y = MatMul(x, w) }"


def test_weights_stay_in_the_file(tmp_path, monkeypatch):
    weights = normal(30, 40)
    model = parse(
        "g (float[2,30] x) => (y) { h = MatMul(x, w)  y = MatMul(h, c)  z = MatMul(x, f) }", 17, {"w": weights}
    )
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(weights.T)))
    model.graph.initializer.append(helper.make_tensor("f", TensorProto.FLOAT, (30, 40), weights.ravel()))
    with monkeypatch.context() as patch:
        patch.delattr(Stored, "read")
        graph = read(saved(model, tmp_path))
        assert "float[40, 30] {...}" in node_text(graph, graph.nodes[0])
    assert graph.native.proto.ByteSize() < 1000
    for name, want in {"w": weights, "c": weights.T, "f": weights}.items():
        assert isinstance(graph.tensors[name].data, Stored)
        np.testing.assert_array_equal(graph.tensors[name].read(), want)
    np.testing.assert_array_equal(graph.nodes[0].attrs["value"], weights.T)


def test_a_file_that_has_changed_is_noticed(tmp_path):
    graph = read(saved(parse(PRODUCT, weights={"w": normal(30, 40)}), tmp_path))
    graph.files[0].write_bytes(b"gone")
    with pytest.raises(InputError, match="has changed since it was opened"):
        graph.tensors["w"].read()


def test_other_weights_with_the_same_size_and_date_are_noticed(tmp_path):
    graph = read(path := saved(parse(PRODUCT, weights={"w": normal(30, 40)}), tmp_path))
    modified = path.stat().st_mtime_ns
    time.sleep(0.02)  # A file system's clock moves in ticks.
    saved(parse(PRODUCT, weights={"w": normal(30, 40, seed=1)}), tmp_path)
    os.utime(path, ns=(modified, modified))
    with pytest.raises(InputError, match="has changed since it was opened"):
        graph.tensors["w"].read()


def test_a_proto_may_change_after_it_is_read():
    model = parse(PRODUCT, weights={"w": normal(30, 40)})
    graph = read(model)
    model.graph.initializer[0].raw_data = bytes(4800)
    np.testing.assert_array_equal(graph.tensors["w"].read(), normal(30, 40))


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("size", [5, 5001])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "int4", "uint4", "int8", "int64", "float64"])
def test_element_types(tmp_path, dtype, size, raw):
    values = (np.arange(size) % 7).astype(getattr(ml_dtypes, dtype, dtype))
    tensor = numpy_helper.from_array(values, "w")
    model = parse("g () => (y) { y = Identity(w) }", 21)
    model.graph.initializer.append(tensor if raw else helper.make_tensor("w", tensor.data_type, [size], values))
    graph = read(saved(model, tmp_path))
    assert graph.tensors["y"].dtype == values.dtype
    np.testing.assert_array_equal(graph.tensors["y"].read().astype(float), values.astype(float))
    assert to_proto(graph) == model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    model = parse("g (float[2,3] x) => (y) { y = Add(x, w) }")
    values, places = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    graph = read(model)
    assert graph.tensors["w"].read().tolist() == [[0, 7, 0], [0, 0, 8]]
    assert graph.tensors["y"].shape == (2, 3)
    assert to_proto(graph) == model


def test_external_data(tmp_path):
    model = parse(PRODUCT, weights={"w": normal(30, 40)})
    graph = read(saved(model, tmp_path, save_as_external_data=True, location="weights.bin"))
    assert graph.files == (tmp_path / "model.onnx", tmp_path / "weights.bin")
    np.testing.assert_array_equal(graph.tensors["w"].read(), normal(30, 40))
    with pytest.raises(InputError, match="Open the model by its path"):
        read(onnx.load(tmp_path / "model.onnx", load_external_data=False)).check_usable()


@pytest.mark.linux
def test_three_gigabytes_of_external_data_open_unread(tmp_path):
    path = hostile.three_gigabytes(tmp_path)
    assert hostile.opened_under_cap([path])[0][0] == "opened"
    graph = read(path)
    assert sum(tensor.nbytes for tensor in graph.weights) == 3 << 30
    assert graph.tensors["t192"].shape == (1, 2048)
    assert not graph.tensors["w191"].read().any()


@pytest.mark.linux
def test_a_model_and_its_data_linked_from_a_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    saved(parse(PRODUCT, weights={"w": normal(30, 40)}), blobs, save_as_external_data=True, location="weights.bin")
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"hash-of-{name}"))
    np.testing.assert_array_equal(read(snapshot / "model.onnx").tensors["w"].read(), normal(30, 40))


def test_initializers_listed_as_inputs_are_weights():
    graph = read(parse("g (float[2,30] x, float[30,40] w) => (y) { y = MatMul(x, w) }", 7, {"w": normal(30, 40)}))
    assert graph.inputs == ("x",)
    assert [tensor.name for tensor in graph.weights] == ["w"]


def test_unnamed_and_repeated_nodes():
    graph = read(parse("g (float[2] x) => (y) { a = Relu(x)  [n] b = Relu(a)  [n] c = Relu(b)  [Relu_0] y = Relu(c) }"))
    assert [node.name for node in graph.nodes] == ["Relu_0_2", "n", "n_2", "Relu_0"]
    assert [node.file_name for node in graph.nodes] == ["", "n", "n", "Relu_0"]


def test_unsorted_nodes_are_sorted():
    graph = read(parse("g (float[2] x) => (y) { y = Neg(b)  a = Relu(x)  b = Abs(a) }"))
    assert [(node.op, node.position) for node in graph.nodes] == [("Relu", 1), ("Abs", 2), ("Neg", 0)]
    assert "sorted" in graph.notes[0]


@pytest.mark.parametrize(
    ("line", "complaint", "shape"),
    [
        ("y = Relu <colour = 3> (x)", "no attribute colour", (2, 3)),
        ("y = Concat(x, x)", "axis", None),
        ("y = Rule(x)", "has no op Rule", None),
        ("y = MatMul(x, x)", "Incompatible dimensions", None),
        ("y = Not(x)", "unsupported type", None),
        ("y = other.Op(x)", "does not import its domain", None),
    ],
)
def test_complaints_are_attached_to_the_node(line, complaint, shape):
    graph = read(parse(f"g (float[2,3] x) => (z) {{ {line}  z = Relu(y) }}"))
    (problem,) = graph.nodes[0].problems
    assert complaint in problem.reason
    assert not problem.blocks
    assert not graph.nodes[1].problems
    assert graph.tensors["z"].shape == shape


@pytest.mark.parametrize("version", [6, 999])
def test_an_opset_out_of_range_opens_but_does_not_run(version):
    graph = read(parse("g (float[2] x) => (y) { y = Relu(x) }", version))
    assert graph.tensors["y"].shape == (2,)
    with pytest.raises(InputError, match=f"opset, {version},"):
        graph.check_usable()


def test_scope_and_metadata():
    model = parse("g (float[2] x) => (y) { a = Relu(x)  y = Relu(a) }")
    model.producer_name, model.producer_version = "pytorch", "2.9"
    helper.set_model_props(model, {"licence": "MIT"})
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'body', 'body.0', 'relu']")
    model.graph.node[1].metadata_props.add(key="namespace", value=": Net/head: torch.nn.ReLU/relu_1: aten.relu")
    graph = read(model)
    assert [node.scope for node in graph.nodes] == [("body", "body.0"), ("head",)]
    assert (graph.metadata["producer"], graph.metadata["licence"]) == ("pytorch 2.9", "MIT")


def test_attributes_and_text():
    text = 'g (float[1,1,4,4] x) => (y) { ["a/pool"] y = MaxPool <kernel_shape = [2, 2], auto_pad = "VALID"> (x) }'
    graph = read(parse(text, 12))
    (node,) = graph.nodes
    assert opset(graph) == 12
    assert node.attrs == {"kernel_shape": [2, 2], "auto_pad": "VALID"}
    assert attributes(graph, node) == {**node.attrs, "ceil_mode": 0, "storage_order": 0}
    assert onnx.parser.parse_node(node_text(graph, node)) == node.native
