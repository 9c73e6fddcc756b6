"""Random layers, converted at random opsets with fixed and free axes, and held to real Caffe."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector import runtimes
from inspector.formats import caffe
from tests.caffe.strategies import FORKS, STOCK
from tests.to_onnx.nets import assert_same, converted, session

EXAMPLES = {"Pooling": 150, "Convolution": 50, "Reshape": 50}
OPSETS = st.sampled_from([17, 11, 12, 13, 18, 19, 21])


def forms(case):
    """The case's net with no axis free, with the batch free if it can be, and with all but the channels free."""
    graph = case.graph
    yield replace(graph, given=frozenset(graph.inputs))
    yield graph
    shapes = {
        name: tuple(size if axis == 1 else f"size{size}" for axis, size in enumerate(graph.tensors[name].shape))
        for name in graph.inputs
    }
    if case.type == "Crop" and case.graph.metadata["dialect"] == "ppl":
        return  # Refused at a free size.
    if case.type == "Convolution" and overhangs(case):
        return  # onnxruntime rejects an image that is smaller than the kernel, unless a fixed size lets us pad it.
    yield caffe.parse(case.text, random_weights=0, dialect=case.dialect, shapes=shapes)


def overhangs(case):
    layer = case.graph.nodes[0].native
    sizes = case.shapes[0][layer.axis + 1 :]
    return any(size + 2 * w.pad < w.extent for w, size in zip(layer.windows(len(sizes)), sizes, strict=True))


def hold_to(runtime, cases, examples):
    @settings(max_examples=examples)
    @given(cases, OPSETS)
    def check(case, opset):
        want = runtimes.get(runtime).run(case.graph, case.inputs)
        for graph in forms(case):
            assert_same(session(converted(graph, opset))(case.inputs), want)

    check()


@pytest.mark.caffe
@pytest.mark.parametrize("kind", STOCK)
def test_a_converted_layer_agrees_with_real_caffe(kind):
    hold_to("caffe", STOCK[kind], EXAMPLES.get(kind, 15))


@pytest.mark.parametrize("kind", FORKS)
def test_a_converted_layer_of_a_fork_agrees_with_the_interpreter(kind):
    hold_to("numpy", FORKS[kind], 10)
