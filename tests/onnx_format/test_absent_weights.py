"""Files without their weights: they are looked at like any other, and say what is missing when they are run."""

import numpy as np
import onnx
import pytest

import inspector
from inspector import examples
from inspector.drawing.costs import Costs
from inspector.formats.onnx import to_proto


def without_external_data(proto, path):
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    path.with_name("weights.bin").unlink()


def emptied(proto, path):
    for tensor in proto.graph.initializer:
        tensor.ClearField("raw_data")
    onnx.save(proto, path)


def deleted(proto, path):
    declared = (onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in proto.graph.initializer)
    proto.graph.value_info.extend(declared)
    del proto.graph.initializer[:]
    onnx.save(proto, path)


@pytest.mark.parametrize(
    ("strip", "words"),
    [(without_external_data, "'weights.bin', which is missing"), (emptied, "stripped"), (deleted, "stripped")],
)
def test_it_draws_and_gives_status_and_does_not_run(strip, words, tmp_path):
    whole = examples.classifier()
    strip(to_proto(whole), path := tmp_path / "model.onnx")
    graph = inspector.load(path)
    assert {n: t.shape for n, t in graph.tensors.items()} == {n: t.shape for n, t in whole.tensors.items()}
    assert Costs(graph).totals() == Costs(whole).totals()
    for suffix in ("html", "svg"):
        inspector.draw(graph, drawing := tmp_path / f"model.{suffix}")
    assert "Conv" in drawing.read_text("utf-8")
    for target in ("caffe", "onnx"):
        assert inspector.convert(graph, target).status == inspector.convert(whole, target).status
    before = set(tmp_path.iterdir())
    for use in (
        lambda: inspector.run(graph, examples.classifier_inputs()),
        lambda: inspector.compare(graph, whole),
        lambda: inspector.save(graph, tmp_path / "copy.onnx"),
        lambda: inspector.convert(graph, "onnx").save(tmp_path / "copy.onnx", verify=False),
        lambda: inspector.convert(graph, "caffe").save(tmp_path / "copy.prototxt", verify=False),
    ):
        with pytest.raises(inspector.InputError, match=words):
            use()
    assert set(tmp_path.iterdir()) == before


def test_initializers_deleted_with_their_shapes(tmp_path):
    proto = to_proto(whole := examples.classifier())
    del proto.graph.initializer[:]
    graph = inspector.load(proto)
    assert [node.op for node in graph.nodes] == [node.op for node in whole.nodes]
    inspector.draw(graph, tmp_path / "model.svg")
    assert inspector.convert(graph, "onnx").steps
    with pytest.raises(inspector.InputError, match="stripped"):
        inspector.run(graph, examples.classifier_inputs())


def test_an_absent_factor_is_no_blocker(tmp_path):
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1, 64] x) => (float[1, 64] y) { e = Exp(x)  y = Mul(e, w) }'
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(64, np.float32), "w"))
    without_external_data(proto, path := tmp_path / "model.onnx")
    assert not inspector.convert(inspector.load(path), "caffe").blockers
