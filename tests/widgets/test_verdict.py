"""A view compares and saves as the report that it was given did, and an offered rule finds its own view."""

import io
import linecache
import zipfile

import numpy as np
import pytest

import inspector
from inspector import examples
from tests.comparison.models import model, node, normal
from widgets import rules_of, show
from widgets.comparison import exports

RELU = model([node("Relu", "x", "y")], {"x": (1, 8)})


def leaky(slope):
    rules = inspector.Registry()

    @rules.rule("Relu", to="caffe")
    def relu(node, b):
        return b.layer("ReLU", b.inputs(node), negative_slope=slope)

    return inspector.convert(RELU, "caffe", rules=rules)


def offered(view):
    view._offer_rule("0")
    return view._ready_rule.text


def run_cell(text):
    """As IPython does, which keeps a cell's source."""
    name = f"cell-{hash(text)}"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), {"__name__": "__main__"})


def test_the_view_keeps_the_settings_of_its_report(tmp_path):
    settings = {"tolerance": 1e-12, "runtimes": ("reference", "numpy"), "seed": 4}
    assert inspector.compare(leaky(1e-10)).ok
    view = show(report := inspector.compare(leaky(1e-10), **settings))
    for _ in range(2):
        with pytest.raises(inspector.VerificationError) as caught:
            view.conversion.save(tmp_path / "out.prototxt")
        assert report.summary() in str(caught.value)
        run_cell(offered(view))
        assert view.report is not report and view.report.to_dict() == report.to_dict()
    view.conversion.save(tmp_path / "out.prototxt", tolerance=None)


def test_a_runtime_that_cannot_run_the_new_target_is_left_out():
    graph = examples.classifier("caffe")
    view = show(inspector.compare(graph, graph, runtimes=("numpy", "numpy"), seed=4, pairs={"conv1": "conv1"}))
    view.convert("onnx")
    view.session.compare()
    assert view.report.ok and (view.report.settings["runtimes"], view.report.settings["seed"]) == (("numpy", None), 4)


def test_the_inputs_of_show_verify_the_save(tmp_path):
    view = show(leaky(0.5), inputs=(x := -np.abs(normal(1, 8))))
    with pytest.raises(inspector.VerificationError, match="the given inputs"):
        view.conversion.save(tmp_path / "out.prototxt")
    assert view.conversion.settings["inputs"] is x


def test_a_rule_finds_its_own_file_among_those_of_one_name(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        inspector.save(RELU, tmp_path / name / "twin.onnx")
    a, b = (show(tmp_path / name / "twin.onnx", to="caffe") for name in "ab")
    text, _ = offered(a), offered(b)
    run_cell(text)
    assert [view.conversion.steps[0].rule.builtin for view in (a, b)] == [False, True]
    assert rules_of("twin.onnx") is b.rules
    with pytest.raises(inspector.InputError, match=r"for another 'twin\.onnx'"):
        rules_of("twin.onnx", key="moved")
    a.close()
    with pytest.raises(inspector.InputError, match=r"for another 'twin\.onnx'"):
        run_cell(text)
    assert rules_of("twin.onnx", key="moved") is b.rules
    again, other_target = (show(tmp_path / "a/twin.onnx", to=to) for to in ("caffe", "caffe-npu"))
    run_cell(text)
    assert [view.conversion.steps[0].rule.builtin for view in (again, other_target)] == [False, True]


def test_the_zip_of_a_dump_culprit_holds_the_tensor_of_the_device():
    report = inspector.compare(RELU, {"y": (x := normal(1, 8))}, x)
    with zipfile.ZipFile(io.BytesIO(exports.culprit_file(report, report.culprits[0])[1])) as archive:
        np.testing.assert_array_equal(np.load(io.BytesIO(archive.read("b_actual.npz")))["y"], x)
