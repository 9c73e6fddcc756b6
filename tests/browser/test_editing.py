"""Editing, the diff view and saving, with a real pointer and real keys."""

import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

import inspector
from inspector import examples
from tests.browser.harness import Drawing, wait_for

IMPORTS = "import inspector\nfrom inspector import edits, examples\nfrom widgets import show\n"


def enter(cell, label, text):
    field = cell.get_by_label(label, exact=True)
    field.fill(text)
    field.press("Enter")


def press(cell, name):
    cell.get_by_role("button", name=name, exact=True).click()


@pytest.mark.parametrize(("suffix", "stride"), [("onnx", "strides"), ("prototxt", "stride")])
def test_edit_undo_repeat_compare_and_save(notebook, suffix, stride):
    folder = notebook.path.parent
    examples.write(folder)
    np.save(folder / "rows.npy", rows := np.arange(96, dtype=np.float32).reshape(4, 24) / 96)
    cell = notebook.run(IMPORTS + f"view = show('classifier.{suffix}', picture=False)")
    drawing, panel = Drawing(cell), cell.locator(".gi-panel")
    press(cell, "Edit")
    enter(cell, "Name of image", "pixels")
    drawing.until("boxes", lambda boxes: boxes[0] == "pixels")

    drawing.click("conv4")
    enter(cell, stride, "1, 1")
    expect(panel).to_contain_text("×24×12×12")
    enter(cell, "group", "5")
    expect(cell.get_by_role("alert")).to_contain_text("would break the op 'conv4'")
    expect(cell.get_by_label("group", exact=True)).to_have_value("")
    press(cell, "Apply anyway")
    expect(panel.locator(".gi-error, .gi-note")).to_have_count(1)
    press(cell, "Undo")
    expect(panel.locator(".gi-error, .gi-note")).to_have_count(0)
    enter(cell, "Name of the op", "last")
    drawing.until("selected", ["last"])

    drawing.click("dense")
    enter(cell, "Values of dense.weight", "rows.npy")
    notebook.until("len(view.session.edits)", 4)
    enter(cell, "Values of dense.bias", "0, 0, 0, 1")
    notebook.until("len(view.session.edits)", 5)
    drawing.click("mean")
    press(cell, "Add as output")
    drawing.until("boxes", lambda boxes: boxes.count("mean") == 2)  # The op, and the new output.
    drawing.click("softmax")
    expect(cell.get_by_label("Name of the op")).to_have_value("softmax")
    press(cell, "Remove")
    drawing.until("boxes", lambda boxes: "softmax" not in boxes)
    press(cell, "Undo")
    drawing.until("boxes", lambda boxes: "softmax" in boxes)
    press(cell, "Redo")

    cell.get_by_role("tab", name="Edits").click()
    expect(cell.locator(".gi-changes")).to_contain_text("softmax")
    notebook.run(cell.locator(".gi-edits pre").inner_text())
    assert notebook.value("inspector.diff(graph, view.graph).ok and graph.inputs") == ("pixels",)
    press(cell, "Compare values")
    expect(cell.locator(".gi-culprit").first).to_contain_text("conv4")

    press(cell, "Save…")
    enter(cell, "Save as", "blocked.onnx")
    expect(cell.locator(".gi-save")).to_contain_text("blocked.onnx is already there")
    cell.get_by_label("Save as").fill(f"classifier.{suffix}")
    press(cell, "Replace it")  # The answer was about another file.
    expect(cell.locator(".gi-save")).to_contain_text(f"classifier.{suffix} is already there")
    press(cell, "Replace it")
    expect(cell.get_by_role("alert")).to_contain_text("would be overwritten")
    enter(cell, "Save as", f"changed.{suffix}")
    expect(cell.locator(".gi-save")).to_contain_text("Saved as")
    found = inspector.run(folder / f"changed.{suffix}", {"pixels": examples.classifier_inputs()["image"]})
    np.testing.assert_allclose(found["probabilities"][0], rows @ found["mean"].ravel() + [0, 0, 0, 1], rtol=1e-5)


