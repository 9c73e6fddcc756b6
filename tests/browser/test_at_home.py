"""The view among its surroundings: both front ends, themes, window sizes, saved notebooks and saved pages."""

import base64
import io
import json

import numpy as np
from onnx import helper
from PIL import Image
from playwright.sync_api import expect

import inspector
from inspector.graph.search import search
from tests.browser.harness import Drawing, wait_for, watched_page
from tests.drawing import models

IMPORTS = "import inspector\nfrom tests.drawing import models\nfrom widgets import show\n"


def background(drawing):
    image = Image.open(io.BytesIO(drawing.canvas.screenshot())).convert("L")
    return max(image.getcolors())[1]


def test_the_picker_opens_examples_paths_and_uploads(notebook, tmp_path):
    inspector.examples.write(tmp_path)
    cell = notebook.run(IMPORTS + "picker = show()")
    title, path = cell.locator(".gi-title"), cell.get_by_placeholder("Path of")
    cell.get_by_role("button", name="SSD detector").click()
    expect(title).to_contain_text("detector.prototxt")
    path.fill("absent.onnx")
    path.press("Enter")
    expect(cell.get_by_role("alert")).to_contain_text("absent.onnx")
    path.fill(str(tmp_path / "blocked.onnx"))
    path.press("Enter")
    expect(title).to_contain_text("blocked.onnx")
    with notebook.page.expect_file_chooser() as chooser:
        cell.get_by_role("button", name="Upload").click()
    chooser.value.set_files([tmp_path / "classifier.caffemodel", tmp_path / "classifier.prototxt"])
    expect(title).to_contain_text("classifier.prototxt")
    assert Drawing(cell).state()["boxes"][0] == "image"
    assert notebook.value("picker.view.graph.problems") == ()

    weights = {"w": np.arange(4_000_000, dtype=np.float32)}  # more than Jupyter takes in one message
    large = models.model_of([helper.make_node("Add", ["x", "w"], ["y"])], {"x": [1]}, ["y"], weights)
    inspector.save(large, tmp_path / "large.onnx")
    cell.locator("input[type=file]").set_input_files(tmp_path / "large.onnx")
    expect(title).to_contain_text("large.onnx")
    assert notebook.value("picker.view.graph.tensor('w').read()[-1].item()") == 3_999_999


def test_several_views_are_each_shown_once_and_stand_apart(notebook):
    cell = notebook.run(IMPORTS + "one = show(models.forked(), height=300)\nshow(models.forked(), height=300)")
    first, second = Drawing(cell, 0), Drawing(cell, 1)
    expect(cell.locator(".gi-view")).to_have_count(2)
    expect(cell.locator("img.gi-picture:visible")).to_have_count(0)
    second.click("left")
    first.click("right")
    notebook.until("one.selection", ("right",))
    assert second.state()["selected"] == ["left"]
    assert Drawing(notebook.run("one")).state()["selected"] == ["right"]
    notebook.run("one.close()")
    expect(notebook.page.locator(".gi-view")).to_have_count(1)


def test_the_picture_stays_hidden_when_a_rule_prints(notebook):
    cell = notebook.run(
        IMPORTS + "rules = inspector.Registry()\n"
        "rules.rule('Tanh', to='caffe')(lambda node, b: print('at work') or b.layer('TanH', b.inputs(node)))\n"
        "show(models.forked(), to='caffe', rules=rules)"
    )
    expect(cell.get_by_text("at work")).to_be_visible()
    expect(cell.locator("img.gi-picture")).to_have_count(1)
    expect(cell.locator("img.gi-picture")).to_be_hidden()


def test_an_interrupted_cell_leaves_its_view_usable(notebook):
    cell = notebook.run(
        IMPORTS + "import os, signal, time\n"
        "rules = inspector.Registry()\n"
        "@rules.rule('Tanh', to='caffe')\n"
        "def slow(node, b):\n"
        "    os.kill(os.getpid(), signal.SIGINT); time.sleep(60)\n"
        "show(models.forked(), to='caffe', rules=rules)",
        may_fail=True,
    )
    expect(cell.get_by_role("alert")).to_contain_text("Converting to caffe was interrupted")
    Drawing(cell).click("left")
    expect(cell.locator(".gi-panel .gi-heading")).to_have_text("Tanh")


def test_the_canvas_follows_the_theme(notebook):
    drawing = Drawing(notebook.run(IMPORTS + "show(models.forked(), picture=False)"))
    ink = "(canvas) => canvas.stage.look.theme?.box"
    assert background(drawing) > 200
    light = drawing.canvas.evaluate(ink)
    try:
        notebook.set_theme("JupyterLab Dark")
        wait_for(lambda: background(drawing) < 50 and drawing.canvas.evaluate(ink) not in (light, None), "the dark")
    finally:
        notebook.set_theme("JupyterLab Light")


def test_notebook_7_in_a_narrow_sharp_window_and_then_without_its_kernel(open_notebook):
    notebook = open_notebook("notebook", viewport={"width": 560, "height": 1200}, device_scale_factor=2)
    cell = notebook.run(IMPORTS + "view = show(models.forked())")
    drawing, panel = Drawing(cell), cell.locator(".gi-panel")
    drawing.click("left")
    expect(panel.locator(".gi-heading")).to_have_text("Tanh")
    canvas = drawing.canvas.bounding_box()
    assert panel.bounding_box()["y"] >= canvas["y"] + canvas["height"] - 1
    assert cell.locator(".gi-view").evaluate("(view) => view.scrollWidth <= view.clientWidth")
    assert drawing.canvas.evaluate("(canvas) => canvas.width / canvas.clientWidth") == 2
    expect(cell.locator("img.gi-picture")).to_be_hidden()

    notebook.command("docmanager:save")
    saved = json.loads(notebook.path.read_text())
    image = saved["cells"][-1]["outputs"][-1]["data"]["image/png"]
    assert Image.open(io.BytesIO(base64.b64decode(image))).height > 200
    notebook.path.with_name("copy.ipynb").write_text(json.dumps(saved))
    reopened = open_notebook("lab", "copy.ipynb")
    expect(reopened.page.locator("img.gi-picture")).to_be_visible()
    # Jupyter itself complains about any widget whose kernel is gone.
    reopened.faults[:] = [fault for fault in reopened.faults if "widget model not found" not in fault]


def test_a_saved_page_works_on_its_own(browser, tmp_path):
    graph = models.residual(unknown_in=1)
    inspector.draw(inspector.convert(graph, to="caffe"), tmp_path / "graph.html")
    page, faults = watched_page(browser, offline=True, color_scheme="dark")
    page.goto((tmp_path / "graph.html").as_uri())
    drawing, panel = Drawing(page), page.locator(".gi-panel")
    assert background(drawing) < 50
    drawing.click("/stage/block1/relu")
    expect(panel).to_contain_text("No rule converts Mystery")
    panel.get_by_role("button", name="Conv").click()
    expect(panel).to_contain_text("convolution operator")
    page.get_by_label("Search").fill("op:conv name:block[12]")
    page.get_by_label("Search").press("Shift+Enter")
    drawing.until("selected", ["/stage/block2/conv"])
    for query in (
        "op:conv name:block[12]",
        "attr:pads=1,1",
        "tensor:^w0$",
        "shape:1×3×8 STEM",
        "relu$",
        "Op:Conv",
        "block:block1",
        "so:me",
        " ",
    ):
        page.get_by_label("Search").fill(query)
        boxes = drawing.state()["boxes"]  # An op that only makes a constant has none.
        drawing.until("lit", [node.name for node in search(graph, query) if node.name in boxes] or None)
    page.context.close()
    assert not faults
