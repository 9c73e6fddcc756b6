"""The view as Python sees it. What needs a pointer is in tests/browser."""

import gc
import weakref

import ipywidgets
import networkx
import numpy as np
import pytest

import inspector
import widgets
from inspector.base import progress
from inspector.graph import Tensor
from tests.drawing import models
from widgets import GraphView, show
from widgets.activity import Activity
from widgets.saving import save_weights


def live_widgets():
    return set(ipywidgets.widgets.widget._instances)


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

    @view.rules.rule("QuickGelu", to="caffe", domain="com.microsoft")
    def quick_gelu(node, b):
        return b.layer("ReLU", b.inputs(node))

    assert len(view.conversion.blockers) == 1
    assert view.graph_view.colouring.marks["gelu"].label == "direct"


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


def test_long_work_shows_a_bar(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    activity = Activity()
    with activity.running("Working"):
        seen = [activity.html for _ in progress.track(range(3), "Counting")]
    assert "Working…" in seen[0] and "Counting: 1 of 3" in seen[1]
    assert activity.html == ""


@pytest.mark.parametrize("tab", ["Graph", "Steps", "Compare"])
def test_closing_frees_the_model_and_every_widget(tab):
    before = live_widgets()
    view = show(inspector.examples.classifier(), to="caffe", tab=tab)
    view.graph_view.show_table()
    view.selection = view.graph.nodes[0]
    held = [weakref.ref(view.graph), weakref.ref(view.conversion)]
    view.close()
    gc.collect()
    assert [reference() for reference in held] == [None, None]
    assert live_widgets() <= before
    assert repr(view) == "<Closed view>"


def test_saved_weights_stay_in_the_folder_and_replace_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [save_weights(Tensor.of([number, 2], name="../../=up/$x")) for number in (0, 1)]
    assert paths == [tmp_path / "up_x.npy", tmp_path / "up_x-2.npy"]
    assert [np.load(path).tolist() for path in paths] == [[0, 2], [1, 2]]
