import shutil

import numpy as np
import onnx
import pytest

from benchmarks.harness import corpus_model
from inspector.formats.onnx import read, write
from tests.onnx_format.models import CORPUS, assert_agrees, judged


@pytest.mark.corpus
@pytest.mark.parametrize("name", CORPUS or ["absent"])
def test_shapes_constants_and_round_trip(name, tmp_path):
    path = corpus_model("onnx", name)
    inputs = dict(np.load(path.with_name("inputs.npz")))
    model = onnx.load(path)
    graph = read(path, shapes={name: values.shape for name, values in inputs.items()})
    assert not [problem for node in graph.nodes for problem in node.problems]
    assert_agrees(graph, judged(model, inputs))
    write(read(path), tmp_path / "copy.onnx")
    assert onnx.load(tmp_path / "copy.onnx") == model
    shutil.rmtree(tmp_path)  # Together they take several gigabytes.
