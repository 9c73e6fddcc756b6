"""The op lab's view, with real clicks and keys."""

import re
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.browser.harness import Drawing

START = "from widgets import OpLab\nBUILT_IN = ['onnxruntime', 'reference', 'numpy']\n"

STAR = """
import numpy as np
from inspector import Registry, oplab
star = oplab.declare("Star", "tests.view", scale=1.0, forward=lambda x, scale: scale * x**2, replace=True)
rules = Registry()
rules.rule("Star", domain="tests.view", to="caffe")(
    lambda node, b: b.layer("Power", b.inputs(node), power=2, scale=b.attrs(node)["scale"]))
lab = OpLab(oplab.Grid(star, {"x": [(2, 9), (1, 3, 4, 4)], "scale": [1.0, 0.5]}), rules=rules, runtimes=BUILT_IN)
lab
"""

MENDED = """
@rules.rule("Star", domain="tests.view", to="caffe")
def star_rule(node, b):
    return b.layer("Power", b.layer("Power", b.inputs(node), power=2), scale=b.attrs(node)["scale"])
"""


def enter(cell, label, text):
    field = cell.get_by_label(label, exact=True)
    field.fill(text)
    field.press("Enter")


def open_op(notebook, cell, op):
    enter(cell, "Op", op)
    notebook.until("lab.check.case.graph.nodes[-1].op", op)


def test_the_form_shows_the_layers_and_both_outputs_at_once(notebook):
    cell = notebook.run(f"{START}lab = OpLab('MaxPool', runtimes=BUILT_IN)\nlab")
    expect(cell.locator(".gi-lab-layers")).to_contain_text("kernel_size: 2")
    enter(cell, "kernel_shape", "3, 3")
    expect(cell.locator(".gi-lab-layers")).to_contain_text("kernel_size: 3")
    expect(cell.locator("figcaption")).to_contain_text(["Expected Y 1×2×3×3", "Got Y 1×2×3×3"])

    enter(cell, "kernel_shape", "three")
    expect(cell.locator(".gi-error")).to_have_text("kernel_shape takes list of int, not 'three'.")
    expect(cell.locator(".gi-lab-layers")).to_have_count(0)

    enter(cell, "Op", "Gemm")
    expect(cell.locator(".gi-lab-layers")).to_contain_text("InnerProduct")
    cell.get_by_label("B is constant").uncheck()
    notebook.until("lab.check.case.graph.inputs", ("A", "B"))
    cell.get_by_role("button", name="Open in the stepper").click()
    assert "gemm" in Drawing(cell).state()["boxes"]

    enter(cell, "Op", "Poolling")
    expect(cell.get_by_role("alert")).to_contain_text("Did you mean 'Pooling'")
    enter(cell, "Op", "caffe.Pooling")
    cell.get_by_label("pool", exact=True).select_option("AVE")
    expect(cell.locator(".gi-lab-layers")).to_contain_text("AveragePool")


def test_several_choices_in_the_form_make_a_matrix(notebook):
    cell = notebook.run(f"{START}lab = OpLab('Transpose', runtimes=BUILT_IN)\nlab")
    enter(cell, "data", "2x3x4x2x2 | 2x3")
    enter(cell, "perm", "4, 0, 1, 3, 2")
    cell.get_by_label("Convert to").select_option("caffe-npu")
    expect(cell.locator('[data-verdict="refuse"]')).to_have_count(1)
    expect(cell.locator(".gi-lab-invalid")).to_have_count(1)
    cell.locator('[data-verdict="refuse"]').click()
    expect(cell.locator(".gi-lab-results .gi-note")).to_contain_text("axes")


def test_a_click_on_the_matrix_opens_the_case_and_a_new_rule_runs_it_again(notebook):
    cell = notebook.run(START + STAR)
    failures = cell.locator('[data-verdict="fail"]')
    expect(failures).to_have_count(2)
    cell.get_by_role("button", name="2 fail").click()
    expect(cell.locator(".gi-lab-matrix tbody tr")).to_have_count(2)

    failures.last.click()
    assert "star" in Drawing(cell).state()["boxes"]
    expect(cell.get_by_role("tab", name="Steps")).to_have_attribute("aria-selected", "true")
    assert notebook.value("lab.stepper.graph.tensor('x').shape") == (1, 3, 4, 4)
    expect(cell.locator(".gi-lab-wrong").first).to_be_visible()

    cell.get_by_role("button", name="Shrink").click()
    notebook.until("lab.stepper.graph.tensor('x').shape", ())
    expect(cell.locator("pre", has_text="oplab.build")).to_be_visible()

    notebook.run(MENDED)
    expect(cell.locator('[data-verdict="pass"]')).to_have_count(4)
    expect(failures).to_have_count(0)


