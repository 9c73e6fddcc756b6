"""Building layers from Python, and writing nets."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.base.errors import InputError
from inspector.formats import caffe, wire
from inspector.formats.caffe.caffemodel import scan
from inspector.formats.caffe.text import parse_message
from inspector.graph import Tensor
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import blob_bytes, blobs_text, inputs_text, layer, opened, problems, rewritten, stored_layer
from tests.caffe.strategies import FORKS, STOCK, wirings

X = Tensor("x", np.dtype("float32"), (1, 2, 5, 5))


def reread(graph, folder, **options):
    caffe.write(graph, folder / "copy.prototxt", **options)
    weights = folder / "copy.caffemodel"
    return caffe.read(folder / "copy.prototxt", weights if weights.exists() else None)


def assert_runs_alike(graph, copy, inputs):
    want, got = (Interpreter().run(each, inputs) for each in (graph, copy))
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_array_equal(got[name], want[name])


def test_a_built_net_is_written_as_a_person_would(tmp_path):
    weight = Tensor.of(np.ones((3, 2, 1, 1)), name="w")
    fields = {"num_output": np.int64(3), "kernel_size": 1, "bias_term": False, "param": [{"lr_mult": 0.1}]}
    conv, [a] = caffe.make_node("conv", "Convolution", [X], ["a"], [weight], fields)
    relu, [b] = caffe.make_node("relu", "ReLU", [a], ["b"], [], {"negative_slope": np.float32(0.1)})
    flat, [y] = caffe.make_node("flat", "Reshape", [b], ["y"], [], {"shape": (0, -1)})
    graph = caffe.make_graph("net", [conv, relu, flat], [X, weight, a, replace(b, label="a"), y], ["x"], ["y"])
    assert_runs_alike(graph, reread(graph, tmp_path), {"x": np.ones(X.shape)})
    assert " ".join((tmp_path / "copy.prototxt").read_text().split()) == (
        '# graph-inspector: dialect: "bvlc" name: "net" '
        'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 dim: 2 dim: 5 dim: 5 } } } '
        'layer { name: "conv" type: "Convolution" bottom: "x" top: "a" '
        "convolution_param { num_output: 3 kernel_size: 1 bias_term: false } param { lr_mult: 0.1 } } "
        'layer { name: "relu" type: "ReLU" bottom: "a" top: "a" relu_param { negative_slope: 0.1 } } '
        'layer { name: "flat" type: "Reshape" bottom: "a" top: "y" reshape_param { shape { dim: 0 dim: -1 } } }'
    )


@pytest.mark.parametrize(
    ("kind", "fields", "said"),
    [
        ("Pooling", {"kernel_size": 2, "pad": 2}, "pad must be smaller"),
        ("Pooling", {"kernel_size": 2, "pool": "MEDIAN"}, "one of MAX, AVE"),
        ("Convolution", {"num_output": 1, "kernel_size": 1}, "0 blobs, and takes weight, bias"),
        ("ReLU", {"slope": 1}, "It sets slope"),
        ("Relu", {}, "Did you mean 'ReLU'"),
    ],
)
def test_make_node_refuses_what_caffe_would(kind, fields, said):
    with pytest.raises(InputError, match=said):
        caffe.make_node("layer", kind, [X], ["y"], [], fields)


def test_a_layer_tells_which_blobs_it_needs():
    lstm = caffe.make_layer("LSTM", {"num_output": 2}, bottoms=2)
    assert dict(zip(lstm.fillers(), lstm.blob_shapes([(5, 1, 3), (5, 1)]), strict=True)) == {
        "weight": (8, 3),
        "bias": (8,),
        "hidden_weight": (8, 2),
    }


def test_ppl_has_its_own_numbers_and_no_input_layer(tmp_path):
    node, [y] = caffe.make_node("pool", "Pooling", [X], ["y"], [], {"kernel_size": 2, "ceil_mode": False}, "ppl")
    copy = reread(caffe.make_graph("", [node], [X, y], ["x"], ["y"], "ppl"), tmp_path)
    assert copy.native.dialect == "ppl"
    assert parse_message((tmp_path / "copy.prototxt").read_text())["input"] == ["x"]
    [stored] = scan(tmp_path / "copy.caffemodel").layers
    assert stored.rest == wire.bytes_field(121, wire.int_field(2, 2) + wire.int_field(13, 0))


def test_every_layer_survives_being_rebuilt_from_its_attrs_and_written(tmp_path):
    @settings(max_examples=300)
    @given(st.one_of(*(STOCK | FORKS).values()))
    def check(case):
        graph, [old] = case.graph, case.graph.nodes
        bottoms, blobs = ([graph.tensors[name] for name in names] for names in (old.inputs, old.weights))
        dialect = graph.native.dialect
        node, tops = caffe.make_node(old.name, old.op, bottoms, old.outputs, blobs, old.attrs, dialect)
        built = caffe.make_graph("", [node], [*bottoms, *blobs, *tops], graph.inputs, graph.outputs, dialect)
        assert_runs_alike(graph, reread(built, tmp_path), case.inputs)

    check()


def test_any_part_of_any_wiring_is_written_without_an_unsafe_in_place_layer(tmp_path):
    @settings(max_examples=200)
    @given(wirings(), st.data())
    def check(text, data):
        graph = caffe.parse(text)
        if not problems(graph):
            nodes = data.draw(st.sets(st.sampled_from(graph.nodes), min_size=1))
            written = [name for node in graph.nodes if node in nodes for name in node.outputs]
            part = graph.part(nodes, data.draw(st.lists(st.sampled_from(written), min_size=1, unique=True)))
            copy = reread(part, tmp_path, bare=True)
            assert (copy.by_name.keys(), copy.inputs, problems(copy)) == (part.by_name.keys(), part.inputs, "")
            random = np.random.default_rng(0)
            assert_runs_alike(part, copy, {name: random.normal(size=part.tensors[name].dims) for name in part.inputs})

    check()


RICH = (
    'name: "rich" force_backward: true state { stage: "s" }'
    + layer("Data", "", "x label", 'include { phase: TRAIN } data_param { source: "a/b" }', name="feed")
    + layer("Data", "", "x label", "include { phase: TEST } data_param { batch_size: 2 }", name="feed")
    + layer("Scale", "x", "s", "param { lr_mult: 2 } scale_param { num_axes: 0 }")
    + layer("Scale", "s", "s", "include { phase: TRAIN }", name="train_only")
    + layer("Warp", "s", "y", 'warp_param { mode: GENTLE text: "GENTLE" grid { size: [1, 2.5] } } odd: true')
)


@pytest.mark.parametrize("alone", [False, True])
def test_unknown_fields_of_a_caffemodel_are_kept_until_a_layer_changes(alone, tmp_path):
    odd = wire.bytes_field(1007, b"odd")
    wired = wire.bytes_field(3, b"x") + wire.bytes_field(4, b"y")
    stored = wire.bytes_field(3, b"x") + stored_layer("y", "Scale", blob_bytes([1, 2]) + odd, extra=wired + odd) + odd
    graph = opened(tmp_path, inputs_text(x=(1, 2)) + layer("Scale"), stored)
    graph = caffe.read(None, graph.files[1], shapes={"x": (3, 2)}) if alone else graph
    assert reread(graph, tmp_path).files[1].read_bytes() == stored
    doubled = {"y.scale": Tensor.of([2, 4], np.float32, "y.scale")}
    assert reread(replace(graph, tensors=graph.tensors | doubled), tmp_path).weights[0].read().tolist() == [2, 4]


@pytest.mark.parametrize("changed", [False, True])
def test_saving_keeps_every_field_and_weight(changed, tmp_path):
    precise = blob_bytes(0, wire.bytes_field(8, np.float64(0.1).tobytes()))
    stored = {"s": precise, "train_only": [1, 2], "gone": [[3]], "y": [4, 5, 6]}
    graph = opened(tmp_path, RICH, *(stored_layer(name, "Any", blob) for name, blob in stored.items()))
    caffe.write(rewritten(graph) if changed else graph, tmp_path / "copy.prototxt")
    assert repr(parse_message((tmp_path / "copy.prototxt").read_text())) == repr(parse_message(RICH))
    blobs = {found.name: found.blobs[0] for found in scan(tmp_path / "copy.caffemodel").layers}
    assert blobs.pop("s").data.exact() == 0.1
    assert {name: blob.read().tolist() for name, blob in blobs.items()} == {n: stored[n] for n in blobs} != {}
    assert len(blobs) == 3


def test_given_shapes_replace_only_the_data_layer_that_ran(tmp_path):
    copy = reread(caffe.parse(RICH, shapes={"x": ("N", 3, 4, 4)}), tmp_path)
    assert copy.tensors["x"].shape == (2, 3, 4, 4)
    assert [found["type"] for found in parse_message((tmp_path / "copy.prototxt").read_text())["layer"][:2]] == [
        ["Data"],
        ["Input"],
    ]


def test_a_prototxt_alone_is_saved_alone_with_the_blobs_that_it_holds(tmp_path):
    text = inputs_text(x=(1, 2)) + layer("Bias", "x", "b", blobs_text([1, 2])) + layer("BatchNorm", "b")
    copy = reread(caffe.parse(text), tmp_path)
    assert (len(copy.files), copy.tensors["b.bias"].read().tolist()) == (1, [1, 2])


@given(st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True))
def test_names_stay_text(tmp_path_factory, names):
    bottom, name, top = (f'{name}"\n}} layer {{ # \\' for name in names)
    x = replace(X, name=bottom)
    slope = Tensor.of([1, 2], np.float32, "slope")
    node, [y] = caffe.make_node(name, "PReLU", [x], [top], [slope])
    graph = caffe.make_graph(name, [node], [x, y, slope], [bottom], [top, bottom])
    copy = reread(graph, tmp_path_factory.mktemp("names"))
    assert (copy.name, *copy.by_name, copy.inputs, copy.outputs) == (name, name, (bottom,), (top, bottom))
    assert problems(copy) == ""
