"""The view as Python sees it. What needs a pointer is in tests/browser."""

import base64
import gc
import subprocess
import sys
import warnings
import weakref
from unittest import mock

import ipywidgets
import networkx
import numpy as np
import pytest

import inspector
import widgets
from inspector.base import progress
from inspector.graph import Tensor
from inspector.schemas import Attribute
from tests.drawing import models
from widgets import GraphView, ModelView, show
from widgets.activity import Activity
from widgets.oplab.fields import setting_of
from widgets.saving import save_weights


def live_widgets():
    with warnings.catch_warnings(action="ignore"):  # The one name that ipywidgets 7 and 8 share is deprecated.
        return set(ipywidgets.Widget.widgets)


def test_show_takes_a_path_a_conversion_and_a_report(tmp_path):
    inspector.examples.write(tmp_path)
    view = show(tmp_path / "classifier.prototxt", to="onnx")
    assert view.graph.format == "caffe" and view.conversion.ok
    assert show(view.conversion).graph_view.colouring.title == "Status for onnx"
    of_report = show(inspector.compare(view.conversion))
    assert (of_report.session.tab, of_report.graph_view.colouring.title) == ("Compare", "Isolated error")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "cafe"}, "Did you mean 'caffe'"),
        ({"tab": "Table"}, "The tabs are"),
        ({"dialect": "ssd"}, "only with a file"),
        ({"colour": "status"}, "cannot be coloured by 'status'"),
        ({"colour": {"tpo": 1}}, "no op named 'tpo'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(inspector.InputError, match=message):
        show(models.forked(), **options)


def test_a_grid_opens_in_the_op_lab():
    lab = show(inspector.oplab.Grid("Relu", [{"X": [(2, 3)]}]), to="caffe")
    assert isinstance(lab, widgets.OpLab)
    lab.close()


def test_selection_takes_names_nodes_and_sets():
    view = show(models.forked())
    view.selection = view.graph.node("top")
    assert view.selection == view.graph_view.selection == ("top",)
    view.selection = networkx.ancestors(view.graph.nx, "bottom")
    assert set(view.session.selection) == {"top", "left", "right"}
    with pytest.raises(inspector.InputError, match="Did you mean 'left'"):
        view.selection = "lefty"


def test_selecting_inside_a_folded_block_opens_only_the_way_to_it():
    view = GraphView(models.residual())
    view.fold()
    view.select("/stage/block1/relu")
    assert view.folded == {"stage/block0", "stage/block2"}


def test_a_new_rule_converts_again():
    view = show(inspector.examples.blocked(), to="caffe")
    assert len(view.conversion.blockers) == 2

    @view.rules.rule("Binarizer", to="caffe", domain="ai.onnx.ml")
    def binarizer(node, b):
        return b.layer("ReLU", b.inputs(node))

    assert len(view.conversion.blockers) == 1
    assert view.graph_view.colouring.marks["above"].label == "direct"
    view.rules.remove("Binarizer", to="caffe", domain="ai.onnx.ml")
    assert len(view.conversion.blockers) == 2


def test_an_interrupt_leaves_the_view_usable():
    view = show(models.forked())

    @view.rules.rule("Tanh", to="caffe")
    def interrupted(node, b):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        view.convert("caffe")
    assert view.conversion is None and "was interrupted" in view.session.activity.html
    view.rules.rule("Tanh", to="caffe")(lambda node, b: b.layer("TanH", b.inputs(node)))
    view.convert("caffe")
    assert view.conversion.ok and view.session.activity.html == ""


@pytest.mark.parametrize(
    ("tab", "slow"), [("Steps", "widgets.stepper.panel.by_status"), ("Compare", "widgets.comparison.panel.by_error")]
)
def test_a_tab_whose_opening_was_interrupted_opens_at_the_next_try(tab, slow):
    before = live_widgets()
    view = show(inspector.compare(inspector.convert(models.forked(), "caffe")), tab="Graph")
    with mock.patch(slow, side_effect=KeyboardInterrupt):
        view.session.tab = tab
    assert view.session.tab == "Graph" and view.graph_view.layout.display is None
    assert f"Opening {tab} was interrupted" in view.session.activity.html
    view.session.tab = tab
    assert view.panels[tab] in view.children and view.session.activity.html == ""
    view.close()
    assert live_widgets() <= before


def test_long_work_shows_a_bar(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    activity = Activity()
    with activity.running("Working"):
        seen = [activity.html for _ in progress.track(range(3), "Counting")]
    assert "Working…" in seen[0] and "Counting: 1 of 3" in seen[1]
    assert activity.html == ""


def test_closing_frees_the_model_the_results_and_every_widget():
    before = live_widgets()
    view = show(inspector.examples.classifier(), to="caffe", rules=inspector.examples.wrong_rules(), tab="Steps")
    view.session.tab = "Compare"
    view.graph_view.show_table()
    view.selection = view.graph.nodes[0]
    panels = [view.panels["Steps"], view.panels["Compare"]]
    held = list(map(weakref.ref, (view.graph, view.conversion, view.report, *panels)))
    del panels
    view.close()
    gc.collect()
    assert [reference() for reference in held] == [None] * 5
    assert live_widgets() <= before
    assert repr(view) == "<Closed view>"


def test_closing_the_picker_frees_its_model_and_removes_its_uploads(tmp_path):
    inspector.examples.write(tmp_path)
    before = live_widgets()
    picker = show()
    upload = picker.uploader.actions
    upload["begin"](None)
    for name, file in {"../net.txt": "classifier.prototxt", "trained.caffemodel": "classifier.caffemodel"}.items():
        upload["piece"]({"name": name, "base64": base64.b64encode((tmp_path / file).read_bytes())})
    upload["end"](None)
    files, held = picker.view.graph.files, weakref.ref(picker.view.graph)
    assert [file.name for file in files] == ["net.txt", "trained.caffemodel"] and files[0].parent == files[1].parent
    picker.close()
    gc.collect()
    assert held() is None and live_widgets() <= before and not files[0].exists()


def test_closing_the_op_lab_frees_its_results():
    before = live_widgets()
    lab = widgets.OpLab(inspector.oplab.Grid("Relu", {"X": [(2, 3), (4,)]}), runtimes=["onnxruntime", "numpy"])
    lab._open("1")
    held = [weakref.ref(lab.results), weakref.ref(lab.stepper.graph)]
    lab.close()
    gc.collect()
    assert [reference() for reference in held] == [None, None] and live_widgets() <= before


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1e-3", np.float32(1e-3)), ("1, nan", np.float32([1, np.nan])), ("[2, 3]", np.int64([2, 3]))],
)
def test_a_tensor_typed_into_the_op_lab_keeps_its_values(text, expected):
    np.testing.assert_array_equal(setting_of(text, Attribute("value", "tensor")), expected, strict=True)


def test_saved_weights_stay_in_the_folder_and_replace_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [save_weights(Tensor.of([number, 2], name="../../=up/$x")) for number in (0, 1)]
    assert paths == [tmp_path / "up_x.npy", tmp_path / "up_x-2.npy"]
    assert [np.load(path).tolist() for path in paths] == [[0, 2], [1, 2]]


def test_a_view_is_displayed_before_any_rules_are_imported(tmp_path):
    inspector.examples.write(tmp_path)
    script = """
import sys, inspector, widgets
slow = ("inspector.conversion.to_", "inspector.formats.caffe", "matplotlib", "networkx", "onnxruntime")
note = lambda view: print([name for name in sys.modules if name.startswith(slow)])
widgets.ModelView(inspector.load(sys.argv[1]), before_work=note)"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "classifier.onnx"], text=True) == "[]\n"


def test_colabs_custom_widget_manager_is_on_before_a_view_is_displayed(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab.output", output := mock.Mock())
    view = ModelView(inspector.examples.classifier(), before_work=lambda _: output.display())
    view.close()
    assert output.mock_calls == [mock.call.enable_custom_widget_manager(), mock.call.display()]
