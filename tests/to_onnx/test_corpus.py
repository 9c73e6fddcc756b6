"""The public Caffe models: in OpenCV 5, and at sizes other than those that they were converted at."""

import json

import numpy as np
import pytest

import inspector
from benchmarks.harness import CORPUS, corpus_model
from inspector import runtimes
from tests.to_onnx.nets import assert_same, opencv_session, session

pytestmark = pytest.mark.corpus

MANIFEST = CORPUS / "caffe" / "manifest.json"
ENTRIES = {e["name"]: e for e in json.loads(MANIFEST.read_text("utf-8")) if "outputs" in e} if MANIFEST.exists() else {}


def assert_same_detections(got, want):
    """The rows pair up one to one, in any order. OpenCV 4 pads its rows with zeros."""
    got, want = (rows[rows[:, 2] > 0] for rows in (got.reshape(-1, 7), want.reshape(-1, 7)))
    assert len(got) == len(want)
    close = np.isclose(got[:, None], want, rtol=1e-3, atol=1e-4).all(axis=2)
    assert close.any(axis=0).all()
    assert close.any(axis=1).all()


def assert_recorded(name, outputs):
    """Against the values that real Caffe or OpenCV 4 gave."""
    recorded = dict(np.load(CORPUS / "caffe" / name / "expected.npz"))
    rows = {str(top): row for row, top in enumerate(recorded["top"])}
    for top, values in outputs.items():
        row = {column: recorded[column][rows[top]] for column in recorded}
        if row["type"] == "DetectionOutput":
            assert_same_detections(values, np.load(CORPUS / "caffe" / name / "detections.npy"))
            continue
        assert list(values.shape) == [size for size in row["shape"] if size >= 0]
        used = row["index"] >= 0
        assert np.abs(values.ravel()[row["index"][used]] - row["value"][used]).max() <= 1e-4 * row["absmax"]


@pytest.mark.parametrize("name", ENTRIES)
def test_opencv_5_gives_the_recorded_outputs(name, tmp_path):
    prototxt, path = corpus_model("caffe", name), tmp_path / "model.onnx"
    inputs = dict(np.load(prototxt.with_name("inputs.npz")))
    graph = inspector.load(prototxt)  # With a free batch, unless the outputs were recorded at another size.
    if any(graph.tensors[key].shape[1:] != values.shape[1:] for key, values in inputs.items()):
        graph = inspector.load(prototxt, shapes={key: values.shape for key, values in inputs.items()})
    inspector.convert(graph, to="onnx").save(path, verify=False)
    run = opencv_session(path)
    path.unlink()
    assert_recorded(name, run(inputs, ENTRIES[name]["outputs"]))


@pytest.mark.parametrize(
    ("name", "judge", "sizes"),
    [
        pytest.param("mtcnn_det1", "caffe", [(1, 12, 12), (3, 33, 58), (2, 104, 75)], marks=pytest.mark.caffe),
        pytest.param("wechat_qr_sr", "caffe", [(1, 37, 52), (2, 66, 41)], marks=pytest.mark.caffe),
        pytest.param("fcn8s", "caffe", [(1, 35, 70), (2, 66, 31)], marks=pytest.mark.caffe),
        pytest.param("wechat_qr_detect", "opencv4", [(1, 211, 302), (2, 130, 171)], marks=pytest.mark.opencv4),
        pytest.param("res10_ssd_face", "opencv4", [(1, 241, 322), (2, 162, 131)], marks=pytest.mark.opencv4),
    ],
)
def test_free_height_and_width_match_at_other_sizes(name, judge, sizes, tmp_path):
    prototxt, path, (data,) = corpus_model("caffe", name), tmp_path / "model.onnx", ENTRIES[name]["inputs"]
    channels = data["shape"][1]
    free = inspector.load(prototxt, shapes={"data": ("N", channels, "H", "W")})
    inspector.convert(free, to="onnx").save(path, verify=False)
    in_onnxruntime, in_opencv = session(path), opencv_session(path)
    path.unlink()
    for batch, height, width in sizes:
        image = np.random.default_rng(0).uniform(data["low"], data["high"], (batch, channels, height, width))
        inputs = {"data": image.astype(np.float32)}
        want = runtimes.get(judge).run(inspector.load(prototxt, shapes={"data": image.shape}), inputs)
        for got in (in_onnxruntime(inputs), in_opencv(inputs, want)):
            if judge == "caffe":
                assert_same(got, want)
            else:
                (top,) = want
                assert (want[top][..., 2] > 0).any()
                assert_same_detections(got[top], want[top])
