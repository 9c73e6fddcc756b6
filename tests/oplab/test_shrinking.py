"""A failing case shrinks to the smallest that still fails."""

import numpy as np
import pytest

from inspector import InputError
from inspector.oplab import Grid
from tests.oplab.star import declared, rule_for, star_rules


def shrunk(grid, rules):
    [failure] = grid.run(runtimes="numpy", rules=rules).failures
    small = failure.shrink()
    assert small.verdict == "fail" and small.route == failure.route
    return small.case


def test_only_the_attribute_at_fault_and_one_number_are_left():
    case = shrunk(Grid(declared(), {"x": (2, 3, 8, 8), "scale": 1.0, "bias": 3.0}), star_rules(right=False))
    assert list(case.choices) == ["x", "bias"]
    assert case.inputs["x"].shape == ()


def test_the_one_value_that_fails_is_kept():
    values = np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 4, 5)
    values[1, 2, 3] = 7
    unbounded = rule_for("Clip", lambda node, b: b.layer("ReLU", b.inputs(node)[:1]))
    assert shrunk(Grid("Clip", {"input": values, "min": 0, "max": 6}), unbounded).inputs["input"].tolist() == 7


def test_axes_that_must_agree_shrink_together():
    adding = rule_for("Sub", lambda node, b: b.layer("Eltwise", b.inputs(node)))
    case = shrunk(Grid("Sub", {"A": (4, 5, 6), "B": (4, 5, 6)}), adding)
    assert [values.size for values in case.inputs.values()] == [1, 1]


def test_a_permutation_shrinks_with_its_tensor():
    reshaping = rule_for("Transpose", lambda node, b: b.layer("Reshape", b.inputs(node), shape=b.output(node).dims))
    case = shrunk(Grid("Transpose", {"data": (3, 4, 5, 6), "perm": [[0, 2, 3, 1]]}), reshaping)
    assert case.inputs["data"].shape == (2, 2)


def test_a_pass_does_not_shrink():
    with pytest.raises(InputError, match="Only a failure can be shrunk"):
        Grid("Relu", {"X": (2,)}).run(runtimes="numpy").checks[0].shrink()