def test_cutting_keeps_the_target_and_the_activations(notebook):
    cell = notebook.run(
        IMPORTS + "view = show(examples.blocked(), to='caffe', inputs=examples.classifier_inputs(), picture=False)"
    )
    drawing = Drawing(cell)
    expect(cell.locator(".gi-status")).not_to_contain_text("--")
    press(cell, "Keep that part")
    expect(cell.locator(".gi-status")).to_contain_text("No blockers")
    press(cell, "Undo")
    press(cell, "Edit")
    drawing.click("gelu")
    press(cell, "Start here")
    expect(cell.locator(".gi-status")).to_contain_text("2 blockers")
    assert notebook.value("view.graph.inputs") == ("gelu",)
    drawing.click("sigmoid")
    expect(cell.get_by_role("button", name="End here", exact=True)).to_have_count(1)
    press(cell, "End here")
    expect(cell.locator(".gi-status")).to_contain_text("No blockers")
    assert notebook.value("(view.graph.inputs, view.graph.outputs)") == (("gelu",), ("heat",))
    press(cell, "Edit")
    drawing.click("conv2")
    expect(cell.locator(".gi-activation")).to_be_visible()
    whole = inspector.run(examples.blocked(), examples.classifier_inputs())["heat"]
    np.testing.assert_allclose(notebook.value("view.activations['heat'].tolist()"), whole, atol=1e-5)
    expect(cell.get_by_role("alert")).to_have_count(0)


def test_only_a_verified_conversion_is_saved(notebook):
    folder = notebook.path.parent
    cell = notebook.run(IMPORTS + "view = show(examples.classifier(), rules=examples.wrong_rules(), picture=False)")
    expect(notebook.run("view.save('net.prototxt')", may_fail=True)).to_contain_text("view.convert('caffe')")
    cell.get_by_label("Convert to").select_option("caffe")
    press(cell, "Save…")
    press(cell, "Save")
    expect(cell.get_by_role("alert")).to_contain_text("Nothing was written")
    assert not (folder / "classifier-caffe.prototxt").exists()

    cell = notebook.run("view = show(examples.classifier(), to='caffe', picture=False)\nview.save('net.prototxt')")
    assert inspector.compare(examples.classifier(), folder / "net.prototxt").ok
    press(cell, "Save…")
    with notebook.page.expect_download() as download:
        press(cell, "Download")
    expect(cell.locator(".gi-save")).to_contain_text("no difference")
    assert zipfile.ZipFile(download.value.path()).namelist() == [
        "classifier-caffe.caffemodel",
        "classifier-caffe.prototxt",
    ]


def test_the_diff_marks_changes_and_its_sides_move_together(notebook):
    cell = notebook.run(
        IMPORTS + "whole = examples.classifier()\n"
        "a = edits.remove_op(whole, 'relu4')\n"
        "b = edits.set_attribute(edits.remove_op(edits.remove_op(whole, 'norm1'), 'relu1'), 'dense', 'alpha', 2)\n"
        "view = show(inspector.diff(a, b), height=360)"
    )
    a, b, chosen = Drawing(cell, 0), Drawing(cell, 1), cell.locator("tr.gi-chosen")
    marks = [a.mark("norm1"), b.mark("relu4"), a.mark("dense"), b.mark("dense")]
    assert [mark["label"] for mark in marks] == ["removed", "added", "changed", "changed"]
    expect(chosen).to_contain_text("norm1")
    press(cell, "‹ Previous")
    expect(chosen).to_contain_text("alpha")
    for side in (a, b):
        side.until("selected", ["dense"])
        side.until("in_view", lambda names: "dense" in names and "conv1" not in names)

    def height(side, op="conv3"):
        return side._read("return stage.camera.toScreen(0, stage.scene.rect(argument).y)[1];", side._index(op))

    wait_for(lambda: abs(height(a, "dense") - height(b, "dense")) < 1, "the chosen ops to be level")
    press(cell, "Next ›")
    b.until("in_view", lambda names: "conv1" in names)

    b.click("conv3")
    a.until("selected", ["conv3"])
    cell.get_by_role("button", name="Zoom in").first.click()
    wait_for(lambda: a.state()["camera"]["zoom"] == b.state()["camera"]["zoom"] > 1, "one zoom")
    before = height(b)
    a.canvas.drag_to(a.canvas, source_position={"x": 20, "y": 200}, target_position={"x": 20, "y": 160})
    wait_for(lambda: height(b) < before - 30 and abs(height(a) - height(b)) < 12, "the paired ops to be level")
    expect(cell.locator("img.gi-picture")).to_be_hidden()
