"""Random layers, held to real Caffe and to OpenCV 4."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from inspector import runtimes
from inspector.formats.caffe.layers import filtering
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.strategies import FORKS, STOCK, Case

EXAMPLES = {"Convolution": 120, "Deconvolution": 80, "Pooling": 150, "Reshape": 50}


def assert_agrees(runtime, case):
    got, want = Interpreter().run(case.graph, case.inputs), runtimes.get(runtime).run(case.graph, case.inputs)
    assert got.keys() == want.keys()
    for name, values in want.items():
        assert got[name].shape == values.shape
        np.testing.assert_allclose(got[name], values, rtol=1e-4, atol=2e-5)


def hold_to(runtime, cases, examples):
    @settings(max_examples=examples)
    @given(cases)
    def check(case):
        assert_agrees(runtime, case)

    check()


@pytest.mark.caffe
@pytest.mark.parametrize("kind", STOCK)
def test_the_interpreter_agrees_with_real_caffe(kind):
    hold_to("caffe", STOCK[kind], EXAMPLES.get(kind, 25))


@pytest.mark.caffe
@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("room", [1, 200])
def test_filtering_in_small_blocks_agrees_with_real_caffe(kind, room, monkeypatch):
    monkeypatch.setattr(filtering, "CACHED", room)
    hold_to("caffe", STOCK[kind], 40)


@pytest.mark.caffe
@pytest.mark.parametrize("spike", [0, np.inf])
@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((2, 48, 25, 27), {}),
        ((1, 160, 70, 23), {"pad": [1, 3]}),
        ((1, 50, 41, 38), {"pad": [2], "dilation": [2, 3]}),
        ((1, 48, 31, 32), {"pad": [16], "dilation": [16]}),
    ],
)
def test_wide_3x3_convolutions_agree_with_real_caffe(shape, fields, spike):
    case = Case("Convolution", [shape], {"convolution_param": {"num_output": 49, "kernel_size": [3], **fields}})
    case.inputs["x0"][0, 0, 9, 9] = spike
    assert_agrees("caffe", case)


@pytest.mark.caffe
@pytest.mark.parametrize("kind", ["ReLU", "PReLU", "ELU", "Power", "Threshold", "Sigmoid", "TanH", "BNLL", "Eltwise"])
def test_nan_and_infinity_spread_as_in_real_caffe(kind):
    def spiked(case):
        for index, values in enumerate(case.inputs.values()):
            values.flat[:4] = np.roll([np.nan, -np.inf, np.inf, 0], index)
        return case

    # What BLAS makes of a coefficient of zero depends on its build.
    cases = STOCK[kind].filter(lambda case: 0 not in case.graph.nodes[0].attrs.get("coeff", ()))
    hold_to("caffe", cases.map(spiked), 40)


def where(kind, condition):
    return FORKS[kind].filter(lambda case: condition(*case.blocks.values()))


# OpenCV has only some of the forks' layers, and of those only some settings.
IN_OPENCV = {
    **{kind: FORKS[kind] for kind in ("Mish", "ShuffleChannel", "ConvolutionDepthwise", "ROIPooling", "MatMul")},
    "BatchNorm": where("BatchNorm nvcaffe", lambda fields: fields.get("scale_bias") and fields.get("eps", 1) > 1e-5),
    "Interp": where("Interp deeplab", lambda fields: fields.keys() == {"height", "width"}),
    "Normalize": where("Normalize", lambda fields: fields == {"channel_shared": False, "across_spatial": False}),
    "Permute": where("Permute", lambda fields: len(fields.get("order", ())) == 4),
    "Pooling": where("Pooling floor", lambda fields: "ceil_mode" in fields),
    "PriorBox": where("PriorBox", lambda fields: "img_size" not in fields),
    "PriorBox as OpenCV": FORKS["PriorBox"].map(lambda case: replace(case, dialect="opencv")),
    "ReLU6": where("ReLU6", lambda fields: not fields),
    "Reorg": where("Reorg", lambda fields: fields == {"stride": 2}),
}


@pytest.mark.opencv4
@pytest.mark.parametrize("kind", IN_OPENCV)
def test_the_interpreter_agrees_with_opencv_4(kind):
    hold_to("opencv4", IN_OPENCV[kind], 15)
