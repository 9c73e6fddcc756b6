"""Public models and the small cases: they open, and saving them loses nothing."""

import numpy as np
import pytest

from benchmarks.score.cases import CASES
from inspector.formats import caffe
from inspector.formats.caffe.blobs import unwrapped
from inspector.formats.caffe.caffemodel import scan
from inspector.formats.caffe.definition import define
from inspector.formats.caffe.text import parse_message
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import problems, rewritten
from tests.conftest import SHARED

MODELS = SHARED / "corpus" / "caffe"
FOLDERS = [*MODELS.glob("*/model.prototxt"), *(CASES / "caffe").glob("*/model.prototxt")]


def opened(prototxt):
    weights = prototxt.with_suffix(".caffemodel")
    return caffe.read(prototxt, weights if weights.exists() else None)


def fields(prototxt):
    definition = define(parse_message(prototxt.read_text("utf-8-sig", "backslashreplace")))
    return definition.header, [(e.name, e.type, e.bottoms, e.tops, e.written) for e in definition.entries]


def values(caffemodel):
    layers = (layer for layer in scan(caffemodel).layers if layer.blobs)
    return {layer.name: [unwrapped(blob).read().tobytes() for blob in layer.blobs] for layer in layers}


@pytest.mark.parametrize(
    "prototxt", sorted(p for p in FOLDERS if "solver" not in p.parent.name), ids=lambda path: path.parent.name
)
def test_saving_keeps_every_field_and_weight(prototxt, tmp_path):
    graph, copy = opened(prototxt), tmp_path / "copy.prototxt"
    caffe.write(rewritten(graph), copy)
    assert fields(copy) == fields(prototxt)
    if len(graph.files) == 2:
        assert values(graph.files[1]).items() <= values(copy.with_suffix(".caffemodel")).items()
    again = opened(copy)
    assert {name: t.shape for name, t in again.tensors.items()} == {name: t.shape for name, t in graph.tensors.items()}
    assert bool(problems(again)) == bool(problems(graph))


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("yoloface_500k", [(1, 18, 9, 11), (1, 18, 18, 22), (1, 18, 36, 44)]),
        ("pspnet50", [(1, 150, 473, 473)]),
        ("faster_rcnn_zf", [(None, 84), (None, 21)]),
    ],
)
def test_models_that_no_judge_runs_have_their_published_shapes(name, shapes):
    graph = opened(MODELS / name / "model.prototxt")
    assert [graph.tensors[output].shape for output in graph.outputs] == shapes


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["retinaface_mnet25", "wechat_qr_sr", "wechat_qr_detect", "ultraface_rfb320"])
def test_a_caffemodel_alone_computes_what_it_does_with_its_prototxt(name):
    whole, alone = opened(MODELS / name / "model.prototxt"), caffe.read(None, MODELS / name / "model.caffemodel")
    random = np.random.default_rng(0)
    inputs = {name: random.random(whole.tensors[name].dims) for name in whole.inputs}
    want, got = Interpreter().run(whole, inputs), Interpreter().run(alone, inputs)
    assert got.keys() == want.keys()
    for output in want:
        np.testing.assert_allclose(got[output], want[output], rtol=1e-5, atol=1e-6)
