"""What each route's verdict is, and why."""

import json
import subprocess

import numpy as np
import pytest

from inspector import RunError
from inspector.oplab import Grid, Known
from tests.oplab.star import BUILT_IN, Tampering, declared, rule_for, star_relu, star_rules, verdicts

RELU = Grid("Relu", {"X": (3, 4)})


def on_tampered(change, op="Relu", expect=None, **choices):
    grid = Grid(op, {"X": (5, 40)}, expect=expect, **choices)
    return grid.run([], [Tampering(change)]).checks[0]


def test_the_op_itself_is_the_baseline_and_never_a_pass():
    results = RELU.run(runtimes=["onnxruntime", "reference", "numpy"])
    assert {str(check.route): check.verdict for check in results} == {
        "onnxruntime": "baseline",
        "reference": "pass",
        "to caffe on numpy": "pass",
    }
    alone = RELU.run([], "onnxruntime")
    assert not alone.ok
    with pytest.raises(AssertionError, match="Nothing passed"):
        alone.assert_ok()


@pytest.mark.caffe
@pytest.mark.opencv4
def test_by_default_every_runtime_is_tried():
    onnx, layer = Grid("Abs", {"X": (1, 2, 3, 4)}, expect=np.abs), Grid("AbsVal", {"x": (1, 2, 3, 4)}, expect=np.abs)
    passed = {str(check.route) for grid in (onnx, layer) for check in grid.run().having("pass")}
    onnx_runtimes = {"onnxruntime", "reference", "opencv"}
    assert passed >= onnx_runtimes | {"numpy", "caffe", "opencv4", "to caffe on numpy", "to caffe on caffe"}
    assert passed >= {f"to onnx on {name}" for name in onnx_runtimes}


def test_a_function_holds_the_runtimes_too():
    results = Grid("Round", {"X": np.float32([0.5, 1.5])}, expect=lambda x: np.floor(x + 0.5)).run(runtimes=BUILT_IN)
    assert [check.verdict for check in results] == ["fail", "fail"]
    assert results.failures[0].reason == "Y: 1 of 2 elements wrong; at [0] it is 0, not 1."
    assert json.loads(json.dumps(results.to_dict()))["checks"][0]["error"] == 0.5


@pytest.mark.parametrize(("expect", "reason"), [(lambda x: x[9], "raised IndexError"), (print, "must return arrays")])
def test_a_faulty_function_is_a_failure(expect, reason):
    [check] = Grid("Relu", {"X": (2,)}, expect=expect).run([], "onnxruntime")
    assert check.verdict == "fail" and reason in check.reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda y: y.astype(float), "has the type float64, not float32"),
        (lambda y: y[None], "The shape is 1×5×40, not 5×40"),
        (lambda y: np.where(y == y.max(), np.nan, y), "1 of 200 elements wrong"),
    ],
)
def test_a_wrong_type_shape_or_nan_fails(change, reason):
    check = on_tampered(change)
    assert check.verdict == "fail" and reason in check.reason


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"), [("float64", 1e-14, 1e-9), ("float32", 1e-6, 1e-4), ("float16", 1e-3, 2e-2)]
)
def test_tolerances_go_by_type(dtype, within, beyond):
    for error, verdict in ((within, "pass"), (beyond, "fail")):
        assert on_tampered(lambda y, e=error: (y * (1 + e)).astype(y.dtype), dtype=dtype).verdict == verdict


def test_bfloat16_has_its_own_tolerance():
    for error, verdict in ((1e-2, "pass"), (1e-1, "fail")):
        grid = Grid("Abs", {"X": (40,), "dtype": "bfloat16"}, expect=lambda x, e=error: np.abs(x) * (1 + e))
        assert verdicts(grid.run([], "reference"), "reference") == [verdict]


def test_a_given_tolerance_is_for_floats_or_for_named_types():
    assert on_tampered(lambda y: y * np.float32(1.01), tolerance=0.02).verdict == "pass"
    assert on_tampered(lambda y: y * np.float32(1.01), tolerance={"float16": 0.02}).verdict == "fail"
    assert on_tampered(lambda y: y * np.float32(1.01), tolerance={np.float32: 0.02}).verdict == "pass"
    assert on_tampered(lambda y: y + 1, "Abs", dtype="int32", range=(0, 1000), tolerance=0.02).verdict == "fail"


