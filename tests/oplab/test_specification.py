"""Cases on which runtimes disagree, and ONNX's specification decides."""

import numpy as np
import pytest

from inspector.oplab import Grid, tensor
from inspector.runtimes.builtin import Reference

RUNTIMES = ["onnxruntime", "reference", "numpy"]


def run(op, table, **options):
    results = Grid(op, table, **options).run(None, RUNTIMES)
    assert not results.failures and not results.invalid, list(results)
    assert all(check.verdict == "pass" for check in results if check.route.kind == "converted")
    return results


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_same_padding_counts_the_dilations(op):
    table = {"X": (1, 2, 7, 7), "kernel_shape": [[2, 2]], "dilations": [[2, 2]], "strides": [[2, 2]]}
    for check in run(op, table, auto_pad=["SAME_UPPER", "SAME_LOWER"]):
        assert check.expected["Y"].shape == (1, 2, 4, 4)  # ceil(7 / 2)
        if check.route.runtime == "onnxruntime" and check.verdict != "pass":
            assert check.verdict == "known failure" and "onnxruntime is the odd one out" in check.reason


def test_an_unsorted_top_k_may_come_in_any_order_and_with_no_other_members():
    table = {"X": (3, 30), "K": [[2]], "sorted": 0, "axis": [0, 1], "largest": [0, 1]}
    run("TopK", table)
    first_two = Grid("TopK", table, axis=1, expect=lambda x, k: (x[:, :2], np.tile([0, 1], (3, 1))))
    assert {check.verdict for check in first_two.run([], "onnxruntime")} == {"fail"}


def test_quantized_products_with_vectors():
    def product(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
        rows = (a.T.astype(float) - a_zero) * a_scale
        return np.round(rows.T @ ((b.astype(float) - b_zero) * b_scale) / scale + zero).clip(0, 255)

    vector, matrix = (tensor(shape, "uint8", range=(0, 20)) for shape in ((4,), (4, 4)))
    shared = {"b": [vector, matrix], "b_scale": 0.1, "b_zero_point": 2, "y_scale": 0.137, "y_zero_point": 9}
    by_tensor = {"a": [vector, matrix], "a_scale": 0.1, "a_zero_point": 3}
    by_row = {"a": matrix, "a_scale": [[0.1, 0.2, 0.3, 0.4]], "a_zero_point": [[3, 1, 2, 4]]}
    run("QLinearMatMul", [by_tensor, by_row], expect=product, **shared)


def test_integers_are_sampled_as_floats_and_then_cast():
    x, grid = np.array([[[[0, 10], [-20, 31]]]], "int32"), [[[[0.0, 0.0], [-0.25, -1.0], [-1.0, 0.25]]]]
    expect = lambda *_: np.array([[[[5, 3, -12]]]])  # noqa: E731  From 5.25, 3.75 and -12.5.
    run("GridSample", {"X": x, "grid": [grid], "align_corners": 1}, expect=expect)


def test_a_transposed_convolution_with_an_output_shape():
    operands = {"X": (1, 2, 4, 3), "W": tensor((2, 2, 3, 3), constant=True), "B": tensor((2,), constant=True)}
    table = {"output_shape": [None, [7, 6], [8, 5], [10, 8]], "auto_pad": [None, "SAME_UPPER", "SAME_LOWER"]}
    results = run("ConvTranspose", operands | table, strides=[[2, 2]], output_padding=[None, [1, 0]])
    assert {check.verdict for check in results if check.route.runtime == "reference"} == {"pass"}


def test_the_runtime_that_disagrees_with_the_rest_is_named():
    class Doubling(Reference):
        name = "doubling"

        def load(self, graph):
            loaded = super().load(graph)
            return lambda inputs: [2 * values for values in loaded(inputs)]

    [failure] = Grid("Relu", {"X": (5,)}).run(None, ["onnxruntime", Doubling(), "numpy"]).failures
    assert "doubling is the odd one out" in failure.reason
