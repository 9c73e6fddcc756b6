"""Building an op from keywords."""

import numpy as np
import onnx
import pytest

import inspector
from inspector import InputError, oplab
from inspector.formats import onnx as onnx_format


def test_a_graph_runs_and_passes_the_checker():
    graph = oplab.build("Gemm", A=(1, 2), B=[[1, 2], [3, 4]], C=10, alpha=2, Y="result")
    onnx.checker.check_model(onnx_format.to_proto(graph), full_check=True)
    assert (graph.inputs, graph.outputs) == (("A",), ("result",))
    assert inspector.run(graph, {"A": [[1, 1]]})["result"].tolist() == [[18, 22]]


def test_a_repeatable_input_is_a_list_and_a_repeatable_output_a_number_or_names():
    assert oplab.build("Concat", inputs=[(1, 2), (1, 3)], axis=1).inputs == ("inputs_0", "inputs_1")
    assert oplab.build("Split", input=(4,), split=[1, 3], outputs=["a", "b"]).tensor("b").shape == (3,)
    assert oplab.build("caffe.Slice", x=(1, 6), y=3).outputs == ("y_0", "y_1", "y_2")


def test_types_follow_the_schema():
    where = oplab.build("Where", condition=(2,), X=(2,), Y=0, dtype="int32")
    assert [where.tensor(name).dtype for name in ("condition", "X", "Y")] == [bool, np.int32, np.int32]
    assert oplab.build("Gather", data=(3,), indices=[0]).tensor("indices").dtype == np.int64
    assert oplab.build("Add", A=oplab.tensor((2,), "float16"), B=1).tensor("B").dtype == np.float16


def test_each_operand_can_be_a_constant_or_fed():
    assert oplab.build("Add", A=(2,), B=(2,), constant="A").inputs == ("B",)
    assert oplab.build("Add", A=(2,), B=oplab.tensor([1, 2], constant=False)).inputs == ("A", "B")
    assert [node.op for node in oplab.build("Eltwise", a=(2,), b=(2,), constant="b").nodes] == ["Parameter", "Eltwise"]


def test_a_caffe_layer_gets_the_blobs_that_it_needs():
    graph = oplab.build("InnerProduct", x=(1, 3), num_output=2, weight=[[1, 2, 3], [4, 5, 6]], bias=0.5)
    assert inspector.run(graph, {"x": [[1, 0, 1]]})["y"].tolist() == [[4.5, 10.5]]
    seeded = oplab.build("Convolution", x=(1, 4, 5, 5), num_output=6, kernel_size=[3], group=2, bias_term=False)
    assert [tensor.shape for tensor in seeded.weights] == [(6, 2, 3, 3)]


def test_a_node_takes_names():
    clip = oplab.node("Clip", "six", input="x", max="top", output="y")
    assert (clip.name, clip.inputs, clip.outputs) == ("six", ("x", "", "top"), ("y",))
    layer = oplab.node("caffe.Convolution", x=["data"], weight="w", bias="b", num_output=2, kernel_size=[3])
    assert (layer.inputs, layer.weights, layer.native.kernel_size) == (("data",), ("w", "b"), (3,))


@pytest.mark.parametrize(
    ("op", "keywords", "message"),
    [
        ("Rellu", {}, "no op 'Rellu'. Did you mean 'Relu'"),
        ("Relu", {"x": (2,)}, "nothing named 'x'. Did you mean 'X'"),
        ("Conv", {"X": (1, 1, 3, 3), "W": (1, 1, 1, 1), "stride": [2, 2]}, "'stride'. Did you mean 'strides'"),
        ("Conv", {"X": (1, 1, 3, 3)}, "needs the input 'W'"),
        ("Concat", {"inputs": [(2,)]}, "needs the attribute 'axis'"),
        ("Softmax", {"input": (2,), "axis": 0.5}, "'axis' has the type int, and 0.5 does not"),
        ("Transpose", {"data": (2,), "perm": 0}, r"list of int.*Did you mean \[0\]"),
        ("Pooling", {"x": (1, 1, 2, 2), "pool": "AVG"}, "Did you mean 'AVE'"),
        ("Relu", {"X": "x"}, "the input 'X': give a shape as a tuple"),
        ("Relu", {"X": (-1,)}, "a tuple is a shape"),
        ("Relu", {"X": (10**6, 10**6)}, "The lab is for small cases"),
        ("Relu", {"X": (2,), "dtype": "flot"}, "'flot' is not an element type"),
        ("Relu", {"X": (2,), "range": (3, 1)}, "A range is a tuple"),
        ("Relu", {"X": (2,), "Y": "X"}, "two of its tensors are named 'X'"),
        ("Add", {"A": (2,), "B": (2,), "constant": "b"}, "no input 'b' to make constant"),
        ("Add", {"A": (2,), "B": (3,)}, "Add: .*[Ii]ncompatible"),
        ("Sigmoid", {"X": (2,), "dtype": "int32"}, "not int32"),
        ("Gather", {"data": (3,), "indices": [0.5]}, "do not fit its type"),
    ],
)
def test_a_mistake_is_named(op, keywords, message):
    with pytest.raises(InputError, match=message):
        oplab.build(op, **keywords)
