"""Nets that were written for training: phases and stages, data layers, and layers that only evaluate."""

import numpy as np
import pytest

import inspector
from inspector.base.errors import InputError
from inspector.formats import caffe
from tests.caffe.nets import layer, opened, problems, stored_layer


def data(rule="", batch=2, tops="data label"):
    fields = f"{rule} transform_param {{ crop_size: 4 }} data_param {{ batch_size: {batch} }}"
    return layer("Data", "", tops, fields)


TRAIN = "include { phase: TRAIN }"
BODY = layer("ReLU", "data")


def test_data_that_only_training_has_is_an_input(tmp_path):
    graph = caffe.parse(data(TRAIN) + BODY)
    assert (graph.inputs, graph.tensors["data"].shape) == (("data",), (2, None, 4, 4))
    assert "another phase or stage" in graph.notes[-1]
    caffe.write(caffe.with_given_shapes(graph, {"data": (1, 3, 4, 4)}), tmp_path / "net.prototxt")
    assert caffe.read(tmp_path / "net.prototxt").tensors["y"].shape == (1, 3, 4, 4)


def test_data_of_a_test_stage_comes_before_that_of_training():
    text = data(TRAIN) + "".join(data(f'include {{ phase: TEST stage: "{n}" }}', n) for n in (5, 7)) + BODY
    options = [{}, {"stages": "7"}, {"phase": "train"}]
    assert [caffe.parse(text, **each).tensors["y"].shape[0] for each in options] == [5, 7, 2]


def test_the_phase_chooses_layers_which_then_run_as_in_testing(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(data() + layer("Dropout", "data", "kept", TRAIN) + layer("ReLU", "kept"))
    with pytest.raises(InputError, match=r"only layer 'kept' writes.*--phase"):
        inspector.load(path)
    with pytest.raises(InputError, match="no Caffe phase named 'val'"):
        inspector.load(path, phase="val")
    inspector.save(inspector.load(path, phase="TRAIN", shapes={"data": (1, 1, 1, 2)}), tmp_path / "copy.prototxt")
    assert inspector.run(tmp_path / "copy.prototxt", np.float32([[[[3, -1]]]]))["y"].ravel().tolist() == [3, 0]


@pytest.mark.parametrize(
    ("kind", "fields", "shapes"),
    [
        ("Convolution", "convolution_param { num_output: 2 kernel_size: 1 group: 2 }", [(2, 3, 1, 1), (2,)]),
        ("Deconvolution", "convolution_param { num_output: 2 kernel_size: 1 }", [(6, 2, 1, 1), (2,)]),
        ("InnerProduct", "inner_product_param { num_output: 2 }", [(2, 96), (2,)]),
        ("BatchNorm", "", [(6,), (6,), (1,)]),
    ],
)
def test_the_weights_give_the_channels(kind, fields, shapes, tmp_path):
    text = data() + layer("Power", "data", "x") + layer(kind, fields=fields)
    graph = opened(tmp_path, text, stored_layer("y", kind, *map(np.ones, shapes)))
    assert (graph.tensors["data"].shape, problems(graph)) == ((2, 6, 4, 4), "")
    assert inspector.compare(inspector.convert(graph, "onnx")).ok


def test_random_weights_for_unknown_channels_ask_for_a_shape():
    text = data() + layer("Convolution", "data", fields="convolution_param { num_output: 2 kernel_size: 1 }")
    [blocker] = inspector.convert(caffe.parse(text, random_weights=0), "onnx").blockers
    assert "--shape" in blocker.way_out
    assert not problems(caffe.parse(text, random_weights=0, shapes={"data": (1, 3, 4, 4)}))


def test_unknown_layers_that_only_evaluate_are_left_out_and_still_saved(tmp_path):
    text = data() + BODY + layer("SmoothL1Loss", "y label", "loss") + layer("DetectionEvaluate", "y label", "ap")
    text += layer("Python", "y", "top5", 'python_param { layer: "TopAccuracy" }') + layer("MatWrite", "y", "")
    graph = caffe.parse(text)
    assert (graph.inputs, graph.outputs, problems(graph)) == (("data",), ("y",), "")
    assert "'loss' (SmoothL1Loss), 'ap' (DetectionEvaluate), 'top5' (Python), 'MatWrite'" in graph.notes[0]
    caffe.write(graph, tmp_path / "copy.prototxt")
    assert "SmoothL1Loss" in (tmp_path / "copy.prototxt").read_text()


def test_an_unknown_loss_that_the_result_needs_stays():
    text = data() + layer("SmoothL1Loss", "data label", "x") + layer("ReLU")
    assert "SmoothL1Loss is not built in" in problems(caffe.parse(text))
