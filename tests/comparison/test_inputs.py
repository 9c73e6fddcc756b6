"""Reading, fitting and seeding a model's inputs."""

import numpy as np
import onnx
import pytest
from PIL import Image

import inspector
from inspector.base.errors import InputError
from inspector.formats import caffe
from inspector.runtimes.inputs import ImageOptions, fit_inputs, read_inputs, seeded_inputs
from tests.comparison.models import model, node, normal


def taking(*shape, dtype=np.float32):
    return model([node("Identity", "x", "y")], {"x": (shape, dtype)})


TWO = model([node("Add", "p q", "y")], {"p": (1, 2), "q": (1, 2)})


def test_each_kind_of_file(tmp_path):
    x = normal(1, 2)
    np.save(tmp_path / "x.npy", x.astype(np.float64))
    np.savez(tmp_path / "named.npz", x=x)
    np.savez(tmp_path / "plain.npz", x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "x.pb")
    samples = read_inputs(taking(1, 2), tmp_path) + read_inputs(taking(1, 2), [x, {"x": x}, {"x": tmp_path / "x.npy"}])
    assert len(samples) == 7
    for sample in samples:
        np.testing.assert_array_equal(sample["x"], x, strict=True)


def test_onnx_test_data_comes_in_numeric_order(tmp_path):
    for number in (10, 2):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for name, value in (("input_0", number), ("input_1", -number), ("output_0", 0)):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.full((1, 2), value, np.float32)), folder / f"{name}.pb")
    assert [(s["p"][0, 0], s["q"][0, 0]) for s in read_inputs(TWO, tmp_path)] == [(2, -2), (10, -10)]


@pytest.mark.parametrize(
    ("shape", "given", "number"), [((1, 2), (5, 2), 5), ((1, 2), (5, 1, 2), 5), (("N", 2), (5, 2), 1)]
)
def test_a_stack_is_many_samples_unless_the_batch_is_free(shape, given, number):
    assert len(read_inputs(taking(*shape), normal(*given))) == number


def test_pictures_are_resized_reordered_and_normalised(tmp_path):
    Image.new("RGB", (9, 7), (10, 20, 30)).save(path := tmp_path / "a.PNG")
    (sample,) = read_inputs(taking(1, 3, 4, 5), path, ImageOptions(order="bgr", mean=(1, 2, 3), scale=0.5))
    np.testing.assert_array_equal(sample["x"], np.broadcast_to(np.reshape([14.5, 9, 3.5], (3, 1, 1)), (1, 3, 4, 5)))
    (sample,) = read_inputs(taking("N", "H", "W", 3, dtype=np.uint8), path)
    assert sample["x"].shape == (1, 7, 9, 3) and sample["x"][0, 0, 0].tolist() == [10, 20, 30]
    assert read_inputs(taking(1, 1, "H", "W"), path, ImageOptions(size=(2, 3)))[0]["x"].shape == (1, 1, 2, 3)


@pytest.mark.parametrize("name", ["empty.npy", "cut.npz", "pickled.npy", "junk.pb", "junk.png", "absent.npz"])
def test_a_bad_file_gets_one_error_that_names_it(name, tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    for file, data in {"empty.npy": b"", "cut.npz": b"PK\3\4", "junk.pb": b"\xff" * 9, "junk.png": b"<html>"}.items():
        (tmp_path / file).write_bytes(data)
    with pytest.raises(InputError, match=name):
        read_inputs(taking(1, 3, 2, 2), tmp_path / name)


@pytest.mark.parametrize(
    ("graph", "arrays", "message"),
    [
        (TWO, {}, "also needs the input 'p'"),
        (taking(2), {"xx": [1, 2]}, "Did you mean 'x'"),
        (taking(1, 2), {"x": [[1, 2, 3]]}, "takes the shape 1×2, not 1×3"),
        (taking(1, dtype=np.int64), {"x": [1.5]}, "cannot hold 1.5"),
        (taking(1, dtype=np.uint8), {"x": [300]}, "cannot hold 300"),
        (taking(1), {"x": ["one"]}, "takes float32"),
    ],
)
def test_what_does_not_fit_is_named(graph, arrays, message):
    with pytest.raises(InputError, match=message):
        fit_inputs(graph, arrays)


def test_seeded_inputs_repeat_and_size_free_axes():
    graph = taking("batch", 3, "height", "width")
    np.testing.assert_array_equal(seeded_inputs(graph)["x"], seeded_inputs(graph)["x"])
    assert seeded_inputs(graph, sizes={"width": 5})["x"].shape == (1, 3, 224, 5)
    assert not np.array_equal(seeded_inputs(graph)["x"], seeded_inputs(graph, seed=1)["x"])


def test_seeded_indices_masks_and_roots_are_valid():
    nodes = [node("Flatten", "ids", "flat"), node("Gather", "table flat", "rows"), node("Sqrt", "area", "side")]
    inputs = {"ids": ((2, 200), np.int64), "area": (50,), "attention_mask": ((1, 8), np.int64)}
    graph = model(nodes, inputs, ["rows", "side"], {"table": normal(11, 4)})
    arrays = seeded_inputs(graph)
    assert set(arrays["ids"].flat) == set(range(11))
    assert arrays["attention_mask"].tolist() == [[1] * 6 + [0] * 2]
    assert np.isfinite(inspector.run(graph, arrays)["side"]).all()


def test_seeded_caffe_words_markers_and_labels_are_valid():
    graph = caffe.parse(
        """layer { name: "in" type: "Input" top: "words" top: "cont" top: "label"
                input_param { shape { dim: 30 dim: 4 } } }
        layer { name: "e" type: "Embed" bottom: "words" top: "e" embed_param { input_dim: 7 num_output: 3 } }
        layer { name: "h" type: "LSTM" bottom: "e" bottom: "cont" top: "h" recurrent_param { num_output: 5 } }
        layer { name: "l" type: "SoftmaxWithLoss" bottom: "h" bottom: "label" top: "l" softmax_param { axis: 2 } }"""
    )
    arrays = seeded_inputs(graph, gain=0)
    assert set(arrays["words"].flat) == set(range(7))
    assert set(arrays["label"].flat) == set(range(5))
    assert set(arrays["cont"].flat) == {0, 1} and not arrays["cont"][0].any()


def test_free_axes_take_a_size_at_which_the_model_works():
    nodes = [node("Conv", "x w", "c"), node("Flatten", "c", "flat"), node("Gemm", "flat dense", "y")]
    graph = model(nodes, {"x": ("N", "C", "H", "W")}, weights={"w": normal(2, 1, 1, 1), "dense": normal(2 * 784, 3)})
    assert seeded_inputs(graph)["x"].shape == (1, 1, 28, 28)
