"""A report's forms, its tensors on demand, exporting a culprit, and the structural diff."""

import csv
import io
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector
from benchmarks import planting
from inspector import examples
from inspector.base.errors import InputError
from tests.comparison.models import WEIGHTS, model, node, normal, residual_net

X = normal(1, 3, 12, 12)


@pytest.fixture(scope="module")
def report():
    return inspector.compare(residual_net(), residual_net({"b2": WEIGHTS["b2"] + 1}), X)


def test_json_is_strict_and_names_both_sides(report):
    data = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert data["ok"] is False
    assert [(culprit["a"], culprit["b"]) for culprit in data["culprits"]] == [(["conv2"], ["conv2"])]
    assert data["layers"][0]["isolated"]["snr_db"] is None


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "<b>$x$\x1b[2J"])
def test_names_stay_text(name):
    report = inspector.compare(*(model([node(op, "x", name)], {"x": (4,)}) for op in ("Abs", "Neg")))
    (row,) = csv.DictReader(io.StringIO(report.to_csv()))
    assert not any(row[column].startswith(("=", "+", "-", "@")) for column in ("name", "a", "b", "tensor_a"))
    assert float(row["isolated_max_abs"]) > 0
    assert "\x1b" not in report.summary()
    assert "<b>$" not in report._repr_html_()


def test_the_assertion_gives_the_summary(report):
    with pytest.raises(AssertionError, match=r"Culprit: conv2 \(Conv\)"):
        report.assert_ok()
    assert len(report.summary().splitlines()) < 12


def test_tensors_come_on_demand(report):
    want, got = report.tensors("conv3")
    np.testing.assert_allclose(got[0, :, 0, 0] - want[0, :, 0, 0], WEIGHTS["w3"].sum(axis=(1, 2, 3)), atol=1e-5)
    np.testing.assert_array_equal(*report.tensors("conv3", isolated=True))
    with pytest.raises(InputError, match="Did you mean 'conv"):
        report.tensors("conv9")


def test_tensors_on_demand_are_those_that_were_measured():
    conversion = inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules())
    report = inspector.compare(conversion, inputs=examples.classifier_inputs(1))
    for layer in report.layers:
        for isolated, metrics in ((True, layer.isolated), (False, layer.accumulated)):
            want, got = report.tensors(layer, isolated=isolated)
            assert np.abs(got - want).max() == pytest.approx(metrics.max_abs, abs=1e-6 * metrics.scale)


def test_an_exported_culprit_shows_the_fault_without_us(report, tmp_path):
    report.export_culprit(tmp_path / "bug")
    for side, error in (("a", 0), ("b", 1)):
        path = tmp_path / "bug" / f"{side}.onnx"
        onnx.checker.check_model(path, full_check=True)
        assert len(onnx.load(path).graph.node) == 1
        (got,) = onnxruntime.InferenceSession(path).run(None, dict(np.load(path.with_name(f"{side}_inputs.npz"))))
        np.testing.assert_allclose(got - np.load(path.with_name(f"{side}_expected.npz"))["conv2"], error, atol=1e-5)


def test_a_culprit_of_a_conversion_exports_in_both_formats(tmp_path):
    conversion = inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules())
    inspector.compare(conversion).export_culprit(tmp_path)
    for name, is_ok in (("a.onnx", True), ("b.prototxt", False)):
        files = (tmp_path / f"{name[0]}_{part}.npz" for part in ("expected", "inputs"))
        assert inspector.compare(tmp_path / name, *files).ok is is_ok


@pytest.mark.parametrize("rename", [False, True])
def test_diff_lists_added_removed_and_changed_ops(rename):
    other = residual_net(
        {"w3": WEIGHTS["w3"].swapaxes(0, 1)},
        norm=[],
        relu1=[node("Relu", "conv1", "relu1")],
        conv2=[node("Conv", "relu1 w2 b2", "conv2", pads=[2, 2, 0, 0], strides=[1, 1])],
        relu2=[node("Elu", "sum", "relu2")],
        scores=[node("Neg", "logits", "minus"), node("Softmax", "minus", "scores")],
    )
    changes = inspector.diff(residual_net(), planting.renamed(other) if rename else other).changes
    assert [(change.kind, change.a or change.op, *change.details) for change in changes] == [
        ("changed", "conv2", "The attribute pads is [1, 1, 1, 1] in A and [2, 2, 0, 0] in B."),
        ("changed", "conv3", "The weights W are transposed: axes 0 and 1."),
        ("changed", "relu2", "The op is Relu in A and Elu in B."),
        ("added", "Neg"),
        ("removed", "norm"),
    ]


def test_diff_sees_new_wiring_and_ignores_new_names():
    for graph in (residual_net(), examples.classifier("caffe"), examples.detector()):
        assert inspector.diff(graph, planting.renamed(graph)).ok
    (change,) = inspector.diff(residual_net(), residual_net(sum=[node("Add", "conv3 conv2", "sum")])).changes
    assert change.a == "sum" and "'conv2'" in change.details[0]


def test_a_report_can_be_repeated_from_its_settings():
    settings = {"runtimes": ("reference", None), "tolerance": 1e-3, "seed": 3, "pairs": {"conv2": "conv2"}}
    report = inspector.compare(residual_net(), residual_net({"b2": WEIGHTS["b2"] + 1}), **settings)
    assert report.settings == {"inputs": None, **settings}
    assert inspector.compare(report.a, report.b, **report.settings).to_dict() == report.to_dict()
    with pytest.raises(InputError, match="are for two models"):
        inspector.compare(inspector.convert(report.a, "caffe"), **report.settings)
