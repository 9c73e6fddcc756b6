"""Activations in the view, with real clicks."""

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.harness import Drawing
from tests.browser.test_oplab import enter

START = "from inspector import examples\nfrom tests.forward import models\nfrom widgets import show\n"


def upload(cell, *paths):
    with cell.page.expect_file_chooser() as chooser:
        cell.locator(".gi-activations").get_by_role("button", name="Upload").click()
    chooser.value.set_files(paths)


def fact(cell, label):
    return cell.locator(".gi-activation tr", has=cell.page.get_by_text(label, exact=True)).locator("td")


def test_a_click_on_an_op_or_an_edge_shows_its_tensor(notebook, tmp_path):
    cell = notebook.run(f"{START}view = show(examples.classifier(), inputs=examples.classifier_inputs())")
    drawing = Drawing(cell)
    drawing.click("relu1")
    expect(cell.locator(".gi-tiles button")).to_have_count(8)
    greatest = notebook.value("float(view.activations['relu1'].max())")
    expect(fact(cell, "Greatest")).to_have_text(f"{greatest:.5g}")
    expect(fact(cell, "NaN")).to_have_text("0")
    cell.get_by_role("button", name="Channel 5").click()
    cell.locator(".gi-activation").get_by_title("Next").click()
    expect(cell.locator(".gi-plane img")).to_have_attribute("alt", "Channel 6")

    cell.get_by_label("Input", exact=True).select_option("seeded")
    expect(fact(cell, "Greatest")).not_to_have_text(f"{greatest:.5g}")
    cell.get_by_label("Input", exact=True).select_option("given")
    expect(fact(cell, "Greatest")).to_have_text(f"{greatest:.5g}")

    below = drawing.position("relu1")
    drawing.canvas.click(position={"x": below["x"], "y": below["y"] - 28})
    expect(cell.locator(".gi-heading")).to_have_text("Tensor")
    expect(fact(cell, "Least")).to_contain_text("-")

    (tmp_path / "classes.txt").write_text("\n".join(["ring", "square", "<b>triangle</b>", "cross"]))
    upload(cell, tmp_path / "classes.txt")
    drawing.click("softmax")
    expect(cell.locator(".gi-bars")).to_contain_text("<b>triangle</b>")

    cell.get_by_role("button", name="Activations").click()
    expect(cell.locator(".gi-activation")).to_have_count(0)
    expect(cell.locator(".gi-activations")).to_be_hidden()


def test_an_uploaded_picture_gets_its_boxes(notebook, tmp_path):
    cell = notebook.run(f"{START}view = show(examples.detector())")
    cell.get_by_role("button", name="Activations").click()
    Image.fromarray(np.full((40, 60, 3), (200, 100, 50), "u1")).save(tmp_path / "flat.png")
    upload(cell, tmp_path / "flat.png")
    expect(cell.get_by_alt_text("The input")).to_be_visible()
    cell.get_by_label("Order").select_option("bgr")
    corner = "next(iter(view.activations.inputs.values()))[0, :, 0, 0].tolist()"
    notebook.until(corner, [50, 100, 200])
    enter(cell, "Mean", "10 20, 40")
    expect(cell.get_by_label("Mean")).to_have_value("10, 20, 40")
    enter(cell, "Scale", "1/8")
    notebook.until(corner, [5, 10, 20])

    enter(cell, "Mean", "1, 2")
    expect(cell.locator(".gi-activations .gi-error")).to_contain_text("one for each of 3 channels")
    expect(cell.get_by_label("Mean")).to_have_value("10, 20, 40")
    (tmp_path / "broken.png").write_text("no picture")
    upload(cell, tmp_path / "broken.png")
    expect(cell.locator(".gi-activations .gi-error")).to_contain_text("broken.png: cannot be read")
    expect(cell.locator(".gi-activations .gi-error")).not_to_contain_text("graph-inspector-")
    assert notebook.value(corner) == [5, 10, 20]

    cell.get_by_role("button", name="Last").click()
    expect(cell.locator(".gi-scene .gi-box").first).to_be_visible()
    enter(cell, "File", str(tmp_path / "flat.png"))
    expect(cell.locator(".gi-activations .gi-error")).to_have_count(0)


def test_playing_stops_where_nan_begins(notebook):
    cell = notebook.run(f"{START}view = show(models.logarithm())")
    drawing = Drawing(cell)
    cell.get_by_label("Colour").select_option("NaN")
    cell.get_by_label("Speed").select_option("12")
    cell.get_by_role("button", name="Play").click()
    drawing.until("selected", ["log"])
    drawing.until("revealed", ["sine", "log"])
    expect(cell.get_by_role("button", name="Play")).to_be_visible()
    assert drawing.mark("log")["label"] == "where it begins"

    drawing.click("double")
    expect(cell.locator("output")).to_have_text("Step 3 of 3")
    drawing.until("revealed", ["sine", "log", "double"])
    cell.get_by_role("button", name="First NaN").click()
    drawing.until("selected", ["log"])
    expect(cell.locator(".gi-panel .gi-error")).to_contain_text("logarithm of a negative number")
    notebook.run("import inspector\nview.edit(inspector.edits.rename_op, 'sine', 'wave')")
    expect(cell.locator("output")).to_have_text("Step 2 of 3")


def test_attention_is_a_heat_map_for_each_head(notebook):
    cell = notebook.run(f"{START}view = show(models.transformer(), colour='range')")
    Drawing(cell).click("attention")
    expect(cell.locator('[data-kind="attention"] .gi-tiles button')).to_have_count(2)
    Drawing(cell).click("query")
    expect(cell.locator('[data-kind="tokens"] .gi-plane')).to_be_visible()
    cell.get_by_label("Colour").select_option("dead channels")
    expect(cell.locator(".gi-legend")).to_contain_text("none")
    cell.get_by_role("button", name="First NaN").click()
    expect(cell.locator(".gi-activations .gi-note")).to_contain_text("None of the 15 ops")
