import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import inspector
from inspector.base.errors import InputError
from inspector.formats import wire
from inspector.formats.onnx import infer, make_graph, make_node, read, to_proto, write, writer
from inspector.graph import Computed, Tensor
from tests.onnx_format.models import function, judged, normal, parse, saved

UNKNOWN = wire.bytes_field(900, b"from a later version")


def rich_model():
    """Large tensors in a Constant, a branch and a function, and fields that this onnx package does not know."""
    text = """g (float[N,400] x, float[400] w, bool c) => (float[N,400] y) <float[N,400] a> {
        k = Constant <value = float[1] {0}> ()
        a = Add(x, w)
        [twice] b = If(c) <then_branch = yes () => (t) { t = Add(a, inner) },
                           else_branch = no () => (t) { t = Add(a, k) }>
        [twice] y = local.F(b)
    }""" + function("F (p) => (q) { k = Constant <value = float[1] {0}> ()  q = Mul(p, k) }")
    model = parse(text, weights={"w": normal(400), "unused": normal(400, seed=1)})
    graph = model.graph
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(normal(400, seed=2), "k"))
    graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(normal(400, seed=3), "inner"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(normal(400, seed=4), "f"))
    helper.set_model_props(model, {"author": "nobody"})
    for message in (model, graph, graph.node[0], graph.node[0].attribute[0], graph.initializer[0], graph.input[0]):
        message.doc_string = "kept"
        message.MergeFromString(UNKNOWN)
    return model


INPUTS = {"x": normal(2, 400, seed=5), "c": np.array(True)}


def test_every_field_is_kept(tmp_path):
    write(read(saved(rich_model(), tmp_path)), tmp_path / "copy.onnx")
    copy = onnx.load(tmp_path / "copy.onnx")
    assert copy == rich_model()
    assert copy.SerializeToString().count(UNKNOWN) == 6


def test_long_lists_and_odd_fields_are_kept(tmp_path):
    model = parse("g (float[2] x) => (y) { y = local.Forest(x) }")
    values = {"thresholds": [0.5] * 3000, "nodes": list(range(3000)), "labels": [b"\xff"] * 3000}
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in values.items())
    model.graph.initializer.append(helper.make_tensor("words", onnx.TensorProto.STRING, [900], [b"word"] * 900))
    model.graph.initializer.add(name="of a later type", data_type=99, dims=[2000], raw_data=bytes(range(250)) * 8)
    model.graph.quantization_annotation.add(tensor_name="y")
    model.graph.input[0].type.denotation = "TENSOR"
    model.training_info.add().algorithm.initializer.append(numpy_helper.from_array(normal(400), "rate"))
    write(read(saved(model, tmp_path)), tmp_path / "copy.onnx")
    assert onnx.load(tmp_path / "copy.onnx") == model


def test_a_failed_save_leaves_the_earlier_model_and_its_data(tmp_path):
    graph = read(saved(rich_model(), tmp_path, save_as_external_data=True, location="old.bin"))
    (out := tmp_path / "out").mkdir()
    inspector.save(graph, out / "copy.onnx")
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    (tmp_path / "old.bin").write_bytes(b"overwritten while open")
    with pytest.raises(InputError, match=r"old\.bin: has changed"):
        inspector.save(graph, out / "copy.onnx")
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    assert sorted(before) == ["copy.onnx", "copy.onnx.data"]


def test_external_data_stays_external(tmp_path):
    path = saved(rich_model(), tmp_path, save_as_external_data=True, convert_attribute=True, location="old.bin")
    (out := tmp_path / "out").mkdir()
    write(graph := read(path), out / "copy.onnx")
    assert sorted(file.name for file in out.iterdir()) == ["copy.onnx", "copy.onnx.data"]
    assert onnx.load(out / "copy.onnx") == onnx.load(path)
    assert to_proto(graph) == rich_model()


@pytest.mark.parametrize("from_file", [True, False])
def test_a_model_too_large_for_protobuf_gets_external_data(tmp_path, monkeypatch, from_file):
    graph = read(saved(rich_model(), tmp_path) if from_file else rich_model())
    monkeypatch.setattr(writer, "PROTOBUF_BYTES", 4000)
    write(graph, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").stat().st_size < 4000
    want, got = rich_model(), onnx.load(tmp_path / "copy.onnx")
    want.graph.node[3].name = got.graph.node[3].name = "onnxruntime wants unique names"
    np.testing.assert_array_equal(judged(got, INPUTS)["y"], judged(want, INPUTS)["y"])


def test_stale_shapes_are_not_written():
    proto = to_proto(read(rich_model(), shapes={"x": (5, 400)}))
    for info in (proto.graph.input[0], proto.graph.value_info[0], proto.graph.output[0]):
        assert info.type == helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [5, 400])
    assert proto.graph.input[0].doc_string == "kept"


def test_a_part_reads_back_with_the_same_names(tmp_path):
    graph = read(saved(rich_model(), tmp_path))
    part = graph.cut(inputs=["a"])
    write(part, tmp_path / "part.onnx")
    back = read(tmp_path / "part.onnx")
    assert (list(back.by_name), back.inputs, back.outputs) == (list(part.by_name), part.inputs, part.outputs)


def test_replaced_attributes_and_weights_are_written():
    graph = read(parse("g (float[2] x) => (y) <float[2] w = {1, 2}> { h = Mul(x, w)  y = LeakyRelu(h) }"))
    nodes = (graph.nodes[0], replace(graph.nodes[1], attrs={"alpha": 2}))
    changed = replace(graph, nodes=nodes, tensors={**graph.tensors, "w": Tensor.of([3, 4], np.float32, "w")})
    assert judged(to_proto(changed), {"x": np.float32([-1, 1])})["y"].tolist() == [-6, 4]


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (11, 6), (13, 7), (17, 8), (21, 10)])
def test_a_made_model_has_the_lowest_ir_version(opset, ir_version):
    node = make_node("turn", "Transpose", ["x"], ["y"], {"perm": np.array([1, 0])})
    proto = to_proto(infer(make_graph("g", [node], [Tensor("x", np.dtype("f"), ("N", 3))], ["x"], ["y"], opset)))
    onnx.checker.check_model(proto, full_check=True)
    assert proto.ir_version == ir_version


def test_one_weight_is_in_memory_at_a_time(tmp_path):
    weights = [Tensor(f"w{i}", np.dtype("f"), (2**18,), Computed(lambda: np.ones(2**18, "f"))) for i in range(40)]
    graph = infer(make_graph("g", [make_node("sum", "Sum", [w.name for w in weights], ["y"])], weights, [], ["y"]))
    tracemalloc.start()
    write(graph, tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20
    assert len(onnx.load(tmp_path / "model.onnx").graph.initializer) == 40
