"""Expanding choices into cases, and cases into pytest tests."""

import subprocess
import sys

import numpy as np
import pytest

from inspector import InputError, oplab
from inspector.oplab import Grid, Known


def test_dictionaries_expand_to_every_combination_with_readable_ids():
    grid = Grid("Softmax", [{"input": [(2, 3), ()], "axis": [None, 0]}, {"input": (4,), "opset": 11}], opset=13)
    assert [case.id for case in grid] == [
        "Softmax-input=2x3-opset=13",
        "Softmax-input=2x3-axis=0-opset=13",
        "Softmax-input=scalar-opset=13",
        "Softmax-input=scalar-axis=0-opset=13",
        "Softmax-input=4-opset=11",
    ]


def test_choices_can_go_together():
    grid = Grid("Transpose", {"data, perm": [((2, 3), [1, 0]), ((2, 3, 4), [2, 0, 1])]})
    assert [case.graph.tensor("transposed").shape for case in grid] == [(3, 2), (4, 2, 3)]


def test_long_values_that_differ_late_are_different_cases():
    assert len(Grid("Relu", {"X": [np.arange(50.0), np.append(np.arange(49.0), 0)]})) == 2


def test_a_number_and_a_shape_that_look_alike_are_different_cases():
    assert [case.id for case in Grid("Add", {"A": (), "B": [(3,), 3, 3]})] == [
        "Add-A=scalar-B=3",
        "Add-A=scalar-B=scalar(3)",
    ]
    assert len(Grid("Max", {"data_0": [[(1,), (3,)], [1, 3]]})) == 2


def test_values_are_seeded_and_in_range():
    def values(seed=0, **choices):
        return Grid("Abs", {"X": (200,), **choices}, seed=seed)[0].inputs["X"]

    np.testing.assert_array_equal(values(), values())
    assert (values() != values(seed=1)).all()
    assert 5 <= values(range=(5, 6)).min() < values(range=(5, 6)).max() <= 6
    assert set(values(range=(-1, 2), dtype="int8")) == {-1, 0, 1, 2}
    assert set(values(range=[[1.5, np.inf]])) == {1.5, np.inf}


def test_invalid_combinations_are_counted():
    results = Grid("Add", {"A": (2, 3), "B": [(3,), (2,)], "dtype": ["float32", "bool"]}).run(runtimes="numpy")
    assert [case.id for case in results.by_case if case not in results.invalid] == ["Add-A=2x3-B=3-dtype=float32"]
    assert results.summary == "4 cases, 3 of them invalid. Checks: 1 pass."


def test_a_quantized_case_is_what_a_quantizer_writes():
    [case] = Grid("MatMul", {"A": (2, 3), "B": (3, 4), "constant": "B", "quantized": True})
    quantize, dequantize = "QuantizeLinear", "DequantizeLinear"
    assert [node.op for node in case.graph.nodes] == [quantize, dequantize, dequantize, "MatMul", quantize, dequantize]
    assert case.graph.tensor("B_int8").dtype == np.int8


def test_a_case_gives_the_code_that_builds_it():
    [case] = Grid("Add", {"A": oplab.tensor((2,), range=[np.nan, -np.inf]), "B": np.array([0.1, 2], "float32")})
    again = eval(case.code, {"np": np, "oplab": oplab})
    np.testing.assert_array_equal(again.tensor("B").read(), case.graph.tensor("B").read())
    [case] = Grid("ELU", {"x": (2,), "lambda": 1.5, "dialect": "nvcaffe"})
    assert eval(case.code, {"oplab": oplab}).nodes[0].attrs["lambda"] == 1.5


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"X": []}, {}, "'X' has no choices"),
        ({"X, alpha": [(2, 3, 4)]}, {}, "a tuple of 2 values"),
        ({"X": (2,), "alfa": 1}, {}, "Did you mean 'alpha'"),
        ({"X": "wide"}, {}, "the input 'X'"),
        ({"X": (2,)}, {"ignore": "y"}, "no output 'y' to ignore"),
        ({"X": (2,)}, {"known": Known("Old", alpha=3)}, "'Old' covers no case"),
        ({"X": (2,)}, {"known": "Old"}, "'known' takes failures"),
        ({"X": (2,)}, {"seed": -1}, "A seed is a whole number"),
        ({"X": (2,)}, {"tolerance": "1e-3"}, "A tolerance is a number"),
        ({"X": (2,)}, {"tolerance": {"flaot32": 1e-3}}, "not an element type"),
        ({"X": (1,) * 70}, {}, "at most 32 axes"),
        ({"X": [(n,) for n in range(400)], "alpha": range(400)}, {}, "160,000 cases"),
    ],
)
def test_a_mistake_in_a_grid_is_an_error_and_not_an_invalid_case(table, options, message):
    with pytest.raises(InputError, match=message):
        Grid("Elu", table, **options)


def test_a_misspelt_dialect_is_an_error_too():
    with pytest.raises(InputError, match="segnet"):
        Grid("ReLU", {"x": (2,), "dialect": "segnt"})


def test_one_line_makes_pytest_cases(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from inspector.oplab import Grid, Known\n"
        "grid = Grid('LeakyRelu', {'X': (9,), 'alpha': [0.0, 0.1, 0.2], 'dtype': ['float32', 'int8']},\n"
        "            expect=lambda x: x.clip(0), known=Known('It leaks', alpha=0.1))\n"
        "test_leaky = grid.as_tests(runtimes=['onnxruntime', 'numpy'])\n"
    )
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed, 3 skipped, 1 xfailed" in output
    assert "test_leaky[LeakyRelu-X=9-alpha=0.2-dtype=float32] FAILED" in output