def test_a_quantized_output_may_differ_only_at_a_tie():
    assert on_tampered(lambda y: y, "Abs", np.abs, quantized=True).verdict == "pass"
    one_step_up = on_tampered(lambda y: y + y.max() / 255 * (y < y.max()), "Abs", np.abs, quantized=True)
    assert one_step_up.verdict == "fail"


def test_outputs_can_be_left_out_by_name():
    def run(**options):
        choices = {"X": (1, 1, 2, 2), "kernel_shape": [[2, 2]], "Indices": "where"}
        grid = Grid("MaxPool", choices, expect=lambda x: x.max(keepdims=True), **options)
        return verdicts(grid.run([], "onnxruntime"), "onnxruntime")

    assert run() == ["fail"]
    assert run(ignore="Indices") == run(ignore=["where"]) == ["pass"]
    assert run(ignore=["Y", "Indices"]) == ["skip"]


def test_an_absent_runtime_or_an_unsupported_type_is_skipped_with_the_reason():
    [check] = RELU.run([], Tampering(None, absence="It is not installed."))
    assert (check.verdict, check.reason) == ("skip", "It is not installed.")
    [check] = Grid("Erf", {"input": (2,), "dtype": "bfloat16"}, expect=np.abs).run([], "onnxruntime")
    assert check.verdict == "skip" and check.reason
    [check] = Grid("Permute", {"x": (2, 3), "order": [[1, 0]]}).run([], "caffe")
    assert check.verdict == "skip"


def test_a_refusal_has_its_reason_and_a_crash_is_a_failure():
    [refusal] = Grid("NonZero", {"X": (3,)}).run(runtimes="numpy")
    assert refusal.verdict == "refuse" and "depends on the data" in refusal.reason
    [crash] = RELU.run(runtimes="numpy", rules=rule_for("Relu", lambda node, b: 1 / 0))
    assert crash.verdict == "fail" and "ZeroDivisionError" in crash.reason


def test_a_converted_model_that_its_runtime_rejects_is_a_failure():
    class Rejecting(Tampering):
        name, formats = "numpy", ("caffe",)

        def open(self, graph, tensors=None):
            raise RunError("That is not supported.")

    assert [check.verdict for check in RELU.run(runtimes=Rejecting(None))] == ["fail"]


@pytest.mark.parametrize("forward", [star_relu, None])
def test_a_grid_finds_the_mistake_in_a_rule_for_a_custom_op(forward):
    grid = Grid(
        declared(forward), {"x": (2, 9), "scale": [1.0, 0.5], "bias": [None, -1]}, expect=None if forward else star_relu
    )
    wrong = grid.run(runtimes=BUILT_IN, rules=star_rules(right=False))
    assert verdicts(wrong, "to caffe on numpy") == ["pass", "fail", "fail", "fail"]
    assert verdicts(wrong, "onnxruntime") == ["skip"] * 4
    assert wrong.again(star_rules(right=True)).ok


def test_a_known_failure_is_noticed_when_it_passes():
    grid = Grid(declared(), {"x": (9,), "scale": [1.0, 0.5]}, known=Known("Scaled too soon", target="caffe", scale=0.5))
    results = grid.run(runtimes="numpy", rules=star_rules(right=False))
    assert results.ok and verdicts(results, "to caffe on numpy") == ["pass", "known failure"]
    mended = results.again(star_rules(right=True))
    assert not mended.ok and verdicts(mended, "to caffe on numpy") == ["pass", "unexpected pass"]


def test_names_stay_text_in_the_summary():
    results = Grid("Relu", {"X": (2,), "Y": "<b>$x$"}, expect=np.negative).run([], "onnxruntime")
    assert "&lt;b&gt;" in results._repr_html_() and "<b>$" not in results._repr_html_()


@pytest.mark.caffe
def test_real_caffe_starts_once_and_survives_a_case_that_aborts_it(monkeypatch):
    RELU.run(runtimes="caffe").assert_ok()
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *a, **k: (started.append(a), start(*a, **k))[1])
    assert Grid("ReLU", {"x": [(size,) for size in range(1, 20)]}).run([], ["caffe", "numpy"]).ok
    assert not started
    # Caffe checks each index as it runs, and a failed check aborts the process.
    grid = Grid(
        "BatchReindex", {"x": (3, 2), "indices": [[0, 1], [0, 7], [2, 2]]}, expect=lambda x, i: x[i.astype(int) % 3]
    )
    assert verdicts(grid.run([], "caffe"), "caffe") == ["pass", "refuse", "pass"]
    assert len(started) == 1
