"""What `load` and `cut` make of arguments that are nearly right."""

import shutil

import numpy as np
import pytest

import inspector
from inspector import InputError
from inspector.formats import with_given_shapes
from tests.onnx_format.models import parse


@pytest.fixture
def prototxt(tmp_path):
    for file in inspector.examples.classifier("caffe").files:
        shutil.copyfile(file, tmp_path / f"{'deploy' if file.suffix == '.prototxt' else 'trained'}{file.suffix}")
    return tmp_path / "deploy.prototxt"


@pytest.mark.parametrize("options", [{"random_weights": False}, {"weights": True}])
def test_a_switch_that_asks_for_the_real_weights(prototxt, options):
    assert inspector.load(prototxt, **options).files[1].name == "trained.caffemodel"


def test_a_folder_is_not_taken_for_weights(prototxt):
    prototxt.with_suffix(".caffemodel").mkdir()
    assert inspector.load(prototxt).files[1].name == "trained.caffemodel"


def test_one_stage_needs_no_list(tmp_path):
    layer = 'layer { name: "r" type: "ReLU" bottom: "x" top: "y" include { stage: "deploy" } }'
    (tmp_path / "net.prototxt").write_text(f'input: "x" input_shape {{ dim: 2 }} {layer}')
    assert inspector.load(tmp_path / "net.prototxt", stages="deploy").outputs == ("y",)


@pytest.mark.parametrize(("shapes", "said"), [((1, 3), "by the name of the input"), ({"x": 5}, "for each axis")])
def test_shapes_in_the_wrong_form(prototxt, shapes, said):
    with pytest.raises(InputError, match=said):
        inspector.load(prototxt, shapes=shapes)


def test_a_cut_at_a_weight_frees_what_was_folded_from_it():
    model = parse("g (float[2] x) => (y) <float[2] gain = {1, 2}> { minus = Neg(gain)  y = Mul(x, minus) }")
    conversion = inspector.convert(inspector.load(model).cut("gain"), to="caffe")
    inputs = {"x": np.float32([1, 1]), "gain": np.float32([5, 7])}
    assert inspector.run(conversion.result, inputs)["y"].tolist() == [-5, -7]


@pytest.mark.parametrize("format", ["onnx", "caffe"])
def test_shapes_given_to_an_open_model(format):
    graph = with_given_shapes(inspector.examples.classifier(format), {"image": "3,1,24,24"})
    assert (graph.tensor("probabilities").shape[0], graph.given) == (3, {"image"})
