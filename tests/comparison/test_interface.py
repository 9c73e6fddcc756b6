"""Two models whose values agree, and whose inputs or outputs differ to the program that calls them."""

import numpy as np
import pytest

import inspector
from tests.comparison.models import blamed, normal, written

TWO = dict.fromkeys("xv", (2, 16))


@pytest.mark.parametrize(("op", "to"), [("ArgMax x", 6), ("Greater x k", 1), ("Relu x", 11), ("Floor x", 7)])
def test_an_output_of_another_type_is_a_problem(op, to):
    report = inspector.compare(written(f"{op} y", k=0.0), written(f"{op} t; Cast t y to={to}", k=0.0))
    assert not report.ok and "B gives the output 'y' as" in report.problems[0]


def test_caffe_holds_every_type_as_float32():
    graph = written("ArgMax x y axis=1")
    assert inspector.compare(graph, inspector.convert(graph, "caffe").result).ok


@pytest.mark.parametrize(
    ("a", "b", "note"),
    [
        (("Tanh x y; Sigmoid x z", None, "yz"), ("Tanh x y; Sigmoid x z", None, "zy"), "outputs in another order"),
        (("Sub x v y", TWO), ("Sub x v y", dict(reversed(TWO.items()))), "inputs in another order"),
        (("Relu x y",), ("Relu x r; Flatten r y axis=0",), "another layout"),
        (("Relu x y",), ("Relu x r; Cast r y to=10",), "as float16, not float32"),
        (("Relu x y", {"x": ("n", 16)}), ("Relu x y",), "only as 2×16"),
        (*(("Cast x y to=1", {"x": ((2, 16), t)}) for t in (np.int64, np.int32)), "as int32, not int64"),
    ],
)
def test_what_a_caller_can_make_up_for_is_not_called_the_same(a, b, note):
    report = inspector.compare(written(*a), written(*b))
    assert report.ok and "differ in form" in report.verdict and note in report.summary()
    assert inspector.compare(written(*a), written(*a)).verdict.endswith("no difference")


def test_an_op_that_only_b_has_is_tried_on_other_inputs():
    a, b = (written(text, w=normal(16, 16), top=5000.0) for text in ("MatMul x w y", "MatMul x w m; Min m top y"))
    assert blamed(inspector.compare(a, b), "b") == [{"y"}]


def test_an_input_that_only_a_passes_on():
    a = written("Relu x y", None, "yx")
    assert inspector.compare(a, written("Relu x y")).problems == ("B has no output for 'x'.",)
    assert inspector.compare(a, written("Relu x y; Identity x z", None, "yz")).ok


def test_a_squeeze_that_names_no_axes_meets_a_size_of_one():
    a, b = (written(text, {"x": (2, "length", 4)}) for text in ("Relu x y", "Relu x r; Squeeze r y"))
    assert blamed(inspector.compare(a, b), "b") == [{"y"}]


def test_a_scalar_fits_an_input_of_one_element():
    assert inspector.run(written("Neg x y", {"x": (1,)}), {"x": np.float32(2)})["y"].tolist() == [-2]