def test_the_form_follows_the_opset(notebook):
    cell = notebook.run(f"{START}lab = OpLab('Pad', runtimes=BUILT_IN)\nlab")
    enter(cell, "opset", "999")
    expect(cell.locator(".gi-error")).to_contain_text("There is no opset 999")
    enter(cell, "opset", "10")
    expect(cell.get_by_label("value", exact=True)).to_be_visible()
    expect(cell.get_by_label("pads is constant")).to_have_count(0)
    open_op(notebook, cell, "ReduceMean")
    enter(cell, "opset", "13")
    expect(cell.get_by_label("axes is constant")).to_have_count(0)
    enter(cell, "data", "2x3")
    enter(cell, "axes", "0")
    expect(cell.locator("figcaption").last).to_contain_text("Got reduced 1×3")


def test_ops_open_on_an_example_and_slips_get_plain_words(notebook):
    cell = notebook.run(f"{START}lab = OpLab('RoiAlign', runtimes=BUILT_IN)\nlab")
    expect(cell.locator("figcaption").first).to_contain_text("Expected Y 1×2×2×2")
    for op in ("EyeLike", "Loop"):
        open_op(notebook, cell, op)
        expect(cell.get_by_role("button", name="reference: pass")).to_be_visible()
    enter(cell, "Op", "PRelu")
    enter(cell, "slope", "7")
    expect(cell.locator(".gi-note")).to_contain_text("For the number, write = 7.")
    enter(cell, "Op", "Reshape")
    enter(cell, "data", "2x6")
    enter(cell, "shape", "3, 4")
    expect(cell.locator("figcaption").last).to_contain_text("Got reshaped 3×4")
    enter(cell, "Op", "MaxPool")
    enter(cell, "dilations", "2, 2")
    cell.get_by_label("auto_pad").select_option("SAME_UPPER")
    cell.get_by_role("button", name="onnxruntime: known failure").click()
    expect(cell.locator(".gi-lab-results .gi-note")).to_contain_text("onnxruntime is the odd one out")

    for op, fields, result in (
        ("TopK", {"X": "3x30", "sorted": "0", "K": "[5]"}, "Indices 3×5"),
        ("QLinearMatMul", {"b": "5"}, "y 1×2×5$"),
        ("GridSample", {"dtype": "int32", "grid": "2x2x2x2"}, "Y 2×2×2×2"),
        ("ConvTranspose", {"pads": "", "auto_pad": "SAME_UPPER", "output_shape": "7, 8"}, "Y 1×3×7×8"),
    ):
        open_op(notebook, cell, op)
        for label, text in fields.items():
            if (field := cell.get_by_label(label, exact=True)).evaluate("(field) => field.tagName") == "SELECT":
                field.select_option(text)
            else:
                enter(cell, label, text)
        expect(cell.locator("figcaption").last).to_contain_text(re.compile(result))
        expect(cell.get_by_role("button", name="to caffe on numpy: pass")).to_be_visible()
        expect(cell.get_by_role("button", name=": fail")).to_have_count(0)


def test_a_cell_far_down_the_matrix_stays_in_view(notebook):
    grid = "oplab.Grid('Abs', {'X': [[12345.0 + i] for i in range(40)]})"
    cell = notebook.run(f"{START}from inspector import oplab\nOpLab({grid}, runtimes=BUILT_IN)")
    row = cell.locator(".gi-lab-matrix tbody tr").nth(35)
    row.locator("button").last.click()
    expect(cell.locator(".gi-lab-values td").last).to_have_text("12380")
    frame = cell.locator(".gi-lab-frame").bounding_box()
    for part in (row.locator(".gi-lab-side"), cell.locator(".gi-lab-matrix thead")):
        assert frame["y"] <= part.bounding_box()["y"] < frame["y"] + frame["height"]


def test_a_lessons_exercise_tells_a_near_miss_from_the_solution(notebook):
    lesson = nbformat.read(Path(__file__).parents[2] / "notebooks" / "why-conversions-go-wrong.ipynb", as_version=4)

    def source(words):
        return next(cell.source for cell in lesson.cells if words in cell.source)

    notebook.run(source("import itertools") + "\nnorm_rules = inspector.Registry()")
    notebook.run(source("def check_rules").rpartition("\n")[0])
    solution = source("share = 1 /").split("```")[1].removeprefix("python")
    for right, wrong in (("1 / factor[0] if", "1 / 1000 if"), (" if factor[0] else 0", "")):
        expect(notebook.run(solution.replace(right, wrong))).to_contain_text("Not yet.")
    expect(notebook.run(solution)).to_have_text("Right.")
