"""Real Caffe's backward pass through converted layers, against finite differences."""

import numpy as np
import pytest

from inspector.oplab import Grid
from tests.oplab.star import declared, rule_for, star_relu, star_rules

pytestmark = pytest.mark.caffe


def gradients(grid, rules=None):
    return list(grid.run(runtimes=[], rules=rules, gradients=True))


@pytest.mark.parametrize(
    "grid",
    [
        Grid("Conv", {"X": (1, 2, 5, 5), "W": (3, 2, 3, 3), "B": (3,), "constant": "W B", "pads": [[1, 0, 0, 1]]}),
        Grid("Gemm", {"A": (2, 3), "B": (3, 4), "alpha": 0.5, "constant": ["B", None]}),
        Grid("Relu", {"X": (12,), "range": [(-1, 1), [0.0, 1e-3, -1e-3, 1.0]]}),
        Grid("Log", {"input": (60,), "range": (0.1, 9)}, expect=np.log),
        Grid("Transpose", {"data": (2, 3, 4), "perm": [[2, 0, 1]]}),
        Grid(
            "BatchNormalization",
            {"X": (2, 3, 2, 2), "scale": (3,), "B": (3,), "input_mean": (3,), "input_var": (3,)},
            constant="scale B input_mean input_var",
        ),
    ],
    ids=lambda grid: grid.title,
)
def test_what_can_be_fine_tuned_passes(grid):
    assert {check.verdict for check in gradients(grid)} == {"pass"}


def test_a_custom_op_is_held_to_its_function():
    grid = Grid(declared(None), {"x": (9,), "scale": 0.5}, expect=star_relu)
    assert [check.verdict for check in gradients(grid, star_rules(right=True))] == ["pass"]
    [wrong] = gradients(grid, star_rules(right=False))
    assert wrong.verdict == "fail" and "Caffe's gradient of x at" in wrong.reason


def test_a_right_forward_pass_with_no_backward_pass_fails():
    def by_a_mask(node, b):
        (x,) = b.inputs(node)
        return b.layer("Eltwise", [x, b.layer("Threshold", x)], operation="PROD")

    results = Grid("Relu", {"X": (9,)}).run(runtimes="caffe", rules=rule_for("Relu", by_a_mask), gradients=True)
    assert [check.verdict for check in results] == ["pass", "fail"]
    assert "no backward pass for Threshold" in results.failures[0].reason


def test_a_wrong_gradient_of_a_weight_fails():
    def squaring(node, b):
        """The blob holds the weight's square, which is right only while that is 1."""
        x, weight = b.inputs(node)
        return b.layer("Scale", x, [weight.derive(np.square)], axis=0)

    [check] = gradients(Grid("Mul", {"A": (3,), "B": [[1, 1, 1]]}), rule_for("Mul", squaring))
    assert check.verdict == "fail" and "the weight B" in check.reason


def test_whole_numbers_have_no_gradient():
    [check] = gradients(Grid("Greater", {"A": (3,), "B": (3,)}))
    assert check.verdict == "skip" and "no gradient" in check.reason
