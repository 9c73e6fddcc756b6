"""Inputs as people have them: in part, in raw and text files, in Polygraphy's JSON, and among a browser's litter."""

import base64
import io
import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import inspector
from inspector import InputError
from tests.comparison.models import model, node, normal

DECODER = """
<ir_version: 8, opset_import: ["": 17]>
decoder (int64[batch, length] input_ids, int64[batch, total] attention_mask, int64[batch, length] position_ids,
         float[batch, 1, past, 2] past_key) => (float[batch, 1, n, 2] y, float[batch, 1, n, 2] present)
<float[4, 2] words = {1, 2, 3, 4, 5, 6, 7, 8}, int64[1] one = {1}, int64[2] axes = {1, 3}>
{
    embedded = Gather(words, input_ids)
    key = Unsqueeze(embedded, one)
    places = Cast<to = 1>(position_ids)
    column = Unsqueeze(places, axes)
    placed = Add(key, column)
    present = Concat<axis = 2>(past_key, placed)
    kept = Cast<to = 1>(attention_mask)
    mask = Unsqueeze(kept, axes)
    y = Mul(present, mask)
}
"""
IDS = np.array([[3, 1, 2], [0, 0, 1]])
X = np.array([[1.5, -2.25], [0.0625, 1000]], np.float32)
ONE = model([node("Relu", "x", "y")], {"x": X.shape})
TWO = model([node("Add", "p q", "y")], {"p": ("n", 2), "q": ("n", 2)})


def decoder(text=DECODER, **options):
    return inspector.load(onnx.parser.parse_model(text), **options)


def test_tokens_alone_run_a_decoder():
    full = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "position_ids": np.array([[0, 1, 2]] * 2)}
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(DECODER).SerializeToString())
    want, _ = session.run(None, full | {"past_key": np.zeros((2, 1, 0, 2), np.float32)})
    with pytest.warns(UserWarning, match="filled in.*'attention_mask', 'position_ids', 'past_key'"):
        np.testing.assert_array_equal(inspector.run(decoder(), {"input_ids": IDS})["y"], want)
    report = inspector.compare(decoder(), decoder(), inspector.read_inputs(decoder(), {"input_ids": IDS}))
    assert report.ok and "filled in" in report.summary()


def test_the_mask_and_the_positions_follow_what_is_given():
    (sample,) = inspector.read_inputs(decoder(), {"input_ids": IDS, "past_key": normal(2, 1, 4, 2)})
    assert sample["attention_mask"].tolist() == [[1] * 7] * 2 and sample["position_ids"][0].tolist() == [4, 5, 6]
    (sample,) = inspector.read_inputs(decoder(), {"input_ids": IDS, "attention_mask": [[1, 1, 1], [0, 1, 1]]})
    assert sample["position_ids"].tolist() == [[0, 1, 2], [0, 0, 1]]
    (sample,) = inspector.read_inputs(decoder(DECODER.replace("1, past,", "1, 2,")), {"input_ids": IDS})
    assert sample["attention_mask"][0].tolist() == [0, 0, 1, 1, 1] and sample["position_ids"][0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("shapes", [{}, {"past_key": "1,1,0,2", "input_ids": "1,5"}])
def test_seeded_inputs_of_a_decoder_agree(shapes):
    graph = decoder(shapes=shapes)
    inspector.compare(graph, graph).assert_ok()
    assert inspector.seeded_inputs(graph)["past_key"].shape[2] == (0 if shapes else 4)


def test_other_inputs_are_seeded_at_the_given_sizes():
    report = inspector.compare(TWO, TWO, {"p": normal(5, 2)})
    assert report.ok and report.layers[0].shape_a == (5, 2) and "seeded values: 'q'" in report.summary()


@pytest.mark.parametrize(
    "text",
    [
        "1.5;-2.25\r\n0.0625;1e3\r\n",
        "1,5;-2,25\n0,0625;1000\n",
        "1,5\n-2,25\n0,0625\n1,0E+03\n",
        '"1,5","-2,25"\n"0,0625",1000\n',
        '"1.5","-2.25"\n"0.0625","1000"\n',
        "# x\n[[1.5, -2.25],\n [0.0625, 1000.]]",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_it_is_saved(text, encoding, tmp_path):
    (tmp_path / "x.csv").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(inspector.read_inputs(ONE, tmp_path / "x.csv")[0]["x"], X)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.txt", b"1 2\n3 four", "'four' in line 2"),
        ("x.txt", b"[1 2 ... 4]", "use savetxt"),
        ("x.csv", b"1,5;2,5\n3,5;1.000,5", "thousands separator"),
        ("x.txt", b"1 2 3", "3 values, which do not fill"),
        ("x.raw", bytes([1, 2, 3, 4]), "integers of 8 bits"),
        ("x.raw", np.arange(-1, 3, dtype=np.int32).tobytes(), "integers of 32 bits"),
        ("x.json", pickle.dumps([{"x": X}]), "is a pickle"),
        ("x.json", json.dumps([{"x": {"array": base64.b64encode(pickle.dumps(X)).decode()}}]).encode(), "pickles"),
    ],
    ids=range(8),
)
def test_files_that_cannot_be_used(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        inspector.read_inputs(ONE, tmp_path / name)


def test_files_named_after_inputs_are_one_sample(tmp_path):
    X.tofile(tmp_path / "p.raw")
    np.savetxt(tmp_path / "q.txt", 2 * X)
    for source in (tmp_path, [tmp_path / "p.raw", tmp_path / "q.txt"]):
        np.testing.assert_array_equal(inspector.run(TWO, source)["y"], 3 * X)


def test_polygraphys_inputs(tmp_path):
    np.save(stream := io.BytesIO(), X)
    array = {"array": base64.b64encode(stream.getvalue()).decode(), "polygraphy_class": "ndarray"}
    (tmp_path / "inputs.json").write_text(json.dumps([{"x": array}] * 2, indent=4))
    for source in (tmp_path, tmp_path / "inputs.json"):
        assert [sample["x"].tolist() for sample in inspector.read_inputs(ONE, source)] == [X.tolist()] * 2


def test_a_folder_of_pictures_may_hold_other_files(tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "a.png")
    for name in ("._a.png", "Thumbs.db", ".DS_Store", "labels.txt"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    (sample,) = inspector.read_inputs(model([node("Relu", "x", "y")], {"x": (1, 3, 4, 4)}), tmp_path)
    assert sample["x"][0, :, 0, 0].tolist() == [255, 0, 0]


def test_a_raw_file_of_twice_the_size_holds_float64_or_two_samples(tmp_path):
    graph, x = model([node("Relu", "x", "y")], {"x": (1, 64)}), normal(2, 64)
    for values, samples in ((x, [x[:1], x[1:]]), (x[0].astype(np.float64), [x[:1]])):
        values.tofile(tmp_path / "x.raw")
        np.testing.assert_array_equal([s["x"] for s in inspector.read_inputs(graph, tmp_path / "x.raw")], samples)
    (x * 3000).astype(np.int16).tofile(tmp_path / "x.raw")
    with pytest.raises(InputError, match="does not seem to hold float32"):
        inspector.read_inputs(graph, tmp_path / "x.raw")


def test_a_dump_gives_the_inputs_that_were_left_out():
    report = inspector.compare(TWO, {"q": 2 * X, "y": 3 * X}, {"p": X})
    assert report.ok and not report.notes
