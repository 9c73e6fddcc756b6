import numpy as np
import onnxruntime
import pytest

import inspector
from inspector import examples
from inspector.examples import train


def accuracy(path):
    images, labels = examples.pictures(400, seed=1)
    return (onnxruntime.InferenceSession(path).run(None, {"image": images})[0].argmax(1) == labels).mean()


def test_the_classifier_is_trained():
    assert accuracy(examples.classifier().files[0]) > 0.98


def test_the_training_script_learns_and_writes_both_formats(tmp_path):
    train.write(train.train(steps=150), tmp_path)
    assert accuracy(tmp_path / "classifier.onnx") > 0.6
    twin = inspector.load(examples.classifier("caffe").files[0], tmp_path / "classifier.caffemodel")
    assert inspector.compare(tmp_path / "classifier.onnx", twin).ok


@pytest.mark.parametrize("runtime", ["numpy", pytest.param("caffe", marks=pytest.mark.caffe)])
def test_both_formats_compute_the_same(runtime):
    inputs = examples.classifier_inputs()
    (want,) = onnxruntime.InferenceSession(examples.classifier().files[0]).run(None, inputs)
    got = inspector.run(examples.classifier("caffe"), inputs, runtime=runtime)
    np.testing.assert_allclose(got["probabilities"], want, atol=1e-5)


def test_the_wrong_rule_is_the_one_culprit():
    report = inspector.compare(inspector.convert(examples.classifier(), to="caffe", rules=examples.wrong_rules()))
    assert [culprit.a for culprit in report.culprits] == [("pool",)]
    assert inspector.compare(inspector.convert(examples.classifier(), to="caffe")).ok


def test_the_detector_detects():
    (detections,) = inspector.run(examples.detector()).values()
    assert detections.shape == (1, 1, 20, 7)


def test_every_public_name_resolves():
    assert all(getattr(inspector, name) for name in inspector.__all__)


def test_an_example_never_joins_a_users_file_of_its_name(tmp_path):
    (tmp_path / "classifier.prototxt").write_text("mine")
    examples.write(tmp_path)
    assert (tmp_path / "classifier.prototxt").read_text() == "mine"
    assert not (tmp_path / "classifier.caffemodel").exists()
    assert (tmp_path / "classifier.onnx").exists()
