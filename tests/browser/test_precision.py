"""Low precision in the view, with real clicks."""

from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.test_oplab import enter
from tests.comparison.test_precision import FORMS, X, convnet, snr

START = "import inspector\nfrom tests.comparison.test_precision import ROWS, X, attention\nfrom widgets import show\n"


def test_a_click_on_the_curve_chooses_the_model_to_save(notebook, tmp_path):
    onnx.save(convnet(), a := tmp_path / "a.onnx")
    FORMS["QDQ"](a, b := tmp_path / "b.onnx", X)
    cell = notebook.run(f"{START}view = show(inspector.compare({str(a)!r}, {str(b)!r}, X), picture=False)")
    expect(cell.locator(".gi-mixing tbody tr").first).to_contain_text("middle")
    expect(cell.locator(".gi-advice")).to_contain_text("per_channel=True")
    expect(cell.get_by_label("Histograms")).to_contain_text("B's range is")
    cell.locator(".gi-curve button").nth(1).click()
    expect(cell.locator(".gi-mix")).to_contain_text("back in float32")
    cell.get_by_title("The point with more layers").click()
    expect(cell.locator(".gi-curve button").nth(2)).to_have_attribute("aria-pressed", "true")
    enter(cell, "Ratio to reach", "30")
    expect(cell.locator('.gi-curve [aria-pressed="true"]')).to_have_count(0)
    cell.get_by_role("button", name="Save this model").click()
    saved = Path(cell.get_by_text("Saved as").inner_text().removeprefix("Saved as "))
    said = float(cell.locator(".gi-mix b").inner_text().split()[0])
    assert said >= 30 and snr(a, saved, X) == pytest.approx(said, abs=0.1)


def test_an_interrupted_search_leaves_its_view_and_another_usable(notebook, tmp_path):
    onnx.save(convnet(), a := tmp_path / "a.onnx")
    FORMS["QDQ"](a, b := tmp_path / "b.onnx", X)
    notebook.run(f"{START}report = inspector.compare({str(a)!r}, {str(b)!r}, X)")
    first, second = (notebook.run(f"{name} = show(report, picture=False)") for name in ("first", "second"))
    notebook.run(
        "import time\nfrom unittest import mock\n"
        "def slow(*_, **__):\n"
        "    for _ in range(600): time.sleep(0.1)\n"
        "patch = mock.patch.object(type(report.search.study), 'measured', slow); patch.start();"
    )
    enter(first, "Ratio to reach", "47")
    expect(first.locator(".gi-progress")).to_contain_text("Searching for a mix")
    notebook.command("notebook:interrupt-kernel")
    expect(first.get_by_role("alert")).to_contain_text("Searching for a mix was interrupted")
    expect(first.locator(".gi-progress")).to_have_count(0)
    expect(second.get_by_role("alert")).to_have_count(0)
    notebook.run("patch.stop();")

    saved = {}
    for cell, aim in ((second, 25), (first, 47)):
        enter(cell, "Ratio to reach", str(aim))
        expect(cell.locator(".gi-mix")).to_contain_text("back in float32")
    expect(first.get_by_role("alert")).to_have_count(0)
    for cell, aim in ((second, 25), (first, 47)):
        cell.get_by_role("button", name="Save this model").click()
        saved[aim] = Path(cell.get_by_text("Saved as").inner_text().removeprefix("Saved as "))
    assert 25 <= snr(a, saved[25], X) < 47 <= snr(a, saved[47], X)


def test_headroom_colours_the_graph(notebook):
    cell = notebook.run(f"{START}view = show(attention(300), inputs=ROWS, colour='float16 headroom', picture=False)")
    expect(cell.locator(".gi-legend")).to_contain_text("overflows")
