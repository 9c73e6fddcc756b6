"""A small run of `benchmarks.faults`: every planted fault is named exactly, and no clean copy raises an alarm."""

import pytest

from benchmarks import faults


@pytest.mark.parametrize(
    "model",
    [
        "onnx/classifier",
        "caffe/classifier",
        pytest.param("onnx/mobilenet_v3_small", marks=pytest.mark.corpus),
        pytest.param("caffe/yoloface_500k", marks=pytest.mark.corpus),
    ],
)
def test_each_fault_is_named(model):
    tally = faults.run([model.split("/")], seed=0, rounds=8)
    clean, planted = tally["clean copies"], tally["all"]
    assert clean["named"] == clean["planted"] >= 2
    assert planted["named"] == planted["planted"] >= 11
    assert planted["explained"] >= 10
