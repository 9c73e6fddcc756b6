"""The Steps and Compare tabs as Python sees them. What needs a pointer is in tests/browser."""

import html
import io
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import inspector
from inspector import examples
from tests.drawing import models, reports
from widgets import rules_of, show
from widgets.comparison import exports

FUNCTIONS = """
<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
functions (float[1, 6] x) => (float[1, 6] z) {
    [size] size = Shape (x)
    [same] y = Reshape (x, size)
    [unused] unused = Exp (x)
    [call] z = local.Outer (y)
}
<domain: "local", opset_import: ["" : 17, "local" : 1]>
Outer (p) => (r) { [inner] q = local.Inner (p) [squash] r = Tanh (q) }
<domain: "local", opset_import: ["" : 17]>
Inner (p) => (q) { [double] q = Add (p, p) }
"""


def functions():
    return inspector.load(onnx.parser.parse_model(FUNCTIONS))


def text(widget):
    return html.unescape(re.sub("<[^>]*>", "", widget.html))


@pytest.fixture
def shown():
    """Shows a view. An error in any of its callbacks fails the test."""
    views, failures = [], []

    def show_one(*arguments, **options):
        views.append(show(*arguments, **options))
        activity = views[-1].session.activity
        failures.append(text(activity))
        activity.observe(lambda _: "gi-failure" in activity.html and failures.append(text(activity)), "html")
        return views[-1]

    yield show_one
    for view in views:
        view.close()
    assert not any(failures), failures


@pytest.mark.parametrize(
    ("model", "to"),
    [
        (examples.classifier, "caffe-npu"),
        (examples.blocked, "caffe"),
        (examples.detector, "onnx"),
        (examples.detector, "caffe"),
        (functions, "caffe"),
        (models.branches, "caffe"),
        (models.hostile, "caffe"),
    ],
)
def test_every_step_shows_its_ops_on_both_sides(shown, model, to):
    view = shown(model(), to=to, tab="Steps")
    stepper = view.panels["Steps"]
    for step in view.conversion.steps:
        stepper.go(step.index)
        assert step.title in text(stepper.headline) and (step.why or step.reason) in text(stepper.headline)
        assert stepper.source.selection == view.selection == step.origins
        assert {node.name for node in step.emitted} <= set(stepper.target.selection)
        assert all(node.op in text(stepper.details) for node in (*step.consumed, *step.emitted[:20]))


def test_an_expanded_op_selects_all_that_it_becomes(shown):
    view = shown(functions(), to="caffe", tab="Steps")
    view.selection = "unused"
    view.selection = "call"
    stepper = view.panels["Steps"]
    assert stepper.step.kind == "expand"
    assert [view.conversion.result.node(name).op for name in stepper.target.selection] == ["Eltwise", "TanH"]


def test_a_model_with_no_ops_has_no_steps(shown):
    view = shown(models.model_of([], {"x": [1, 4]}, ["x"]), to="caffe", tab="Steps")
    view.session.tab = "Compare"
    assert view.conversion.ok and text(view.panels["Steps"].headline)


def test_a_large_model_is_measured_only_on_request(shown):
    view = shown(reports.numbered(320, wrong=[7, 310]), tab="Steps")
    stepper = view.panels["Steps"]
    assert view.report is None and "not measured yet" in text(stepper.headline)
    stepper.headline.actions["measure"]("")
    assert stepper.transport.failures == [7, 310]


def test_another_target_keeps_the_stepper_at_its_op(shown):
    view = shown(examples.classifier("caffe"), to="onnx", tab="Steps")
    view.selection = "conv3"
    view.convert("caffe")
    stepper = view.panels["Steps"]
    assert stepper.step.origins == ("conv3",) and stepper.target.graph is view.conversion.result
    view.convert(None)
    view.convert("onnx")
    view.session.tab = "Steps"
    assert stepper.target.graph is view.conversion.result


def test_a_ready_rule_reaches_the_view_that_offered_it(shown):
    first, second = (shown(examples.classifier(), to="caffe", tab="Steps") for _ in range(2))
    assert rules_of("classifier.onnx") is second.rules
    stepper = first.panels["Steps"]
    stepper.headline.actions["edit"]("")
    exec(stepper.ready_rule.text, {"__name__": "__main__"})
    assert not first.conversion.steps[0].rule.builtin and second.conversion.steps[0].rule.builtin
    assert first.report.ok and first.report.conversion is first.conversion
    with pytest.raises(inspector.InputError, match=r"No view of 'other\.onnx' is open"):
        rules_of("other.onnx")


def test_two_files_and_a_dump_are_shown_without_steps(shown, tmp_path):
    wrong = reports.numbered(3, wrong=[1])
    inputs = inspector.seeded_inputs(wrong.source)
    inspector.dump(wrong.result, tmp_path / "dump.npz", inputs)
    for other in (wrong.result, tmp_path / "dump.npz"):
        panel = shown(inspector.compare(wrong.source, other, inputs)).panels["Compare"]
        assert panel.layer.a == ("op1",) and "<svg" in panel.values.maps.html
        assert "Export" in text(panel.summary) and "Edit the rule" not in text(panel.summary)


def test_a_wrong_shape_is_shown_side_by_side(shown):
    def pool(ceil):
        node = helper.make_node("MaxPool", ["x"], ["y"], "pool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=ceil)
        return models.model_of([node], {"x": [1, 2, 8, 8]}, ["y"])

    values = shown(inspector.compare(pool(0), pool(1))).panels["Compare"].values
    values.channel.value = 1
    assert "1×2×3×3 against 1×2×4×4" in text(values.heading)
    assert "B, channel 1" in text(values.maps) and "The shapes differ" in text(values.maps)


def test_of_very_many_culprits_the_worst_are_listed(shown):
    report = inspector.compare(reports.numbered(110, wrong=range(0, 110, 2)))
    summary = shown(report).panels["Compare"].summary
    assert "The worst 50 of 55 culprits" in text(summary)
    first = int(re.search(r'data-action="layer" data-value="(\d+)"', summary.html)[1])
    assert report.layers[first].isolated.max_rel == max(culprit.layer.isolated.max_rel for culprit in report.culprits)


def test_a_blocked_conversion_is_compared_on_request(shown):
    view = shown(examples.blocked(), to="caffe", tab="Compare")
    panel = view.panels["Compare"]
    assert "2 blockers" in text(panel.summary) and view.report is None
    panel.summary.actions["compare"]("")
    view.selection = "above"
    assert "There are no values to show" in text(panel.values.maps)
    view.selection = "conv2"
    assert "<svg" in panel.values.maps.html


def test_the_exported_culprit_holds_what_the_source_computes():
    report = inspector.compare(reports.hostile())
    name, contents = exports.culprit_file(report, report.culprits[0])
    assert re.fullmatch(r"[\w-]+\.zip", name)
    archive = zipfile.ZipFile(io.BytesIO(contents))
    arrays = {file: [*np.load(archive.open(file)).values()] for file in archive.namelist() if file.endswith(".npz")}
    (given,), (expected,) = arrays["b_inputs.npz"], arrays["b_expected.npz"]
    np.testing.assert_allclose(expected, np.tanh(given), atol=1e-6)
