"""Broken and hostile files give a graph or our own error, and nothing else."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.base.errors import InputError, InspectorError
from inspector.base.limits import MAX_NODES
from inspector.formats import caffe, wire
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import blob_bytes, blobs_text, inputs_text, layer, opened, problems, stored_layer
from tests.caffe.strategies import FORKS, STOCK

X = inputs_text(x=(1, 2, 4, 4))
MODERN = (
    layer("Input", "", "x", "input_param { shape { dim: [1, 2, 4, 4] } } include { phase: TEST min_level: 0 }")
    + layer("Convolution", "x", "c", 'param { name: "w" } convolution_param { num_output: 2 kernel_size: 3 pad: 1 }')
    + layer("Scale", "c", "c", blobs_text([1, 2]), name="scale")
    + layer("Pooling", "c", "p", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    + layer("DummyData", "", "d", "dummy_data_param { shape { dim: [1, 2, 1, 1] } data_filler { value: 1 } }")
    + layer("Crop", "p d", "y", "crop_param { offset: 1 }")
)
OLD = (
    'input: "x" input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4 '
    'layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "x" top: "p" } '
    'layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 blobs_lr: 1 } bottom: "p" top: "c" } '
    'layers { name: "y" type: INNER_PRODUCT bottom: "c" top: "y" param: "w" inner_product_param { num_output: 2 } }'
)
SOLVER = "net_param { " + layer("Data", "", "x l", "data_param { batch_size: 1 }") + layer("Accuracy", "x l") + "}"

TOKEN = re.compile(r'"[^"]*"|[\w.+-]+:?|\S')
VALUES = ["0", "1", "2", "3", "-1", "-2", "-7", "40", "2147483647", "4294967295", "1e39", "0.5", "nan", "-inf", "true"]
VALUES += ["MAX", '""', '"x"', '"Python"', '"Split"', '"Parameter"', "{ }", "[]", "[1, 2, 3]", "{ dim: 0 }"]


@st.composite
def mutated(draw, text):
    """A text with a few values replaced, or a few tokens dropped or repeated."""
    tokens = TOKEN.findall(text)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(tokens) - 1))
        values = [index for index, token in enumerate(tokens) if index and tokens[index - 1][-1:] in ":[,"]
        match draw(st.integers(0, 6)):
            case 0:
                del tokens[at : at + 2]
            case 1:
                tokens[at:at] = tokens[at : at + 2]
            case _:
                tokens[draw(st.sampled_from(values))] = draw(st.sampled_from(VALUES))
    return " ".join(tokens)


def exercise(load, folder):
    """Open, describe, save and run a model, as far as our own errors allow."""
    with contextlib.suppress(InspectorError):
        graph = load()
        assert all(caffe.node_text(graph, node) for node in graph.nodes)
        caffe.with_shapes(graph, dict.fromkeys(graph.inputs[:1], ("N", None, "H", "W")))
        if all(tensor.nbytes < 100_000 for tensor in graph.tensors.values()):
            with contextlib.suppress(InspectorError):
                caffe.write(graph, folder / "copy.prototxt")
            Interpreter().run(graph, {name: np.ones(graph.tensors[name].dims) for name in graph.inputs})


@settings(max_examples=500)
@given(st.sampled_from([MODERN, OLD, SOLVER]).flatmap(mutated))
def test_a_mutated_prototxt(tmp_path_factory, text):
    exercise(lambda: caffe.parse(text, random_weights=0), tmp_path_factory.getbasetemp())


@settings(max_examples=700)
@given(st.one_of(*(STOCK | FORKS).values()), st.data())
def test_a_layer_with_mutated_settings(tmp_path_factory, case, data):
    text = data.draw(mutated(case.text))
    exercise(lambda: caffe.parse(text, random_weights=0, dialect=case.dialect), tmp_path_factory.getbasetemp())


def test_a_mutated_caffemodel(tmp_path):
    prototxt, weights = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
    caffe.write(caffe.parse(MODERN, random_weights=0), prototxt)
    legacy = b"".join(wire.int_field(number, 1) for number in range(1, 5)) + b"\x2d\0\0\x80\x3f"
    v1 = wire.bytes_field(2, wire.bytes_field(4, b"c") + wire.int_field(5, 4) + wire.bytes_field(6, legacy))
    v0 = wire.bytes_field(2, wire.bytes_field(1, wire.bytes_field(2, b"conv") + wire.bytes_field(50, legacy)))

    @settings(max_examples=400)
    @given(st.sampled_from([weights.read_bytes(), (v1 + v0) * 2]), st.data())
    def check(content, data):
        content = bytearray(content)
        for _ in range(data.draw(st.integers(1, 3))):
            content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
        weights.write_bytes(content)
        exercise(lambda: caffe.read(prototxt, weights), tmp_path)
        exercise(lambda: caffe.read(None, weights), tmp_path)

    check()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a {" * 100_000, "nested more than 64 deep"),
        ("layer {}" * (MAX_NODES + 1), "more than 1,000,000 layers"),
        (inputs_text(x=(2**20, 2**20)), "past the limit"),
        (inputs_text(x=(-5,)), "is negative"),
        (inputs_text(x=(1,) * 33), "more than 32 axes"),
        (layer("ReLU", "b", "a") + layer("ReLU", "a", "b"), "no earlier layer writes"),
    ],
    ids=["nesting", "layers", "elements", "negative", "axes", "cycle"],
)
def test_a_net_past_a_limit_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        caffe.parse(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (layer("Tile", fields="tile_param { tiles: 2000000000 }"), "past the limit"),
        (layer("SPP", fields="spp_param { pyramid_height: 4000000000 }"), "from 1 to 16"),
        (
            layer("InnerProduct", fields="inner_product_param { num_output: 100000000 weight_filler { value: 1 } }"),
            "filling them would take over",
        ),
    ],
)
def test_a_small_file_does_not_ask_for_gigabytes(text, said, tmp_path):
    assert said in problems(opened(tmp_path, X + text, stored_layer("other", "ReLU")))


def test_a_cut_off_caffemodel_says_so(tmp_path):
    with pytest.raises(InputError, match=r"net\.caffemodel: is cut off.* only \d+ are left"):
        opened(tmp_path, X + layer("Scale"), stored_layer("y", "Scale", [1, 2])[:-3])


def test_a_blob_with_too_few_values_blocks_its_layer(tmp_path):
    short = blob_bytes([1, 2], wire.bytes_field(5, b"\0" * 4))
    assert "has 1 value for the shape 2" in problems(
        opened(tmp_path, X + layer("Scale"), stored_layer("y", "Scale", short))
    )
