"""Which axes are left free when the user gives no shapes."""

import pytest

from inspector.conversion import convert
from tests.caffe.nets import layer
from tests.to_onnx.nets import converted, net, shape_of

RECURRENT = "recurrent_param { num_output: 5 }"


def reshape(*dims, bottom="x", top="y"):
    return layer("Reshape", bottom, top, f"reshape_param {{ shape {{ dim: {list(dims)} }} }}")


def ports(graph):
    model = converted(graph)
    return {port.name: shape_of(port) for port in (*model.graph.input, *model.graph.output)}


def test_the_batch_is_free_from_input_to_output():
    graph = net({"x": (10, 3, 4, 4)}, layer("InnerProduct", fields="inner_product_param { num_output: 2 }"))
    assert ports(graph) == {"x": ("N", 3, 4, 4), "y": ("N", 2)}
    assert "dynamic, as N" in convert(graph, "onnx").notes[-1]


def test_a_given_shape_stays_as_given():
    assert ports(net({"x": (10, 3)}, layer("ReLU"), shapes={"x": (2, 3)})) == {"x": (2, 3), "y": (2, 3)}


def test_an_input_that_is_tied_to_a_given_one_stays_too():
    graph = net({"x": (2, 3), "z": (2, 3)}, layer("Eltwise", "x z"), shapes={"x": (2, 3)})
    assert ports(graph) == {"x": (2, 3), "z": (2, 3), "y": (2, 3)}


def test_labels_share_the_batch():
    graph = net({"x": (4, 3), "label": (4,)}, layer("SoftmaxWithLoss", "x label"))
    assert ports(graph) == {"x": ("N", 3), "label": ("N",), "y": ()}


def test_labels_take_the_letter_that_the_user_gave_the_batch():
    graph = net({"x": (4, 3), "label": (4,)}, layer("SoftmaxWithLoss", "x label"), shapes={"x": ("B", 3)})
    assert ports(graph)["label"] == ("B",)


def test_an_input_that_only_happens_to_have_the_batch_size_stays():
    graph = net({"x": (3, 3, 2), "gain": (3,)}, layer("Scale", "x gain"))
    assert ports(graph) == {"x": ("N", 3, 2), "gain": (3,), "y": ("N", 3, 2)}


@pytest.mark.parametrize(("dims", "top"), [((0, -1), ("N", 12)), ((-1, 12), ("N", 12)), ((-1, 4), ("3*N", 4))])
def test_a_reshape_that_follows_the_batch_leaves_it_free(dims, top):
    assert ports(net({"x": (1, 3, 4)}, reshape(*dims))) == {"x": ("N", 3, 4), "y": top}


@pytest.mark.parametrize(
    "pinning",
    [
        reshape(2, 12),
        reshape(2, -1, 2),
        layer("Slice", "x", "y z", "slice_param { axis: 0 slice_point: 1 }"),
        layer("Slice", "x", "y z", "slice_param { axis: 0 }"),
        layer("Scale", fields="scale_param { axis: 0 }"),
    ],
)
def test_a_layer_that_has_the_batch_size_written_in_keeps_it_fixed(pinning):
    graph = net({"x": (2, 3, 4)}, pinning)
    assert ports(graph)["x"] == (2, 3, 4)
    assert "The batch size stays 2: 'y'" in convert(graph, "onnx").notes[-1]


@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (3, 3), (4, 2)])
def test_recurrent_inputs_have_time_first(steps, batch):
    graph = net(
        {"words": (steps, batch), "cont": (steps, batch), "static": (batch, 3)},
        layer("Embed", "words", "x", "embed_param { input_dim: 9 num_output: 2 }"),
        layer("LSTM", "x cont static", fields=RECURRENT),
    )
    assert ports(graph) == {"words": (steps, "N"), "cont": (steps, "N"), "static": ("N", 3), "y": (steps, "N", 5)}


def test_exposed_states_have_the_batch_second():
    shapes = {"x": (4, 2, 3), "cont": (4, 2), "h0": (1, 2, 5)}
    graph = net(shapes, layer("RNN", "x cont h0", "y h", "recurrent_param { num_output: 5 expose_hidden: true }"))
    assert ports(graph)["h0"] == ports(graph)["h"] == (1, "N", 5)


def test_images_that_feed_a_recurrent_layer_keep_the_batch_first():
    graph = net(
        {"image": (1, 1, 2, 6), "cont": (6, 1)},
        layer("Permute", "image", "columns", "permute_param { order: [3, 0, 1, 2] }"),
        layer("LSTM", "columns cont", fields=RECURRENT),
    )
    assert ports(graph) == {"image": ("N", 1, 2, 6), "cont": (6, "N"), "y": (6, "N", 5)}


def test_regions_are_counted_apart_from_the_batch():
    pooling = layer("ROIPooling", "x rois", fields="roi_pooling_param { pooled_h: 2 pooled_w: 2 }")
    found = ports(net({"x": (1, 3, 8, 8), "rois": (1, 5)}, pooling))
    assert found == {"x": ("N", 3, 8, 8), "rois": ("R", 5), "y": ("R", 3, 2, 2)}


def test_priors_stay_one_constant_for_any_batch():
    graph = net({"x": (1, 3, 2, 2)}, layer("PriorBox", "x x", fields="prior_box_param { min_size: 1 clip: false }"))
    assert ports(graph) == {"x": ("N", 3, 2, 2), "y": (1, 2, 16)}


def test_the_letter_of_another_free_axis_is_not_reused():
    graph = net({"x": (1, 3), "z": (1, 4)}, layer("ReLU"), layer("ReLU", "z", "w"), shapes={"x": (1, "N")})
    assert ports(graph)["z"] == ("N2", 4)
