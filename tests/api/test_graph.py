import networkx
import pytest

import inspector
from inspector import InputError, examples


@pytest.mark.parametrize("format", ["onnx", "caffe"])
def test_networkx_accepts_the_view(format):
    graph = examples.classifier(format)
    assert isinstance(graph.nx, networkx.MultiDiGraph)
    assert set(networkx.topological_sort(graph.nx)) == set(graph.by_name)
    assert {"conv1", "conv2", "pool"} <= networkx.ancestors(graph.nx, "join")
    assert networkx.dag_longest_path(graph.nx)[-1] == "softmax"
    assert graph.nx.edges["conv2", "relu2", 0]["shape"][1:] == (8, 12, 12)
    assert all(tensor.shape is not None for tensor in graph.tensors.values())
    with pytest.raises(networkx.NetworkXError, match="Frozen"):
        graph.nx.add_node("new")


@pytest.mark.parametrize("format", ["onnx", "caffe"])
def test_two_halves_compute_the_whole(format, tmp_path):
    graph, inputs = examples.classifier(format), examples.classifier_inputs()
    halves = []
    for name, half in {"head": graph.cut(outputs=["join"]), "tail": graph.cut(inputs=["join"])}.items():
        halves.append(tmp_path / f"{name}{graph.files[0].suffix}")
        inspector.save(half, halves[-1])
    got = inspector.run(halves[1], inspector.run(halves[0], inputs))
    assert got["probabilities"] == pytest.approx(inspector.run(graph, inputs)["probabilities"], abs=1e-6)


def test_a_bad_cut_says_why():
    with pytest.raises(InputError, match="Did you mean 'join'"):
        examples.classifier().cut(outputs=["joint"])
    with pytest.raises(InputError, match="'add' does not lead to 'join'"):
        examples.classifier().cut(["add"], ["join"])
