import signal
import sys

import numpy as np
import pytest

from inspector import runtimes
from inspector.base.errors import RunError
from inspector.formats import caffe
from inspector.formats.onnx import read
from inspector.workers import serving
from tests.onnx_format.models import normal, one_op

INPUT = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: 2 dim: 4 dim: 3 dim: 3 } } }'
NET = f"""{INPUT}
layer {{ name: "shift" type: "Power" bottom: "data" top: "h" power_param {{ scale: 2 shift: 1 }} }}
layer {{ name: "relu" type: "ReLU" bottom: "h" top: "h" }}
layer {{ name: "tanh" type: "TanH" bottom: "h" top: "h" }}
layer {{ name: "halves" type: "Slice" bottom: "h" top: "left" top: "right" slice_param {{ slice_point: 2 }} }}
"""
X = normal(2, 4, 3, 3)
BOTH = [pytest.param("caffe", marks=pytest.mark.caffe), pytest.param("opencv4", marks=pytest.mark.opencv4)]


def net(text=NET):
    return caffe.parse(text, random_weights=0)


@pytest.mark.parametrize("name", BOTH)
def test_each_layer_has_its_own_value_at_any_size(name):
    graph = net()
    session = runtimes.get(name).open(graph, list(graph.producers))
    for x in (X, normal(1, 6, 2, 5), X):
        shifted = 2 * x + 1
        squashed = np.tanh(shifted.clip(0))
        wanted = [shifted, shifted.clip(0), squashed, *np.split(squashed, [2], 1)]
        for (_, got), want in zip(session({"data": x}), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", BOTH)
def test_one_layer_that_works_in_place(name):
    graph = net()
    part = graph.part([graph.node("relu")])
    (got,) = runtimes.get(name).run(part, {part.inputs[0]: X}).values()
    np.testing.assert_array_equal(got, X.clip(0))


@pytest.mark.caffe
@pytest.mark.parametrize(
    ("layer", "said"),
    [
        ('type: "Permute" permute_param { order: 1 }', "permute_param"),
        ('type: "BatchReindex" bottom: "at"', "Check failed"),
    ],
)
def test_caffe_survives_an_abort_and_names_the_layer(layer, said):
    more = 'layer { name: "at" type: "Input" top: "at" input_param { shape { dim: 1 } } }'
    graph = net(f'{NET} {more} layer {{ name: "bad" bottom: "left" top: "out" {layer} }}')
    runtime, got = runtimes.get("caffe"), {}
    earlier = runtime.open(net())
    before = dict(earlier({"data": X}))
    with pytest.raises(RunError, match=f"cannot run 'bad'.*aborted.*{said}") as caught:
        got.update(runtime.open(graph, ["left", "out"])({"data": X, "at": np.float32([9])}))
    assert (caught.value.node, list(got)) == ("bad", ["left"])
    np.testing.assert_equal(dict(earlier({"data": X})), before)


@pytest.mark.caffe
def test_caffe_starts_once():
    runtime = runtimes.get("caffe")
    runtime.run(net(), {"data": X})
    starts = runtime.process.starts
    for _ in range(5):
        runtime.run(net(), {"data": X})
    assert runtime.process.starts == starts


@pytest.mark.caffe
def test_an_interrupt_leaves_caffe_usable(monkeypatch):
    session = runtimes.get("caffe").open(net())
    before = dict(session({"data": X}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(serving, "receive", lambda _: signal.raise_signal(signal.SIGINT))
        dict(session({"data": -X}))
    np.testing.assert_equal(dict(session({"data": X})), before)


@pytest.mark.caffe
def test_backward():
    product = 'type: "InnerProduct" inner_product_param { num_output: 5 }'
    graph = net(f'{INPUT} layer {{ name: "fc" bottom: "data" top: "y" {product} }}')
    weights, bias = graph.node("fc").weights
    top = normal(2, 5, seed=1)
    got = runtimes.get("caffe").backward(graph, {"data": X}, {"y": top})
    np.testing.assert_allclose(got["data"].reshape(2, -1), top @ graph.tensors[weights].read(), atol=1e-5)
    np.testing.assert_allclose(got[weights], top.T @ X.reshape(2, -1), atol=1e-5)
    np.testing.assert_allclose(got[bias], top.sum(0), atol=1e-5)


@pytest.mark.caffe
def test_the_judge_is_real_caffe_where_it_has_the_layers(monkeypatch):
    assert runtimes.judge(net()).name == "caffe"
    assert runtimes.judge(net(NET.replace("TanH", "Swish"))).name == "numpy"
    monkeypatch.delenv("CAFFE_PYTHON")
    assert runtimes.judge(net()).name == "numpy"


@pytest.mark.parametrize(
    ("python", "said"),
    [("", "set CAFFE_PYTHON"), ("/no/such/python", "not a program"), (sys.executable, "cannot import caffe")],
)
def test_a_caffe_that_is_not_there(monkeypatch, python, said):
    monkeypatch.setenv("CAFFE_PYTHON", python)
    with pytest.raises(RunError, match=said):
        runtimes.get("caffe").run(net(), {"data": X})


def test_time_by_layer():
    assert list(runtimes.time_by_op(net(), {"data": X})) == ["shift", "relu", "tanh", "halves"]


def test_opencv_comes_back_after_it_is_killed():
    model, inputs = one_op("Neg", 17, [X])
    session = runtimes.get("opencv").open(read(model))
    for _ in range(2):
        np.testing.assert_array_equal(dict(session(inputs))["y0"], -X)
        child = runtimes.get("opencv").process._child.process
        child.kill()
        child.wait()


@pytest.mark.parametrize("name", BOTH)
def test_a_whole_net_runs_from_its_own_files_or_a_resized_copy(name, tmp_path, monkeypatch):
    caffe.write(net(NET.replace('top: "right"', 'top: "other"')), tmp_path / "net.prototxt")
    graph = caffe.read(tmp_path / "net.prototxt", tmp_path / "net.caffemodel")
    written, write = [], caffe.write
    monkeypatch.setattr(caffe, "write", lambda graph, *args, **more: written.append(write(graph, *args, **more)))
    whole = runtimes.get(name).open_whole(graph)
    for copies, x in enumerate((X, normal(1, 6, 2, 5))):
        got = whole({"data": x})
        assert len(written) == copies
        for key, want in zip(("left", "other"), np.split(np.tanh((2 * x + 1).clip(0)), [2], 1), strict=True):
            np.testing.assert_allclose(got[key], want, atol=1e-6, strict=True)
