"""The graph view in real JupyterLab, with a real pointer and real keys."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.harness import Drawing, wait_for
from tests.drawing.models import HOSTILE

CONV = "/stage/block0/conv"


@pytest.fixture
def shown(notebook):
    def show(arguments):
        cell = notebook.run(
            "import inspector, networkx\nfrom tests.drawing import models\nfrom widgets import show\n"
            f"view = show({arguments}, picture=False)"
        )
        return cell, Drawing(cell)

    return show


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_click_shows_the_op(notebook, shown):
    cell, drawing = shown("models.residual()")
    panel = cell.locator(".gi-panel")
    expect(panel).to_contain_text(re.compile(r"17 ops.*Parameters243.*Multiply-adds15.6 k.*ai.onnx 17", re.S))
    drawing.click(CONV)
    expect(panel.locator("tr.gi-set")).to_have_text("padslist of int1, 1, 1, 1")
    expect(panel.locator("tr.gi-default", has_text="group")).to_have_text("groupint, default1")
    expect(panel.get_by_role("row", name="W w0")).to_contain_text("float32 3×3×3×3")
    for heading, text in (("Documentation", "convolution operator"), ("Source", "pads")):
        panel.get_by_text(heading, exact=True).click()
        expect(panel.locator("details[open]", has_text=heading)).to_contain_text(text)
    assert notebook.value("view.selection") == (CONV,)
    drawing.click("stem", modifiers=["Shift"])
    expect(panel).to_contain_text("2 ops")
    notebook.page.keyboard.press("Escape")
    notebook.until("view.selection", ())


def test_weights_and_edges(notebook, shown):
    cell, drawing = shown("models.residual()")
    panel = cell.locator(".gi-panel")
    drawing.click(CONV)
    panel.get_by_role("button", name="w0", exact=True).click()
    expect(panel.get_by_role("img", name="Histogram")).to_be_visible()
    expect(panel.get_by_alt_text("Filters")).to_have_js_property("complete", True)
    panel.get_by_role("button", name="Save as .npy").click()
    expect(panel).to_contain_text("Saved as")
    expected = np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype(np.float32)
    assert np.array_equal(np.load(notebook.path.parent / "w0.npy"), expected)
    place = drawing.position("/stage/block0/relu")
    drawing.canvas.click(position={"x": place["x"], "y": place["y"] - 26})
    expect(panel).to_contain_text(re.compile(f"Tensor{CONV}.*Read by/stage/block0/relu"))
    drawing.click("x")
    expect(panel.locator(".gi-heading")).to_have_text("Input")


def test_pan_zoom_fit_and_minimap(notebook, shown):
    cell, drawing = shown("models.residual(8)")
    mouse, (x, y), start = notebook.page.mouse, middle(drawing.canvas), drawing.state()["camera"]
    mouse.move(x, y)
    mouse.down()
    mouse.move(x, y - 100, steps=3)
    mouse.up()
    assert drawing.state()["camera"]["y"] == pytest.approx(start["y"] + 100, abs=1)
    assert drawing.state()["selected"] == []
    notebook.page.keyboard.down("Control")
    mouse.wheel(0, -100)
    notebook.page.keyboard.up("Control")
    drawing.until("camera", lambda camera: camera["zoom"] > 1.2)
    minimap = cell.locator(".gi-minimap")
    minimap.click(position={"x": 30, "y": minimap.bounding_box()["height"] - 10})
    assert "head" in drawing.state()["in_view"]
    drawing.click("head")
    cell.get_by_role("button", name="Fit", exact=True).click()
    assert drawing.state()["in_view"] == drawing.state()["boxes"]
    cell.get_by_role("button", name="Zoom to the selection").click()
    assert drawing.state()["camera"]["zoom"] == 1 and "head" in drawing.state()["in_view"]
    cell.get_by_role("button", name="Full screen").click()
    wait_for(lambda: drawing.canvas.bounding_box()["height"] > 560, "the full screen")
    cell.get_by_role("button", name="Full screen").click()
    wait_for(lambda: drawing.canvas.bounding_box()["height"] == 560, "the end of the full screen")


def test_two_fingers_zoom_and_select_nothing(notebook, shown):
    _, drawing = shown("models.residual(8)")
    (x, y), zoom = middle(drawing.canvas), drawing.state()["camera"]["zoom"]
    screen = notebook.page.context.new_cdp_session(notebook.page)
    for event, reach in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100)):
        fingers = [{"x": x - reach, "y": y, "id": 0}, {"x": x + reach, "y": y, "id": 1}]
        screen.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": fingers})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    drawing.until("camera", lambda camera: camera["zoom"] == pytest.approx(2 * zoom, rel=0.02))
    assert drawing.state()["selected"] == []


def test_a_narrow_canvas_reveals_an_op_with_the_column_that_it_hangs_on(notebook):
    cell = notebook.run(
        "import inspector, widgets\ncanvas = widgets.Canvas(inspector.examples.classifier(), height=300)\n"
        "canvas.centre('pool')\ncanvas"
    )
    Drawing(cell).until("in_view", lambda names: "pool" in names)
    notebook.run("canvas.layout.width = '380px'")
    wait_for(lambda: Drawing(cell).canvas.bounding_box()["width"] < 380, "the canvas to shrink")
    assert "pool" in Drawing(cell).state()["in_view"]
    is_whole = """({stage: {scene, camera: {view}}}, name) => {
        const {x, w} = scene.rect(scene.keys.indexOf(name));
        return x >= view.x && x + w <= view.x + view.w;
    }"""
    assert all(Drawing(cell).canvas.evaluate(is_whole, name) for name in ("relu1", "pool", "join"))


def test_the_wheel_scrolls_the_notebook_until_the_canvas_is_clicked(notebook, shown):
    _, drawing = shown("models.residual(8), height=1500")
    mouse, before = notebook.page.mouse, drawing.state()["camera"]
    top = drawing.canvas.bounding_box()["y"]
    mouse.move(300, 600)
    mouse.wheel(0, 120)
    wait_for(lambda: drawing.canvas.bounding_box()["y"] < top - 100, "the notebook to scroll")
    assert drawing.state()["camera"] == before
    mouse.click(300, 600)
    mouse.wheel(0, 120)
    drawing.until("camera", lambda camera: camera["y"] > before["y"])


def test_keys_move_along_the_edges(notebook, shown):
    _, drawing = shown("models.forked()")
    drawing.click("top")
    keyboard, visited = notebook.page.keyboard, []
    keyboard.press("ArrowDown")
    is_leftmost = drawing.position("left")["x"] < drawing.position("right")["x"]
    for key in ("ArrowLeft", "ArrowRight", "ArrowDown", "ArrowDown", "ArrowUp"):
        keyboard.press(key)
        visited += drawing.state()["selected"]
    assert visited == [*(["left", "right"] if is_leftmost else ["right", "left"]), "bottom", "bottom", "bottom"]
    notebook.until("view.selection", ("bottom",))
    keyboard.press("x")  # Jupyter's key for cutting the cell
    keyboard.press("-")
    assert drawing.state()["camera"]["zoom"] < 1


def test_the_toolbar_works_from_the_keyboard(shown):
    cell, _ = shown("models.residual()")
    cell.get_by_role("button", name="Table").press("Enter")
    expect(cell.locator(".gi-drawer")).to_contain_text("stem")
    cell.get_by_label("Colour").press("ArrowDown")
    expect(cell.locator(".gi-legend")).to_contain_text("Parameters")


def test_search(notebook, shown):
    cell, drawing = shown("models.residual(8)")
    box, cells = cell.get_by_label("Search"), notebook.page.locator(".jp-Cell").count()
    box.press_sequentially("op:add name:block[67]")
    drawing.until("lit", ["/stage/block6/add", "/stage/block7/add"])
    assert notebook.page.locator(".jp-Cell").count() == cells  # "dd" did not reach Jupyter
    for name in ("/stage/block6/add", "/stage/block7/add"):
        box.press("Enter")
        drawing.until("selected", [name])
        drawing.until("in_view", lambda names, name=name: name in names)
    expect(cell.locator(".gi-search")).to_contain_text("2 of 2 found")
    cell.get_by_role("button", name="Clear").click()
    drawing.until("lit", None)
    box.fill("(")
    expect(cell.locator(".gi-search")).to_contain_text("not a regular expression")


def test_tracing_and_selection_from_python(notebook, shown):
    cell, drawing = shown("models.forked()")
    drawing.click("left")
    cell.get_by_role("button", name="What feeds it").click()
    drawing.until("lit", lambda names: sorted(names or ()) == ["left", "top"])
    cell.get_by_role("button", name="What it feeds").click()
    drawing.until("lit", lambda names: sorted(names) == ["bottom", "left"])
    notebook.run("view.highlight(networkx.descendants(view.graph.nx, 'top')); view.selection = 'right'")
    drawing.until("selected", ["right"])
    assert sorted(drawing.state()["lit"]) == ["bottom", "left", "right"]
    expect(cell.locator(".gi-panel .gi-heading")).to_have_text("Sigmoid")


def test_blocks_fold_and_unfold(shown):
    cell, drawing = shown("models.residual(unknown_in=1), to='caffe'")
    cell.get_by_label("Blocks").select_option(label="open 1 deep")
    drawing.until("boxes", ["x", "stem", "stage/block0", "stage/block1", "stage/block2", "head", "y"])
    assert drawing.mark("stage/block1")["label"] == "no rule"
    before = drawing.position("stage/block0")
    drawing.double_click("stage/block0")
    drawing.until("boxes", lambda names: CONV in names)
    assert drawing.position(CONV) == pytest.approx(before, abs=1)
    drawing.canvas.click(position={"x": 34, "y": before["y"] + 10})  # its bar in the margin
    drawing.until("boxes", lambda names: "stage/block0" in names)
    cell.get_by_role("button", name="Constants").click()
    expect(cell.get_by_role("button", name="Constants")).to_have_attribute("aria-pressed", "true")
    drawing.double_click("stage/block0")
    drawing.until("boxes", lambda names: "/stage/block0/two" in names and "stage/block1" in names)


def test_bodies_can_be_entered(notebook, shown):
    cell, drawing = shown("models.branches()")
    drawing.click("choose")
    cell.get_by_role("button", name="Enter else_branch").click()
    drawing.until("boxes", lambda names: "absolute" in names)
    drawing.click("absolute")
    expect(cell.locator(".gi-panel .gi-heading")).to_have_text("Abs")
    cell.locator(".gi-trail").get_by_role("button", name="branches").click()
    drawing.until("selected", ["choose"])
    drawing.double_click("call")
    drawing.until("boxes", lambda names: any("double" in name for name in names))
    notebook.run("view.selection = 'choose'")
    drawing.until("selected", ["choose"])


def test_a_stub_leads_to_its_other_end(shown):
    _, drawing = shown("models.masked()")
    drawing.click("masking", kind="stub")
    drawing.until("selected", ["op50"])
    assert "op50" in drawing.state()["in_view"]


def test_the_table_sorts_and_is_linked_both_ways(shown):
    cell, drawing = shown("models.residual(30)")
    cell.get_by_role("button", name="Table").click()
    rows = cell.locator(".gi-drawer tbody tr")
    expect(rows).to_have_count(100)
    drawing.click("head")
    expect(cell.locator(".gi-drawer .gi-chosen")).to_contain_text("Sigmoid")
    cell.get_by_role("button", name="Earlier").click()
    expect(rows.first).to_contain_text("stem")
    cell.locator(".gi-drawer").get_by_role("button", name="Multiply-adds").click()
    expect(rows.first).to_contain_text(CONV)
    rows.nth(5).click()
    drawing.until("selected", ["/stage/block5/conv"])
    drawing.until("in_view", lambda names: "/stage/block5/conv" in names)


def test_colours_have_legends(notebook, shown):
    cell, drawing = shown("models.residual()")
    legend = cell.locator(".gi-legend")
    cell.get_by_label("Colour").select_option("multiply-adds")
    expect(legend).to_have_text("Multiply-adds5.18 k")
    cell.get_by_label("Colour").select_option("time")
    expect(legend).to_contain_text(re.compile(r"Time.*[µm]s"))
    notebook.run("view.colour_by({'stem': 'cpu', 'head': 'npu'}, 'Device')")
    expect(legend).to_have_text("Devicecpunpu")
    assert drawing.mark("head")["label"] == "npu"


def test_a_target_gives_statuses_and_every_blocker(shown):
    cell, drawing = shown("inspector.examples.blocked()")
    expect(cell.get_by_role("tab", name="Steps")).to_be_disabled()
    cell.get_by_label("Convert to").select_option(label="caffe")
    blockers = cell.locator(".gi-blocker")
    expect(blockers).to_contain_text([re.compile("Binarizer.*Write a rule for it"), re.compile("NonZero.*Cut the")])
    expect(cell.locator(".gi-legend")).to_contain_text(re.compile(r"✓direct.*composed.*✕unsupported\?no rule"))
    assert [drawing.mark(name)["glyph"] for name in ("conv1", "above", "find")] == ["✓", "?", "✕"]
    blockers.get_by_role("button", name="find (NonZero)").click()
    drawing.until("selected", ["find"])
    cell.get_by_role("button", name="1 no rule").click()
    drawing.until("lit", ["above"])
    blockers.first.get_by_role("button", name="Write a rule").click()
    expect(cell.get_by_text("rules_of")).to_be_visible()
    cell.get_by_label("Convert to").select_option(index=0)
    expect(blockers).to_have_count(0)


def test_a_culprit_shows_on_the_graph(shown):
    cell, drawing = shown("inspector.examples.classifier(), to='caffe', rules=inspector.examples.wrong_rules()")
    cell.get_by_role("button", name="Not compared yet").click()
    expect(cell.locator(".gi-status")).to_contain_text("1 culprit")
    cell.get_by_role("tab", name="Graph").click()
    expect(cell.locator(".gi-legend:visible")).to_contain_text("Isolated error")
    assert drawing.mark("pool")["label"] == "culprit"
    drawing.click("pool")
    expect(cell.locator(".gi-panel:visible")).to_contain_text("The attribute pads")
    cell.locator(".gi-panel").get_by_role("button", name="Step").click()
    expect(cell.get_by_role("tab", name="Steps")).to_have_attribute("aria-selected", "true")


def test_an_error_shows_in_the_view_and_a_shape_mends_it(notebook, shown):
    cell, _ = shown("models.residual(shape=(1, 3, 'H', 'W'))")
    cell.get_by_label("Convert to").select_option(label="caffe")
    expect(cell.get_by_role("alert")).to_contain_text("shape")
    expect(cell.get_by_label("Convert to").locator("option:checked")).to_contain_text("choose a target")
    cell.get_by_label("Shape of x").fill("1,3,5,5")
    cell.get_by_label("Shape of x").press("Enter")
    expect(cell.locator(".gi-panel")).to_contain_text("y float32 1×3×5×5")
    cell.get_by_label("Convert to").select_option(label="caffe")
    expect(cell.locator(".gi-status")).to_contain_text("No blockers")
    notebook.run("view.graph_view.actions['table'] = lambda _: 1 / 0")
    cell.get_by_role("button", name="Table").click()
    expect(cell.get_by_role("alert")).to_contain_text("ZeroDivisionError")
    cell.get_by_role("button", name="Dismiss").click()
    expect(cell.get_by_role("alert")).to_have_count(0)


def test_export(notebook, shown):
    cell, _ = shown("models.forked()")
    for kind, start in {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF", "html": b"<!doctype"}.items():
        expect(cell.get_by_label("Export")).to_have_value("")
        with notebook.page.expect_download() as download:
            cell.get_by_label("Export").select_option(kind)
        assert download.value.suggested_filename == f"made.{kind}"
        assert download.value.path().read_bytes().startswith(start)


def test_names_stay_text(notebook, shown):
    cell, drawing = shown("models.hostile()")
    expect(cell.locator(".gi-title b")).to_have_text(HOSTILE)
    cell.get_by_label("Shape of in").fill("1,20")
    cell.get_by_label("Shape of in").press("Enter")
    expect(cell.get_by_label("Shape of in")).to_have_value("1×20")
    cell.get_by_label("Convert to").select_option("caffe")
    expect(cell.locator(".gi-blocker")).to_contain_text(HOSTILE)
    cell.get_by_role("button", name="Table").click()
    drawing.click(HOSTILE)
    expect(cell.locator(".gi-subheading")).to_have_text(HOSTILE)
    cell.locator(".gi-drawer tr", has_text="$x^2$").click()
    expect(cell.locator(".gi-subheading")).to_have_text("$x^2$")
    expect(cell.locator("img, script, mjx-container")).to_have_count(0)
    assert notebook.page.evaluate("window.hit") is None
