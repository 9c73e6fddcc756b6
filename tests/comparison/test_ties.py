"""A tie that rounding decides is no fault. One that the ops decide by their definition is."""

import numpy as np
import pytest

import inspector
from tests.comparison.models import blamed, normal, written

CONSTANTS = {"k": 0.37, "half": 0.5, "tenth": 0.1, "three": 3.0, "third": 1 / 3}
HALF_UP = "Add m half up; Floor up y"


def pair(*texts):
    return [written(text, **CONSTANTS) for text in texts]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Greater x k y", "GreaterOrEqual x k y"),
        ("LessOrEqual x k y", "Less x k y"),
        ("Greater x k y", "Less x k less; Not less y"),
        ("ArgMax x y axis=1", "ArgMax x y axis=1 select_last_index=1"),
        ("Round x y", "Add x half up; Floor up y"),
        ("Mul x tenth m; Round m y", f"Mul x tenth m; {HALF_UP}"),
        ("Div x k m; Round m y; Mul y k z", f"Div x k m; {HALF_UP}; Mul y k z"),
    ],
)
def test_ops_that_define_a_tie_differently_are_not_excused_by_it(ours, theirs):
    assert blamed(inspector.compare(*pair(ours, theirs))) == [{"y"}]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Greater x k y", "LessOrEqual x k less; Not less y"),
        ("Greater x k c; Where c x k y", "GreaterOrEqual x k c; Where c x k y"),
        ("Ceil x y", "Neg x n; Floor n f; Neg f y"),
        ("Div x three m; Floor m y", "Mul x third m; Floor m y"),
        ("Div x k m; Floor m y", "Reciprocal k r; Mul x r m; Floor m y"),
    ],
)
def test_other_forms_of_the_same_op_pass(ours, theirs):
    inspector.compare(*pair(ours, theirs)).assert_ok()


def test_a_tie_in_the_given_inputs():
    x = normal(2, 16)
    x[0, 3] = 2.5
    assert blamed(inspector.compare(*pair("Round x y", "Add x half up; Floor up y"), x)) == [{"y"}]


def test_a_rule_that_rounds_halves_up_is_not_saved(tmp_path):
    rules = inspector.Registry()

    @rules.rule("Round", source="onnx", to="onnx")
    def half_up(node, b):
        return b.op("Floor", [b.op("Add", [b.inputs(node)[0], 0.5])])

    (graph,) = pair("Mul x tenth m; Round m y")
    inspector.convert(graph, "caffe").save(tmp_path / "right.prototxt")
    with pytest.raises(inspector.VerificationError, match="exact tie"):
        inspector.convert(graph, "onnx", rules=rules).save(tmp_path / "wrong.onnx")


def test_ties_that_weights_hide_cost_no_sample():
    graph = written("MatMul x w m; Round m y", w=np.eye(16))
    assert not any("ties" in label for label in inspector.compare(inspector.convert(graph, "onnx")).samples)
