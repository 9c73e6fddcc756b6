"""Blobs in every encoding, and layers that have none."""

import struct

import numpy as np
import pytest

from inspector.base.errors import InputError
from inspector.formats import caffe, wire
from inspector.graph import OpenedFile
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import blob_bytes, blobs_text, inputs_text, layer, opened, problems, rewritten, stored_layer

X = inputs_text(x=(1, 3))
W = np.arange(6, dtype="<f4").reshape(2, 3) / 4


def dense(top="fc", fields="", outputs=2, bottom="x", name=None):
    settings = f"inner_product_param {{ num_output: {outputs} bias_term: false }}"
    return layer("InnerProduct", bottom, top, f"{settings} {fields}", name)


def unpacked(values, number=5):
    kind, code = (wire.FIXED64, "<d") if number == 8 else (wire.FIXED32, "<f")
    return b"".join(wire.tag(number, kind) + struct.pack(code, value) for value in np.ravel(values))


LEGACY = b"".join(wire.int_field(number, size) for number, size in enumerate((1, 1, 2, 3), 1))
ENCODINGS = {
    "packed": blob_bytes(W),
    "legacy": LEGACY + wire.bytes_field(5, W.tobytes()),
    "unpacked": blob_bytes(W, unpacked(W)),
    "legacy unpacked, with gradients": LEGACY + unpacked(W) + unpacked(W + 1, 6),
    "pieces": blob_bytes(W, wire.bytes_field(5, W[0].tobytes()) + unpacked(W[1])),
    "double": blob_bytes(W, wire.bytes_field(5, (W + 1).tobytes()) + wire.bytes_field(8, W.astype("<f8").tobytes())),
    "double unpacked": blob_bytes(W, unpacked(W, 8)),
    "ppl depth": blob_bytes(W) + wire.int_field(8, 1),
    **{
        f"raw {code}": blob_bytes(W, wire.int_field(10, kind) + wire.bytes_field(12, W.astype(code).tobytes()))
        for kind, code in enumerate(["<f8", "<f4", "<f2"])
    },
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_values_and_survives_saving(encoding, tmp_path):
    graph = opened(tmp_path, X + dense(), stored_layer("fc", "InnerProduct", ENCODINGS[encoding]))
    caffe.write(rewritten(graph), tmp_path / "copy.prototxt")
    for each in (graph, caffe.read(tmp_path / "copy.prototxt", tmp_path / "copy.caffemodel")):
        values = each.tensors["fc.weight"].read()
        assert (values.dtype, values.tolist()) == (np.float32, W.tolist())


def test_weights_that_the_net_lacks_are_named_unless_another_phase_has_them(tmp_path):
    stored = [stored_layer(name, "InnerProduct", W) for name in ("fc", "aux", "last")]
    graph = opened(tmp_path, X + dense() + dense("aux", "include { phase: TRAIN }"), *stored)
    assert "also has weights for 'last', which the net lacks" in graph.notes[-1]


def test_opening_reads_no_weights_and_a_changed_file_is_noticed(tmp_path, monkeypatch):
    opens, real = [], OpenedFile.open
    monkeypatch.setattr(OpenedFile, "open", lambda self: opens.append(self) or real(self))
    graph = opened(tmp_path, X + dense(), stored_layer("fc", "InnerProduct", W))
    caffe.with_shapes(graph, {"x": ("N", 3)})
    assert len(opens) == 1  # The scan.
    (tmp_path / "net.caffemodel").write_bytes(b"")
    with pytest.raises(InputError, match="has changed since it was opened"):
        graph.tensors["fc.weight"].read()


def test_a_prototxt_alone_has_the_shapes_of_its_weights_and_one_problem():
    graph = caffe.parse(X + dense())
    assert (graph.tensors["fc.weight"].shape, graph.nodes[0].problems) == ((2, 3), ())
    assert caffe.with_shapes(graph, {"x": (1, 5)}).tensors["fc.weight"].shape == (2, 5)
    with pytest.raises(InputError, match=r"no weights.*random"):
        Interpreter().run(graph, {"x": np.ones((1, 3))})


def test_random_weights_follow_the_seed_and_only_replace_what_is_missing(tmp_path):
    first, again, other = (caffe.parse(X + dense(), random_weights=s).tensors["fc.weight"].read() for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    graph = opened(tmp_path, X + dense() + dense("new"), stored_layer("fc", "InnerProduct", W), random_weights=1)
    assert graph.tensors["fc.weight"].read().tolist() == W.tolist()
    assert graph.notes == ("The weights of 'new' are random, from seed 1.",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (dense("fc_8"), "no weights for 'fc_8', so Caffe would run it with zeros. Did you mean 'fc8'?"),
        (layer("PReLU", fields='prelu_param { filler { type: "msra" } }'), "random values"),
        (layer("BatchNorm"), "zeros"),
        (layer("Bias"), "zeros"),
        (dense("fc8") + dense("again", name="fc8"), "only to the first layer of a name"),
        (layer("InnerProduct", "x", "fc8", "inner_product_param { num_output: 2 }"), "takes 2 blobs"),
        (dense("fc8", outputs=3), "needs its weight to be 3×3, and the stored one is 2×3"),
        (layer("ReLU", "x", "fc8"), "takes 0 blobs"),
    ],
)
def test_weights_that_are_missing_or_do_not_fit_block_their_layer(text, said, tmp_path):
    assert said in problems(opened(tmp_path, X + text, stored_layer("fc8", "InnerProduct", W)))


def test_sensible_fillers_are_followed_and_listed(tmp_path):
    text = layer("PReLU", "x", "p") + layer("Scale", "p", "y", "scale_param { bias_term: true filler { value: 4 } }")
    graph = opened(tmp_path, X + text, stored_layer("other", "InnerProduct", W))
    assert Interpreter().run(graph, {"x": np.array([[-1, 0, 2]])})["y"].tolist() == [[-1, 0, 8]]
    assert "no weights for 'p', 'y'" in graph.notes[0]


def test_the_weights_file_overwrites_blobs_in_the_prototxt(tmp_path):
    text = X + dense(fields=blobs_text(W + 1)) + dense("own", blobs_text(W + 2))
    graph = opened(tmp_path, text, stored_layer("fc", "InnerProduct", W))
    assert [tensor.read()[0, 0] for tensor in graph.weights] == [0, 2]


def test_shared_parameters_are_one_tensor_whose_last_stored_copy_wins(tmp_path):
    text = X + "".join(dense(name, 'param { name: "w" }') for name in "abc")
    graph = opened(tmp_path, text, stored_layer("b", "InnerProduct", W + 1), stored_layer("a", "InnerProduct", W))
    assert ({node.weights for node in graph.nodes}, problems(graph)) == ({("a.weight",)}, "")
    assert graph.tensors["a.weight"].read().tolist() == W.tolist()


def test_permissive_sharing_gives_each_layer_its_own_shape(tmp_path):
    shared = 'param { name: "w" share_mode: PERMISSIVE }'
    text = X + dense("a", shared) + dense("b", shared, outputs=3, bottom="a")
    graph = opened(tmp_path, text, stored_layer("b", "InnerProduct", W.reshape(3, 2)))
    assert [graph.tensors[node.weights[0]].read().tolist() for node in graph.nodes] == [
        W.tolist(),
        W.reshape(3, 2).tolist(),
    ]


def test_a_legacy_blob_after_a_data_layer_gets_its_axes_once_the_shapes_are_known(tmp_path):
    slope = b"".join(wire.int_field(n, size) for n, size in enumerate((1, 1, 1, 2), 1)) + unpacked([2, 3])
    graph = opened(tmp_path, layer("HDF5Data", "", "x") + layer("Scale"), stored_layer("y", "Scale", slope))
    assert caffe.with_shapes(graph, {"x": (1, 2)}).tensors["y.scale"].shape == (2,)
    assert Interpreter().run(graph, {"x": np.ones((1, 2))})["y"].tolist() == [[2, 3]]


def test_a_caffemodel_alone_opens_as_in_the_test_phase(tmp_path):
    train = "phase: TRAIN"
    text = layer("Data", "", "x label", f"{train} include {{ phase: TRAIN }} data_param {{ batch_size: 4 }}")
    text += layer("Dropout", "x", "d", train) + layer("ReLU", "d", "y", f"{train} relu_param {{ negative_slope: 0.1 }}")
    caffe.write(caffe.parse(text.replace("include { phase: TRAIN }", "")), tmp_path / "net.prototxt")
    graph = caffe.read(None, tmp_path / "net.caffemodel")
    assert (problems(graph), graph.node("y").attrs) == ("", {"negative_slope": 0.1})
    assert graph.tensors["y"].shape == (4, None, None, None)


def test_a_caffemodel_of_weights_only_asks_for_its_prototxt(tmp_path):
    (tmp_path / "net.caffemodel").write_bytes(stored_layer("fc", "InnerProduct", W))
    with pytest.raises(InputError, match="holds only weights"):
        caffe.read(None, tmp_path / "net.caffemodel")
