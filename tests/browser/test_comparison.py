"""The Compare tab and the exported report, with real clicks."""

import csv
import json
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

import inspector
from inspector import examples
from tests.browser.harness import Drawing, wait_for, watched_page
from tests.drawing import reports
from tests.drawing.models import HOSTILE

WRONG = """import inspector
from inspector import examples
from widgets import show
wrong = inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules())
view = show(inspector.compare(wrong, inputs=INPUTS), picture=False)"""


@pytest.fixture
def cell(notebook):
    cell = notebook.run(WRONG.replace("INPUTS", "examples.classifier_inputs()"))
    expect(cell.get_by_label("Feature maps")).to_be_visible()
    return cell


def expect_chosen(cell, name):
    expect(cell.locator(".gi-layers .gi-chosen .gi-name")).to_have_text(name)
    expect(cell.locator(".gi-values b")).to_contain_text(name)
    Drawing(cell).until("selected", [name])
    band, strip = cell.locator(".gi-depth > i"), cell.locator(f'.gi-depth > a[title^="{name}:"]')
    expect(band).to_have_attribute("style", strip.get_attribute("style"))


def test_the_chart_the_table_and_the_graph_choose_together(cell, notebook):
    expect_chosen(cell, "pool")
    assert [Drawing(cell).mark(name)["label"] == "culprit" for name in ("pool", "join")] == [True, False]
    cell.locator('.gi-depth > a[title^="conv4:"]').click()
    expect_chosen(cell, "conv4")
    cell.get_by_role("row").filter(has_text="relu3").click()
    expect_chosen(cell, "relu3")
    Drawing(cell).click("norm1")
    expect_chosen(cell, "norm1")
    assert notebook.value("view.selection") == ("norm1",)
    cell.locator(".gi-culprit").get_by_text("pool (MaxPool)").click()
    expect_chosen(cell, "pool")
    cell.get_by_role("button", name="Show the step").click()
    expect(cell.locator(".gi-step")).to_contain_text("pool (MaxPool)")


def test_the_table_sorts_and_turns_pages(cell):
    names = cell.locator(".gi-layers tbody .gi-name")
    cell.get_by_role("button", name="Later").click()
    expect(names.last).to_have_text("softmax")
    cell.get_by_role("button", name="Earlier").click()
    expect(names.first).to_have_text("conv1")
    cell.locator(".gi-layers").get_by_role("button", name="Isolated").click()
    expect(names.first).to_have_text("pool")
    cell.locator(".gi-layers").get_by_role("button", name="Layer").click()
    expect(names.first).to_have_text("add")
    cell.locator(".gi-layers").get_by_role("button", name="Layer").click()
    expect(names.first).to_have_text("softmax")


def test_the_channel_slider_and_the_worst_element(cell, notebook):
    wrong = inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules())
    a, b = (
        inspector.run(g.cut(outputs=["pool"]), examples.classifier_inputs())["pool"]
        for g in (wrong.source, wrong.result)
    )
    worst = [int(place) for place in np.unravel_index(abs(a - b).argmax(), a.shape)]
    maps, values = cell.get_by_label("Feature maps"), cell.locator(".gi-values")
    expect(values).to_contain_text(str(worst))
    expect(maps).to_contain_text(f"A, channel {worst[1]}")
    for plot in ("Histograms", "Scatter plot", "Error by channel"):
        expect(cell.get_by_role("img", name=plot)).to_be_visible()

    track = values.locator(".noUi-base, .ui-slider")
    other = 0 if worst[1] > 3 else 7
    track.click(position={"x": 2 if other == 0 else track.bounding_box()["width"] - 2, "y": 1})
    expect(maps).to_contain_text(f"A, channel {other}")
    values.get_by_role("button", name="Worst element").click()
    expect(maps).to_contain_text(f"A, channel {worst[1]}")
    values.get_by_label("Channels on").select_option("3")
    expect(maps).to_contain_text(f"A, channel {worst[3]}")
    notebook.until("view.panels['Compare'].values.channel.max", 11)


