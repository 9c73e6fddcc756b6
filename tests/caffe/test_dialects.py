"""Telling the forks apart, and saying so where a file does not."""

import numpy as np
import pytest

import inspector
from inspector.base.errors import InputError
from inspector.formats import caffe, wire
from inspector.formats.caffe.schema import scalar_of
from inspector.formats.caffe.text import parse_message
from tests.caffe.nets import blob_bytes, inputs_text, layer, opened, problems, rewritten, stored_layer

X = inputs_text(x=(1, 2, 5, 5))
PRIORS = layer("PriorBox", "x x", "y", "prior_box_param { min_size: 2 }")
PPL_ONLY = layer("HSwish", "x", "h")


@pytest.mark.parametrize(
    ("text", "blobs", "meaning"),
    [
        (layer("BN"), 2, "SegNetBN"),
        (layer("BN", fields="bn_param { frozen: true }"), 4, "PSPNetBN"),
        (layer("BN", fields="bn_param { var_eps: 0.1 }"), 4, "PPLBN"),
        (layer("BN", fields="bn_param { scale_filler { value: 1 } }"), 4, "PPLBN"),
        (PPL_ONLY + layer("BN"), 4, "PPLBN"),
        (layer("Upsample", fields="upsample_param { scale: 2.0 }"), 0, "Upsample"),
        (layer("Upsample", fields="upsample_param { upsample_h: 7 }"), 0, "PytorchUpsample"),
        (layer("Upsample", "x x", fields="upsample_param { mode: 0 }"), 0, "PlusUpsample"),
        (layer("Upsample", "x x"), 0, "Unpooling"),
        (layer("Crop", "x x"), 0, "Crop"),
        (layer("Crop", fields="crop_param { crop_h: 3 crop_w: 3 }"), 0, "PPLCrop"),
        (layer("Interp", "x x"), 0, "PPLInterp"),
        (layer("Interp", fields="interp_param { zoom_factor: 2 }"), 0, "Interp"),
        (PPL_ONLY + PRIORS, 0, "PPLPriorBox"),
        (PPL_ONLY + layer("Eltwise"), 0, "PPLEltwise"),
        (
            layer("Pooling", "x", "p", "pooling_param { kernel_size: 1 ceil_mode: false }") + layer("Eltwise", "x p"),
            0,
            "Eltwise",
        ),
    ],
)
def test_the_file_settles_a_meaning(text, blobs, meaning, tmp_path):
    graph = opened(tmp_path, X + text, stored_layer("y", "BN", *[np.ones((1, 2, 1, 1))] * blobs))
    assert (type(graph.node("y").native).__name__, problems(graph)) == (meaning, "")


@pytest.mark.parametrize(
    ("text", "blobs", "choices"),
    [
        (layer("BN"), 4, "pspnet or ppl"),
        (layer("Upsample"), 0, "darknet2caffe or pytorch2caffe"),
        (PRIORS, 0, "ssd or ppl or opencv"),
        (layer("Interp", fields="interp_param { zoom_factor: 2 height: 3 width: 3 }"), 0, "deeplab or ppl"),
        (PPL_ONLY + layer("Eltwise", "x h", fields="eltwise_param { operation: MAX coeff: [1, 2] }"), 0, "ppl or bvlc"),
    ],
)
def test_where_it_does_not_the_choices_are_named_and_each_settles_it(text, blobs, choices, tmp_path):
    stored = stored_layer("y", "BN", *[np.ones(2)] * blobs)
    assert f"Choose a dialect: {choices}." in problems(opened(tmp_path, X + text, stored))
    chosen = [opened(tmp_path, X + text, stored, dialect=name) for name in choices.split(" or ")]
    assert [problems(graph) for graph in chosen] == [""] * len(chosen)
    assert len({type(graph.node("y").native) for graph in chosen}) == len(chosen)


def test_what_a_fork_leaves_uncertain_blocks_until_the_dialect_is_named():
    assert "slope" in problems(caffe.parse(X + layer("HSigmoid")))
    [problem] = caffe.parse(X + layer("HSigmoid"), dialect="ppl").nodes[0].problems
    assert not problem.blocks


def test_the_shapes_of_a_net_can_show_that_its_zoom_is_intels(tmp_path):
    zoom = inputs_text(x=(1, 1, 4, 7), skip=(1, 1, 8, 14)) + layer(
        "Interp", "x", "up", "interp_param { zoom_factor: 2 }"
    )
    assert caffe.parse(zoom).tensors["up"].shape == (1, 1, 7, 13)
    graph = caffe.parse(zoom + layer("Eltwise", "up skip"))
    assert (graph.tensors["y"].shape, problems(graph)) == ((1, 1, 8, 14), "")
    assert "dialect intel" in graph.notes[0]
    assert "must be alike" in problems(caffe.parse(zoom + layer("Eltwise", "up skip"), dialect="deeplab"))
    caffe.write(graph.cut(outputs="up"), tmp_path / "part.prototxt")
    assert caffe.read(tmp_path / "part.prototxt").tensors["up"].shape == (1, 1, 8, 14)


@pytest.mark.parametrize(
    ("text", "effect"),
    [
        (layer("Dropout", fields="dropout_param { sample_weights_test: true }"), "at random"),
        (layer("ReLU", fields="quantization_param { bw_layer_in: 8 scale_in: 0.1 }"), "8-bit"),
    ],
)
def test_chance_and_int8_at_test_time_block_until_the_plain_net_is_asked_for(text, effect):
    said = problems(caffe.parse(X + text))
    assert effect in said and "such as bvlc" in said
    plain = caffe.parse(X + text, dialect="bvlc")
    assert not problems(plain) and "plain float net" in plain.notes[0]
    assert inspector.compare(inspector.convert(plain, "caffe")).ok


