"""What a user has done survives mistakes, uploads, restarts and saving; and what is shown can be found."""

import base64
import io
import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from inspector import examples
from inspector.conversion import Status
from inspector.drawing.colouring import STATUS_MARKS
from tests.browser.harness import Drawing, wait_for
from tests.browser.test_editing import enter, press

IMPORTS = """import inspector, onnx
from inspector import examples
from tests.drawing import models
from widgets import show
"""

STATEFUL = """<ir_version: 8, opset_import: ["" : 17]>
g (float[n, 4] x, float[2, n, 4] state, bool c) => (float[2, n, 4] y) {
    [norm] h = LayerNormalization <epsilon = 1e-6> (x, x)
    [choose] y = If (c) <then_branch = t () => (float[2, n, 4] a) { [inner] a = Add (h, state) },
                         else_branch = e () => (float[2, n, 4] b) { b = Neg (state) }>
}"""

COMPOSED = tuple(bytes.fromhex(STATUS_MARKS[Status.COMPOSED].colour[1:]))


def colours_of(png):
    return {colour for _, colour in Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").getcolors(10**6)}


@pytest.fixture
def shown(notebook):
    def show(arguments):
        cell = notebook.run(f"{IMPORTS}view = show({arguments}, picture=False)")
        return cell, Drawing(cell)

    return show


def test_a_shape_loses_nothing(notebook, shown):
    cell, drawing = shown("models.residual(), to='caffe'")
    press(cell, "Not compared yet")
    expect(cell.locator(".gi-status")).to_contain_text("no difference")
    cell.get_by_role("tab", name="Graph").click()
    expect(cell.get_by_label("Blocks")).to_be_visible()
    drawing.canvas.press("Escape")
    expect(cell.get_by_label("Shape of x")).to_be_visible()
    cell.get_by_label("Blocks").select_option("1")
    cell.get_by_role("searchbox").fill("stem")
    drawing.until("lit", ["stem"])
    boxes = drawing.state()["boxes"]
    for text, message in (("1,5,8,8", "would break the op"), ("1,3,8", "has 4 axes"), ("1,-3", "whole number")):
        enter(cell, "Shape of x", text)
        expect(cell.get_by_role("alert")).to_contain_text(message)
        expect(cell.get_by_label("Shape of x")).to_have_value("1×3×8×8")
    expect(cell.locator(".gi-status")).to_contain_text("no difference")

    enter(cell, "Shape of x", "2 3 6 6")
    expect(cell.locator(".gi-status")).to_contain_text("Not compared yet")
    expect(cell.get_by_label("Shape of x")).to_have_value("2×3×6×6")
    assert (drawing.state()["boxes"], drawing.state()["lit"]) == (boxes, ["stem"])
    press(cell, "Undo")
    expect(cell.locator(".gi-status")).to_contain_text("no difference")


def test_a_caffe_shape_is_refused_in_full_screen_too(notebook, shown):
    cell, _ = shown("examples.classifier('caffe')")
    press(cell, "Full screen")
    notebook.page.wait_for_function("document.fullscreenElement")
    enter(cell, "Shape of image", "64,1,28")
    expect(cell.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert cell.locator(".gi-viewer").bounding_box()["height"] == notebook.page.evaluate("innerHeight")
    press(cell, "Dismiss")  # A click needs it to be on top.
    expect(cell.get_by_label("Shape of image")).to_have_value("1×1×24×24")
    press(cell, "Full screen")


def test_an_input_follows_a_shared_axis_every_time(shown):
    cell, _ = shown(f"onnx.parser.parse_model({STATEFUL!r})")
    for batch in (1, 3):
        enter(cell, "Shape of x", f"{batch},4")
        expect(cell.get_by_label("Shape of state")).to_have_value(f"2×{batch}×4")


def test_search_finds_what_is_shown(shown):
    cell, drawing = shown(f"onnx.parser.parse_model({STATEFUL!r})")
    for query, found in (
        ("attr:epsilon=1e-06", "norm"),
        ("Op:Add", "choose"),
        ("NAME:norm", "norm"),
        ("inner", "choose"),
    ):
        cell.get_by_label("Search").fill(query)
        drawing.until("lit", [found])
    expect(cell.locator(".gi-search")).to_contain_text("1 in a body")
    drawing.double_click("choose")
    drawing.until("lit", ["inner"])


def test_blocks_are_found_and_stay_folded_in_a_narrow_window(notebook, shown):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) {'
    text += "k = Constant <value_float = 2.0> () h = Mul (x, k) i = Relu (h) j = Tanh (i) y = Neg (j) }"
    notebook.run(
        f"{IMPORTS}model = onnx.parser.parse_model({text!r})\n"
        "for node, scope in zip(model.graph.node, ['front'] * 3 + ['back'] * 2):\n"
        "    node.metadata_props.add(key='namespace', value=f'{scope}/{node.op_type}')"
    )
    cell, drawing = shown("model, to='caffe'")
    notebook.page.set_viewport_size({"width": 1024, "height": 900})
    try:
        cell.get_by_label("Search").fill("back")
        cell.get_by_label("Search").press("Enter")
        expect(cell.locator(".gi-search")).to_contain_text("1 of 2 found")
        is_on_top = """(e) => { const {right, top} = e.getBoundingClientRect();
            return document.elementFromPoint(right - 3, top + 10) === e; }"""
        assert all(button.evaluate(is_on_top) for button in cell.locator(".gi-toolbar button").all())
    finally:
        notebook.page.set_viewport_size({"width": 1400, "height": 1000})
    notebook.run("view.graph_view.fold('front')")
    for state in ("true", "false"):
        press(cell, "Constants")
        expect(cell.get_by_role("button", name="Constants")).to_have_attribute("aria-pressed", state)
        assert "front" in drawing.state()["boxes"] and "back" not in drawing.state()["boxes"]


def test_uploads_add_up(notebook, tmp_path):
    examples.write(tmp_path)
    (tmp_path / "notes.txt").write_text("Shopping: eggs, flour\n")
    (tmp_path / "broken.prototxt").write_text("layer { name: ")
    weights = (tmp_path / "classifier.caffemodel").rename(tmp_path / "snapshot_iter_9.caffemodel")
    cell = notebook.run(IMPORTS + "picker = show(picture=False)")
    upload = cell.locator("input[type=file]").set_input_files
    upload(tmp_path / "classifier.prototxt")
    expect(cell.locator(".gi-panel")).to_contain_text("Upload its .caffemodel next")
    expect(cell).not_to_contain_text("--")
    upload(weights)
    notebook.until("[file.name for file in picker.view.graph.files]", ["classifier.prototxt", weights.name])
    for name, message in (("notes.txt", "is a text file, not a model"), ("broken.prototxt", "")):
        upload(tmp_path / name)
        expect(cell.get_by_role("alert")).to_contain_text(f"{name}")
        assert cell.get_by_role("alert").inner_text().startswith(name) and message in cell.inner_text()
    assert notebook.value("picker.view.graph.problems") == ()

    enter(cell, "Shape of image", "2,1,24,24")
    expect(cell.get_by_role("tab", name="Edits")).to_be_visible()
    upload(tmp_path / "blocked.onnx")
    expect(cell.get_by_role("alert")).to_contain_text("with its 1 edit")
    press(cell, "Open it anyway")
    expect(cell.locator(".gi-title")).to_contain_text("blocked.onnx")


def test_a_report_of_two_files_can_be_gone_back_to(shown, notebook):
    cell = notebook.run(
        IMPORTS + "a = examples.classifier()\n"
        "view = show(inspector.compare(a, inspector.edits.set_attribute(a, 'dense', 'alpha', 2)), picture=False)"
    )
    cell.get_by_label("Convert to").select_option("caffe")
    expect(cell.locator(".gi-culprit")).to_have_count(0)
    cell.get_by_role("button", name="Back to the report").click()
    expect(cell.locator(".gi-culprit")).to_contain_text("dense")
    expect(cell.get_by_label("Convert to").locator("option:checked")).to_contain_text("choose a target")


def test_an_interrupted_comparison_stops_the_rule_cell(notebook):
    cell = notebook.run(IMPORTS + "view = show(models.forked(), to='caffe', tab='Compare', picture=False)")
    notebook.run(
        """import os, signal, time
from unittest import mock
def slow(*_, **__):
    os.kill(os.getpid(), signal.SIGINT); time.sleep(60)
with mock.patch.object(inspector, "compare", side_effect=slow) as compare:
    view.rules.rule("Tanh", to="caffe")(lambda node, b: b.layer("TanH", b.inputs(node)))
    view.rules.rule("Relu", to="caffe")(lambda node, b: b.layer("ReLU", b.inputs(node)))""",
        may_fail=True,
    )
    expect(cell.get_by_role("alert")).to_contain_text("Comparing was interrupted")
    assert notebook.value("compare.call_count") == 1
    press(cell, "Compare")
    expect(cell.locator(".gi-status")).to_contain_text("no difference")


def test_a_step_pairs_only_what_is_known(notebook):
    cell = notebook.run(
        IMPORTS + "import numpy as np\n"
        "rng, make = np.random.default_rng(0), onnx.helper.make_node\n"
        "weights = {name: rng.normal(size=(1, 1200, 300)).astype('f') for name in 'WR'}\n"
        "nodes = [make('LSTM', ['x', 'W', 'R'], ['h'], 'lstm', hidden_size=300)]\n"
        "nodes += [make('Elu', ['h'], ['y'], alpha=0.3)]\n"
        "rules = inspector.Registry()\n"
        "rules.rule('Elu', to='caffe')(lambda node, b: b.layer('Power', b.inputs(node), scale=node.attrs['alpha']))\n"
        "graph = models.model_of(nodes, {'x': [2, 1, 300]}, ['y'], weights)\n"
        "view = show(graph, to='caffe', rules=rules, tab='Steps', picture=False)"
    )
    rows = cell.locator(".gi-mapping tr")
    expect(rows.filter(has_text="W ⟨")).to_contain_text("LSTM weight")
    expect(rows.filter(has_text="R ⟨")).to_contain_text("hidden_weight")
    press(cell, "Next")
    expect(rows.filter(has_text="alpha = 0.3")).to_contain_text("scale = 0.3")


def test_views_outlast_a_reload_keep_their_picture_and_tell_of_a_restart(open_notebook, tmp_path):
    notebook = open_notebook()
    examples.write(tmp_path)
    form = notebook.run("from widgets import OpLab\nlab = OpLab('Pad', runtimes=['onnxruntime'])\nlab")
    enter(form, "opset", "10")
    expect(form.get_by_label("value", exact=True)).to_be_visible()
    enter(form, "data", "2x3")
    enter(form, "pads", "0, 1, 0, 1")
    form.get_by_label("mode", exact=True).select_option("edge")
    form.get_by_label("Convert to").select_option("onnx")
    form.get_by_label("data is constant").check()
    notebook.until("lab.check.case.graph.inputs", ())

    cell = notebook.run("from widgets import show\npicker = show()")
    cell.locator("input[type=file]").set_input_files(tmp_path / "classifier.onnx")
    drawing, image = Drawing(cell), cell.locator("img.gi-picture")
    first = image.get_attribute("src")
    cell.get_by_label("Convert to").select_option("onnx")
    wait_for(lambda: image.get_attribute("src") != first, "a new picture")
    cell.get_by_label("Search").fill("conv")
    press(cell, "Save…")
    cell.get_by_label("Save as").fill("typed.onnx")
    cell.get_by_label("Save as").blur()
    notebook.until("picker.view._save_bar.entries", {"Save as": "typed.onnx"})

    notebook.command("docmanager:save")
    notebook.page.reload()
    filled = {"data": "2x3", "pads": "0, 1, 0, 1", "mode": "edge", "opset": "10", "Convert to": "onnx"}
    for label, value in filled.items():
        expect(form.get_by_label(label, exact=True)).to_have_value(value)
    expect(form.get_by_label("data is constant")).to_be_checked()
    expect(cell.get_by_label("Search")).to_have_value("conv")
    expect(cell.get_by_label("Save as")).to_have_value("typed.onnx")
    assert COMPOSED not in colours_of(image.get_attribute("src").partition(",")[2])
    cell.get_by_label("Convert to").select_option("caffe")
    wait_for(lambda: COMPOSED in colours_of(image.get_attribute("src").partition(",")[2]), "a picture after the reload")
    # Other hosts have none of JupyterLab's classes.
    cell.locator(".gi-pictured").evaluate("(view) => view.classList.remove('gi-pictured')")
    expect(image).to_be_hidden()

    notebook.command("docmanager:save")
    saved = json.loads(notebook.path.read_text())
    assert COMPOSED in colours_of(saved["cells"][-1]["outputs"][-1]["data"]["image/png"])
    notebook.path.with_name("uploaded.ipynb").write_text(json.dumps(saved))
    reopened = open_notebook("lab", "uploaded.ipynb")
    expect(reopened.page.locator("img.gi-picture")).to_be_visible()

    drawing.click("conv1")
    expect(cell.locator(".gi-panel .gi-subheading")).to_have_text("conv1")
    notebook.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(cell.locator(".gi-gone:visible")).to_contain_text("Run the cell again")
    place, corner = drawing.position("relu1"), drawing.canvas.bounding_box()
    notebook.page.mouse.click(corner["x"] + place["x"], corner["y"] + place["y"])
    assert drawing.state()["selected"] == ["conv1"]
    for one in (notebook, reopened):  # Jupyter itself complains about any widget whose kernel is gone.
        one.faults[:] = [fault for fault in one.faults if "widget model not found" not in fault]