def test_a_layer_after_the_fault_differs_only_when_accumulated(cell):
    values = cell.locator(".gi-values")
    cell.get_by_role("row").filter(has_text="join").click()
    expect(values).to_contain_text("The two sides are identical.")
    values.get_by_role("button", name="Accumulated").click()
    expect(values.get_by_role("button", name="Worst element")).to_be_visible()
    expect(values.get_by_role("button", name="Accumulated")).to_have_attribute("aria-pressed", "true")


def test_each_input_can_be_looked_at(notebook):
    values = notebook.run(WRONG.replace("INPUTS", "None")).locator(".gi-values")
    expect(values).to_contain_text("Largest error")
    values.get_by_label("Input").select_option(label="all-zero inputs")
    expect(values).to_contain_text("The two sides are identical.")
    expect(values).not_to_contain_text("Largest error")


def test_the_report_and_the_culprit_download(cell, notebook, tmp_path):
    def download(button):
        with notebook.page.expect_download() as started:
            cell.get_by_role("button", name=button, exact=True).click()
        started.value.save_as(path := tmp_path / started.value.suggested_filename)
        return path

    assert json.loads(download("JSON").read_text())["culprits"][0]["a"] == ["pool"]
    assert len(list(csv.DictReader(download("CSV").read_text().splitlines()))) == 16
    assert download("HTML").name == "classifier-report.html"
    zipfile.ZipFile(download("Export")).extractall(tmp_path)
    assert [node.op for node in inspector.load(tmp_path / "a.onnx").nodes] == ["MaxPool"]
    again = inspector.compare(tmp_path / "b.prototxt", tmp_path / "b_expected.npz", tmp_path / "b_inputs.npz")
    assert len(again.culprits) == 1


def test_a_download_that_is_asked_for_during_another_is_not_lost(cell, notebook):
    names = []
    notebook.page.on("download", note := lambda download: names.append(download.suggested_filename))
    for form in ("HTML", "CSV"):
        cell.get_by_role("button", name=form, exact=True).dispatch_event("click")
    wait_for(lambda: notebook.value("True") and len(names) == 2, "both files")
    notebook.page.remove_listener("download", note)
    assert names == ["classifier-report.html", "classifier-report.csv"]


def test_names_stay_text_in_both_tabs(notebook):
    cell = notebook.run("""from tests.drawing import reports
from widgets import show
view = show(reports.hostile(), tab="Compare", picture=False)""")
    expect(cell.locator(".gi-values b")).to_contain_text(HOSTILE)
    expect(cell.get_by_label("Error against depth")).to_contain_text(reports.FORMULA)
    cell.get_by_role("button", name="Edit the rule").first.click()
    expect(cell.locator(".gi-ready-rule:visible")).to_contain_text("<img src=x")
    cell.get_by_role("button", name="Show the step").last.click()
    expect(cell.locator(".gi-step b").first).to_have_text(f"{reports.FORMULA} (Tanh)")
    cell.get_by_role("button", name="First").click()
    expect(cell.locator(".gi-step")).to_contain_text(HOSTILE)
    expect(cell.locator("img, mjx-container")).to_have_count(0)
    assert notebook.page.evaluate("window.hit") is None


def test_the_html_report_opens_on_its_own(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("inspector.drawing.html_report.MAX_ROWS", 2)  # op1 is then in a folded section
    inspector.compare(reports.hostile(3)).save(tmp_path / "report.html")
    page, faults = watched_page(browser)
    page.goto((tmp_path / "report.html").as_uri())
    assert Drawing(page).mark(HOSTILE)["label"] == "culprit"
    Drawing(page).click(HOSTILE)
    expect(page.get_by_label("Details")).to_contain_text("Culprit: isolated error")
    page.locator('.gi-depth > a[title^="op1:"]').click()
    expect(page.locator("tr:target")).to_contain_text("op1")
    expect(page.locator("tr:target")).to_be_in_viewport()
    assert page.evaluate("window.hit") is None and not faults
    page.context.close()
