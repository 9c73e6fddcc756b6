"""Free and unknown axes, and the interpreter's use of shapes."""

import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.base.errors import InputError, RunError
from inspector.formats import caffe
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import inputs_text, layer, problems
from tests.caffe.strategies import FORKS, STOCK

NET = (
    inputs_text(x=(2, 3, 8, 8))
    + layer("Convolution", "x", "same", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }")
    + layer("Pooling", "same", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
    + layer("Reshape", "pool", "split", "reshape_param { shape { dim: [0, -1, 0, 0, 1] } }")
    + layer("Deconvolution", "pool", "up", "convolution_param { num_output: 1 kernel_size: 4 stride: 2 }")
    + layer("Crop", "up x", "crop")
    + layer("Pooling", "crop", "mean", "pooling_param { global_pooling: true }")
    + layer("Reshape", "mean", "flat", "reshape_param { shape { dim: -1 } }")
    + layer("InnerProduct", "pool", "fc", "inner_product_param { num_output: 5 }")
)


def test_free_axes_keep_their_letters_as_far_as_they_go():
    graph = caffe.parse(NET, shapes={"x": ("N", 3, "H", "W")})
    assert {
        name: graph.tensors[name].shape for name in ("same", "pool", "split", "crop", "flat", "fc", "fc.weight")
    } == {
        "same": ("N", 4, "H", "W"),
        "pool": ("N", 4, None, None),
        "split": ("N", 4, None, None, 1),
        "crop": ("N", 1, "H", "W"),
        "flat": ("N",),
        "fc": ("N", 5),
        "fc.weight": (5, 64),
    }
    assert (graph.sizes, graph.given) == ({"N": 2, "H": 8, "W": 8}, {"x"})


def test_a_shape_that_does_not_suit_a_layer_is_its_problem_until_another_does():
    graph = caffe.parse(NET, random_weights=0)
    larger = caffe.with_shapes(graph, {"x": (1, 3, 10, 10)})
    assert [node.name for node in larger.nodes if node.problems] == ["fc"]
    assert problems(caffe.with_shapes(larger, {"x": (7, 3, 8, 8)})) == ""


def test_an_unknown_input_is_named():
    with pytest.raises(InputError, match=r"no input named 'data'.* Its inputs: 'x'"):
        caffe.parse(NET, shapes={"data": (1,)})


def test_shapes_resume_after_an_unknown_layer():
    text = inputs_text(x=(1, 8, 9, 9)) + layer("Proposals", "x", "rois")
    text += layer("ROIPooling", "x rois", "pooled", "roi_pooling_param { pooled_h: 2 pooled_w: 3 }")
    text += layer("InnerProduct", "pooled", "fc", "inner_product_param { num_output: 4 }")
    text += layer("Eltwise", "rois x", "sum")
    graph = caffe.parse(text)
    shapes = [graph.tensors[name].shape for name in ("rois", "pooled", "fc", "fc.weight", "sum")]
    assert shapes == [None, (None, 8, 2, 3), (None, 4), (4, 48), (1, 8, 9, 9)]


@pytest.mark.parametrize("kind", STOCK | FORKS)
def test_what_is_said_of_free_axes_holds_when_the_layer_runs(kind):
    @settings(max_examples=8)
    @given((STOCK | FORKS)[kind], st.data())
    def check(case, data):
        free = data.draw(st.sets(st.integers(0, 4)))
        # A letter is named after its size, so that equal sizes share one.
        shapes = {
            name: tuple(f"s{size}" if axis in free else size for axis, size in enumerate(values.shape))
            for name, values in case.inputs.items()
        }
        graph = caffe.with_shapes(case.graph, shapes)
        assert problems(graph) == ""
        for name, values in Interpreter().run(graph, case.inputs).items():
            for said, size in zip(graph.tensors[name].shape, values.shape, strict=True):
                assert said in (None, size, f"s{size}")

    check()


def test_a_session_reshapes_to_its_arrays_and_leaves_them_alone():
    session = Interpreter().open(caffe.parse(NET, random_weights=0), ["crop", "x"])
    for shape in [(1, 3, 5, 6), (3, 3, 9, 4)]:
        x = np.ones(shape, np.float32)
        x.flags.writeable = False
        assert {name: y.shape for name, y in session({"x": x})} == {"x": shape, "crop": (shape[0], 1, *shape[2:])}
    with pytest.raises(InputError, match="needs values for its input 'x'"):
        dict(session({}))


def test_a_tensor_is_freed_after_its_last_reader():
    graph = caffe.parse(inputs_text(x=(4,)) + layer("Exp", "x", "a") + layer("Exp", "a", "b") + layer("Exp", "b", "c"))
    results = Interpreter().open(graph, ["a", "b", "c"])({"x": np.zeros(4)})
    first = weakref.ref(next(results)[1])
    next(results)
    assert first() is not None
    next(results)
    assert first() is None


def test_sizes_that_depend_on_the_data_are_checked_as_it_runs():
    graph = caffe.parse(inputs_text(x=(2, 1), keep=(2,)) + layer("Filter", "x keep", "f") + layer("Eltwise", "f x"))
    assert Interpreter().run(graph, {"x": np.ones((2, 1)), "keep": np.ones(2)})["y"].tolist() == [[2], [2]]
    with pytest.raises(RunError, match="must be alike, and are 1×1 and 2×1"):
        Interpreter().run(graph, {"x": np.ones((2, 1)), "keep": np.arange(2)})
