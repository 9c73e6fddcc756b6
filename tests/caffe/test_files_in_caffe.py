"""Real Caffe reads the same files that we do, so that wiring, upgrading and refusing are held to it too.

The `caffe` runtime would not do here: it is given files that we write, in which all of that is already resolved.
"""

import os
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.formats import caffe
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import inputs_text, layer, opened, problems, stored_layer
from tests.caffe.strategies import UNFILTERED, wirings
from tests.caffe.test_hostile import MODERN, OLD

pytestmark = pytest.mark.caffe

# Caffe aborts on any error, so each net gets a child process.
SERVER = """
import os, resource, sys, caffe, numpy as np
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for _ in sys.stdin:
    if not os.fork():
        try:
            net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel")
            for name, values in np.load("inputs.npz").items():
                net.blobs[name].data[...] = values
            np.savez("outputs.npz", **net.forward())
        except Exception:
            os._exit(1)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("real")


@pytest.fixture(scope="module")
def judge(folder):
    """Runs the folder's net.prototxt and net.caffemodel, and gives the outputs, or None if Caffe rejects them."""
    command = [os.environ["CAFFE_PYTHON"], "-c", SERVER]
    environment = os.environ | {"GLOG_minloglevel": "3", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as server:

        def run(inputs):
            np.savez(folder / "inputs.npz", **inputs)
            print(file=server.stdin, flush=True)
            return None if int(server.stdout.readline()) else dict(np.load(folder / "outputs.npz"))

        yield run


def assert_agrees(graph, judge):
    random = np.random.default_rng(0)
    inputs = {name: random.normal(size=graph.tensors[name].dims) for name in graph.inputs}
    want = judge(inputs)
    assert (want is None) == bool(problems(graph))
    if want is not None:
        got = {graph.tensors[name].file_name: values for name, values in Interpreter().run(graph, inputs).items()}
        assert got.keys() == want.keys()
        for name in want:
            np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-5)


def test_in_place_layers_and_shared_memory(folder, judge):
    aliased = []

    @settings(max_examples=200)
    @given(wirings())
    def check(text):
        graph = opened(folder, text)
        assert_agrees(graph, judge)
        aliased.extend(node for node in graph.nodes if node.op == "Alias" and not problems(graph))

    check()
    assert aliased


def test_caffe_rejects_the_layers_that_we_block(folder, judge):
    @settings(max_examples=80)
    @given(st.one_of(*UNFILTERED.values()).filter(lambda case: problems(case.graph)))
    def check(case):
        opened(folder, case.text)
        assert judge(case.inputs) is None

    check()


@pytest.mark.parametrize("text", [MODERN, OLD.replace('layers { name: "y"', "#")], ids=["V2", "V0"])
def test_the_weights_that_we_write_fit_the_original_prototxt(text, folder, judge):
    graph = caffe.parse(text, random_weights=0)
    caffe.write(graph, folder / "net.prototxt")
    assert_agrees(graph, judge)
    (folder / "net.prototxt").write_text(text)
    assert_agrees(graph, judge)


def test_a_saved_net_whose_layers_share_a_name_loads(folder, judge):
    text = inputs_text(x=(1, 2)) + layer("Scale", "x", "y") + layer("ReLU", "y", "y")
    graph = caffe.parse(text, random_weights=0)
    caffe.write(graph, folder / "net.prototxt")
    assert_agrees(graph, judge)


@pytest.mark.parametrize("kernel", range(1, 9))
def test_the_bilinear_filler(kernel, folder, judge):
    fields = f'num_output: 2 group: 2 kernel_size: {kernel} stride: 2 weight_filler {{ type: "bilinear" }}'
    text = inputs_text(x=(1, 2, 3, 3)) + layer("Deconvolution", fields=f"convolution_param {{ {fields} }}")
    graph = opened(folder, text, stored_layer("other", "ReLU"))
    assert problems(graph) == ""
    assert_agrees(graph, judge)