def test_naming_the_fork_that_samples_does_not_ask_for_the_plain_net():
    text = X + layer("Dropout", fields="dropout_param { sample_weights_test: true }")
    assert "at random" in problems(caffe.parse(text, dialect="segnet"))
    assert not problems(caffe.parse(text.replace("true", "false")))


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(InputError, match=r"Did you mean 'segnet'.*bvlc, "):
        caffe.parse(X, dialect="segnt")


def half(values):
    return blob_bytes(values, wire.int_field(10, 2) + wire.bytes_field(12, np.asarray(values, "<f2").tobytes()))


@pytest.mark.parametrize(
    ("statistics", "meaning"),
    [
        ([[1, 1], [1, 1], [1]], "BatchNorm"),
        ([half([1, 1]), half([1, 1]), half([1])], "NVBatchNorm"),
        ([[1, 1], [1, 1], [1], [1, 1], [1, 1]], "NVBatchNorm"),
    ],
)
def test_only_batch_norms_own_blobs_make_it_nvcaffes_and_saving_keeps_that(statistics, meaning, tmp_path):
    stored = stored_layer("s", "Scale", half([1, 1])), stored_layer("y", "BatchNorm", *statistics)
    graph = opened(tmp_path, X + layer("Scale", "x", "s") + layer("BatchNorm", "s"), *stored)
    caffe.write(rewritten(graph), tmp_path / "copy.prototxt")
    for each in (graph, caffe.read(tmp_path / "copy.prototxt", tmp_path / "copy.caffemodel")):
        assert (type(each.node("y").native).__name__, problems(each)) == (meaning, "")


CONVOLUTION = layer("Convolution", "x", "c", "convolution_param { num_output: 1 kernel_size: 2 bias_term: false }")
POOLING = layer("Pooling", "x", "p", "pooling_param { kernel_size: 2 stride: 2 }")
FLOORED = stored_layer("p", "Pooling", extra=wire.bytes_field(121, wire.int_field(13, 0)))


def test_the_lines_that_ppq_deletes_are_taken_from_the_weights_file(tmp_path):
    holes = wire.bytes_field(106, wire.int_field(18, 2) + wire.int_field(19, 3))
    dilated = stored_layer("c", "Convolution", np.ones((1, 2, 2, 2)), extra=holes)
    graph = opened(tmp_path, X + CONVOLUTION + POOLING, dilated, FLOORED)
    assert (graph.tensors["c"].shape, graph.tensors["p"].shape) == ((1, 1, 3, 2), (1, 2, 2, 2))


def test_a_stored_rounding_mode_alone_could_be_either_forks(tmp_path):
    graph = opened(tmp_path, X + POOLING, FLOORED)
    assert "Choose a dialect: bvlc or ppl" in problems(graph)
    with pytest.raises(InputError, match="cannot be saved as it is"):
        caffe.write(graph, tmp_path / "copy.prototxt")
    sizes = [opened(tmp_path, X + POOLING, FLOORED, dialect=name).tensors["p"].shape[2] for name in ("bvlc", "ppl")]
    assert sizes == [3, 2]


def test_a_caffemodel_alone_is_read_by_the_numbers_that_fit(tmp_path):
    interp = layer("Interp", fields="interp_param { zoom_factor: 2 }")  # Its number is BVLC's for input_param.
    caffe.write(caffe.parse(X + interp, dialect="pspnet"), tmp_path / "net.prototxt")
    graph = caffe.read(None, tmp_path / "net.caffemodel")
    assert (graph.tensors["y"].shape, problems(graph)) == ((1, 2, 9, 9), "")


def test_a_caffemodel_alone_whose_numbers_fit_two_ways_asks(tmp_path):
    floored = POOLING.replace("stride: 2", "stride: 2 ceil_mode: false")
    caffe.write(caffe.parse(X + floored, dialect="ppl"), tmp_path / "net.prototxt")
    assert "choose a dialect: bvlc or ppl" in problems(caffe.read(None, tmp_path / "net.caffemodel"))
    assert caffe.read(None, tmp_path / "net.caffemodel", dialect="ppl").tensors["p"].shape == (1, 2, 2, 2)


def test_a_dialect_says_what_it_lacks():
    master = layer("Swish", "x", "s") + POOLING.replace("stride: 2", "round_mode: FLOOR") + layer("ReLU")
    nodes = caffe.parse(X + master).nodes
    assert [caffe.dialect_named("bvlc-1.0").lacks(node) for node in nodes] == [
        ["Swish"],
        ["pooling_param.round_mode"],
        [],
    ]
    assert not any(map(caffe.dialect_named("bvlc").lacks, nodes))
    assert caffe.dialect_named("ppl").fields("Convolution")["hole_w"].number == 19


@pytest.mark.parametrize("dialect", caffe.every_dialect(), ids=lambda dialect: dialect.name)
def test_every_default_is_the_dialects_own(dialect):
    compared = 0
    for kind, cls in dialect.layers.items():
        for name, field in dialect.fields(kind).items():
            setting = cls.settings().get(cls.attribute_names().get(name))
            is_required = name == "tiles"
            if setting and field.default and setting.default not in (None, ()) and not is_required:
                assert setting.default == scalar_of(parse_message(f"a: {field.default}")["a"][0], field, dialect.schema)
                compared += 1
    assert compared > 50


def test_every_layer_is_documented():
    assert [cls for classes in caffe.BUILTIN.values() for cls in classes if not vars(cls)["__doc__"]] == []
